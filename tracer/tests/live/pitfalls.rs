//! States in which it is easy to blame the wrong thing, or to give an all-clear that cannot be known.

use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use rustix::process::Signal;
use xtask::cluster::Shutdown;
use xtask::process::Run;
use xtask::scenario::{self, Setup};
use xtask::versions::{self, USUAL};

use crate::support::{BRISK, Trace, advice, postgres, real, signal, whole};

#[test]
fn catching_up_with_reads_still_queued_is_no_all_clear_even_for_a_trace_that_starts_then() -> Result<()> {
    let setup =
        Setup { scale: 2, iops: Some(200), standby: &[("shared_buffers", "512MB")], ..Setup::default() };
    let (pair, _) = scenario::named("vacuum-freeze")?.queue(postgres(USUAL)?, &setup)?;
    let trace = Trace::text(&pair, &[BRISK, "--no-sql", "--verbose"])?;
    pair.resume()?;
    trace.line("the warning", |line| {
        line.contains(", but prefetch reads are still") && !line.contains("stopped")
    })?;
    let late = Trace::json(&pair, &["--duration=1.5s", "--no-sql"])?.wait()?.summary();
    let text = Vec::from_iter(trace.stop()?.stdout.split_whitespace()).join(" ");
    pair.standby.limit_read_iops(None)?;
    assert!(text.contains("cgroup limit 200 reads/s") && text.contains("was at the limit"), "{text}");
    assert_eq!((&late["verdict"], whole(&late["fadvise"]["total"])), (&"inconclusive".into(), 0), "{late}");
    Ok(())
}

#[test]
fn a_standby_that_wal_reaches_slowly_is_not_caught_up() -> Result<()> {
    for major in versions::each(versions::ALL) {
        let pair = postgres(major)?.start()?;
        pair.clone_standby(&[])?;
        pair.catch_up()?;
        // The walreceiver stops just after its first message about a long stretch of WAL.
        let (receiver, sender) = (pair.standby.walreceiver_pid()?, pair.primary.pid_of("walsender")?);
        signal(receiver, Signal::STOP)?;
        signal(sender, Signal::STOP)?;
        pair.primary.sql(
            "select pg_logical_emit_message(true, 'x', repeat('x', 8000)) from generate_series(1, 4000)",
        )?;
        signal(sender, Signal::CONT)?;
        pair.primary
            .wait_until("exists (select from pg_stat_replication where sent_lsn > write_lsn + 100000)")?;
        signal(sender, Signal::STOP)?;
        signal(receiver, Signal::CONT)?;
        let trace = Trace::json(&pair, &[BRISK])?;
        trace.interval("the lag", |interval| interval["diagnosis"]["cause"] == "slow_transfer")?;
        let summary = trace.stop()?.summary();
        let (end, replayed) =
            (pair.primary.sql("select pg_current_wal_flush_lsn()")?, "pg_last_wal_replay_lsn()");
        let behind: f64 = pair.standby.sql(&format!("select '{end}' - {replayed}"))?.parse()?;
        signal(sender, Signal::CONT)?;
        assert!(
            (real(&summary["lag"]["behind_bytes"]) / behind - 1.0).abs() < 0.01,
            "{} {behind}",
            summary["lag"]
        );
        assert!(whole(&summary["lag"]["unreceived_bytes"]) > 1 << 20);
        assert!(summary["replay"]["trend"].is_null());
    }
    Ok(())
}

