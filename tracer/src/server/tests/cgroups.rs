//! Finds limits in a hierarchy of cgroups that is laid out in a folder.

use std::fs;

use anyhow::Result;
use evidence::Pid;

use crate::server::cgroup::{Direction, Lineage};
use crate::server::mounts::Mount;
use crate::server::process::Process;
use crate::server::root::Root;

/// The limits on process 7 of `top/pod/box`, through a mount of the folder `shown`, whose root reads `root`.
fn seen(membership: &str, root: &str, shown: &str) -> Result<(Vec<u64>, bool)> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("io.max"), "8:0 rbps=1 riops=1\n")?;
    for (path, iops, pids) in
        [("pod", 300, ""), ("pod/box", 20, "6\n7\n"), ("a", 5, ""), ("a/box", 6, "77\n")]
    {
        let cgroup = folder.path().join("top").join(path);
        fs::create_dir_all(&cgroup)?;
        fs::write(cgroup.join("io.max"), format!("8:0 rbps=max wbps=5 riops={iops} wiops=max\n"))?;
        fs::write(cgroup.join("cgroup.procs"), pids)?;
        fs::write(cgroup.join("cgroup.events"), "")?;
    }
    let line = format!("1 1 0:9 {root} {} rw - cgroup2 cgroup2 rw", folder.path().join(shown).display());
    let (mounts, root) = (Vec::from_iter(Mount::parse(&line)), Root::of(&Process::own()?)?);
    let lineage = Lineage::of(Pid(7), membership, "blkio", &[(mounts, root.into())]);
    Ok((lineage.limits(Direction::Read).iter().filter_map(|(limit, _)| limit.iops).collect(), lineage.whole))
}

#[test]
fn version_2_limits_come_from_every_ancestor_whatever_our_namespace() -> Result<()> {
    // We are on the host, beside the pod, beside the server, with the server, and below it.
    for (path, root) in [
        ("/pod/box", "/"),
        ("/../pod/box", "/.."),
        ("/../box", "/../.."),
        ("/", "/../.."),
        ("/..", "/../../.."),
    ] {
        assert_eq!(seen(&format!("1:cpu:/\n0::{path}\n"), root, "top")?, (vec![20, 300], true), "{path}");
    }
    Ok(())
}

#[test]
fn cgroups_out_of_sight_are_not_taken_for_unlimited() -> Result<()> {
    assert_eq!(seen("0::/\n", "/", "top/pod/box")?, (vec![20], false));
    assert_eq!(seen("0::/../box\n", "/../box", "top/pod/box")?, (vec![20], false));
    for elsewhere in ["0::/../../pod\n", "0::/../gone\n", "0::/../a/box\n", "2:blkio:/\n0::/../pod/box\n"] {
        assert_eq!(seen(elsewhere, "/..", "top")?, (vec![], false), "{elsewhere}");
    }
    Ok(())
}
