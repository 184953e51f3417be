//! Time without probes: it never reads as "no calls", and a prediction never says more than the disk bears out.

use evidence::*;
use judge::Options;
use proptest::prelude::*;
use report::render::json;
use report::{Cause, Change, Report, Verdict};
use serde_json::Value;

use crate::script::*;

const BLOCK: u64 = 8192;

/// A tick's worth of calls, each with a disk read that replay never uses.
const WASTE: Predicted = Predicted {
    wal_bytes: MIB,
    gap_bytes: 0,
    calls: 125,
    redundant_calls: 125,
    reads: 125,
    read_bytes: 125 * BLOCK,
    wasted_reads: 125,
    used_reads: 0,
    reads_without_prefetch: 0,
    relation: None,
};
const USEFUL: Predicted =
    Predicted { redundant_calls: 0, wasted_reads: 0, used_reads: 125, reads_without_prefetch: 125, ..WASTE };

fn without_probes(backlog: u64, source: Source) -> Script {
    let mut script = Script::new(backlog);
    script.observations.insert(0, Fact::Probes { at: Time(0), attached: false }.into());
    (script.source, script.sample.read_bytes) = (source, Some(0));
    script.fact(Fact::Tick(Tick { at: Time(0), call: None, sample: Some(script.sample.clone()) }));
    script
}

/// Replay waits for the disk for 10 seconds. In each tick it reads so many bytes.
fn sampled(predicted: Predicted, read: Option<u64>) -> Report {
    let mut script = without_probes(100 * MIB, Source::Sampling);
    let glimpse = Glimpse { syscall: Some(Syscall::named("pwrite64")), wait_event: DATA_FILE_WRITE };
    script.sample.glimpses = vec![(glimpse, 25)];
    for tick in 1..=40 {
        script.sample.replayed.as_mut().unwrap().0 += MIB;
        script.sample.read_bytes = read.map(|read| read.wrapping_mul(tick));
        script.sample.devices[0].bytes = script.sample.read_bytes.unwrap_or(0);
        script.fact(Fact::Predicted(predicted));
        script.tick(None);
    }
    script.report()
}

#[test]
fn a_calm_span_has_no_counts_and_no_verdict() {
    let mut script = without_probes(0, Source::Ebpf);
    script.wait(5, WAL_STREAM, MIB, MIB);
    let report = script.report();
    let summary: Value = serde_json::from_str(&json::summary(&report)).unwrap();
    for count in ["/fadvise/total", "/pread/wal", "/pwrite", "/disk/relation_reads", "/disk/wasted_reads"] {
        assert_eq!(summary.pointer(count), Some(&Value::Null), "{count}");
    }
    assert_eq!((report.figures.verdict, report.diagnosis.cause), (Verdict::Inconclusive, Cause::None));
    assert!(words(&report).contains("the probes were off throughout"), "{}", words(&report));
}

#[test]
fn a_long_calm_does_not_thin_out_an_incident() {
    let (mut script, mut intervals) = (without_probes(0, Source::Ebpf), Intervals::default());
    script.wait(300, WAL_STREAM, 0, 0);
    script.probes(true);
    script.replay(covered(), Some(8192), 1000);
    script.wait(2, WAL_STREAM, 0, 0);
    script.probes(false);
    script.wait(10, WAL_STREAM, 0, 0);
    let options = Options { interval: Some(SECOND), ..Options::default() };
    let report = script.analyse(options, &mut intervals).unwrap();
    assert_eq!((report.figures.verdict, report.figures.calls.fadvise.fpi_covered), (Verdict::Harmful, 2000));
    assert_eq!(report.figures.probes.map(|it| (it.attached, it.seconds)), Some((false, 2.25)));
    assert_eq!([Change::ProbesOn, Change::ProbesOff].map(|kind| notes(&report, kind).len()), [1, 1]);
    assert!(report.devices[0].submitted_reads_per_second > Some(800.0));
    assert_eq!(intervals.0.iter().filter(|it| it.figures.calls.seen).count(), 3);
}

#[test]
fn a_prediction_blames_prefetch_only_for_reads_that_were_made() {
    let blamed = sampled(WASTE, Some(125 * BLOCK));
    assert_eq!((blamed.figures.verdict, blamed.diagnosis.cause), (Verdict::Harmful, Cause::PrefetchWaste));
    assert!(blamed.headline.contains("by prediction"), "{}", blamed.headline);

    for (predicted, read) in [(WASTE, 0), (USEFUL, 125 * BLOCK)] {
        let cleared = sampled(predicted, Some(read));
        assert_ne!(cleared.figures.verdict, Verdict::Harmful);
        assert_ne!(cleared.diagnosis.cause, Cause::PrefetchWaste);
    }
}

#[test]
fn a_prediction_blames_nothing_where_reads_are_not_counted() {
    assert_eq!(sampled(WASTE, None).figures.verdict, Verdict::Inconclusive);
}

#[test]
fn reads_that_were_queued_before_the_probes_came_on_do_not_clear_prefetch() {
    let mut script = without_probes(0, Source::Ebpf);
    script.served = (0, 0);
    script.wait(5, WAL_STREAM, 0, 0);
    script.probes(true);
    script.served = (500, 500 * BLOCK);
    script.wait(5, DATA_FILE_WRITE, MIB, 9 * MIB);
    let diagnosis = script.report().diagnosis;
    assert_eq!(diagnosis.cause, Cause::Unknown, "{diagnosis:?}");
}

#[test]
fn without_probes_and_the_servers_memory_nothing_is_called_a_lag() {
    let mut script = without_probes(0, Source::Sampling);
    (script.sample.replayed, script.sample.received) = (None, None);
    for evidence in [Evidence::WaitEvents, Evidence::ReplayPosition] {
        script.fact(Fact::Missing { evidence, reason: Some("denied".to_owned()) });
    }
    (0..40).for_each(|_| script.tick(None));
    let report = script.report();
    assert_eq!((report.diagnosis.cause, report.impact.is_some()), (Cause::Unknown, false));
}

#[test]
fn wal_that_could_not_be_read_gives_no_all_clear() {
    let report = sampled(Predicted { gap_bytes: MIB, ..Predicted::default() }, Some(125 * BLOCK));
    assert_eq!((report.figures.verdict, report.diagnosis.cause), (Verdict::Inconclusive, Cause::Unknown));
}

proptest! {
    #![proptest_config(xtask::seeded(48))]

    #[test]
    fn any_prediction_stays_within_its_bounds(numbers in any::<[(u64, u8); 10]>(), counted in any::<bool>()) {
        let [wal_bytes, gap_bytes, calls, redundant_calls, reads, read_bytes, wasted_reads, used_reads, reads_without_prefetch, read] =
            numbers.map(|(number, shift)| number >> (shift % 64));
        let predicted = Predicted {
            wal_bytes, gap_bytes, calls, redundant_calls, reads, read_bytes, wasted_reads, used_reads, reads_without_prefetch,
            relation: Some(Relation::default()),
        };
        let report = sampled(predicted, counted.then_some(read));
        let it = report.figures.prediction.unwrap();
        prop_assert!(it.wasted_reads + it.converted_reads <= it.needless_reads_at_most);
        prop_assert!(it.needless_reads_at_most <= it.disk_reads);
        prop_assert!(report.figures.verdict == Verdict::Inconclusive || words(&report).contains("by prediction"));
    }
}
