//! Estimates how long the rest of a recovery will take, from the work that lies ahead and what such work has cost.

use std::collections::VecDeque;

use evidence::units::seconds;
use evidence::{Lsn, Milestone};

use crate::findings::Limit;
use crate::totals::Totals;

/// Bounds the milestones kept. A survey reaches only so far ahead of replay.
const MOST_MILESTONES: usize = 4096;
/// So many bytes of WAL take about as much CPU time as one more record does.
const BYTES_AS_A_RECORD: f64 = 1000.0;
/// Fewer new blocks than this do not show what one costs.
const SOME_BLOCKS: f64 = 64.0;

#[derive(Default)]
pub(crate) struct Pace {
    milestones: VecDeque<Milestone>,
}

/// What the CPU has to do, and the blocks that are new.
type Work = [f64; 2];

impl Pace {
    pub(crate) fn learn(&mut self, milestones: &[Milestone]) {
        for milestone in milestones {
            if self.milestones.back().is_none_or(|last| milestone.lsn > last.lsn) {
                self.milestones.push_back(*milestone);
            }
        }
        self.milestones.drain(..self.milestones.len().saturating_sub(MOST_MILESTONES));
    }

    /// The work up to a position. Beyond the survey, the WAL is taken to be like its last quarter.
    fn work(&self, lsn: Lsn) -> Option<Work> {
        let (all, count) = (&self.milestones, self.milestones.len());
        let next = all.partition_point(|it| it.lsn < lsn).max(1);
        let (from, to) =
            if next < count { (next - 1, next) } else { (count.checked_sub(2)? * 3 / 4, count - 1) };
        let (from, to) = (all[from], all[to]);
        let part = (lsn.0 as f64 - from.lsn.0 as f64) / to.lsn.since(from.lsn) as f64;
        let between = |from: u64, to: u64| from as f64 + part * (to as f64 - from as f64);
        Some([
            between(from.records, to.records) + lsn.0 as f64 / BYTES_AS_A_RECORD,
            between(from.new_blocks, to.new_blocks),
        ])
    }

    /// `recent` is what it took to get from `then` to `here`. `None` without a survey of that stretch.
    pub(crate) fn seconds_left(&self, [then, here, end]: [Lsn; 3], recent: &Totals) -> Option<f64> {
        let [before, now, all] = [self.work(then)?, self.work(here)?, self.work(end.max(here))?];
        let ratio = |kind: usize| (all[kind] - now[kind]) / (now[kind] - before[kind]);
        let (counts, disk) = (&recent.blocks, recent.budget[Limit::Disk]);
        // Where memory is short, or the disk's time goes to writes, known blocks cost as much as new ones.
        let reads_new = now[1] - before[1] >= SOME_BLOCKS
            && counts.disk_reads as f64 >= SOME_BLOCKS
            && recent.rereads < counts.disk_reads / 10;
        let by_disk = if reads_new { ratio(1) } else { end.since(here) as f64 / here.since(then) as f64 };
        // Where the disk sets the pace, the kernel's CPU time goes mostly to its reads.
        let other = recent.budget.busy().saturating_sub(disk);
        let for_reads = recent.kernel_nanos.filter(|_| reads_new && disk > other).unwrap_or(0).min(other);
        Some(seconds(disk + for_reads) * by_disk + seconds(other - for_reads) * ratio(0))
            .filter(|left| left.is_finite() && *left >= 0.0)
    }
}
