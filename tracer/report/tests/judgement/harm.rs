//! What prefetch is blamed and praised for, and in what voice.

use evidence::*;
use judge::prefetch::samples::IMAGE;
use report::{Change, Limit, Topic, Verdict};

use crate::script::*;

/// Wastes 12 reads a second, with no backlog.
fn trickle(script: &mut Script, seconds: u32) {
    for _ in 0..4 * seconds {
        let first = (script.now / TICK * 3) as u32;
        let records = (first..first + 3).flat_map(|block| [(block, IMAGE, 8000), (block, 0, 80)]).collect();
        let began = script.now;
        script.replay(records, Some(8192), 1000);
        let tick = script.observations.pop().unwrap();
        script.ended("epoll_wait", Object::Other, WAL_STREAM, script.now - began - SECOND / 1000);
        script.observations.push(tick);
    }
}

#[test]
fn waste_that_does_not_hurt_is_told_from_an_outage_and_each_new_culprit_is_noted() {
    let mut script = Script::new(0);
    script.limit(Some(500));
    trickle(&mut script, 20);
    let mild = script.report();
    assert_eq!((mild.figures.verdict, mild.hurts_now), (Verdict::Harmful, Some(false)));
    assert_eq!(mild.headline, "Prefetch makes needless disk reads, but does not hurt now");
    assert!(advice(&mild, Topic::Fix)[0].text.starts_with("This is not urgent."));

    script.sample.received.as_mut().unwrap().0 += 100 * MIB;
    for relation in [1, 2, 2] {
        script.relation = relation;
        for _ in 0..3 {
            script.replay(covered(), Some(8192), 1000);
            script.wait(3, DATA_FILE_WRITE, MIB, 0);
        }
    }
    let outage = script.report();
    assert_eq!((&*outage.headline, outage.hurts_now), ("Prefetch is slowing replay", Some(true)));
    let notes = notes(&outage, Change::Harmful);
    let voices = notes.iter().map(|note| (note.contains("does not hurt"), note.rsplit('/').next().unwrap()));
    assert_eq!(Vec::from_iter(voices), [(true, "0"), (false, "1"), (false, "2")], "{notes:?}");
}

#[test]
fn harm_that_is_over_is_told_in_the_past() {
    let mut script = Script::new(10 * MIB);
    script.replay(covered(), Some(8192), 1000);
    script.wait(5, DATA_FILE_WRITE, 2 * MIB, 0);
    script.wait(20, WAL_STREAM, 0, 0);
    let report = script.report();
    assert_eq!(
        (&*report.headline, report.hurts_now),
        ("Prefetch slowed replay, but does not hurt now", Some(false))
    );
}

#[test]
fn reading_ahead_is_no_help_at_a_limit() {
    for (limit, verdict) in
        [(Some(2000), Verdict::Neutral), (Some(20_000), Verdict::Helpful), (None, Verdict::Helpful)]
    {
        let mut script = Script::new(100 * MIB);
        script.limit(limit);
        for round in 0..12 {
            let records = plain(97)
                .into_iter()
                .take(500)
                .map(|(block, flags, length)| (block + 7 * round, flags, length));
            script.replay(records.collect(), Some(8192), 1000);
        }
        let report = script.report();
        assert_eq!(report.figures.verdict, verdict, "{limit:?}");
        assert_eq!(report.reasons[0].contains("saved no time"), verdict == Verdict::Neutral);
    }
}

#[test]
fn measured_harm_stands_without_classes_unless_lost_calls_could_outweigh_it() {
    for (lost, verdict) in [(4000, Verdict::Harmful), (8000, Verdict::Inconclusive)] {
        let mut script = Script::new(0);
        script.replay(covered(), Some(8192), 1000);
        script.fact(Fact::Gap(Gap { at: Time(script.now), events: lost, prefetches: lost }));
        script.wait(1, WAL_STREAM, 0, 0);
        let report = script.report();
        assert_eq!(report.figures.verdict, verdict);
        assert_eq!(
            words(&report).contains("have no class, but this harm was measured"),
            verdict == Verdict::Harmful
        );
    }
}

#[test]
fn a_restore_command_that_waits_behind_prefetch_is_limited_by_the_disk() {
    for (limit, prefetched, waits_for_disk, limited_by) in [
        (Some(500), true, true, Limit::Disk),
        (None, true, true, Limit::Disk),
        (Some(500), true, false, Limit::RestoreCommand),
        (Some(500), false, true, Limit::RestoreCommand),
    ] {
        let mut script = Script::new(100 * MIB);
        script.limit(limit);
        script.wait(1, DATA_FILE_WRITE, MIB, 0);
        script.served = (500, 500 * 8192);
        script.replay(if prefetched { covered() } else { Vec::new() }, Some(8192), 1000);
        script.sample.restore_waits_for_disk = Some(waits_for_disk);
        script.wait(3, RESTORE_COMMAND, 0, 0);
        let report = script.report();
        assert_eq!(report.figures.limited_by, limited_by, "{limit:?} {prefetched} {waits_for_disk}");
        assert_eq!(report.headline == "Prefetch is slowing replay", limited_by == Limit::Disk);
    }
}

#[test]
fn a_few_lost_calls_do_not_turn_harm_into_an_all_clear() {
    let mut script = Script::new(0);
    (0..20).for_each(|_| script.replay(covered(), Some(0), 100));
    script.replay(covered(), Some(8192), 100);
    script.fact(Fact::Gap(Gap { at: Time(script.now), events: 7000, prefetches: 7000 }));
    assert_eq!(script.report().figures.verdict, Verdict::Inconclusive);
}

#[test]
fn a_short_burst_that_blocks_replay_for_long_is_not_hidden_by_useful_hours() {
    let mut script = Script::new(100 * MIB);
    for round in 0..100 {
        let records =
            plain(97).into_iter().take(300).map(|(block, flags, length)| (block + 7 * round, flags, length));
        script.replay(records.collect(), Some(8192), 1000);
    }
    script.wait(11, DATA_FILE_WRITE, MIB, 0);
    assert_eq!(script.report().figures.verdict, Verdict::Helpful);
    script.replay(covered(), Some(8192), 1000);
    script.wait(8, DATA_FILE_WRITE, 0, 0);
    assert_eq!(script.report().figures.verdict, Verdict::Harmful);
}

#[test]
fn catching_up_does_not_hide_the_harm_of_the_change_before_it() {
    for limit in [Some(100), None] {
        let mut script = Script::new(20 * MIB);
        script.limit(limit);
        script.prefetch(RecoveryPrefetch::Off);
        script.wait(2, DATA_FILE_WRITE, 5 * MIB, 0);
        script.prefetch(RecoveryPrefetch::Try);
        script.served = (100, 100 * 8192);
        script.replay(covered(), Some(8192), 1000);
        script.wait(2, WAL_STREAM, 5 * MIB, 0);
        let report = script.report();
        assert!(report.headline.contains("needless"), "{}", report.headline);
        // Without a known limit, reads that the disk has not served show that it may still hurt.
        assert_eq!(report.hurts_now, limit.map(|_| true));
    }
}
