//! Counts the work in the WAL that a recovery has yet to replay. Its size alone says little: replay speeds up as
//! the blocks that it needs come into memory.

use std::time::{Duration, Instant};

use evidence::{Lsn, Milestone, ReferenceFlags, Sizes, WalPage};
use pg::wal::page::Layout;
use pg::wal::{Record, Scanner};

use super::ahead::Ahead;

/// Bounds how far it reads ahead of replay,
const REACH: u64 = 256 << 20;
/// and how often it goes on.
const EVERY: Duration = Duration::from_secs(10);
/// A milestone follows so many new blocks or bytes.
const SPACING: (u64, u64) = (32, 256 << 10);
/// Bounds the milestones of one look.
const MOST_MILESTONES: usize = 128;
/// Bounds memory, at 4 MiB. With some millions of blocks, a few new ones pass for known.
const BITS: usize = 1 << 25;

#[derive(Default)]
pub(super) struct Milestones {
    /// With the page that it needs next.
    scanner: Option<(Scanner, Lsn)>,
    seen: Vec<u64>,
    sum: Milestone,
    began: Option<Instant>,
}

impl Milestones {
    /// Replay has applied all before `from`.
    pub(super) fn go_on(&mut self, from: WalPage, wal: &mut Ahead, sizes: Sizes) -> Vec<Milestone> {
        if self.began.is_some_and(|at| at.elapsed() < EVERY) {
            return Vec::new();
        }
        self.began = Some(Instant::now());
        self.seen.resize(BITS / 64, 0);
        self.sum.lsn = self.sum.lsn.max(from.lsn);
        let page = Layout(sizes).page_of(self.sum.lsn);
        let kept = self.scanner.take().filter(|(_, next)| *next >= page);
        let ((mut scanner, mut next), mut milestones) =
            (kept.unwrap_or((Scanner::new(sizes), page)), vec![self.sum]);
        let goes_on = loop {
            if next.since(from.lsn) >= REACH {
                break true;
            }
            let (pages, end) = wal.read(WalPage { lsn: next, ..from }, Lsn(u64::MAX));
            if pages.is_empty()
                || scanner.feed(next, &pages, &mut |record| self.count(record, &mut milestones)).is_err()
            {
                break false;
            }
            next = end;
        };
        self.scanner = goes_on.then_some((scanner, next));
        let stride = milestones.len().div_ceil(MOST_MILESTONES);
        milestones.into_iter().step_by(stride).chain([self.sum]).collect()
    }

    fn count(&mut self, record: &Record, milestones: &mut Vec<Milestone>) {
        if record.start < self.sum.lsn {
            return;
        }
        for it in record.blocks {
            let bit = (it.block.scatter() + (usize::from(it.block.fork.0) << 22)) % BITS;
            let is_new = self.seen[bit / 64] & 1 << (bit % 64) == 0;
            self.seen[bit / 64] |= 1 << (bit % 64);
            self.sum.new_blocks += u64::from(is_new && !it.flags.has(ReferenceFlags::WILL_INIT));
        }
        (self.sum.lsn, self.sum.records) = (record.end, self.sum.records + 1);
        let is_far = |last: &Milestone| {
            self.sum.new_blocks - last.new_blocks >= SPACING.0 || self.sum.lsn.since(last.lsn) >= SPACING.1
        };
        if milestones.last().is_some_and(is_far) {
            milestones.push(self.sum);
        }
    }
}
