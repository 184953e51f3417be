//! `watch` waits for its server, and follows it through whatever happens to it.

use std::fs;

use anyhow::{Context, Result};
use rustix::process::Signal;
use xtask::cluster::{Meter, Shutdown};
use xtask::process::wait_for;
use xtask::versions::one;
use xtask::watch::{Host, Scrape};

use super::{idle_on, label, pair_on, touch_every_page};
use crate::support::{PROGRAM, Traced, program, signal};

/// How many programs a process keeps attached.
fn hooks(pid: u32) -> Result<usize> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo"))?.flatten();
    let texts = descriptors.flat_map(|entry| fs::read_to_string(entry.path()));
    Ok(texts.filter(|text| text.contains("link_id:")).count())
}

#[test]
fn it_waits_attaches_and_counts_on_across_restarts() -> Result<()> {
    let host = Host::new()?;
    let pair = pair_on(&host, one(18))?;
    pair.standby.stop(Shutdown::Fast)?;
    let mut watch =
        host.watch(&[PROGRAM], &["--probes=always", "-D", &pair.standby.data().to_string_lossy()])?;
    assert!(watch.address.ip().is_loopback());
    let mut before = watch.until("a standby that is down", |it| it.sum("attached", "") == Some(0.0))?;
    wait_for("the probes to come off", 10, || Ok(hooks(watch.pid)? == 0))?;

    let calls = |scrape: &Scrape| scrape.sum("fadvise_calls_total", &label(&pair));
    for (round, shutdown) in [Shutdown::Fast, Shutdown::Immediate].into_iter().enumerate() {
        // What a start replays again makes no calls, so none is still undecided when the counting begins.
        pair.standby.configure(&[("recovery_prefetch", "off")])?;
        host.start_standby(&pair)?;
        watch.await_attaches(round + 1)?;
        pair.catch_up()?;
        let idle = watch.until("an idle standby", |it| {
            it.sum("walreceiver_up", "") == Some(1.0) && it.sum("backlog_bytes", "") == Some(0.0)
        })?;
        assert_eq!(idle.text.matches("fadvise_trace_fadvise_calls_total{").count(), 8);
        idle.follows(&before)?;

        let meter = Meter::start(&pair.standby)?;
        pair.standby.configure(&[("recovery_prefetch", "on")])?;
        pair.standby.reload()?;
        pair.standby.wait_until("current_setting('recovery_prefetch') = 'on'")?;
        touch_every_page(&pair)?;
        let busy = watch.until("as many calls as PostgreSQL counts", |it| {
            let prefetched = meter.read().map_or(0.0, |truth| truth.counters.prefetch as f64);
            prefetched > 1000.0 && calls(it) == calls(&idle).map(|earlier| earlier + prefetched)
        })?;
        assert_eq!(busy.sum("call_duration_seconds_count", r#"kind="fadvise""#), calls(&busy));
        assert_eq!(hooks(watch.pid)?, 5);

        pair.standby.stop(shutdown)?;
        before = watch.until("the standby to be gone", |it| it.sum("attached", "") == Some(0.0))?;
        before.follows(&busy)?;
        wait_for("the probes to come off", 10, || Ok(hooks(watch.pid)? == 0))?;
        let gauges = ["backlog_bytes", "drain_seconds", "walreceiver_up", "evidence_missing"];
        watch.until("no old figures", |it| gauges.iter().all(|gauge| it.sum(gauge, "").is_none()))?;
    }
    watch.stop(Signal::HUP)?;
    assert_eq!(watch.said("warning"), [""; 0]);
    Ok(())
}

#[test]
fn full_a_pid_stands_for_its_server_and_no_other() -> Result<()> {
    let host = Host::new()?;
    let (pair, other) = (idle_on(&host)?, idle_on(&host)?);
    let lock_file = fs::read_to_string(pair.standby.data().join("postmaster.pid"))?;
    let mut watch = host.watch(&[PROGRAM], &["--pid", lock_file.lines().next().context("no pid")?])?;
    watch.await_attaches(1)?;

    signal(pair.standby.startup_pid()?, Signal::KILL)?;
    pair.standby.stop(Shutdown::Immediate)?;
    host.start_standby(&pair)?;
    watch.await_attaches(2)?;
    let scrape = watch.until("figures", |it| it.sum("walreceiver_up", &label(&pair)) == Some(1.0))?;
    assert_eq!(scrape.sum("attached", &label(&other)), None);

    pair.standby.sql("select pg_promote()")?;
    watch.await_attaches(3)?;
    assert!(watch.scrape()?.text.contains("fadvise_trace_untraced_servers 0"));
    watch.stop(Signal::INT)
}

#[test]
fn full_a_namesake_is_refused_once_and_taken_when_the_label_is_free() -> Result<()> {
    let host = Host::new()?;
    let (pair, namesake) = (idle_on(&host)?, idle_on(&host)?);
    namesake.standby.stop(Shutdown::Fast)?;
    let mut watch = host.watch(&[PROGRAM], &["--probes=always"])?;
    watch.await_attaches(1)?;

    let (own, shared) = (namesake.standby.data().display(), pair.standby.data().display());
    let script = format!(r#"mount --bind {own} {shared} && exec "$@" -D {shared}"#);
    host.start_standby_under(&namesake, &["unshare", "--mount", "sh", "-c", &script, "sh"])?;
    wait_for("a warning", 120, || Ok(!watch.said("warning").is_empty()))?;
    // By the tracer's own clock, this is long enough for another attempt.
    let traced = |scrape: &Scrape| scrape.sum("replay_seconds_total", "").unwrap_or_default();
    let warned = traced(&watch.scrape()?);
    let later = watch.until("another attempt", |it| traced(it) > warned + 2.5)?;
    assert!(later.text.contains("fadvise_trace_untraced_servers 1"));
    assert_eq!(watch.said("tracing").len(), 1);

    pair.standby.stop(Shutdown::Fast)?;
    watch.await_attaches(2)?;
    watch.until("no untraced server", |it| it.text.contains("fadvise_trace_untraced_servers 0"))?;
    watch.stop(Signal::TERM)?;
    let warnings = watch.said("warning");
    assert!(warnings.len() == 1 && warnings[0].contains("both called"), "{warnings:?}");
    Ok(())
}

#[test]
fn wrong_usage_is_refused_before_anything_starts() -> Result<()> {
    // No process has this pid, so nothing is watched even if a flag gets through.
    let watch = |flag: &str| Traced::of(program().args(["watch", "--pid=2147483647", flag]));
    for (flag, remedy) in [("--keep=1GB", "--record-dir"), ("--listen=:9754", "0.0.0.0:9754")] {
        let refused = watch(flag)?;
        assert!(refused.status == Some(2) && refused.stderr.contains(remedy), "{refused:?}");
    }
    let refused = watch("--no-sql")?;
    assert!(refused.status == Some(1) && refused.stderr.contains("no process has pid"), "{refused:?}");
    Ok(())
}
