//! Signs that look alike lead to different causes, and signs that decide nothing lead to none.

use evidence::*;
use judge::Options;
use pg::phrases;
use proptest::prelude::*;
use report::{Cause, Change, Report, Topic};

use crate::script::*;

fn say(script: &mut Script, speaker: Speaker, text: &str) {
    let (at, phrases) = (Time(script.now), phrases::found_in(text).map(str::to_owned).collect());
    let failure = speaker == Speaker::Walreceiver;
    script.fact(Fact::Message(Message { at, speaker, failure, text: text.to_owned(), phrases }));
}

fn restore(script: &mut Script, segment: u64, outcome: Outcome) {
    let segment = WalPage { timeline: 1, lsn: Lsn((1 << 30) + segment * 16 * MIB) };
    script.fact(Fact::Restore(Restore { at: Time(script.now), segment, outcome, message: None }));
}

/// Replay has run out of WAL, and no walreceiver runs.
fn cut_off(has_primary: bool) -> Script {
    let mut script = Script::new(0);
    script.observations.truncate(2);
    (script.sample.walreceiver, script.unreceived) = (Some(Walreceiver::Down), None);
    (script.server.has_primary, script.sample.restores) = (Some(has_primary), Some(true));
    script.wait(2, WAL_STREAM, 0, 0);
    script
}

fn causes(report: &Report) -> (Cause, &[Cause]) {
    (report.diagnosis.cause, &report.diagnosis.also)
}

#[test]
fn the_error_of_the_walreceiver_decides_and_an_unknown_one_is_only_quoted() {
    let connect =
        |reason| format!("could not connect to the primary server: connection to server failed: {reason}");
    for (error, cause) in [
        (connect("Connection refused"), Cause::PrimaryUnreachable),
        (connect("FATAL:  the database system is starting up"), Cause::PrimaryUnreachable),
        (connect("FATAL:  no pg_hba.conf entry for replication connection"), Cause::LoginRefused),
        (
            connect("FATAL:  number of requested standby connections exceeds max_wal_senders"),
            Cause::LoginRefused,
        ),
        (connect("fe_sendauth: no password supplied"), Cause::LoginRefused),
        (connect("FATAL:  could not write init file: No space left on device"), Cause::Unknown),
        ("ERROR:  can no longer access replication slot \"a\"".to_owned(), Cause::SlotMissing),
        ("ERROR:  replication slot \"a\" is active for PID 7".to_owned(), Cause::SlotInUse),
        ("terminating walreceiver due to timeout".to_owned(), Cause::SilentLink),
        (
            "database system identifier differs between the primary and standby".to_owned(),
            Cause::WrongPrimary,
        ),
        ("could not send data to WAL stream: out of memory".to_owned(), Cause::Unknown),
    ] {
        let mut script = cut_off(true);
        // Both are part of every attempt.
        say(
            &mut script,
            Speaker::Startup,
            "invalid record length at 0/40000000: expected at least 24, got 0",
        );
        restore(&mut script, 0, Outcome::Exit(1));
        say(&mut script, Speaker::Walreceiver, &error);
        script.wait(2, WAL_STREAM, 0, 0);
        let report = script.report();
        assert_eq!(causes(&report), (cause, &[][..]), "{error}");
        assert!(report.diagnosis.lagging && report.diagnosis.evidence[0].contains(&error));
        assert_eq!(
            (report.figures.lag.last_error.as_ref(), report.figures.lag.behind_bytes),
            (Some(&error), None)
        );
    }
}

#[test]
fn commits_hang_until_a_walreceiver_streams_that_does_not_fail() {
    let hung = |attempts| {
        let mut script = cut_off(true);
        for _ in 0..attempts {
            script.sample.walreceiver = Some(Walreceiver::Down);
            say(&mut script, Speaker::Walreceiver, "terminating walreceiver due to timeout");
            script.wait(4, WAL_STREAM, 0, 0);
            script.sample.walreceiver = Some(Walreceiver::Streaming);
            script.wait(1, WAL_STREAM, 0, 0);
        }
        script.wait(3, WAL_STREAM, 0, 0);
        script.report().impact.as_ref().and_then(|it| it.commits_hung_seconds).unwrap()
    };
    // The last walreceiver streams after 6 s, or after 11 s. A lower bound may lack a step, but never add one.
    assert!((5.0..6.0).contains(&hung(1)), "{}", hung(1));
    assert!((10.0..11.0).contains(&hung(2)), "{}", hung(2));
}

