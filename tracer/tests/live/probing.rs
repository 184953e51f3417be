//! `--probes auto` and `--probes never`.

use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use xtask::cause::Cause;
use xtask::cluster::{Pair, Shutdown};
use xtask::process::bpf_links;
use xtask::scenario::{self, Setup};
use xtask::versions::{PREFETCHING, USUAL, each, one};

use crate::support::{BRISK, Trace, Traced, copy_of_program, idle_pair, postgres, real, report, whole};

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

fn await_probes(trace: &Trace, attached: bool) -> Result<Value> {
    let interval = trace.interval("the probes to change", |it| it["probes"]["attached"] == attached)?;
    assert_eq!(bpf_links(trace.pid())? > 0, attached);
    Ok(interval)
}

#[test]
fn auto_is_off_beside_a_calm_standby_and_counts_all_of_a_backlog() -> Result<()> {
    let scenario = scenario::named("update-5pct")?;
    let pair = scenario.start(postgres(one(17))?, 1, |_| ())?;
    pair.clone_standby(&[("shared_buffers", "1MB")])?;
    pair.primary.sql("checkpoint")?;
    pair.catch_up()?;
    let trace = recorded(&pair, "auto")?;
    let calm = await_probes(&trace, false)?;
    assert!(calm["fadvise"]["total"].is_null() && calm["disk"]["relation_reads"].is_null(), "{calm}");
    assert_eq!((&calm["verdict"], whole(&calm["lag"]["behind_bytes"])), (&"inconclusive".into(), 0));

    let backlog = pair.queue(|| (scenario.workload)(&pair, 1))?;
    trace.interval("the probes", |it| it["probes"]["attached"] == true)?;
    assert!(bpf_links(trace.pid())? > 0);
    pair.standby.evict()?;
    let truth = pair.replay(&backlog)?;
    trace.await_classes()?;
    let summary = close(&pair, trace)?;
    crate::states::assert_complete(&summary, truth.counters.prefetch, "auto");
    assert_eq!(summary["verdict"], "harmful");
    assert!(real(&summary["probes"]["seconds"]) < real(&summary["seconds"]));
    assert!(summary["missing"].as_array().unwrap().iter().any(|it| it["what"] == "calls"));
    Ok(())
}

#[test]
fn auto_hears_why_a_stream_fails() -> Result<()> {
    let pair = postgres(one(16))?.start()?;
    pair.clone_standby(&[("wal_retrieve_retry_interval", "200ms")])?;
    pair.catch_up()?;
    let trace = recorded(&pair, "auto")?;
    await_probes(&trace, false)?;
    pair.standby.configure(&[("primary_slot_name", "gone")])?;
    pair.standby.reload()?;
    trace.interval("the cause", |it| it["diagnosis"]["cause"] == "slot_missing")?;
    assert_eq!(close(&pair, trace)?["diagnosis"]["culprit"]["slot"], "gone");
    Ok(())
}

#[test]
fn full_auto_lets_go_after_a_calm_spell_and_comes_back() -> Result<()> {
    let pair = idle_pair(USUAL)?;
    let trace = recorded(&pair, "auto")?;
    await_probes(&trace, false)?;
    pair.primary.stop(Shutdown::Fast)?;
    await_probes(&trace, true)?;
    pair.primary.start()?;
    await_probes(&trace, false)?;
    pair.primary.stop(Shutdown::Fast)?;
    trace.interval("the cause", |it| it["diagnosis"]["cause"] == "primary_unreachable")?;
    let summary = close(&pair, trace)?;
    let kinds = summary["timeline"].as_array().unwrap().iter().filter_map(|note| note["kind"].as_str());
    let switches = Vec::from_iter(kinds.filter(|kind| kind.starts_with("probes_")));
    assert!(switches.ends_with(&["probes_on", "probes_off", "probes_on"]), "{switches:?}");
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
