//! Why replay is slow, and for how long.

use std::time::Instant;

use anyhow::Result;
use rustix::process::Signal;
use serde_json::Value;
use xtask::cause::Cause;
use xtask::scenario::{self, Setup};
use xtask::versions::{self, USUAL};

use crate::support::{BRISK, Trace, advice, idle_pair, postgres, real, run_commands, signal, whole};

fn check_cause(cause: Cause, major: u32) -> Result<()> {
    let staged = cause.stage(postgres(major)?)?;
    let limit = match cause {
        Cause::SnapshotConflict | Cause::LockConflict | Cause::BufferPinConflict => "recovery_conflict",
        Cause::SlowRestoreCommand => "restore_command",
        Cause::ApplyDelay => "apply_delay",
        Cause::Pause => "pause",
        Cause::CpuBound => "cpu",
    };
    let trace = Trace::json(&staged.pair, &[BRISK, "--no-sql"])?;
    for _ in 0..3 {
        trace.interval(limit, |interval| interval["limited_by"] == limit)?;
    }
    if limit == "recovery_conflict" {
        trace.interval("the session", |interval| interval["diagnosis"]["culprit"]["pid"].is_u64())?;
    }
    let summary = trace.stop()?.summary();
    assert_eq!(summary["limited_by"], limit, "{cause:?} on {major}: {}", summary["time"]);
    assert!(["idle", "neutral"].map(Value::from).contains(&summary["verdict"]), "{}", summary["reasons"]);
    assert_eq!((advice(&summary, "limit").len(), advice(&summary, "fix").len()), (1, 0));
    let causes: f64 = summary["time"]["by_cause"].as_object().unwrap().values().map(real).sum();
    assert!((causes - real(&summary["seconds"])).abs() < 1e-3);
    match cause.wait_event_on(major) {
        Some(event) => assert_eq!(summary["wait_events"][0]["name"], event),
        None => assert!(real(&summary["time"]["user_seconds"]) > real(&summary["time"]["kernel_seconds"])),
    }
    if limit == "recovery_conflict" {
        assert!(run_commands(advice(&summary, "limit")[0])?.contains("(1 row)"));
    } else if limit == "pause" {
        run_commands(advice(&summary, "limit")[0])?;
        staged.pair.catch_up()?;
    }
    Ok(())
}

fn waits() -> impl Iterator<Item = Cause> {
    Cause::ALL.into_iter().filter(|cause| *cause != Cause::CpuBound)
}

#[test]
fn each_wait_is_named_and_prefetch_is_not_blamed() -> Result<()> {
    waits().try_for_each(|cause| check_cause(cause, USUAL))
}

#[test]
fn full_a_busy_core_is_named_and_prefetch_is_not_blamed() -> Result<()> {
    check_cause(Cause::CpuBound, USUAL)
}

#[test]
fn full_the_waits_are_named_on_other_versions_too() -> Result<()> {
    let older = waits().zip([15, 16, 17].into_iter().cycle());
    let newest = waits().map(|cause| (cause, *versions::ALL.end()));
    older.chain(newest).try_for_each(|(cause, major)| check_cause(cause, major))
}

#[test]
fn a_standby_that_is_level_with_its_primary_is_limited_by_nothing() -> Result<()> {
    let pair = idle_pair(versions::one(17))?;
    let trace = Trace::json(&pair, &[BRISK])?;
    for _ in 0..4 {
        pair.catch_up()?;
        trace.interval("an interval", |_| true)?;
    }
    let summary = trace.stop()?.summary();
    assert_eq!(
        [&summary["verdict"], &summary["limited_by"], &summary["walreceiver"]],
        ["idle", "nothing", "streaming"]
    );
    assert_eq!(
        (whole(&summary["replay"]["backlog_bytes"]), real(&summary["replay"]["drain_seconds"])),
        (0, 0.0)
    );
    assert_eq!(
        (whole(&summary["lag"]["behind_bytes"]), &summary["replay"]["trend"]),
        (0, &"caught_up".into())
    );
    assert_eq!(summary["wait_events"][0]["name"], "RecoveryWalStream");
    assert!(summary["headline"].as_str().unwrap().starts_with("Replay keeps up"), "{}", summary["headline"]);
    Ok(())
}

