//! Why replay is slow, for how long, and whether the fix worked.

use std::time::Instant;

use anyhow::Result;
use rustix::process::Signal;
use serde_json::Value;
use xtask::cause::Cause;
use xtask::scenario::{self, Setup};

use crate::support::{Trace, advice, idle_pair, postgres, real, signal, whole};

fn check_cause(cause: Cause, major: u32) -> Result<()> {
    let staged = cause.stage(postgres(major)?)?;
    let duration = if cause == Cause::CpuBound { "--duration=1s" } else { "--duration=2.5s" };
    let summary = Trace::json(&staged.pair, &[duration, "--no-sql"])?.wait()?.summary();
    let limit = match cause {
        Cause::SnapshotConflict | Cause::LockConflict | Cause::BufferPinConflict => "recovery_conflict",
        Cause::SlowRestoreCommand => "restore_command",
        Cause::ApplyDelay => "apply_delay",
        Cause::Pause => "pause",
        Cause::CpuBound => "cpu",
    };
    assert_eq!(summary["limited_by"], limit, "{cause:?} on {major}: {}", summary["time"]);
    assert!(["idle", "neutral"].map(Value::from).contains(&summary["verdict"]), "{}", summary["reasons"]);
    assert_eq!((advice(&summary, "limit").len(), advice(&summary, "fix").len()), (1, 0));
    let causes: f64 = summary["time"]["by_cause"].as_object().unwrap().values().map(real).sum();
    assert!((causes - real(&summary["seconds"])).abs() < 1e-3);
    match cause.wait_event() {
        Some(event) => assert_eq!(summary["wait_events"][0]["name"], event),
        None => assert!(real(&summary["time"]["user_seconds"]) > real(&summary["time"]["kernel_seconds"])),
    }
    Ok(())
}

#[test]
fn each_other_cause_is_named_and_prefetch_is_not_blamed() -> Result<()> {
    Cause::ALL.into_iter().try_for_each(|cause| check_cause(cause, 18))
}

#[test]
fn the_waits_are_named_on_older_versions_too() -> Result<()> {
    let waits = Cause::ALL.into_iter().filter(|cause| *cause != Cause::CpuBound);
    waits.zip([15, 16, 17].into_iter().cycle()).try_for_each(|(cause, major)| check_cause(cause, major))
}

#[test]
fn an_idle_standby_is_limited_by_nothing() -> Result<()> {
    let pair = idle_pair(17)?;
    let summary = Trace::json(&pair, &["--duration=1s"])?.wait()?.summary();
    assert_eq!(
        [&summary["verdict"], &summary["limited_by"], &summary["walreceiver"]],
        ["idle", "nothing", "streaming"]
    );
    assert_eq!(
        (whole(&summary["replay"]["backlog_bytes"]), real(&summary["replay"]["drain_seconds"])),
        (0, 0.0)
    );
    assert_eq!(summary["wait_events"][0]["name"], "RecoveryWalStream");
    Ok(())
}

#[test]
fn with_a_warm_cache_redundant_calls_cost_only_time() -> Result<()> {
    let (pair, backlog) = scenario::named("update-5pct")?
        .queue(postgres(18)?, &Setup { scale: 3, cold: false, ..Setup::default() })?;
    let trace = Trace::json(&pair, &[])?;
    pair.replay(&backlog)?;
    let summary = trace.settle()?.summary();
    let share = real(&summary["time"]["redundant_prefetch_share"]);
    assert!(whole(&summary["fadvise"]["fpi_covered"]) > 5000 && share > 0.0);
    assert!(whole(&summary["disk"]["wasted_reads"]) < 50);
    assert!(summary["verdict"] == "neutral" || share >= 0.1, "{}", summary["reasons"]);
    Ok(())
}

#[test]
fn a_blocked_call_shows_while_it_is_blocked() -> Result<()> {
    let setup = Setup { scale: 1, iops: Some(1), standby: &[("shared_buffers", "1MB")], ..Setup::default() };
    let (pair, _) = scenario::named("update-5pct")?.queue(postgres(18)?, &Setup { iops: None, ..setup })?;
    let trace = Trace::json(&pair, &["--no-sql"])?;
    let mut session = pair.standby.session()?;
    session.sql("select pg_is_wal_replay_paused(), pg_wal_replay_pause()")?;
    pair.standby.limit_read_iops(setup.iops)?;
    session.sql("select pg_wal_replay_resume()")?;
    let interval = trace.interval("a blocked call", |interval| {
        interval["blocked"]["wait_event"].is_string()
            && interval["limited_by"] == "disk"
            && interval["devices"][0]["read_iops_limit"] == 1
    })?;
    pair.standby.limit_read_iops(None)?;
    assert!(
        interval["blocked"]["wait_event"].as_str().unwrap().starts_with("DataFile"),
        "{}",
        interval["blocked"]
    );
    assert!(interval["blocked"]["path"].as_str().unwrap().starts_with("base/"));
    trace.stop().map(drop)
}

