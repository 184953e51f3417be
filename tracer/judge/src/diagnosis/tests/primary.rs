//! What must hold of a primary's diagnosis for any evidence.

use evidence::{
    Archiver, Clock, CommitQueue, Commits, EndReason, Fact, Flush, Keeping, Lsn, Outflow, Pid, Quorum,
    SECOND, Sample, Sender, SenderState, Server, Slot, Source, Start, Step, Tick, WalPage,
};
use proptest::prelude::*;

use super::{BEGAN, TICKS};
use crate::causes::Cause;
use crate::findings::Findings;
use crate::{Analyzer, Options};

const MIB: u64 = 1 << 20;
const START: u64 = 1 << 34;

/// What gets only a part of the WAL.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Slow {
    Nothing,
    AsyncStandby,
    SyncStandby,
    Slot,
    Archiver,
    Flush,
    Summarizer,
    /// Other files take the room.
    Room,
}

fn sample(slow: Slow, written: u64, part: f64) -> Outflow {
    let written = if slow == Slow::Flush { 0 } else { written };
    let (end, late) = (Lsn(START + written), Lsn(START + (written as f64 * part) as u64));
    let position = |it: Slow| if slow == it { late } else { end };
    let sender = |pid, priority, at: Lsn| Sender {
        pid: Pid(pid),
        priority,
        state: SenderState::Streaming,
        sent: Some(end),
        confirmed: [Some(at); 3],
        ..Sender::default()
    };
    let queue = CommitQueue { step: Step::Flush, waiting: 2, first: Lsn(late.0 + 1), last: end };
    let waiting = (end.0 - position(Slow::Archiver).0) / (16 * MIB);
    let oldest = (waiting > 0).then_some(WalPage { timeline: 1, lsn: Lsn(late.0 / (16 * MIB) * (16 * MIB)) });
    Outflow {
        wal_end: Some(end),
        flush: (slow == Slow::Flush).then_some(Flush { sessions: 1, writer: None }),
        senders: Some(vec![
            sender(1, 1, position(Slow::SyncStandby)),
            sender(2, 0, position(Slow::AsyncStandby)),
        ]),
        quorum: Some(Quorum { names: vec!["*".to_owned()], needed: 1, any: false, step: Some(Step::Flush) }),
        commits: Some(Commits {
            queues: Vec::from_iter((slow == Slow::SyncStandby && late < end).then_some(queue)),
            connections: None,
        }),
        keeping: Some(Keeping {
            free_bytes: Some(if slow == Slow::Room {
                (8 * MIB * TICKS).saturating_sub(written / 2)
            } else {
                1 << 50
            }),
            summarized: Some(position(Slow::Summarizer)),
            redo: Some(end),
            max_wal_bytes: 32 * MIB,
            slots: Some(vec![Slot {
                consumer: Some(Pid(2)),
                restart: Some(position(Slow::Slot)),
                ..Slot::default()
            }]),
            archiver: Some(Archiver {
                has_command: true,
                pid: Some(Pid(3)),
                waiting,
                oldest,
                ..Archiver::default()
            }),
            ..Keeping::default()
        }),
    }
}

fn findings(slow: Slow, bytes_a_tick: u64, part: f64) -> Findings {
    let server = Server { major: Some(18), pid: Some(Pid(10)), primary: true, ..Server::default() };
    let start = Start { at: BEGAN, clock: Clock::Utc, source: Source::Sampling, timed: true, server };
    let mut analyzer = Analyzer::new(&start, Options::default());
    let at = |tick: u64| BEGAN.plus(tick * SECOND / 2);
    let tick = |tick| {
        let outflow = Some(Box::new(sample(slow, tick * bytes_a_tick, part)));
        Fact::Tick(Tick { at: at(tick), call: None, sample: Some(Sample { outflow, ..Sample::default() }) })
    };
    for fact in (0..=TICKS).map(tick).chain([Fact::End { at: at(TICKS), reason: EndReason::Duration }]) {
        assert!(analyzer.observe(&fact.into(), &mut ()).is_continue());
    }
    analyzer.findings().unwrap()
}

proptest! {
    #![proptest_config(xtask::seeded(12))]

    #[test]
    fn whichever_queue_grows_is_the_cause(bytes_a_tick in 4 * MIB..64 * MIB, part in prop_oneof![Just(0.0), 0.2..0.5]) {
        for (slow, cause) in [
            (Slow::Nothing, Cause::None),
            (Slow::AsyncStandby, Cause::StandbyBehind),
            (Slow::SyncStandby, Cause::SyncStandbyBehind),
            (Slow::Flush, Cause::Unknown), (Slow::Summarizer, Cause::Unknown), (Slow::Room, Cause::Unknown),
            (Slow::Slot, Cause::SlotRetainsWal),
            (Slow::Archiver, if part > 0.0 { Cause::ArchiverSlow } else { Cause::ArchiverHung }),
        ] {
            prop_assert_eq!(findings(slow, bytes_a_tick, part).diagnosis.cause, cause);
        }
    }
}
