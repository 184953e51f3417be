//! Advice and forecasts fit the state at the end of the trace, and are safe.

use evidence::*;
use report::{Limit, Report, Topic};

use crate::script::*;

fn commands(report: &Report, topic: Topic) -> Vec<&str> {
    advice(report, topic).iter().flat_map(|advice| &advice.commands).map(String::as_str).collect()
}

#[test]
fn resuming_is_offered_only_where_it_is_known_to_be_safe() {
    let low = LowSetting { name: "max_connections".to_owned(), standby: 100, primary: 150 };
    for (pause, words, command) in [
        (Some(Pause::Requested), "Somebody paused", Some("pg_wal_replay_resume()")),
        (
            Some(Pause::SettingsTooLow(vec![low])),
            "is 100 here and 150 on the primary",
            Some("max_connections=150"),
        ),
        (Some(Pause::RecoveryTarget), "promotes", None),
        (None, "could not be read", None),
    ] {
        let mut script = Script::new(MIB);
        script.sample.pause = pause;
        script.wait(2, PAUSE, 0, 0);
        let report = script.report();
        assert!(advice(&report, Topic::Limit)[0].text.contains(words), "{:?}", report.advice);
        let commands = commands(&report, Topic::Limit);
        assert_eq!(commands.len(), usize::from(command.is_some()));
        assert!(commands.iter().zip(command).all(|(printed, wanted)| printed.contains(wanted)));
    }
}

#[test]
fn a_hold_that_has_ended_gets_no_remedy_and_one_that_has_just_begun_does() {
    let mut script = Script::new(100 * MIB);
    script.sample.pause = Some(Pause::Requested);
    script.wait(30, PAUSE, 0, 0);
    script.sample.pause = None;
    script.wait(1, DATA_FILE_WRITE, 50 * MIB, 0);
    let report = script.report();
    assert_eq!(report.figures.limited_by, Limit::Pause);
    assert_eq!(report.headline, "Replay waits for disk writes");
    assert!(
        commands(&report, Topic::Limit).is_empty() && words(&report).contains("replay waits for the disk")
    );

    script.wait(1, WAL_STREAM, 50 * MIB, 0);
    let report = script.report();
    assert!(report.headline.starts_with("Replay was held back by a pause"), "{}", report.headline);
    assert_eq!(
        advice(&report, Topic::Limit)[0].text,
        "None is needed now: replay was limited by a pause only earlier in the trace."
    );

    script.wait(600, WAL_STREAM, 0, 0);
    script.sample.pause = Some(Pause::Requested);
    script.wait(1, PAUSE, 0, 0);
    assert!(commands(&script.report(), Topic::Limit)[0].contains("pg_wal_replay_resume()"));
}

/// Replay waits behind prefetch's waste.
fn incident(prepare: impl FnOnce(&mut Script)) -> Report {
    let mut script = Script::new(100 * MIB);
    script.replay(covered(), Some(8192), 1000);
    script.wait(3, DATA_FILE_WRITE, MIB, 0);
    prepare(&mut script);
    script.report()
}

#[test]
fn the_file_comes_first_when_logins_are_slow_and_alone_when_there_are_none() {
    let kinds = |report: &Report| {
        let kind = |command: &&str| {
            ["tee -a", "pg_ctl reload", "ALTER SYSTEM"].iter().position(|it| command.contains(it))
        };
        Vec::from_iter(commands(report, Topic::Fix).iter().map(|command| kind(command).unwrap()))
    };
    assert_eq!(kinds(&incident(|_| {})), [0, 1, 2]);
    assert_eq!(kinds(&incident(|script| script.server.takes_logins = Some(false))), [0, 1]);
    assert_eq!(kinds(&incident(|script| script.server.crash_recovery = true)), [0, 1]);
    assert_eq!(kinds(&incident(|script| script.server.socket_directory = None)), [0, 1]);
    assert_eq!(kinds(&incident(|script| script.server.refuses_alter_system = true)), [0, 1]);
    assert_eq!(kinds(&incident(|script| script.server.read_only_settings = true)), [0; 0]);
    assert_eq!(kinds(&incident(|script| script.wait(20, WAL_STREAM, 97 * MIB / 20, 0))), [2, 0, 1]);
}

#[test]
fn a_process_that_has_exited_gets_no_commands() {
    let report = incident(|script| script.end = EndReason::TargetExit);
    assert_eq!(report.headline, "Prefetch slowed replay, but does not hurt now");
    assert!(commands(&report, Topic::Fix).is_empty() && advice(&report, Topic::Primary).is_empty());
    assert!(advice(&report, Topic::Limit)[0].text.starts_with("The startup process has exited"));
}

