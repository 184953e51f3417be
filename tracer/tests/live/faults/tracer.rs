//! The tracer is stopped, blocked, killed, or not alone.

use std::fs;
use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::process::Signal;
use serde_json::Value;
use xtask::cluster::{Backlog, Pair};
use xtask::process::wait_for;
use xtask::versions::{USUAL, one};

use super::while_stopped;
use crate::hosts::fixture::{self, assert_all, assert_traced, prefetches, relation, trace};
use crate::support::{BRISK, RING, Trace, postgres, signal, unpacked, whole};

/// A paused standby with a backlog of about 80,000 prefetches. Those on `hot` are used, because its images are
/// long gone from the few buffers, and each comes with a read and a write. Those on `cold` are covered by an image.
fn flood() -> Result<(Pair, Backlog)> {
    let pair = fixture::primary(postgres(one(17))?)?;
    pair.primary.script(&[
        "create table cold as table t",
        "create table hot (n int, pad char(790)) with (fillfactor = 10)",
        "insert into hot select 0, '' from generate_series(1, 1000)",
        "vacuum",
    ])?;
    pair.clone_standby(&[("shared_buffers", "1MB")])?;
    let update = "update hot set n = n + 1";
    pair.primary.script(&["checkpoint", update, update])?;
    let backlog = pair.queue(|| {
        let delete = "delete from cold where id % 20 = 0 \
                      and ctid between format('(%s,0)', round * 6)::tid and format('(%s,99)', round * 6 + 5)::tid";
        pair.primary
            .sql(&format!("do $$begin for round in 0..79 loop {update}; {delete}; commit; end loop; end$$"))
    })?;
    Ok((pair, backlog))
}

/// The calls on a table that have a class, and those that have another one but `unknown`.
fn right_and_wrong(summary: &Value, pair: &Pair, table: &str, class: &str) -> Result<(u64, u64)> {
    let calls = &relation(summary, pair, table)?["fadvise"];
    let [total, right, unknown] = ["total", class, "unknown"].map(|name| whole(&calls[name]));
    Ok((right, total - right - unknown))
}

#[test]
fn a_full_ring_is_counted_misclassifies_nothing_and_recovers() -> Result<()> {
    let (pair, backlog) = flood()?;
    let (pid, before) = (pair.standby.startup_pid()?, prefetches(&pair.standby)?);
    let (stopped, control) = (trace(pid)?, trace(pid)?);
    while_stopped(stopped.pid(), || {
        pair.resume()?;
        pair.standby
            .wait_until(&format!("prefetch > {} from pg_stat_recovery_prefetch", before + RING * 4 / 9))
    })?;
    pair.wait_replayed(&backlog.end)?;
    for trace in [&stopped, &control] {
        let caught_up = |it: &Value| it["replay"]["backlog_bytes"] == 0 && it["fadvise"]["total"] == 0;
        trace.interval("the end of the flood", caught_up)?;
    }
    fixture::replay(&pair)?;
    let (stopped, control) = (stopped.finish()?.summary(), control.finish()?.summary());

    let calls = prefetches(&pair.standby)? - before;
    assert_eq!([&stopped, &control].map(|summary| whole(&summary["fadvise"]["total"])), [calls; 2]);
    assert!(whole(&stopped["lost_events"]) > 0 && whole(&stopped["fadvise"]["unknown"]) > 0, "{stopped}");
    let seen = |summary: &Value| {
        whole(&summary["lost_events"])
            + fixture::items(&summary["syscalls"]).map(|it| whole(&it["calls"])).sum::<u64>()
    };
    // The two did not begin and end at the same moment.
    assert!(seen(&stopped).abs_diff(seen(&control)) < 1000, "{} {}", seen(&stopped), seen(&control));
    let notes = fixture::items(&stopped["timeline"]).filter(|note| note["kind"] == "events_lost");
    let count = |note: &Value| note["text"].as_str()?.split(' ').next()?.replace(',', "").parse::<u64>().ok();
    assert_eq!(notes.map(count).sum::<Option<u64>>(), stopped["lost_events"].as_u64());
    for (table, class) in [("hot", "used"), ("cold", "fpi_covered"), ("t", "fpi_covered")] {
        for summary in [&control, &stopped] {
            let (right, wrong) = right_and_wrong(summary, &pair, table, class)?;
            assert!(right > 100 && wrong == 0, "{}", relation(summary, &pair, table)?);
        }
    }
    // Doubt lasts for one window after a gap: four times `maintenance_io_concurrency`.
    let [after, expected] = [&stopped, &control].map(|it| relation(it, &pair, "t").map(|t| &t["fadvise"]));
    let (after, expected) = (after?, expected?);
    assert!(after["total"] == expected["total"] && after["unknown"] == 0, "{after} {expected}");
    Ok(())
}

