//! Recoveries with an end, and the work before and after redo.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::Signal;
use serde_json::Value;
use xtask::cluster::{Pair, Quota, Shutdown};
use xtask::process::Run;
use xtask::scenario;
use xtask::versions::{USUAL, one};

use super::{Case, Found, SWITCH, UPDATE, diagnose, filler, small_pair};
use crate::support::{postgres, real, signal, unpacked, whole};

/// Puts a primary that has crashed in the standby's place, where it can be given limits.
fn crashed(options: xtask::cluster::Options, work: impl FnOnce(&Pair) -> Result<()>) -> Result<Pair> {
    let pair = options.start()?;
    work(&pair)?;
    pair.flush()?;
    pair.primary.stop(Shutdown::Immediate)?;
    fs::rename(pair.primary.data(), pair.standby.data())?;
    pair.standby.configure(&[("port", &pair.standby.port().to_string())])?;
    Ok(pair)
}

/// Each estimate of the time left, over the time that was left.
fn estimates(intervals: &[Value]) -> Vec<f64> {
    let redoing = Vec::from_iter(intervals.iter().filter(|it| it["progress"]["seconds_left"].is_f64()));
    let left = |index: usize| redoing[index + 1..].iter().map(|it| real(&it["seconds"])).sum::<f64>();
    let early = (0..redoing.len()).filter(|&index| left(index) > 3.0);
    early.map(|index| real(&redoing[index]["progress"]["seconds_left"]) / left(index)).collect()
}

#[test]
fn full_the_time_left_in_a_crash_recovery_is_within_30_percent() -> Result<()> {
    for (name, iops) in [("update-5pct-no-fpw", 600), ("random-no-fpw", 400), ("update-5pct", 300)] {
        let scenario = scenario::named(name)?;
        let pair = crashed(postgres(USUAL)?.settings(scenario.settings), |pair| {
            (scenario.load)(pair, 5)?;
            // These segments are recycled, and then lie after the end of the WAL.
            pair.primary.script(&[
                "alter system set wal_keep_size = 0",
                "select pg_reload_conf()",
                SWITCH,
                "checkpoint",
                "checkpoint",
            ])?;
            (scenario.workload)(pair, 5).map(drop)
        })?;
        pair.standby.configure(&[("shared_buffers", "8MB")])?;
        pair.standby.evict()?;
        pair.standby.limit_read_iops(Some(iops))?;
        pair.standby.spawn()?;
        let traced = Case::open(&pair)?.trace.wait()?;
        let (intervals, summary) = (traced.objects("interval"), traced.summary());
        let ratios = estimates(&intervals);
        println!("{name}: {ratios:.2?}");
        assert!(
            ratios.len() > 8 && ratios.iter().all(|ratio| (0.7..1.3).contains(ratio)),
            "{name}: {ratios:.2?}"
        );
        assert_eq!(
            (&summary["progress"]["goal"], &summary["end_reason"]),
            (&"end_of_wal".into(), &"target_exit".into())
        );
        assert_eq!(
            (&summary["diagnosis"]["stage"], &summary["diagnosis"]["ongoing"]),
            (&"replay".into(), &false.into())
        );
    }
    Ok(())
}

#[test]
fn the_sync_before_redo_and_the_checkpoint_after_it_are_named() -> Result<()> {
    let pair = crashed(postgres(one(16))?, |pair| {
        pair.primary.sql("create table t as select generate_series(1, 200000)").map(drop)
    })?;
    pair.standby.configure(&[("fsync", "on")])?;
    pair.standby.impose(Quota::Writes(1 << 20))?;
    // The kernel may have written out what the server left. It has had no time for these.
    for number in 0..16 {
        fs::write(pair.standby.data().join(format!("unsynced-{number}")), vec![1; 1 << 20])?;
    }
    pair.standby.spawn()?;
    let case = Case::open(&pair)?;
    let syncing = case.await_with("syncing_files", |it| it["culprit"]["path"].is_string())?;
    assert_eq!(
        (&syncing["progress"]["goal"], whole(&syncing["progress"]["done_bytes"])),
        (&"end_of_wal".into(), 0)
    );

    case.close("syncing_files")?;

    let (case, checkpointer) = (Case::open(&pair)?, pair.standby.pid_of("checkpointer")?);
    signal(checkpointer, Signal::STOP)?;
    pair.standby.impose(Quota::Writes(0))?;
    case.await_with("final_checkpoint", |it| it["culprit"]["pid"] == checkpointer)?;
    let progress = &case.close("final_checkpoint")?.summary["progress"];
    assert!(
        whole(&progress["done_bytes"]) > 10 << 20 && progress["done_bytes"] == progress["total_bytes"],
        "{progress}"
    );
    Ok(())
}