#[test]
fn prefetch_is_suggested_only_where_it_could_overlap_reads() {
    for (direct_io, limit, suggested) in [(false, None, true), (true, None, false), (false, Some(400), false)]
    {
        let mut script = Script::new(100 * MIB);
        let settings = Settings {
            recovery_prefetch: Some(RecoveryPrefetch::Off),
            direct_io: Some(direct_io),
            ..Settings::default()
        };
        script.fact(Fact::Settings { at: Time(0), settings });
        script.limit(limit);
        for number in 0..1600 {
            script.now += SECOND / 400;
            script.ended(
                "pread64",
                Object::Block(BlockId { number: number * 97, ..BlockId::default() }),
                WaitEvent(0),
                SECOND / 400,
            );
            if let Some(Observation::Call(call)) = script.observations.last_mut() {
                call.disk_bytes = Some(8192);
            }
            if number % 100 == 99 {
                script.now -= 1;
                script.tick(None);
            }
        }
        let report = script.report();
        assert_eq!(report.figures.limited_by, Limit::Disk);
        assert_eq!(
            advice(&report, Topic::Limit)[0].text.contains("prefetch can overlap"),
            suggested,
            "{direct_io} {limit:?}"
        );
    }
}

#[test]
fn the_forecast_counts_a_run_of_restore_command_for_each_segment() {
    let mut script = Script::new(208 * MIB);
    script.sample.restores = Some(true);
    script.wait(1, DATA_FILE_WRITE, 16 * MIB, 0);
    script.ended("pwrite64", Object::Other, DATA_FILE_WRITE, SECOND);
    let report = script.report();
    let replay = report.figures.replay;
    assert_eq!(
        (replay.drain_seconds, replay.restore_commands_ahead, replay.restore_command_seconds),
        (Some(12.0), Some(13), None)
    );
    assert!(
        words(&report)
            .contains("at least 12 s. that is a lower bound: it leaves out 13 runs of restore_command")
    );

    (script.sample.walreceiver, script.unreceived, script.sample.primary) =
        (Some(Walreceiver::Down), None, None);
    // The quick run, for a timeline's history, is followed by no read of WAL.
    script.ended("wait4", Object::Other, RESTORE_COMMAND, 0);
    script.wait(2, RESTORE_COMMAND, 0, 0);
    script.ended("wait4", Object::Other, RESTORE_COMMAND, 2 * SECOND);
    script.ended("pread64", Object::Wal(WalPage { timeline: 1, lsn: Lsn(1 << 30) }), WaitEvent(0), 0);
    script.wait(1, DATA_FILE_WRITE, 16 * MIB, 0);
    let replay = script.report().figures.replay;
    assert_eq!((replay.restore_commands_ahead, replay.restore_command_seconds), (Some(11), Some(2.0)));
    assert_eq!(replay.drain_seconds, Some(11.0 + 22.0));
}

#[test]
fn recovery_end_command_is_not_restore_command() {
    // PostgreSQL 14 has a wait event for neither.
    for (wait_event, restores, limit) in [
        (END_COMMAND, None, Limit::RecoveryEndCommand),
        (RESTORE_COMMAND, Some(false), Limit::RestoreCommand),
        (WaitEvent(0), Some(false), Limit::RecoveryEndCommand),
        (WaitEvent(0), Some(true), Limit::RestoreCommand),
    ] {
        let mut script = Script::new(MIB);
        script.sample.restores = restores;
        script.wait_in("wait4", 3, wait_event, 0, 0);
        assert_eq!(script.report().figures.limited_by, limit);
    }
}

#[test]
fn a_container_whose_ids_were_not_recorded_is_entered_all_the_same() {
    let report = incident(|script| (script.server.contained, script.server.pid) = (true, Some(Pid(77))));
    let commands = commands(&report, Topic::Fix);
    assert!(commands.len() == 3 && commands.iter().all(|it| it.contains("nsenter -t 77 ")), "{commands:?}");
}

#[test]
fn a_backlog_is_not_blamed_for_a_walreceiver_that_cannot_connect() {
    let mut script = Script::new(0);
    (script.sample.received, script.sample.walreceiver) = (None, Some(Walreceiver::Down));
    (0..12).for_each(|_| {
        let call = CallInProgress {
            since: Time(0),
            syscall: Syscall::named("epoll_wait"),
            object: Object::Other,
            wait_event: WAL_STREAM,
        };
        script.tick(Some(call));
    });
    assert!(advice(&script.report(), Topic::Primary)[0].text.contains("no backlog is in its way"));
}

#[test]
fn replay_that_has_only_just_fallen_behind_does_not_keep_up() {
    let mut script = Script::new(0);
    script.wait(60, WAL_STREAM, 0, 0);
    script.sample.received.as_mut().unwrap().0 += 100 * MIB;
    let (since, syscall) = (Time(script.now), Syscall::PWRITE64);
    script.tick(Some(CallInProgress { since, syscall, object: Object::Other, wait_event: DATA_FILE_WRITE }));
    assert!(
        script.report().headline.starts_with("Replay is now limited by disk"),
        "{}",
        script.report().headline
    );
}
