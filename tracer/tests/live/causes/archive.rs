//! WAL that `restore_command` does not give, or gives slowly, twice or damaged.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;
use std::process::Command;

use anyhow::Result;
use xtask::cluster::{Pair, Shutdown};
use xtask::process::Run;
use xtask::versions::{ALL, each, one};

use super::{Case, SWITCH, UPDATE, diagnose, filler, small_pair};
use crate::support::{advice, postgres, run_commands, whole};

/// A standby without a primary, which was stopped before a workload. Its segments have 1 MiB.
fn left_behind(major: u32, workload: &str) -> Result<Pair> {
    let pair = small_pair(postgres(major)?.initdb(&["--wal-segsize=1"]), &[])?;
    pair.standby.stop(Shutdown::Fast)?;
    pair.primary.script(&[workload, UPDATE, SWITCH])?;
    pair.standby.configure(&[("primary_conninfo", "")])?;
    Ok(pair)
}

#[test]
fn of_a_failing_command_only_the_reason_is_kept_and_a_hung_one_is_found() -> Result<()> {
    for major in each(ALL) {
        let pair = left_behind(major, &filler(3))?;
        let script = r#"set -x; case $1 in *.history) exit 1;; esac
            [ -e ../hang ] && exec sleep 600
            password=$(cat ../password); echo private rows
            echo "cannot get $1 as $2 with $VAULT_TOKEN: Permission denied" >&2; exit 7"#;
        fs::write(pair.root().join("fetch"), script)?;
        fs::write(pair.root().join("password"), "plain/words")?;
        pair.standby.configure(&[("restore_command", "sh ../fetch %f swordfish 2>/dev/null")])?;
        pair.standby.start_under(&["env", "VAULT_TOKEN=mellon"])?;
        let case = Case::open(&pair)?;
        let failing =
            case.await_with("restore_failing", |it| it["evidence"].to_string().contains("reported"))?;
        assert_eq!(
            [&failing["lag"]["last_error"], &failing["lag"]["restore_failure"]],
            ["Permission denied", "broken"]
        );
        assert!(failing["diagnosis"]["evidence"].to_string().contains("status 7"));

        fs::write(pair.root().join("hang"), "")?;
        let found = case.close("restore_hung")?;
        found.shows("the program sleep");
        let status = fs::read_to_string(format!("/proc/{}/status", whole(found.culprit("pid"))))?;
        assert!(status.contains(&format!("PPid:\t{}\n", pair.standby.startup_pid()?)));
        for private in ["swordfish", "mellon", "plain/words", "private rows", "cannot get", "timeout 60"] {
            assert!(!found.everything.contains(private), "{private}");
        }
    }
    Ok(())
}

#[test]
fn of_a_record_that_spans_two_segments_the_one_at_fault_is_named() -> Result<()> {
    let pair = left_behind(one(17), SWITCH)?;
    pair.primary.sql(UPDATE)?;
    let first = pair.primary.sql("select pg_walfile_name(pg_current_wal_insert_lsn())")?;
    let second = pair
        .primary
        .sql("select pg_walfile_name(pg_logical_emit_message(true, 'x', repeat('x', 1500000)))")?;
    pair.primary.sql(SWITCH)?;
    assert_ne!(first, second);
    let script = format!(
        r"[ $1 = {second} ] || exec cp ../primary/pg_wal/$1 $2
        [ -e ../hang ] && exec sleep 600
        [ -e ../zeros ] && exec truncate -s 1M $2
        exit 1"
    );
    fs::write(pair.root().join("fetch"), script)?;
    pair.standby.configure(&[("restore_command", "sh ../fetch %f %p")])?;
    pair.standby.start()?;
    for (next, cause) in [("zeros", "restore_failing"), ("hang", "invalid_wal"), ("end", "restore_hung")] {
        assert_eq!(*diagnose(&pair, cause)?.culprit("segment"), second, "{cause}");
        fs::write(pair.root().join(next), "")?;
    }
    Ok(())
}

#[test]
fn a_damaged_record_is_not_taken_for_the_end_of_the_wal() -> Result<()> {
    let pair = left_behind(one(15), &filler(4))?;
    let archive = pair.root().join("archive");
    Command::new("cp").arg("-a").arg(pair.primary.data().join("pg_wal")).arg(&archive).run()?;
    // An archive has no recycled segments.
    let last = pair.primary.sql("select pg_walfile_name(pg_current_wal_lsn() - 1)")?;
    for entry in fs::read_dir(&archive)?.flatten() {
        if entry.file_type()?.is_file() && *entry.file_name() > *last {
            fs::remove_file(entry.path())?;
        }
    }
    let name = pair.primary.sql("select pg_walfile_name(pg_current_wal_lsn() - 2500000)")?;
    OpenOptions::new().write(true).open(archive.join(&name))?.write_all_at(&[0x55; 64], 300_000)?;
    pair.standby.configure(&[("restore_command", "cp ../archive/%f %p")])?;
    pair.standby.start()?;
    let case = Case::open(&pair)?;
    case.await_with("invalid_wal", |it| it["evidence"].to_string().contains("our own checks"))?;
    assert_eq!(
        *case.close("invalid_wal")?.shows("incorrect resource manager data checksum").culprit("segment"),
        name
    );

    Command::new("cp").arg(pair.primary.data().join("pg_wal").join(&name)).arg(&archive).run()?;
    pair.standby.wait_until("(select n from t limit 1) = 1")?;
    diagnose(&pair, "restore_failing").map(drop)
}

#[test]
fn segments_that_come_twice_are_told_from_a_slow_command() -> Result<()> {
    let long_records =
        "select count(pg_logical_emit_message(true, 'x', repeat('x', 30000))) from generate_series(1, 3000)";
    let pair = left_behind(one(17), long_records)?;
    // The archive is only just ahead: each segment is first asked for too early.
    let script = r#"case $1 in *.history) exit 1;; esac
        [ -e "../asked-$1" ] || [ -e "pg_wal/$1" ] || { touch "../asked-$1"; exit 1; }
        sleep 0.3; cp "../primary/pg_wal/$1" "$2""#;
    fs::write(pair.root().join("fetch"), script)?;
    pair.standby
        .configure(&[("restore_command", "sh ../fetch %f %p"), ("wal_retrieve_retry_interval", "50ms")])?;
    pair.standby.start()?;
    let found = diagnose(&pair, "double_fetch")?;
    assert_eq!(found.culprit("setting"), "recovery_prefetch");

    run_commands(advice(&found.summary, "fix")[0])?;
    let case = Case::open(&pair)?;
    for _ in 0..10 {
        case.await_cause("restore_slow")?;
    }
    case.close("restore_slow")?.shows("for each segment");
    Ok(())
}