#[test]
fn full_the_slot_whose_spill_files_are_removed_is_named() -> Result<()> {
    let slot = "select pg_create_logical_replication_slot('feed', 'pgoutput')";
    let pair = crashed(postgres(17)?.settings(&[("wal_level", "logical")]), |pair| {
        pair.primary.sql(slot).map(drop)
    })?;
    let spill =
        |number: u32| pair.standby.data().join(format!("pg_replslot/feed/xid-{number}-lsn-0-0.spill"));
    for number in 0..600_000 {
        let first = number - number % 50_000;
        if number == first {
            fs::write(spill(number), "")
        } else {
            fs::hard_link(spill(first), spill(number))
        }?;
    }
    pair.standby.spawn()?;
    let case = Case::open(&pair)?;
    case.await_cause("removing_files")?;
    let found = Found::of(&pair, case.trace.wait()?, "removing_files")?;
    assert_eq!(
        (found.culprit("slot"), &found.summary["diagnosis"]["ongoing"]),
        (&"feed".into(), &false.into())
    );
    Ok(())
}

#[test]
fn a_restore_to_a_point_shows_its_progress_and_its_pause() -> Result<()> {
    let pair = small_pair(postgres(one(15))?.initdb(&["--wal-segsize=1"]), &[])?;
    pair.standby.stop(Shutdown::Fast)?;
    pair.primary.sql(&filler(16))?;
    let target = pair.flush()?;
    pair.primary.script(&[UPDATE, SWITCH])?;
    fs::rename(pair.standby.data().join("standby.signal"), pair.standby.data().join("recovery.signal"))?;
    let command = "case %f in *.history) exit 1;; esac; sleep 0.2; cp ../primary/pg_wal/%f %p";
    pair.standby.configure(&[("restore_command", command), ("recovery_target_lsn", &target)])?;
    let at_end = "while [ ! -e ../go ]; do sleep 0.1; done; : swordfish; kill $$";
    pair.standby.configure(&[("recovery_end_command", at_end)])?;
    pair.standby.spawn()?;
    let case = Case::open(&pair)?;
    let on_the_way =
        case.trace.interval("an estimate", |it| it["progress"]["seconds_left"].as_f64() > Some(0.0))?;
    assert_eq!(on_the_way["progress"]["goal"], "recovery_target");
    assert!(
        (16 << 20..19 << 20).contains(&whole(&on_the_way["progress"]["total_bytes"])),
        "{}",
        on_the_way["progress"]
    );
    let found = case.close("recovery_target")?;
    assert_eq!(found.culprit("setting"), "recovery_target_lsn");
    assert!(!found.everything.contains("pg_wal_replay_resume"));

    pair.resume()?;
    diagnose(&pair, "recovery_end_command")?;
    // The server quotes the whole command when a signal ends it.
    let case = Case::open(&pair)?;
    fs::write(pair.root().join("go"), "")?;
    let said = case.trace.wait()?.stdout + &unpacked(&fs::read(pair.root().join("case.fadvise"))?)?;
    assert!(pair.standby.log().contains("swordfish; kill $$\": child"));
    assert!(said.contains("recovery_end_command failed") && !said.contains("swordfish"));
    Ok(())
}

#[test]
fn a_backup_that_was_never_ended_is_named_until_it_is() -> Result<()> {
    let pair = postgres(one(19))?.start()?;
    let mut backup = pair.primary.session()?;
    backup.sql("select pg_backup_start('clone', true)")?;
    let label = "select format(E'START WAL LOCATION: %s (file %s)\\nCHECKPOINT LOCATION: %s\\nBACKUP METHOD: streamed\\n',
        redo_lsn, redo_wal_file, checkpoint_lsn) || 'BACKUP FROM: primary' from pg_control_checkpoint()";
    let (data, label) = (pair.standby.data(), pair.primary.sql(label)?);
    Command::new("cp").arg("-a").args([pair.primary.data(), data]).run()?;
    fs::write(data.join("backup_label"), label + "\n")?;
    fs::write(data.join("standby.signal"), "")?;
    Command::new("chown").args(["-R", "--reference=.", "."]).current_dir(data).run()?;
    pair.standby.configure(&[
        ("port", &pair.standby.port().to_string()),
        ("primary_conninfo", &pair.primary.dsn()),
    ])?;
    pair.standby.spawn()?;
    let summary = diagnose(&pair, "backup_not_ended").with_context(|| pair.standby.log())?.summary;
    assert!(summary["progress"]["goal"] == "consistency" && summary["progress"]["total_bytes"].is_null());
    assert!(summary["replay"]["promotion_seconds"].is_null(), "a promotion would shut it down");

    let case = Case::open(&pair)?;
    backup.sql("select pg_backup_stop(false)")?;
    case.trace
        .interval("consistency", |it| {
            it["diagnosis"]["stage"] == "none"
                && it["progress"].is_null()
                && it["replay"]["promotion_seconds"].is_number()
        })
        .map(drop)
}
