//! Samples the WAL that a standby has to get through before the waiting commits of its primary return.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evidence::{Look, Lsn, Outflow, Sizes, WalAhead, WalPage};
use pg::wal::page::Layout;
use pg::wal::{Record, Scanner};

use super::EVERY;
use super::ahead::Tally;
use crate::server::background::Background;
use crate::server::root::Root;
use crate::server::segments::Segments;

/// It looks once a commit has waited this long, behind so many bytes.
const WAITED: Duration = Duration::from_millis(900);
const LEAST_BYTES: u64 = 1 << 20;
/// One look reads so many pieces of this size, spread evenly.
const PIECES: u64 = 4;
const PIECE_BYTES: u64 = 512 << 10;

pub(in crate::server) struct QueuedWal {
    root: Arc<Root>,
    sizes: Sizes,
    work: Background<WalAhead>,
    /// A commit up to this position has waited since then.
    waiting: Option<(Lsn, Instant)>,
}

impl QueuedWal {
    pub(in crate::server) fn new(root: Arc<Root>, sizes: Sizes) -> Self {
        Self { root, sizes, work: Background::default(), waiting: None }
    }

    /// Gives a look that has ended since the last call, and begins another if one is due.
    pub(in crate::server) fn follow(
        &mut self,
        outflow: &Outflow,
        timeline: impl FnOnce() -> Option<u32>,
    ) -> Option<Box<Look>> {
        let look = self.work.finished().map(|ahead| Box::new(Look { ahead, ..Look::default() }));
        let oldest = outflow.commits.iter().flat_map(|it| &it.queues).min_by_key(|it| it.first);
        self.waiting = oldest.map(|queue| {
            self.waiting.filter(|(up_to, _)| queue.first <= *up_to).unwrap_or((queue.last, Instant::now()))
        });
        if let Some((queue, (_, since))) = oldest.zip(self.waiting)
            && since.elapsed() >= WAITED
            && self.work.is_due(EVERY)
            && let Some(from) = awaited(outflow, queue.step as usize)
            && queue.last.since(from) >= LEAST_BYTES
            && let Some(timeline) = timeline()
        {
            let (root, sizes, range) = (self.root.clone(), self.sizes, from..queue.last);
            self.work.start(move || sample(Segments::new(root, sizes), sizes, timeline, range));
        }
        look
    }
}

/// How far the last of the needed standbys has confirmed a step. In a quorum, all have the same priority.
fn awaited(outflow: &Outflow, step: usize) -> Option<Lsn> {
    let named = outflow.senders.iter().flatten().filter(|it| it.priority > 0);
    let mut ranked = Vec::from_iter(named.filter_map(|it| Some((it.priority, it.confirmed[step]?))));
    ranked.sort_unstable_by_key(|&(priority, confirmed)| (priority, Reverse(confirmed)));
    ranked.into_iter().take(outflow.quorum.as_ref()?.needed as usize).map(|(_, confirmed)| confirmed).min()
}

fn sample(mut segments: Segments, sizes: Sizes, timeline: u32, range: Range<Lsn>) -> WalAhead {
    let (mut tally, stride) = (Tally::default(), range.end.since(range.start).div_ceil(PIECES));
    for from in (range.start.0..range.end.0).step_by(stride.max(PIECE_BYTES) as usize) {
        let first = WalPage { timeline, lsn: Layout(sizes).page_of(Lsn(from)) };
        let (pages, _) = segments.piece(first, range.end.min(Lsn(first.lsn.0.saturating_add(PIECE_BYTES))));
        // A switch leaves the rest of a segment empty, and what came before it counts.
        let _ = Scanner::new(sizes).feed(first.lsn, &pages, &mut |record: &Record| {
            if range.contains(&record.start) {
                tally.count(record);
            }
        });
    }
    tally.sum_up(WalAhead::default())
}
