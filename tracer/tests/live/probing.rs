//! `--probes auto` and `--probes never`.

use std::cell::Cell;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use xtask::cause::Cause;
use xtask::cluster::Pair;
use xtask::process::bpf_links;
use xtask::scenario::{self, Setup};
use xtask::versions::{PREFETCHING, USUAL, each, one};

use crate::support::{
    BRISK, Running, Trace, Traced, copy_of_program, idle_pair, postgres, real, report, whole,
};

fn recorded(pair: &Pair, mode: &str) -> Result<Trace> {
    let record = format!("--record={}", pair.root().join("mode.fadvise").display());
    Trace::json(pair, &[BRISK, "--no-sql", "--probes", mode, &record])
}

/// Ends a trace, whose recording must say the same.
fn close(pair: &Pair, trace: Trace) -> Result<Value> {
    let summary = trace.stop()?.summary();
    assert_eq!(report(pair.root().join("mode.fadvise"), &["--format=json"])?.summary(), summary);
    Ok(summary)
}

/// The share of the next seconds in which the probes are on.
fn share_of(trace: &Trace, seconds: f64) -> Result<f64> {
    let sums = Cell::new((0.0, 0.0));
    trace.interval("some time", |it| {
        sums.set((sums.get().0 + real(&it["probes"]["seconds"]), sums.get().1 + real(&it["seconds"])));
        sums.get().1 >= seconds
    })?;
    Ok(sums.get().0 / sums.get().1)
}

fn await_rest(trace: &Trace) -> Result<Value> {
    xtask::process::wait_for("the probes to come off", 60, || Ok(bpf_links(trace.pid())? == 0))?;
    trace.interval("an interval without probes", |it| it["probes"]["seconds"] == 0.0)
}

#[test]
fn auto_rests_beside_a_calm_standby_and_stays_on_while_replay_waits_for_its_disk() -> Result<()> {
    let scenario = scenario::named("update-5pct")?;
    let pair = scenario.start(postgres(one(17))?, 1, |_| ())?;
    pair.clone_standby(&[("shared_buffers", "1MB")])?;
    pair.primary.sql("checkpoint")?;
    pair.catch_up()?;
    let trace = recorded(&pair, "auto")?;
    let calm = await_rest(&trace)?;
    assert!(calm["fadvise"]["total"].is_null() && calm["disk"]["relation_reads"].is_null(), "{calm}");

    let backlog = pair.queue(|| (scenario.workload)(&pair, 1))?;
    trace.interval("the pause", |it| it["diagnosis"]["cause"] == "pause")?;
    await_rest(&trace)?;
    pair.standby.evict()?;
    pair.standby.limit_read_iops(Some(200))?;
    let truth = pair.replay(&backlog)?;
    await_rest(&trace)?;
    let summary = close(&pair, trace)?;
    assert!(whole(&summary["fadvise"]["total"]) > truth.counters.prefetch / 4 * 3, "{truth:?}: {summary}");
    assert_eq!(summary["verdict"], "harmful");
    let kinds = summary["timeline"].as_array().unwrap().iter().filter_map(|note| note["kind"].as_str());
    assert!(
        Vec::from_iter(kinds.filter(|kind| kind.starts_with("probes_")))
            .ends_with(&["probes_on", "probes_off"])
    );
    assert!(summary["missing"].as_array().unwrap().iter().any(|it| it["what"] == "calls"));
    Ok(())
}

#[test]
fn full_auto_judges_a_standby_that_keeps_up_from_short_windows() -> Result<()> {
    let pair = scenario::named("random-no-fpw")?.start(postgres(USUAL)?, 10, |_| ())?;
    pair.clone_standby(&[("shared_buffers", "1MB")])?;
    let _load =
        Running::start(pair.primary.client("pgbench").args(["-n", "-N", "--rate=400", "--time=900"]))?;
    let (trace, is_done) = (recorded(&pair, "auto")?, AtomicBool::new(false));
    let share = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) && pair.standby.evict().is_ok() {
                std::thread::sleep(Duration::from_secs(1));
            }
        });
        let share = share_of(&trace, 60.0);
        is_done.store(true, Relaxed);
        share
    })?;
    let summary = close(&pair, trace)?;
    assert!(share < 0.1 && whole(&summary["disk"]["unprobed_bytes"]) > 100 << 20, "{share}: {summary}");
    assert!(
        summary["probes"]["estimated"] == true
            && ["helpful", "neutral"].iter().any(|it| summary["verdict"] == *it),
        "{summary}"
    );
    println!("{share} {}", report(pair.root().join("mode.fadvise"), &[])?.stdout);
    Ok(())
}

