//! Disk reads on each kind of file system.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rustix::thread::UnshareFlags;
use serde_json::Value;
use xtask::cluster::{Meter, Truth};
use xtask::process::{Run, wait_for};
use xtask::versions::one;

use super::fixture::{self, assert_traced, reason, trace};
use crate::support::{postgres, whole};

/// Runs `work` with an empty folder, on a thread whose mounts nobody else sees. They vanish with the thread and
/// its children, and so do their loop devices.
fn with_own_mounts(work: impl FnOnce(&Path) -> Result<()> + Send) -> Result<()> {
    let folder = tempfile::tempdir_in("/var/tmp")?;
    rustix::fs::chmod(folder.path(), 0o755.into())?;
    let unshared = || {
        #[expect(unsafe_code, reason = "there is no safe call that unshares mounts")]
        // SAFETY: only unsharing the table of descriptors is unsafe, and that stays shared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
        Command::new("mount").args(["--make-rprivate", "/"]).run()?;
        work(folder.path())
    };
    std::thread::scope(|scope| scope.spawn(unshared).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Traces a standby in `folder` whose table is not cached.
fn cold_replay(folder: &Path) -> Result<(Value, Truth)> {
    let pair = fixture::primary(postgres(one(17))?.parent(folder))?;
    pair.clone_standby(&[])?;
    pair.catch_up()?;
    fixture::evict(&pair)?;
    let (trace, meter) = (trace(pair.standby.startup_pid()?)?, Meter::start(&pair.standby)?);
    Ok((assert_traced(&pair, trace)?, meter.read()?))
}

fn reads_match_the_cgroup(filesystem: &str) -> Result<()> {
    with_own_mounts(|folder| {
        let image = folder.join("image");
        File::create(&image)?.set_len(1 << 30)?;
        Command::new(format!("mkfs.{filesystem}")).arg("-q").arg(&image).text()?;
        Command::new("mount").args(["-o", "loop"]).args([&image, folder]).run()?;
        let (summary, truth) = cold_replay(folder)?;

        let (disk, device) = (&summary["disk"], &summary["devices"][0]);
        let calls = truth.counters.prefetch;
        assert_eq!([&disk["wasted_reads"], &disk["wasted_bytes"]].map(whole), [calls, calls * 8192]);
        // The cgroup also counts the server's other processes, and the file system's metadata.
        let bytes = whole(&disk["relation_bytes"]) + whole(&disk["wal_bytes"]);
        let counted = truth.reads.map_or(0, |reads| reads.bytes);
        assert!((bytes..bytes + bytes / 10).contains(&counted), "{disk} {truth:?}");
        assert_eq!(device["filesystem"], filesystem);
        assert!(device["name"].as_str().is_some_and(|name| name.starts_with("loop")), "{device}");
        assert!(whole(&device["readahead_bytes"]) > 0);
        assert_eq!(summary["verdict"], "harmful");
        Ok(())
    })
}

#[test]
fn reads_on_ext4_match_the_cgroup() -> Result<()> {
    reads_match_the_cgroup("ext4")
}

#[test]
fn reads_on_xfs_match_the_cgroup() -> Result<()> {
    reads_match_the_cgroup("xfs")
}

#[test]
fn reads_on_btrfs_match_the_cgroup() -> Result<()> {
    reads_match_the_cgroup("btrfs")
}

/// As on ZFS, another process than the one that asks reads the disk.
#[test]
fn reads_that_cannot_be_seen_are_not_taken_for_zero() -> Result<()> {
    with_own_mounts(|folder| {
        let (lower, upper) = (folder.join("lower"), folder.join("upper"));
        [&lower, &upper].into_iter().try_for_each(std::fs::create_dir)?;
        // It ends with this thread.
        let mut daemon = Command::new("setpriv");
        let mut daemon = daemon.args(["--pdeathsig=KILL", "bindfs", "-f"]).args([&lower, &upper]).spawn()?;
        wait_for("bindfs", 30, || Ok(Command::new("mountpoint").arg(&upper).text().is_ok()))?;
        let replayed = cold_replay(&upper);
        daemon.kill()?;
        daemon.wait()?;

        let (summary, _) = replayed?;
        for figure in ["relation_reads", "relation_bytes", "wasted_reads", "wasted_bytes", "wal_reads"] {
            assert_eq!(summary["disk"].get(figure), Some(&Value::Null), "{}", summary["disk"]);
        }
        assert_eq!(summary["conversion"]["ratio"], Value::Null);
        assert!(reason(&summary, "disk_reads").contains("fuse"), "{}", summary["missing"]);
        assert_eq!(summary["verdict"], "inconclusive");
        Ok(())
    })
}
