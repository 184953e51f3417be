//! Recordings on a small disk of their own, which fills up or turns read-only.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use xtask::process::Run;

use super::disk::{wait_for, write};
use super::*;
use crate::recorder::{Folder, Recorder, list};

/// Runs the calling test again, as if under sudo and with a private disk of 256 KiB. Gives that disk in the second run.
fn small_disk() -> Option<PathBuf> {
    const VARIABLE: &str = "FADVISE_TRACE_TEST_DISK";
    if let Some(disk) = std::env::var_os(VARIABLE) {
        return Some(disk.into());
    }
    let disk = tempfile::tempdir().unwrap();
    let script = format!(r#"mount -t tmpfs -o size=256k tmpfs "${VARIABLE}" && exec "$@""#);
    let output = Command::new("unshare")
        .args(["--mount", "--propagation", "private", "sh", "-c", &script, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(VARIABLE, disk.path())
        .envs([("SUDO_UID", "4242"), ("SUDO_GID", "4343")])
        .output()
        .expect("this test needs unshare");
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains(" 1 passed"), "as root, with a private mount: {said}");
    None
}

#[test]
fn recordings_belong_to_the_sudo_user_alone() {
    let Some(disk) = small_disk() else { return };
    let stream = trace("a", 0..3, 5);
    let folder = Folder::open(&disk.join("kept"), 1 << 20).unwrap();
    for mut recorder in [Recorder::create(&disk.join("one")).unwrap(), folder.recorder(&server("a")).unwrap()]
    {
        write(&mut recorder, &stream);
        assert_eq!(recorder.finish(), None);
    }
    let rights = |path: &Path| path.metadata().map(|it| (it.uid(), it.gid(), it.mode() & 0o777)).unwrap();
    assert_eq!(rights(&disk.join("kept")), (4242, 4343, 0o700));
    for path in [disk.join("one"), disk.join("kept/a-20261020T043224Z-000.fadvise")] {
        assert_eq!(rights(&path), (4242, 4343, 0o600));
        assert_eq!(read(&fs::read(path).unwrap(), None).unwrap(), stream);
    }
}

#[test]
fn a_full_disk_ends_the_recording_with_one_warning() {
    let Some(disk) = small_disk() else { return };
    let stream = trace("a", 0..60, 400);
    let (early, late) = stream.split_at(stream.len() - 5000);
    let mut recorder = Recorder::create(&disk.join("one")).unwrap();
    write(&mut recorder, early);
    assert!(wait_for("a warning", || recorder.warning()).contains("No space left"));
    write(&mut recorder, late);
    assert_eq!(recorder.finish(), None);

    let got = read(&fs::read(disk.join("one")).unwrap(), None).unwrap();
    assert!(got.len() > 10_000 && stream.starts_with(&got[..got.len() - 2]));
    assert!(note(&got).unwrap().contains("cut short"));
    let free = rustix::fs::statvfs(&disk).map(|it| it.f_bavail * it.f_frsize).unwrap();
    assert!(free >= (256 << 10) / 20 - 4096, "the server is left {free} bytes");

    assert!(fs::write(disk.join("ballast"), vec![1; 1 << 20]).is_err());
    assert!(Recorder::create(&disk.join("two")).is_err() && !disk.join("two").exists());
}

#[test]
fn a_folder_resumes_when_the_disk_has_room_again() {
    let Some(disk) = small_disk() else { return };
    assert!(fs::write(disk.join("ballast"), vec![1; 1 << 20]).is_err());
    let stream = trace("a", 0..60, 1);
    let mut recorder = Folder::open(&disk, 1 << 20).unwrap().recorder(&server("a")).unwrap();
    write(&mut recorder, &stream[..100]);
    assert!(wait_for("a warning", || recorder.warning()).contains("No space left"));
    let health = recorder.health();
    assert!(!health.is_good(Instant::now()));
    fs::remove_file(disk.join("ballast")).unwrap();
    write(&mut recorder, &stream[100..]);
    assert_eq!(recorder.finish(), None);
    assert!(health.is_good(Instant::now()));

    assert_eq!(disk.read_dir().unwrap().count(), 1);
    let series = list(&disk).unwrap().remove(0);
    assert!(series.first <= at(10_000) && series.last == at(60_000), "{series:?}");
}

#[test]
fn old_recordings_give_way_on_a_full_disk_if_that_helps() {
    let Some(disk) = small_disk() else { return };
    let folder = Folder::open(&disk, 1 << 20).unwrap();
    let record = |seconds, calls| {
        let mut recorder = folder.recorder(&server("a")).unwrap();
        write(&mut recorder, &trace("a", seconds, calls));
        (recorder.finish(), list(&disk).unwrap().remove(0))
    };
    record(0..2, 1);
    assert!(fs::write(disk.join("ballast"), vec![1; 1 << 20]).is_err());
    let (warning, series) = record(2..4, 1);
    assert!(warning.unwrap().contains("No space left") && series.first == at(0), "{series:?}");

    fs::remove_file(disk.join("ballast")).unwrap();
    let (warning, series) = record(4..120, 400);
    assert_eq!((warning, series.last), (None, at(120_000)));
    assert!(series.first > at(4000) && series.bytes > 100_000, "{series:?}");
}

#[test]
fn a_disk_that_turns_read_only_is_named() {
    let Some(disk) = small_disk() else { return };
    let mut recorder = Folder::open(&disk, 1 << 20).unwrap().recorder(&server("a")).unwrap();
    Command::new("mount").args(["-o", "remount,ro"]).arg(&disk).run().unwrap();
    write(&mut recorder, &trace("a", 0..60, 1));
    let health = recorder.health();
    let warning = recorder.finish().unwrap();
    assert!(warning.matches("Read-only").count() == 1 && !health.is_good(Instant::now()), "{warning}");
}

#[test]
fn a_removed_folder_that_is_mounted_here_is_lost() {
    let Some(disk) = small_disk() else { return };
    let [outside, inside] = ["outside", "inside"].map(|name| disk.join(name));
    [&outside, &inside].into_iter().try_for_each(fs::create_dir).unwrap();
    Command::new("mount").arg("--bind").args([&outside, &inside]).run().unwrap();
    let folder = Folder::open(&inside, 1 << 20).unwrap();
    let mut recorder = folder.recorder(&server("a")).unwrap();
    fs::remove_dir(outside).unwrap();
    write(&mut recorder, &trace("a", 0..3, 1));
    assert!(recorder.finish().unwrap().contains("was removed"));
    assert!(folder.lost().unwrap().contains("start watch anew"));
}