#[test]
fn full_auto_leaves_a_replay_that_is_bound_by_the_cpu_alone() -> Result<()> {
    let staged = Cause::CpuBound.stage(postgres(USUAL)?)?;
    let trace = recorded(&staged.pair, "auto")?;
    trace.interval("the cause", |it| it["diagnosis"]["cause"] == "cpu" && it["probes"]["seconds"] == 0.0)?;
    // A window and a trial may fall into so short a time. The timeline notes only a longer need.
    let (share, summary) = (share_of(&trace, 2.0)?, close(&staged.pair, trace)?);
    assert!(share < 0.6 && !summary["timeline"].to_string().contains("probes_on"), "{share}: {summary}");
    Ok(())
}

#[test]
fn auto_hears_why_a_stream_fails() -> Result<()> {
    let pair = postgres(one(16))?.start()?;
    pair.clone_standby(&[("wal_retrieve_retry_interval", "200ms")])?;
    pair.catch_up()?;
    let trace = recorded(&pair, "auto")?;
    await_rest(&trace)?;
    pair.standby.configure(&[("primary_slot_name", "gone")])?;
    pair.standby.reload()?;
    trace.interval("the cause", |it| it["diagnosis"]["cause"] == "slot_missing")?;
    await_rest(&trace)?;
    assert_eq!(close(&pair, trace)?["diagnosis"]["culprit"]["slot"], "gone");
    Ok(())
}

#[test]
fn never_predicts_the_calls_and_blames_only_what_the_disk_bears_out() -> Result<()> {
    for major in each(PREFETCHING) {
        for (name, cold, verdicts) in [
            ("update-5pct", true, &["harmful"][..]),
            ("update-5pct", false, &["neutral", "inconclusive"]),
            ("random-no-fpw", true, &["helpful", "neutral"]),
        ] {
            let setup = Setup { scale: 3, cold, ..Setup::default() };
            let (pair, backlog) = scenario::named(name)?.queue(postgres(major)?, &setup)?;
            let trace = recorded(&pair, "never")?;
            let truth = pair.replay(&backlog)?;
            trace.interval("the end of the backlog", |it| it["replay"]["backlog_bytes"] == 0)?;
            assert_eq!(bpf_links(trace.pid())?, 0);
            let summary = close(&pair, trace)?;
            let (predicted, what) = (&summary["prediction"], format!("{name} on {major}: {summary}"));
            assert!(verdicts.iter().any(|verdict| summary["verdict"] == *verdict), "{what}");
            assert!(summary["fadvise"]["total"].is_null() && summary["source"] == "sampling", "{what}");
            let calls = truth.counters.prefetch;
            assert!(
                calls > 1000 && whole(&predicted["fadvise"]).abs_diff(calls) < calls / 10,
                "{calls}, {what}"
            );
            assert!(summary["reasons"].to_string().contains("prediction"), "{what}");
        }
    }
    Ok(())
}

#[test]
fn never_names_each_wait() -> Result<()> {
    for (staged, cause) in [
        (Cause::LockConflict, "recovery_conflict"),
        (Cause::SlowRestoreCommand, "restore_slow"),
        (Cause::ApplyDelay, "apply_delay"),
        (Cause::Pause, "pause"),
    ] {
        let staged = staged.stage(postgres(one(15))?)?;
        let trace = recorded(&staged.pair, "never")?;
        trace.interval(cause, |it| it["diagnosis"]["cause"] == cause)?;
        assert_eq!(close(&staged.pair, trace)?["diagnosis"]["cause"], cause);
    }
    Ok(())
}

#[test]
fn the_servers_own_user_is_pointed_to_never_and_gets_the_lag() -> Result<()> {
    let pair = idle_pair(one(16))?;
    pair.queue(|| pair.primary.sql("create table t as select generate_series(1, 50000)"))?;
    let (program, data) = (copy_of_program(&pair)?, pair.standby.data());
    let owner = std::os::unix::fs::MetadataExt::uid(&data.metadata()?);
    let group = std::os::unix::fs::MetadataExt::gid(&data.metadata()?);
    let as_owner = || {
        let mut command = Command::new("setpriv");
        command.args([format!("--reuid={owner}"), format!("--regid={group}")]).arg("--clear-groups");
        command.arg(&program).arg("-D").arg(data).args([BRISK, "--format=json"]);
        command
    };
    let refused = Traced::of(&mut as_owner())?;
    assert!(refused.status == Some(1) && refused.stderr.contains("--probes never"), "{refused:?}");
    let trace = Trace::start(as_owner().arg("--probes=never"))?;
    let paused = trace.interval("the pause", |it| it["diagnosis"]["cause"] == "pause")?;
    assert!(whole(&paused["replay"]["backlog_bytes"]) > 1 << 20);
    trace.stop().map(drop)
}