#[test]
fn with_a_warm_cache_redundant_calls_cost_only_time() -> Result<()> {
    let (pair, backlog) = scenario::named("update-5pct")?
        .queue(postgres(USUAL)?, &Setup { scale: 3, cold: false, ..Setup::default() })?;
    let trace = Trace::json(&pair, &[BRISK])?;
    let truth = pair.replay(&backlog)?;
    let summary = trace.finish()?.summary();
    assert!(
        truth.counters.prefetch > 5000
            && whole(&summary["fadvise"]["fpi_covered"]) + 10 > truth.counters.prefetch
    );
    assert!(whole(&summary["disk"]["wasted_reads"]) < 50);
    let calls =
        summary["syscalls"].as_array().unwrap().iter().find(|call| call["name"] == "fadvise64").unwrap();
    let (time, in_calls) = (&summary["time"], real(&calls["seconds"]));
    let redundant = real(&time["redundant_prefetch_seconds"]);
    assert!(redundant > 0.0 && redundant <= in_calls, "{redundant} s of {in_calls} s");
    assert!((real(&time["redundant_prefetch_share"]) - redundant / real(&time["busy_seconds"])).abs() < 1e-6);
    assert!(!summary["reasons"].to_string().contains("never used"), "{}", summary["reasons"]);
    Ok(())
}

#[test]
fn a_blocked_call_shows_while_it_is_blocked() -> Result<()> {
    let setup = Setup { scale: 1, standby: &[("shared_buffers", "1MB")], ..Setup::default() };
    let (pair, _) = scenario::named("update-5pct")?.queue(postgres(USUAL)?, &setup)?;
    let trace = Trace::json(&pair, &[BRISK, "--no-sql"])?;
    let mut session = pair.standby.session()?;
    session.sql("select pg_is_wal_replay_paused(), pg_wal_replay_pause()")?;
    pair.standby.limit_read_iops(Some(1))?;
    session.sql("select pg_wal_replay_resume()")?;
    let interval = trace.interval("a blocked call", |interval| {
        interval["blocked"]["wait_event"].as_str().is_some_and(|event| event.starts_with("DataFile"))
            && interval["limited_by"] == "disk"
            && interval["devices"][0]["read_iops_limit"] == 1
    })?;
    pair.standby.limit_read_iops(None)?;
    assert!(interval["blocked"]["path"].as_str().unwrap().starts_with("base/"));
    trace.stop().map(drop)
}

/// The forecast is of how long replay takes at the cap, which other load on the machine hardly changes.
#[test]
fn the_forecast_is_near_the_time_that_a_synchronous_commit_hangs() -> Result<()> {
    let setup = Setup { scale: 2, iops: Some(400), ..Setup::default() };
    let (pair, _) = scenario::named("update-5pct-no-fpw")?.queue(postgres(USUAL)?, &setup)?;
    pair.primary.configure(&[("synchronous_standby_names", "*")])?;
    pair.primary.reload()?;
    pair.primary.wait_until("exists (select from pg_stat_replication where sync_state = 'sync')")?;
    let (receiver, trace) = (pair.standby.walreceiver_pid()?, Trace::json(&pair, &[BRISK, "--no-sql"])?);
    let (mut session, backlog) = (pair.primary.session()?, trace.interval("the backlog", |_| true)?);
    let backlog = whole(&backlog["replay"]["backlog_bytes"]);
    pair.resume()?;
    trace
        .interval("a quarter of the replay", |it| whole(&it["replay"]["backlog_bytes"]) < backlog * 3 / 4)?;
    signal(receiver, Signal::TERM)?;
    let forecast =
        trace.interval("the loss of the walreceiver", |interval| interval["walreceiver"] == "down")?;
    let began = Instant::now();
    session.sql("create table committed ()")?;
    let (hung, forecast) = (began.elapsed().as_secs_f64(), real(&forecast["replay"]["drain_seconds"]));
    println!("forecast {forecast:.1} s, hung {hung:.1} s");
    assert!((forecast / hung - 1.0).abs() < 0.25, "forecast {forecast} s, and the commit hung for {hung} s");
    trace.interval("a new walreceiver", |interval| interval["walreceiver"] == "streaming")?;
    let summary = trace.stop()?.summary();
    let kinds: Vec<_> =
        summary["timeline"].as_array().unwrap().iter().filter_map(|note| note["kind"].as_str()).collect();
    assert!(kinds.contains(&"walreceiver_down") && kinds.contains(&"walreceiver_up"), "{kinds:?}");
    Ok(())
}

#[test]
fn the_walreceivers_writes_and_flushes_are_timed() -> Result<()> {
    let pair = postgres(versions::one(16))?.start()?;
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
