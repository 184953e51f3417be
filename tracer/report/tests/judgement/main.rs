//! Tests the analysis, and the sentences that come of it, on made-up traces.

mod advice;
mod clearing;
mod diagnosis;
mod harm;
mod script;
mod unprobed;

use evidence::*;
use judge::Options;
use judge::prefetch::relations::MOST_RELATIONS;
use judge::prefetch::samples::{call, workloads};
use proptest::prelude::*;
use report::render::{json, text};
use report::{Change, Class, Limit, Topic, Trend, Verdict};

use crate::script::*;

#[test]
fn the_verdict_follows_the_cost() {
    for (records, disk_bytes, nanos, verdict) in [
        (covered(), Some(8192), 1000, Verdict::Harmful),
        (covered(), Some(0), 1000, Verdict::Neutral),
        (covered(), Some(0), 50_000, Verdict::Harmful),
        (covered(), None, 1000, Verdict::Inconclusive),
        (plain(1), Some(8192), 1000, Verdict::Harmful),
        (plain(1), Some(0), 1000, Verdict::Neutral),
        (plain(97), Some(8192), 1000, Verdict::Helpful),
        ([plain(97), plain(1).split_off(200)].concat(), Some(8192), 1000, Verdict::Harmful),
        (Vec::new(), Some(0), 0, Verdict::Idle),
    ] {
        let mut script = Script::new(0);
        script.replay(records, disk_bytes, nanos);
        script.wait(1, WAL_STREAM, 0, 0);
        let report = script.report();
        assert_eq!(report.figures.verdict, verdict, "{:?}", report.reasons);
        assert_eq!(report.figures.disk.relations.wasted_reads.is_some(), disk_bytes.is_some());
    }
}

#[test]
fn forecasts_are_net_of_arriving_wal() {
    let forecast = |replayed, received| {
        let mut script = Script::new(100 * MIB);
        script.wait(10, DATA_FILE_WRITE, replayed * MIB, received * MIB);
        let replay = script.report().figures.replay;
        (replay.trend.unwrap(), replay.drain_seconds, replay.catch_up_seconds)
    };
    assert_eq!(forecast(4, 2), (Trend::Shrinking, Some(20.0), Some(40.0)));
    assert_eq!(forecast(4, 6), (Trend::Growing, Some(30.0), None));
    assert_eq!(forecast(0, 1), (Trend::Stalled, None, None));
    assert_eq!(forecast(10, 0), (Trend::CaughtUp, Some(0.0), Some(0.0)));
}

#[test]
fn a_blocked_call_shows_in_each_interval_and_a_steady_disk_is_a_plateau() {
    let (mut script, mut intervals) = (Script::new(100 * MIB), Intervals::default());
    script.wait(6, DATA_FILE_WRITE, 0, 0);
    let report =
        script.analyse(Options { interval: Some(SECOND), ..Options::default() }, &mut intervals).unwrap();
    for (interval, seconds) in intervals.0.iter().zip(1..=6) {
        assert_eq!(interval.blocked.as_ref().unwrap().seconds, f64::from(seconds));
        assert_eq!(interval.figures.time.unwrap().by_cause.unwrap().0[Limit::Disk as usize], 1.0);
    }
    assert_eq!((report.figures.verdict, report.figures.limited_by), (Verdict::Inconclusive, Limit::Disk));
    assert_eq!(report.devices[0].plateau_reads_per_second, Some(3000.0));
    assert_eq!(report.timeline.iter().filter(|note| note.kind == Change::Blocked).count(), 1);
}

#[test]
fn a_fix_gives_two_phases_and_does_not_undo_the_harm() {
    let mut script = Script::new(100 * MIB);
    script.replay(covered(), Some(8192), 1000);
    script.wait(5, DATA_FILE_WRITE, 4 * MIB, 0);
    script.prefetch(RecoveryPrefetch::Off);
    script.wait(2, DATA_FILE_WRITE, 40 * MIB, 0);
    script.wait(60, WAL_STREAM, 0, 0);
    let report = script.report();
    assert_eq!(report.headline, "Caught up 2 s after recovery_prefetch=off");
    assert_eq!(report.figures.verdict, Verdict::Harmful);
    let phases =
        report.phases.iter().map(|phase| (phase.figures.verdict, phase.figures.calls.fadvise.fpi_covered));
    assert_eq!(Vec::from_iter(phases), [(Verdict::Harmful, 2000), (Verdict::Off, 0)]);
}

#[test]
fn useful_hours_do_not_hide_a_harmful_spell() {
    let mut script = Script::new(0);
    for round in 0..150 {
        script.replay(
            plain(97).into_iter().map(|(block, flags, length)| (block + 7 * round, flags, length)).collect(),
            Some(8192),
            1000,
        );
    }
    assert_eq!(script.report().figures.verdict, Verdict::Helpful);
    for _ in 0..34 {
        script.replay(covered(), Some(8192), 1000);
    }
    let report = script.report();
    assert!(report.figures.calls.fadvise.used > 4 * report.figures.calls.fadvise.redundant());
    assert_eq!(
        (report.figures.verdict, report.advice.last().unwrap().topic),
        (Verdict::Harmful, Topic::Undo)
    );
}

#[test]
fn a_delayed_standby_is_not_stalled_and_a_polled_archive_is_no_limit() {
    let mut delayed = Script::new(100 * MIB);
    delayed.wait_in("epoll_wait", 10, APPLY_DELAY, 4 * MIB, 4 * MIB);
    let figures = delayed.report().summary.figures;
    assert_eq!((figures.limited_by, figures.replay.drain_seconds), (Limit::ApplyDelay, Some(25.0)));

    let mut polling = Script::new(0);
    for _ in 0..3 {
        polling.wait(5, WAL_STREAM, 0, 0);
        polling.wait_in("wait4", 2, WaitEvent(0), 0, 0);
    }
    assert_eq!(polling.report().figures.limited_by, Limit::Nothing);
}

