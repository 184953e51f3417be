//! A standby is calm only while no WAL that replay could apply stands.

use evidence::{Look, Lsn, Sample, WalAhead, Walreceiver};
use pg::wait_event::Wait;

use crate::server::Ease::{self, Calm, Strained};
use crate::server::ease::Progress;

/// Replay stands at 100 and says that it waits for WAL. Each sample has the flushed end, and where a look stopped.
fn eases<const N: usize>(is_held_up: bool, samples: [(u64, Option<u64>); N]) -> [Ease; N] {
    let (mut progress, replayed) = (Progress::default(), Some(Lsn(100)));
    samples.map(|(flushed, stop)| {
        let ahead = WalAhead { stop: stop.map(Lsn), ..WalAhead::default() };
        let look = stop.map(|_| Box::new(Look { replayed, ahead, ..Look::default() }));
        let (received, walreceiver) = (Some(Lsn(flushed)), Some(Walreceiver::Streaming));
        let sample = Sample { replayed, received, walreceiver, look, ..Sample::default() };
        let keeps_up = progress.keeps_up(&sample);
        progress.ease(&sample, keeps_up, Some(Wait::WalStream), is_held_up, || true)
    })
}

#[test]
fn a_wait_event_alone_does_not_calm_it() {
    assert_eq!(eases(false, [(100, None), (8192, None), (8192, None)]), [Calm, Calm, Strained]);
    assert_eq!(eases(true, [(100, None); 2]), [Strained; 2]);
}

#[test]
fn part_of_a_record_is_no_backlog_until_more_arrives() {
    let samples = [(8192, None), (8192, None), (8192, Some(8192)), (8192, None), (9000, None)];
    assert_eq!(eases(false, samples), [Calm, Strained, Calm, Calm, Strained]);
    // A look that could not read the WAL stops short of the flushed end.
    assert_eq!(eases(false, [(8192, None), (8192, Some(0))]), [Calm, Strained]);
}