#[test]
fn the_walreceivers_lost_events_are_counted() -> Result<()> {
    let (pair, backlog) = flood()?;
    let recording = pair.root().join("recording");
    let stopped = Trace::json(&pair, &[BRISK, &format!("--record={}", recording.display())])?;
    // The ring is full by the time that the walreceiver writes.
    while_stopped(stopped.pid(), || {
        pair.replay(&backlog)?;
        (0..5).try_for_each(|_| pair.wait_received(&pair.flush()?))
    })?;
    let summary = stopped.finish()?.summary();
    assert!(summary["latency"]["walreceiver_write"].is_null(), "{}", summary["latency"]);
    let facts = unpacked(&fs::read(recording)?)?;
    let lost = |kind: &str| -> u64 {
        let starts = facts.match_indices(kind).map(|(at, _)| &facts[at + kind.len()..]);
        starts
            .map(|rest| {
                whole(&serde_json::from_str::<Value>(&rest[..=rest.find('}').unwrap()]).unwrap()["events"])
            })
            .sum()
    };
    let (of_startup, of_receiver) = (lost(r#"{"gap":"#), lost(r#"{"receiver_gap":"#));
    assert!(of_receiver >= 5, "{of_receiver}");
    assert_eq!(summary["lost_events"], of_startup + of_receiver);
    Ok(())
}

#[test]
fn replay_does_not_wait_for_a_blocked_stdout() -> Result<()> {
    let (pair, backlog) = flood()?;
    let (before, log) = (prefetches(&pair.standby)?, pair.root().join("stderr"));
    let tracer = crate::support::program()
        .args(["--format=json", "--events", &format!("--pid={}", pair.standby.startup_pid()?)])
        .stdout(Stdio::piped())
        .stderr(fs::File::create(&log)?)
        .spawn()?;
    wait_for("the probes", 60, || Ok(fs::read_to_string(&log)?.starts_with("tracing")))?;
    pair.replay(&backlog)?;
    let stdout = tracer.stdout.as_ref().context("no pipe")?;
    wait_for("a full pipe", 60, || Ok(rustix::io::ioctl_fionread(stdout)? > 32 << 10))?;

    // A sample is too old for the summary after a second.
    std::thread::sleep(std::time::Duration::from_millis(1200));
    signal(tracer.id(), Signal::INT)?;
    std::thread::sleep(std::time::Duration::from_millis(300));
    let output = tracer.wait_with_output()?;
    assert!(output.status.success(), "{}", fs::read_to_string(&log)?);
    let summary: Value =
        serde_json::from_str(str::from_utf8(&output.stdout)?.lines().last().unwrap_or_default())?;
    assert_eq!(summary["fadvise"]["total"], prefetches(&pair.standby)? - before);
    assert_eq!(summary["replay"]["backlog_bytes"], 0, "{}", summary["missing"]);
    let (right, wrong) = right_and_wrong(&summary, &pair, "cold", "fpi_covered")?;
    assert!(right > 0 && wrong == 0, "{}", relation(&summary, &pair, "cold")?);
    Ok(())
}

#[test]
fn a_killed_tracer_leaves_nothing_loaded() -> Result<()> {
    let pair = fixture::pair(USUAL, &[])?;
    let trace = Trace::json(&pair, &[])?;
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", trace.pid()))?;
    let text: String = descriptors.flatten().flat_map(|entry| fs::read_to_string(entry.path())).collect();
    let ids = |key| -> Vec<u32> {
        text.lines().filter_map(|line| line.strip_prefix(key)?.trim().parse().ok()).collect()
    };
    let (programs, maps) = (ids("prog_id:"), ids("map_id:"));
    let loaded = || {
        let programs = aya::programs::loaded_programs().flatten().filter(|it| programs.contains(&it.id()));
        (programs.count(), aya::maps::loaded_maps().flatten().filter(|it| maps.contains(&it.id())).count())
    };
    assert!(matches!(loaded(), (3.., 2..)), "{text}");

    signal(trace.pid(), Signal::KILL)?;
    assert_eq!(trace.wait()?.status, None);
    wait_for("the kernel to free the probes", 60, || Ok(loaded() == (0, 0)))?;
    assert_traced(&pair, Trace::json(&pair, &[])?).map(drop)
}

#[test]
fn two_tracers_both_count_exactly() -> Result<()> {
    let pair = fixture::pair(one(16), &[])?;
    fixture::evict(&pair)?;
    let other = Trace::json(&pair, &[])?;
    let first = assert_traced(&pair, Trace::json(&pair, &[])?)?;
    let other = other.stop()?.summary();
    assert_all(&other, "fpi_covered", whole(&first["fadvise"]["total"]));
    assert!(whole(&first["disk"]["wasted_bytes"]) > 0);
    assert_eq!(first["disk"]["wasted_bytes"], other["disk"]["wasted_bytes"]);
    Ok(())
}