#[test]
fn lost_events_add_up_in_a_timeline_that_is_cut_short() {
    let mut script = Script::new(0);
    for round in 0..900 {
        script.fact(Fact::Gap(Gap { at: Time(script.now), events: 1, prefetches: 0 }));
        script.sample.walreceiver =
            Some(if round % 2 == 0 { Walreceiver::Down } else { Walreceiver::Streaming });
        script.wait(3, WAL_STREAM, 0, 0);
    }
    let report = script.report();
    let count = |text: &&str| text.split(' ').next().unwrap().parse::<u64>().unwrap();
    let noted: u64 = notes(&report, Change::EventsLost).iter().map(count).sum();
    assert_eq!((report.timeline.len(), noted, report.figures.lost_events), (400, 900, 900));
}

#[test]
fn more_relations_than_are_kept_still_add_up() {
    let (mut script, relations) = (Script::new(0), MOST_RELATIONS as u32 + 500);
    for filenumber in 0..relations {
        let block =
            BlockId { relation: Relation { filenumber, ..Relation::default() }, ..BlockId::default() };
        script.observations.push(Observation::Call(call(Operation::Prefetch, Object::Block(block), 0)));
    }
    let report = script.report();
    let other = report.other_relations.as_ref().unwrap();
    for calls in report.relations.iter().map(|it| it.figures.fadvise).chain([other.fadvise]) {
        assert_eq!(Class::ALL.map(|class| calls.class(class)).iter().sum::<u64>(), calls.total);
    }
    let listed: u64 = report.relations.iter().map(|relation| relation.figures.fadvise.total).sum();
    assert_eq!((listed, listed + other.fadvise.total), (1000, relations.into()));
}

fn scripts() -> impl Strategy<Value = Script> {
    prop::collection::vec((workloads(1..100usize), 0..7u8), 1..6).prop_map(|parts| {
        let mut script = Script::new(50 * MIB);
        for (workload, then) in parts {
            script.replay(workload.records, Some(8192), 2_000_000);
            match then {
                0 => script.prefetch(RecoveryPrefetch::On),
                1 => script.fact(Fact::Gap(Gap { at: Time(script.now), events: 9, prefetches: 4 })),
                2 => script.wait(2, WAL_STREAM, 0, 0),
                3 => script.fact(Fact::ReceiverGap { at: Time(script.now), events: 5 }),
                4 => {
                    script.probes(false);
                    script.wait(2, WAL_STREAM, MIB, MIB);
                    script.probes(true);
                }
                _ => {}
            }
        }
        script
    })
}

proptest! {
    #![proptest_config(xtask::seeded(48))]

    #[test]
    fn intervals_phases_and_ranges_add_up_to_the_summary(script in scripts(), length in TICK..3 * SECOND, cut in 0.0..1.0) {
        let (whole, mut intervals) = (script.report(), Intervals::default());
        let timed = script.analyse(Options { interval: Some(length), ..Options::default() }, &mut intervals);
        prop_assert_eq!(timed.as_ref(), Some(&whole));
        let count = |text: &&str| text.split(' ').next().unwrap().parse::<u64>().unwrap();
        prop_assert_eq!(notes(&whole, Change::EventsLost).iter().map(count).sum::<u64>(), whole.figures.lost_events);
        let calls = whole.figures.calls.fadvise;
        prop_assert_eq!(Class::ALL.map(|class| calls.class(class)).iter().sum::<u64>(), calls.total);
        for class in Class::ALL {
            let of_intervals = intervals.0.iter().map(|it| it.figures.calls.fadvise.class(class));
            prop_assert_eq!(of_intervals.sum::<u64>(), calls.class(class));
            let of_phases = whole.phases.iter().map(|it| it.figures.calls.fadvise.class(class));
            prop_assert!(whole.phases.is_empty() || of_phases.sum::<u64>() == calls.class(class));
        }
        let cut = Some(Time((script.now as f64 * cut) as u64));
        let halves = [Options { to: cut, ..Options::default() }, Options { from: cut, ..Options::default() }];
        let halves = halves.map(|options| script.analyse(options, &mut ()).map_or(0, |half| half.figures.calls.fadvise.total));
        prop_assert_eq!(halves[0] + halves[1], calls.total);
    }

    #[test]
    fn any_times_and_sizes_give_a_report(
        mut script in scripts(), damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u64>(), 0..64u32), 1..20),
    ) {
        for (index, number, shift) in damage {
            let number = number >> shift;
            match index.get_mut(&mut script.observations) {
                Observation::Call(call) if shift % 2 == 0 => (call.nanos, call.disk_bytes) = (number, Some(number as u32)),
                Observation::Call(call) => call.start = Time(number),
                Observation::Reference(reference) => (reference.record, reference.last_page) = (Lsn(number), Lsn(!number)),
                other => *other = Fact::Tick(Tick { at: Time(number), ..Tick::default() }).into(),
            }
        }
        let report = script.analyse(Options { interval: Some(SECOND), ..Options::default() }, &mut ()).unwrap();
        let style = text::Style { colour: false, timeline: true, verbose: true };
        prop_assert!(text::summary(&report, style).contains(report.figures.verdict.word()));
        prop_assert!(serde_json::from_str::<serde_json::Value>(&json::summary(&report)).is_ok());
    }
}