#[test]
fn a_restore_command_that_queues_behind_prefetch_is_limited_by_the_disk() -> Result<()> {
    let update = scenario::named("update-5pct")?;
    let pair = postgres(USUAL)?.start()?;
    (update.load)(&pair, 2)?;
    pair.clone_standby(&[("shared_buffers", "256MB")])?;
    pair.catch_up()?;
    pair.standby.stop(Shutdown::Fast)?;
    pair.primary.script(&["select pg_switch_wal()", "checkpoint"])?;
    (update.workload)(&pair, 2)?;
    pair.primary.sql("select pg_switch_wal()")?;
    // Until the trace is live, the command finds no archive.
    let command = "cp ../archive/%f %p";
    pair.standby.configure(&[
        ("primary_conninfo", ""),
        ("restore_command", command),
        ("wal_retrieve_retry_interval", "100ms"),
    ])?;
    pair.standby.start()?;
    let prepare = r#"cp -a primary/pg_wal cold && sync cold/0* && for file in cold/0*; do dd if="$file" iflag=nocache count=0 status=none; done"#;
    Command::new("sh").args(["-c", prepare]).current_dir(pair.root()).run()?;
    pair.standby.evict()?;
    pair.standby.limit_read_iops(Some(500))?;
    let trace = Trace::json(&pair, &[BRISK, "--no-sql"])?;
    std::fs::rename(pair.root().join("cold"), pair.root().join("archive"))?;
    trace.interval("harm", |interval| interval["verdict"] == "harmful")?;
    for _ in 0..8 {
        trace.interval("the wait", |it| {
            it["limited_by"] == "disk" && it["wait_events"][0]["name"] == "RestoreCommand"
        })?;
    }
    let summary = trace.stop()?.summary();
    pair.standby.limit_read_iops(None)?;
    assert_eq!([&summary["limited_by"], &summary["headline"]], ["disk", "Prefetch is slowing replay"]);
    Ok(())
}

#[test]
fn the_forecast_counts_the_runs_of_restore_command_that_follow_a_drop() -> Result<()> {
    let pair = postgres(versions::one(15))?.initdb(&["--wal-segsize=1"]).start()?;
    let command = "case %f in *.history) exit 1;; esac; echo %f >> ../runs; sleep 0.4; exit 1";
    pair.clone_standby(&[("restore_command", command), ("wal_retrieve_retry_interval", "100ms")])?;
    pair.queue(|| {
        pair.primary
            .sql("select pg_logical_emit_message(true, 'x', repeat('x', 8000)) from generate_series(1, 1500)")
    })?;
    pair.primary.configure(&[("synchronous_standby_names", "*")])?;
    pair.primary.reload()?;
    pair.primary.wait_until("exists (select from pg_stat_replication where sync_state = 'sync')")?;
    let (early, trace) =
        (Trace::json(&pair, &[BRISK, "--no-sql"])?, Trace::json(&pair, &[BRISK, "--no-sql"])?);
    early.interval("the pause", |interval| interval["limited_by"] == "pause")?;
    let early = early.stop()?.summary();
    let runs = whole(&early["replay"]["restore_commands_ahead"]);
    assert!(early["replay"]["restore_command_seconds"].is_null());
    assert!(
        advice(&early, "primary")[0]["text"]
            .as_str()
            .unwrap()
            .contains(&format!("{runs} runs of restore_command"))
    );

    std::fs::remove_file(pair.root().join("runs"))?;
    let mut session = pair.primary.session()?;
    signal(pair.standby.walreceiver_pid()?, Signal::TERM)?;
    trace.interval("the loss of the walreceiver", |interval| interval["walreceiver"] == "down")?;
    pair.resume()?;
    let forecast =
        trace.interval("two timed runs", |it| whole(&it["replay"]["restore_commands_ahead"]) + 3 <= runs)?;
    let began = Instant::now();
    session.sql("create table committed ()")?;
    let (hung, forecast) = (began.elapsed().as_secs_f64(), real(&forecast["replay"]["drain_seconds"]));
    println!("forecast {forecast:.1} s, hung {hung:.1} s");
    assert!((forecast / hung - 1.0).abs() < 0.25, "forecast {forecast} s, and the commit hung for {hung} s");
    let ran = std::fs::read_to_string(pair.root().join("runs"))?.lines().count() as u64;
    assert!(ran.abs_diff(runs) <= 1, "{runs} runs were forecast, and {ran} came");
    Ok(())
}