#[test]
fn an_archive_that_lacks_a_segment_is_not_blamed_before_the_stream_has_spoken() {
    for (has_primary, cause) in [(true, Cause::Unknown), (false, Cause::RestoreFailing)] {
        let mut script = cut_off(has_primary);
        restore(&mut script, 0, Outcome::Exit(1));
        script.wait(2, WAL_STREAM, 0, 0);
        assert_eq!(script.report().diagnosis.cause, cause);
    }
}

#[test]
fn an_archive_that_keeps_giving_is_no_fault_until_it_stops() {
    let mut script = cut_off(false);
    for segment in 0..5 {
        restore(&mut script, segment, Outcome::Fetched);
        restore(&mut script, segment + 1, Outcome::Exit(1));
        script.wait(2, WAL_STREAM, 8 * MIB, 8 * MIB);
    }
    assert_eq!(script.report().diagnosis.cause, Cause::None);
    // Replay asks only every five seconds, and the segment may long be there.
    script.wait(4, WAL_STREAM, 0, 0);
    assert_eq!(script.report().diagnosis.cause, Cause::None);
    restore(&mut script, 5, Outcome::Exit(1));
    script.wait(1, WAL_STREAM, 0, 0);
    assert_eq!(script.report().diagnosis.cause, Cause::RestoreFailing);
}

#[test]
fn a_command_that_takes_long_to_fail_is_failing_and_not_slow() {
    let mut script = cut_off(false);
    for _ in 0..3 {
        script.wait(3, RESTORE_COMMAND, 0, 0);
        restore(&mut script, 0, Outcome::Exit(1));
    }
    script.wait(2, RESTORE_COMMAND, 0, 0);
    assert_eq!(causes(&script.report()), (Cause::RestoreFailing, &[][..]));
}

#[test]
fn a_run_as_long_as_one_that_began_before_the_trace_does_not_hang() {
    let mut script = cut_off(true);
    script.sample.child =
        Some(Child { pid: Pid(6), nanos: 7 * SECOND, program: "curl".to_owned(), segment: None });
    script.wait(1, RESTORE_COMMAND, 16 * MIB, 16 * MIB);
    script.sample.child =
        Some(Child { pid: Pid(7), nanos: 6 * SECOND, program: "curl".to_owned(), segment: None });
    script.wait(6, RESTORE_COMMAND, 0, 0);
    assert_eq!(script.report().diagnosis.cause, Cause::RestoreSlow);
}

#[test]
fn a_command_can_hang_before_redo_has_begun() {
    let mut script = cut_off(true);
    (script.sample.restores, script.sample.redo) = (Some(false), Some(Redo::NotBegun));
    script.sample.child =
        Some(Child { pid: Pid(7), nanos: 60 * SECOND, program: "curl".to_owned(), segment: None });
    script.wait(3, RESTORE_COMMAND, 0, 0);
    assert_eq!(script.report().diagnosis.cause, Cause::RestoreHung);
}

#[test]
fn a_pause_before_the_target_is_not_the_target() {
    for (ahead, cause) in [(MIB, Cause::Pause), (0, Cause::RecoveryTarget)] {
        let mut script = Script::new(100 * MIB);
        let target = script.sample.replayed.map(|here| RecoveryTarget::Lsn(Lsn(here.0 + ahead)));
        script.fact(Fact::Setup(Setup { target, ..Setup::default() }));
        script.sample.pause = Some(Pause::RecoveryTarget);
        script.wait(3, PAUSE, 0, 0);
        assert_eq!(script.report().diagnosis.cause, cause);
    }
}

#[test]
fn a_long_run_hangs_unless_its_file_grows() {
    for (growth, cause) in [(0, Cause::RestoreHung), (MIB, Cause::RestoreSlow)] {
        let mut script = cut_off(true);
        for second in 1..9 {
            script.sample.child = Some(Child {
                pid: Pid(7),
                nanos: second * SECOND,
                program: "curl".to_owned(),
                segment: None,
            });
            script.sample.look =
                Some(Box::new(Look { fetched_bytes: Some(second * growth), ..Look::default() }));
            script.wait(1, RESTORE_COMMAND, 0, 0);
        }
        assert_eq!(causes(&script.report()), (cause, &[][..]));
    }
}

