//! No all-clear is given that cannot be known, and none is held back that can.

use evidence::*;
use report::{Cause, Change, Limit, Report, Topic, Trend, Verdict};

use crate::script::*;

#[track_caller]
fn assert_no_all_clear(report: &Report) {
    let words = words(report);
    assert!(!words.contains("keeps up") && !words.contains("caught up"), "{words}");
}

/// Replay works off a backlog, and then waits for WAL.
fn drained(prepare: impl FnOnce(&mut Script)) -> Report {
    let mut script = Script::new(2 * MIB);
    prepare(&mut script);
    script.wait(2, DATA_FILE_WRITE, MIB, 0);
    script.wait(200, WAL_STREAM, 0, 0);
    script.report()
}

#[test]
fn only_a_fresh_word_from_the_primary_gives_an_all_clear() {
    let level = drained(|_| {});
    assert!(
        level.headline.starts_with("Replay was held back by disk writes")
            && words(&level).contains("lag caught up.")
    );
    assert_eq!(
        (notes(&level, Change::CaughtUp), level.figures.lag.behind_bytes),
        (vec!["caught up"], Some(0))
    );

    for unreceived in [100 * MIB, 10_000] {
        let slow_link = drained(|script| script.unreceived = Some(unreceived));
        assert_no_all_clear(&slow_link);
        assert!(slow_link.headline.starts_with("WAL does not arrive"), "{}", slow_link.headline);
        let (replay, lag) = (slow_link.figures.replay, &slow_link.figures.lag);
        assert_eq!((replay.trend, replay.catch_up_seconds, lag.behind_bytes), (None, None, Some(unreceived)));
    }

    let silent = drained(|script| {
        script.unreceived = None;
        script.sample.primary = Some(PrimaryMessage { wal_end: Lsn(0), received_at: Time(0), sent_at: None });
    });
    assert_eq!(silent.headline, "The link to the primary is silent");
    assert!(!words(&silent).contains("lag caught up"));
    assert_eq!(silent.figures.replay.trend, None);
    assert_eq!(silent.diagnosis.cause, Cause::SilentLink);

    let quiet = drained(|script| {
        script.unreceived = None;
        script.sample.primary =
            Some(PrimaryMessage { wal_end: Lsn(0), received_at: Time(190 * SECOND), sent_at: None });
    });
    assert!(quiet.headline.starts_with("Replay was held back"), "{}", quiet.headline);
    assert!(words(&quiet).contains("caught up. that is by the primary's last message, 12 s ago."));

    for (has_primary, walreceiver) in [
        (true, Walreceiver::Down),
        (true, Walreceiver::Connecting),
        (false, Walreceiver::Down),
        (true, Walreceiver::Streaming),
    ] {
        let report = drained(|script| {
            (script.unreceived, script.server.has_primary) = (None, Some(has_primary));
            script.sample.walreceiver = Some(walreceiver);
        });
        assert_no_all_clear(&report);
        assert_eq!((report.figures.limited_by, report.figures.lag.behind_bytes), (Limit::Nothing, None));
    }
}

#[test]
fn wal_in_transit_to_a_busy_standby_is_no_lag() {
    let mut script = Script::new(0);
    script.unreceived = Some(100_000);
    script.wait(10, WAL_STREAM, 20 * MIB, 20 * MIB);
    let report = script.report();
    assert!(report.headline.starts_with("Replay keeps up"), "{}", report.headline);
    assert_eq!(report.figures.replay.trend, Some(Trend::CaughtUp));
}

#[test]
fn reads_from_before_the_trace_keep_prefetch_from_being_cleared() {
    // The device merges the reads, so it counts far fewer than the limit lets through.
    let (queue, quiet) = ((60, 300 * 8192), (0, 0));
    for (limit, served, wait, verdict) in [
        (Some(300), queue, WAL_STREAM, Verdict::Inconclusive),
        (Some(300), queue, DATA_FILE_WRITE, Verdict::Inconclusive),
        (None, queue, DATA_FILE_WRITE, Verdict::Inconclusive),
        (Some(300), quiet, WAL_STREAM, Verdict::Idle),
        (Some(300), quiet, DATA_FILE_WRITE, Verdict::Idle),
        (Some(30_000), queue, WAL_STREAM, Verdict::Idle),
    ] {
        let backlog = if wait == WAL_STREAM { 0 } else { 100 * MIB };
        let mut script = Script::new(backlog);
        script.limit(limit);
        script.served = served;
        script.wait(4, wait, 0, 0);
        (0..100).for_each(|_| script.ended("pwrite64", Object::Other, DATA_FILE_WRITE, 0));
        script.served = quiet;
        script.wait(11, WAL_STREAM, backlog / 11, 0);
        let report = script.report();
        assert_eq!(report.figures.verdict, verdict, "{limit:?} {served:?} {wait:?}");
        let cleared = ["no harm", "not by prefetch", "nothing new", "is not the cause"]
            .iter()
            .any(|it| words(&report).contains(it));
        assert_eq!(cleared, verdict == Verdict::Idle, "{}", report.headline);
    }
}

#[test]
fn other_reads_that_begin_during_the_trace_are_not_prefetchs() {
    let mut script = Script::new(0);
    script.limit(Some(300));
    script.wait(1, WAL_STREAM, 0, 0);
    script.served = (300, 300 * 8192);
    script.wait(10, WAL_STREAM, 0, 0);
    assert_eq!(script.report().figures.verdict, Verdict::Idle);
}

#[test]
fn a_moments_trace_shows_a_hold_and_nothing_else() {
    for (wait_event, limit) in
        [(WAL_STREAM, Limit::Unknown), (DATA_FILE_WRITE, Limit::Unknown), (PAUSE, Limit::Pause)]
    {
        let mut script = Script::new(0);
        let syscall = Syscall::named(if wait_event == DATA_FILE_WRITE { "pwrite64" } else { "epoll_wait" });
        let call = Some(CallInProgress { since: Time(0), syscall, object: Object::Other, wait_event });
        script.now = 35 * SECOND / 1000;
        script.fact(Fact::Tick(Tick { at: Time(script.now), call, sample: Some(script.sample.clone()) }));
        let report = script.report();
        assert_eq!((report.figures.verdict, report.figures.limited_by), (Verdict::Inconclusive, limit));
        assert_eq!(
            advice(&report, Topic::Limit)[0].text == "Trace for 10 seconds or more.",
            limit == Limit::Unknown
        );
    }
}
