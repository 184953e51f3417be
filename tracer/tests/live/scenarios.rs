//! The classes, disk reads and verdicts of real workloads, against what PostgreSQL, the kernel and the oracle say.

mod recordings;

use anyhow::Result;
use serde_json::Value;
use xtask::cluster::{Meter, Options, Pair, Truth};
use xtask::oracle::{self, Answer};
use xtask::scenario::{self, Scenario, Setup};
use xtask::versions::{self, NEWEST, PREFETCHING, USUAL, one};

use crate::hosts::fixture::items;
use crate::states::{self, assert_complete, assert_incident, assert_reads_match};
use crate::support::{BRISK, RING, Trace, Traced, postgres, whole};

/// The oracle's strace makes replay slow, so most scenarios run small.
const SMALL: Setup = Setup { scale: states::SCALE, prefetch: true, iops: None, cold: true, standby: &[] };

/// Every kind of index, and each kind of change.
const MIXED: Scenario = Scenario {
    name: "mixed",
    about: "change a table that has many indexes",
    settings: &[("wal_log_hints", "on"), ("wal_compression", "on")],
    load: |pair, scale| {
        pair.primary.script(&[
            "create table t (id serial primary key, a int, b text, c int[], d point, e int)",
            &format!(
                "insert into t (a, b, c, d, e) select hashint4(n), md5(n::text), array[n % 99, n % 7919], \
                 point(n % 999, n / 999), n from generate_series(1, 20000 * {scale}) n"
            ),
            "create index on t (a); create index on t using hash (b); create index on t using gin (c)",
            "create index on t using gist (d); create index on t using brin (e); create index on t (b)",
        ])
    },
    workload: |pair, _| {
        pair.primary.script(&[
            "update t set a = a / 2 where a % 11 = 0",
            "delete from t where id % 13 = 0",
            "vacuum t",
            "checkpoint",
            "insert into t (a, b, c, d, e) select a + 1, md5(b), c, d, e from t where a % 9 = 0",
            "select count(*) from (select from t where a % 17 = 0 for update) locked",
        ])
    },
};

/// Traces a whole replay, and requires that no call was missed. All of it fits in the ring, so that holds however
/// long the tracer waits for a CPU.
fn trace(scenario: &Scenario, server: &Options, setup: &Setup, arguments: &[&str]) -> Result<(Value, Truth)> {
    let (pair, backlog) = scenario.queue(server.clone(), setup)?;
    let trace = Trace::json(&pair, &[&["--no-sql", BRISK], arguments].concat())?;
    let truth = pair.replay(&backlog)?;
    let summary = trace.finish()?.summary();
    let syscalls: u64 = items(&summary["syscalls"]).map(|syscall| whole(&syscall["calls"])).sum();
    let what = format!("{} on {}", scenario.name, pair.primary.major()?);
    assert!(
        syscalls + whole(&summary["lost_events"]) < RING,
        "{what} is too large: a slow tracer could lose events"
    );
    let prefetches = setup.prefetch && scenario.prefetches_on(pair.primary.major()?);
    assert_eq!(truth.counters.prefetch > 100, prefetches, "{what}: {truth:?}");
    assert_complete(&summary, truth.counters.prefetch, &what);
    Ok((summary, truth))
}

fn kernel_reads(truth: &Truth) -> u64 {
    truth.reads.expect("the standby has no cgroup to count its reads").count
}

/// The oracle's classes are those of the last calls, if it saw more than the trace did.
#[track_caller]
fn assert_classes_match(traced: &Traced, answer: &Answer, what: &str) {
    let calls: Vec<_> =
        traced.objects("event").into_iter().filter(|event| event["class"].is_string()).collect();
    let pairs = || calls.iter().rev().zip(answer.calls.iter().rev());
    assert_eq!(traced.summary()["fadvise"]["total"], calls.len(), "{what}: not every call was printed");
    assert!((100..=answer.calls.len()).contains(&calls.len()), "{what}: {} calls", calls.len());
    assert!(pairs().all(|(call, (block, _))| call["block"] == block.number), "{what}: the blocks differ");
    let wrong: Vec<_> = pairs().filter(|(call, (_, class))| call["class"] != class.name()).collect();
    assert!(
        wrong.len() <= calls.len() / 100,
        "{what}: {} of {} differ: {:?}",
        wrong.len(),
        calls.len(),
        wrong[0]
    );
}

fn check_against_oracle(scenario: &Scenario, major: u32, setup: &Setup) -> Result<Answer> {
    let (pair, backlog) = scenario.queue(postgres(major)?, setup)?;
    let trace = Trace::json(&pair, &["--events", "--no-sql", BRISK])?;
    let (truth, answer) = oracle::replay(&pair, &backlog)?;
    let traced = trace.finish()?;
    let (summary, what) = (traced.summary(), format!("{} on {major}", scenario.name));
    assert_eq!(summary["fadvise"]["total"], truth.counters.prefetch, "{what}");
    assert_eq!(summary["fadvise"]["total"], answer.calls.len(), "{what}");
    assert_eq!(summary["pread"]["relation"], answer.relation_reads, "{what}");
    if scenario.prefetches_on(major) {
        assert_classes_match(&traced, &answer, &what);
    } else {
        assert_eq!(truth.counters.prefetch, 0, "{what}");
    }
    assert_reads_match(&summary, kernel_reads(&truth));
    Ok(answer)
}