#[test]
fn a_cause_that_has_passed_is_told_in_the_past_and_gets_no_remedy() {
    let mut script = cut_off(true);
    say(&mut script, Speaker::Walreceiver, "could not connect to the primary server: Connection refused");
    script.wait(10, WAL_STREAM, 0, 0);
    (script.sample.walreceiver, script.unreceived) = (Some(Walreceiver::Streaming), Some(0));
    script.wait(5, WAL_STREAM, MIB, MIB);
    let report = script.report();
    assert_eq!((report.diagnosis.cause, report.diagnosis.ongoing), (Cause::PrimaryUnreachable, false));
    assert_eq!(report.headline, "Replay was held back by a primary that it could not reach for 13 s");
    assert!(advice(&report, Topic::Limit).is_empty() && report.figures.lag.last_error.is_none());
    assert_eq!(
        Vec::from_iter(report.spells.iter().map(|it| it.cause)),
        [Cause::PrimaryUnreachable, Cause::None]
    );
    assert_eq!(notes(&report, Change::Cause).len(), 2);
}

#[test]
fn the_walreceiver_is_told_from_the_link() {
    for (occupation, cause) in [
        (Occupation::Listening, Cause::SlowTransfer),
        (Occupation::Writing, Cause::SlowWalDisk),
        (Occupation::Running, Cause::Unknown),
        (Occupation::Stopped, Cause::Unknown),
    ] {
        let mut script = Script::new(0);
        (script.unreceived, script.sample.receiver_in) = (Some(100 * MIB), Some(occupation));
        script.wait(4, WAL_STREAM, MIB, MIB);
        let report = script.report();
        assert_eq!((report.diagnosis.cause, report.figures.lag.behind_bytes), (cause, Some(100 * MIB)));
    }
}

#[test]
fn silence_is_a_dead_link_only_once_a_ping_is_overdue() {
    for (timeout, seconds, cause) in [
        (60, 29, Cause::NoWrites),
        (60, 34, Cause::SilentLink),
        (10, 8, Cause::SilentLink),
        (0, 600, Cause::NoWrites),
    ] {
        let mut script = Script::new(0);
        script.fact(Fact::Setup(Setup { wal_receiver_timeout: Some(timeout * 1000), ..Setup::default() }));
        script.tick(None);
        script.unreceived = None;
        script.wait(seconds, WAL_STREAM, 0, 0);
        assert_eq!(script.report().diagnosis.cause, cause, "{timeout} {seconds}");
    }
}

#[test]
fn replay_that_keeps_the_walreceiver_down_says_both() {
    let mut script = Script::new(100 * MIB);
    script.replay(covered(), Some(8192), 1000);
    (script.sample.walreceiver, script.unreceived, script.sample.primary) =
        (Some(Walreceiver::Down), None, None);
    script.wait(4, DATA_FILE_WRITE, MIB, 0);
    let report = script.report();
    assert_eq!(
        (causes(&report), report.diagnosis.holds_walreceiver),
        ((Cause::PrefetchWaste, &[][..]), true)
    );
    assert!(words(&report).contains("commits on the primary may hang now"));
}

#[test]
fn a_limit_on_writes_is_blamed_unless_wasted_reads_fill_the_disk() {
    for (read_iops_limit, served, cause) in
        [(None, (0, 0), Cause::DiskWrites), (Some(400), (400, 400 * 8192), Cause::PrefetchWaste)]
    {
        let mut script = Script::new(100 * MIB);
        let (device, write_iops_limit) = (Some("sda".to_owned()), Some(100));
        script.fact(Fact::Storage(Storage {
            device,
            read_iops_limit,
            write_iops_limit,
            ..Storage::default()
        }));
        script.served = served;
        script.replay(covered(), Some(8192), 1000);
        script.wait(4, DATA_FILE_WRITE, MIB, MIB);
        assert_eq!(script.report().diagnosis.cause, cause);
    }
}

#[test]
fn the_words_of_a_command_in_an_old_recording_are_not_shown() {
    let mut script = cut_off(false);
    let (segment, message) = (
        WalPage { timeline: 1, lsn: Lsn(1 << 30) },
        Some("+ key=swordfish\nssh: Connection refused".to_owned()),
    );
    script.fact(Fact::Restore(Restore { at: Time(script.now), segment, outcome: Outcome::Exit(1), message }));
    say(&mut script, Speaker::Command, "swordfish");
    script.wait(2, WAL_STREAM, 0, 0);
    let report = script.report();
    assert_eq!(report.figures.lag.last_error.as_deref(), Some("Connection refused"));
    assert!(!format!("{report:?}").contains("swordfish"));
}

