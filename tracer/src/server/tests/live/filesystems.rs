//! Surveys real file systems, each mounted in a private namespace.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use evidence::Pid;

use crate::server::process::Process;
use crate::server::root::Root;
use crate::server::storage::Survey;

/// Runs `script`, which mounts `mnt`, and surveys a process that works there. Also returns the mount's source.
fn survey(script: &str) -> Result<(Survey, String)> {
    let script = format!("{{ {script}; }} >&2; cd mnt; findmnt -nvo SOURCE .; exec cat");
    inspect(&script, |process| Ok(Survey::take(process, &Root::of(process)?.into())))
}

/// Looks at a shell once it has printed a line, and returns that too. The shell is to end with its input.
fn inspect<T>(script: &str, look: impl FnOnce(&Process) -> Result<T>) -> Result<(T, String)> {
    let folder = tempfile::tempdir_in("/var/tmp")?;
    fs::create_dir(folder.path().join("mnt"))?;
    let mut shell = Command::new("unshare");
    shell.args(["--mount", "sh", "-ec", script]).current_dir(&folder);
    let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let source = shell.stdout.take().and_then(|output| BufReader::new(output).lines().next());
    ensure!(source.is_some(), "cannot mount: `{script}` needs root, and the file system's tools");
    let seen = look(&Process::open(Pid(shell.id()))?);
    shell.wait()?;
    Ok((seen?, source.transpose()?.unwrap_or_default()))
}

#[test]
fn each_file_system_has_its_device_and_its_readahead() -> Result<()> {
    for filesystem in ["ext4", "xfs", "btrfs"] {
        let script =
            format!("truncate -s 320M image; mkfs.{filesystem} -q image >log; mount -o loop image mnt");
        let (survey, source) = survey(&script)?;
        let [volume] = &survey.volumes[..] else { panic!("not one volume") };
        assert_eq!(volume.storage.filesystem.as_deref(), Some(filesystem));
        assert_eq!(volume.storage.device.as_deref(), source.strip_prefix("/dev/"));
        let least = if filesystem == "btrfs" { 4 << 20 } else { 4096 };
        assert!(volume.charged && volume.storage.readahead_bytes >= Some(least), "{:?}", volume.storage);
        assert!(survey.counters()[0].reads > 0);
    }
    Ok(())
}

#[test]
fn a_partition_stands_for_its_whole_disk() -> Result<()> {
    let (survey, source) = survey(
        "truncate -s 16M image; disk=$(losetup --find --partscan --show image); exec 3<$disk; losetup -d $disk
         addpart $disk 1 2048 20000; mknod part b $(tr : ' ' </sys/class/block/${disk#/dev/}p1/dev)
         mkfs.ext4 -q part; mount part mnt",
    )?;
    let storage = &survey.volumes[0].storage;
    assert!(
        storage.device.as_ref().is_some_and(|disk| disk
            .strip_prefix("loop")
            .is_some_and(|number| number.parse::<u32>().is_ok())),
        "{storage:?} {source}"
    );
    assert!(storage.readahead_bytes.is_some());
    Ok(())
}

#[test]
fn paths_start_at_the_root_of_a_chroot() -> Result<()> {
    let script = "mount --bind / mnt; exec chroot mnt sh -c 'cd /etc; echo; exec cat'";
    let (root, _) = inspect(script, |process| Ok(Root::of(process)?))?;
    assert_eq!(root.directory, std::path::Path::new("/etc"));
    Ok(())
}

#[test]
fn an_overlay_has_the_disk_of_its_upper_layer() -> Result<()> {
    let options = "lowerdir=$PWD/lower,upperdir=$PWD/upper,workdir=$PWD/work";
    let (overlay, _) = survey(&format!("mkdir lower upper work; mount -t overlay -o {options} overlay mnt"))?;
    let (plain, _) = survey("mount --bind mnt mnt")?;
    let (overlay, plain) = (&overlay.volumes[0], &plain.volumes[0]);
    assert_eq!(overlay.storage.filesystem.as_deref(), Some("overlay"));
    assert!(
        overlay.charged && overlay.storage.device.is_some() && overlay.storage.device == plain.storage.device
    );
    Ok(())
}

#[test]
fn reads_are_not_trusted_on_an_unknown_file_system() -> Result<()> {
    for (filesystem, charged) in [("tmpfs", true), ("devpts", false)] {
        let (survey, _) = survey(&format!("mount -t {filesystem} none mnt"))?;
        let volume = &survey.volumes[0];
        assert_eq!((volume.storage.filesystem.as_deref(), volume.charged), (Some(filesystem), charged));
        assert_eq!(volume.storage.device, None);
    }
    Ok(())
}