#[test]
fn every_scenario_agrees_with_the_oracle() -> Result<()> {
    for major in versions::each(versions::SOME) {
        scenario::ALL
            .iter()
            .try_for_each(|scenario| check_against_oracle(scenario, major, &SMALL).map(drop))?;
    }
    Ok(())
}

#[test]
fn evicted_images_and_any_look_ahead_agree_with_the_oracle() -> Result<()> {
    let look_aheads = [("1", "512kB"), ("1000", "8MB"), ("200", "64kB"), ("16", "512kB")];
    for major in versions::each(PREFETCHING) {
        let (concurrency, decode_buffer) =
            look_aheads[(major - PREFETCHING.start()) as usize % look_aheads.len()];
        let standby = &[
            ("shared_buffers", "512kB"),
            ("maintenance_io_concurrency", concurrency),
            ("wal_decode_buffer_size", decode_buffer),
        ];
        let answer = check_against_oracle(&MIXED, major, &Setup { standby, ..SMALL })?;
        assert!(answer.count(oracle::Class::Used) > 100, "no block was evicted after its image");
    }
    Ok(())
}

#[test]
fn a_trace_that_begins_in_mid_replay_agrees_with_the_oracle() -> Result<()> {
    let setup = Setup { standby: &[("shared_buffers", "1MB")], iops: Some(100), ..SMALL };
    let (pair, backlog) = scenario::named("update-5pct")?.queue(postgres(USUAL)?, &setup)?;
    let meter = Meter::start(&pair.standby)?;
    let attach = |pair: &Pair| {
        xtask::process::wait_for("some replay", 60, || Ok(meter.read()?.counters.prefetch > 200))?;
        let trace = Trace::json(pair, &["--events", "--no-sql", BRISK]);
        pair.standby.limit_read_iops(None)?;
        trace
    };
    let (replayed, trace) = std::thread::scope(|scope| {
        let replay = scope.spawn(|| oracle::replay(&pair, &backlog));
        let trace = attach(&pair);
        (replay.join().unwrap(), trace)
    });
    let ((_, answer), traced) = (replayed?, trace?.finish()?);
    let total = whole(&traced.summary()["fadvise"]["total"]);
    assert!((1000..answer.calls.len() as u64).contains(&total), "{total} calls were traced");
    assert_classes_match(&traced, &answer, "mid-replay");
    Ok(())
}

#[test]
fn the_incident_is_harmful_under_a_cap() -> Result<()> {
    let (summary, _) = trace(
        scenario::named("update-5pct")?,
        &postgres(one(16))?,
        &Setup { iops: Some(states::CAP), ..SMALL },
        &[],
    )?;
    assert_incident(&summary, SMALL.scale, true);
    Ok(())
}

#[test]
fn full_the_incident_is_harmful_where_the_table_outgrows_shared_buffers() -> Result<()> {
    for (major, iops) in [(15, None), (USUAL, None), (USUAL, Some(states::CAP)), (NEWEST, None)] {
        let setup = Setup { iops, ..Setup::default() };
        let (summary, truth) = trace(scenario::named("update-5pct")?, &postgres(major)?, &setup, &[])?;
        assert_incident(&summary, setup.scale, iops.is_some());
        if iops.is_none() {
            assert_reads_match(&summary, kernel_reads(&truth));
        }
    }
    Ok(())
}

#[test]
fn a_standby_that_keeps_up_has_its_calls_decided_as_they_come() -> Result<()> {
    let pair = postgres(one(NEWEST))?.start()?;
    pair.pgbench(&["--initialize", "--quiet", "--scale=2"])?;
    pair.clone_standby(&[])?;
    pair.catch_up()?;
    let (meter, trace) = (Meter::start(&pair.standby)?, Trace::json(&pair, &[BRISK])?);
    pair.primary.sql("checkpoint")?;
    pair.pgbench(&["--no-vacuum", "--rate=200", "--transactions=400"])?;
    // WAL that trickles in leaves little to look ahead at, so some must come at once.
    pair.primary.sql("update pgbench_accounts set abalance = 1 where aid % 50 = 0")?;
    pair.catch_up()?;
    let traced = trace.finish()?;
    let (calls, intervals) = (&traced.summary()["fadvise"], traced.objects("interval"));
    assert!(whole(&calls["total"]) > 50);
    assert_eq!(calls["total"], meter.read()?.counters.prefetch);
    assert_eq!([&calls["pending"], &calls["unknown"]], [0, 0]);
    let at_the_end = intervals.last().unwrap()["fadvise"].as_object().unwrap();
    assert!(at_the_end.values().all(|count| count == 0), "{at_the_end:?} waited for the end");
    Ok(())
}