#[test]
fn a_conflict_goes_by_where_its_wal_came_from() {
    let snapshot = WaitEvent(0x0800_002C);
    let names = |seen_streaming: bool, streamed: u64| {
        let mut script = Script::new(100 * MIB);
        let (max_standby_streaming_delay, max_standby_archive_delay) = (Some(-1), Some(30_000));
        script.fact(Fact::Setup(Setup {
            max_standby_streaming_delay,
            max_standby_archive_delay,
            ..Setup::default()
        }));
        if !seen_streaming {
            script.observations.remove(2);
        }
        (script.sample.walreceiver, script.sample.streamed) = (Some(Walreceiver::Down), Some(Lsn(streamed)));
        script.wait(3, snapshot, 0, 0);
        let evidence = script.report().diagnosis.evidence.concat();
        ["streaming_delay", "archive_delay"].map(|name| evidence.contains(name))
    };
    assert_eq!(
        [names(true, 2 << 30), names(false, 1), names(false, 2 << 30)],
        [[true, false], [false, true], [true; 2]]
    );
}

#[test]
fn replay_that_waits_behind_queued_prefetches_after_the_fix_blames_no_writes() {
    let mut script = Script::new(100 * MIB);
    script.replay(covered(), Some(8192), 1000);
    script.prefetch(RecoveryPrefetch::Off);
    script.served = (400, 400 * 8192);
    script.wait(4, DATA_FILE_WRITE, 25 * MIB, 0);
    script.served = (0, 0);
    script.wait(2, WAL_STREAM, 0, 0);
    let report = script.report();
    assert!(report.spells.iter().all(|it| it.cause != Cause::DiskWrites), "{:?}", report.spells);
    assert!(report.diagnosis.cause == Cause::PrefetchWaste && !words(&report).contains("not the cause"));
}

#[test]
fn a_report_quotes_the_limit_that_held_replay_back() {
    for (iops, bytes, quoted) in
        [(400, None, "lets 400/s through"), (9000, Some(2 * MIB), "lets 2 mib/s through")]
    {
        let mut script = Script::new(100 * MIB);
        let device = Some("sda".to_owned());
        script.fact(Fact::Storage(Storage {
            device,
            read_iops_limit: Some(iops),
            read_bytes_limit: bytes,
            ..Storage::default()
        }));
        script.replay(covered(), Some(8192), 1000);
        script.wait(4, DATA_FILE_WRITE, MIB, 0);
        script.limit(Some(50_000));
        script.wait(1, DATA_FILE_WRITE, 96 * MIB, 0);
        script.wait(9, WAL_STREAM, 0, 0);
        let report = script.report();
        assert!(words(&report).contains(quoted), "{}", words(&report));
        assert!(notes(&report, Change::LimitChanged).concat().contains("-> 50,000/s"));
    }
}

#[test]
fn a_forecast_that_the_trace_has_outlived_is_not_reported() {
    let mut script = Script::new(1000 * MIB);
    script.wait(20, DATA_FILE_WRITE, 4096, 0);
    assert!(script.report().impact.as_ref().is_some_and(|it| it.commits_would_hang_seconds > Some(86_400.0)));
    script.wait(10, DATA_FILE_WRITE, 100 * MIB - 8192, 0);
    script.wait(5, WAL_STREAM, 0, 0);
    let hang = script.report().impact.as_ref().and_then(|it| it.commits_would_hang_seconds).unwrap();
    assert!((29.0..=30.0).contains(&hang), "{hang}");
}

proptest! {
    #![proptest_config(xtask::seeded(64))]

    #[test]
    fn a_standby_that_clears_each_burst_within_a_second_has_no_cause(bursts in prop::collection::vec((1..64u64, 0..4u32), 1..40)) {
        let mut script = Script::new(0);
        script.wait(3, WAL_STREAM, MIB, MIB);
        for (mebibytes, ticks) in bursts {
            script.sample.received.as_mut().unwrap().0 += mebibytes * MIB;
            (0..ticks).for_each(|_| script.tick(None));
            script.sample.replayed = script.sample.received;
            script.wait(1, WAL_STREAM, MIB, MIB);
        }
        let mut intervals = Intervals::default();
        let report = script.analyse(Options { interval: Some(TICK), ..Options::default() }, &mut intervals).unwrap();
        prop_assert!(intervals.0.iter().all(|it| it.diagnosis.cause == Cause::None));
        prop_assert_eq!((report.diagnosis.cause, notes(&report, Change::Cause).len()), (Cause::None, 0));
    }
}