#[test]
fn catching_up_with_reads_still_queued_is_no_all_clear() -> Result<()> {
    let setup =
        Setup { scale: 2, iops: Some(200), standby: &[("shared_buffers", "512MB")], ..Setup::default() };
    let (pair, _) = scenario::named("vacuum-freeze")?.queue(postgres(18)?, &setup)?;
    let trace = Trace::text(&pair, &["--no-sql"])?;
    pair.resume()?;
    trace.line("the warning", |line| line.contains("caught up, but prefetch reads are still queued"))?;
    let text = trace.stop()?.stdout;
    pair.standby.limit_read_iops(None)?;
    assert!(text.contains("cgroup limit 200 reads/s") && text.contains("It was at the limit"), "{text}");
    Ok(())
}

#[test]
fn the_forecast_is_near_the_time_that_a_synchronous_commit_hangs() -> Result<()> {
    let setup = Setup { scale: 4, iops: Some(400), ..Setup::default() };
    let (pair, _) = scenario::named("update-5pct-no-fpw")?.queue(postgres(18)?, &setup)?;
    pair.primary.configure(&[("synchronous_standby_names", "*")])?;
    pair.primary.reload()?;
    pair.primary.wait_until("exists (select from pg_stat_replication where sync_state = 'sync')")?;
    let (receiver, trace) = (pair.standby.walreceiver_pid()?, Trace::json(&pair, &["--no-sql"])?);
    pair.resume()?;
    for _ in 0..3 {
        trace.interval("a forecast", |interval| interval["replay"]["trend"] == "shrinking")?;
    }
    signal(receiver, Signal::TERM)?;
    let forecast =
        trace.interval("the loss of the walreceiver", |interval| interval["walreceiver"] == "down")?;
    let began = Instant::now();
    pair.primary.sql("create table committed ()")?;
    let (hung, forecast) = (began.elapsed().as_secs_f64(), real(&forecast["replay"]["drain_seconds"]));
    println!("forecast {forecast:.1} s, hung {hung:.1} s");
    assert!((forecast / hung - 1.0).abs() < 0.25, "forecast {forecast} s, and the commit hung for {hung} s");
    let summary = trace.settle()?.summary();
    let kinds: Vec<_> =
        summary["timeline"].as_array().unwrap().iter().filter_map(|note| note["kind"].as_str()).collect();
    assert!(kinds.contains(&"walreceiver_down") && kinds.contains(&"walreceiver_up"), "{kinds:?}");
    Ok(())
}

#[test]
fn the_walreceivers_writes_and_flushes_are_timed() -> Result<()> {
    let pair = postgres(16)?.start()?;
    pair.clone_standby(&[("fsync", "on")])?;
    pair.catch_up()?;
    let trace = Trace::json(&pair, &[])?;
    for _ in 0..5 {
        pair.catch_up()?;
    }
    let latency = &trace.stop()?.summary()["latency"];
    for kind in ["walreceiver_write", "walreceiver_flush"] {
        assert!(
            whole(&latency[kind]["calls"]) >= 5 && real(&latency[kind]["p50_seconds"]) > 0.0,
            "{latency}"
        );
    }
    Ok(())
}

#[test]
fn the_printed_fix_works_and_gives_a_before_and_an_after() -> Result<()> {
    let setup =
        Setup { scale: 5, iops: Some(300), standby: &[("shared_buffers", "4MB")], ..Setup::default() };
    let (pair, _) = scenario::named("update-5pct")?.queue(postgres(18)?, &setup)?;
    let traces = (
        Trace::json(&pair, &["--no-sql"])?,
        Trace::text(&pair, &["--no-sql"])?,
        Trace::json(&pair, &["--no-sql"])?,
    );
    let (json, text, first) = traces;
    pair.resume()?;
    text.line("the warning", |line| line.contains("prefetch looks harmful"))?;
    let summary = first.stop()?.summary();
    assert!(advice(&summary, "primary")[0]["text"].as_str().unwrap().contains("quorum commit"));
    for command in advice(&summary, "fix")[1]["commands"].as_array().unwrap() {
        let owner = std::os::unix::fs::MetadataExt::uid(&pair.standby.data().metadata()?);
        let mut shell = std::process::Command::new("bash");
        assert!(
            std::os::unix::process::CommandExt::uid(&mut shell, owner)
                .args(["-c", command.as_str().unwrap()])
                .output()?
                .status
                .success()
        );
    }
    text.line("the change", |line| line.contains("recovery_prefetch changed: try -> off"))?;
    json.interval("the end of the backlog", |interval| interval["replay"]["trend"] == "caught_up")?;
    let (summary, text) = (json.settle()?.summary(), text.stop()?.stdout);
    let (before, after) = (&summary["phases"][0], &summary["phases"][1]);
    assert_eq!([&before["verdict"], &after["verdict"], &summary["verdict"]], ["harmful", "off", "harmful"]);
    assert_eq!((&after["fadvise"]["total"], &before["fadvise"]), (&0.into(), &summary["fadvise"]));
    assert!(text.contains("AFTER recovery_prefetch=off") && text.contains("BEFORE ("), "{text}");
    Ok(())
}
