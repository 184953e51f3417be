//! Charges replay's time and disk reads to the WAL records that caused them, and so to the primary's jobs.
//!
//! Records wait in a queue until their cost is certain. They then go into the `costs`.

mod costs;
mod peak;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};

use evidence::{Call, Lsn, Reference, Relation, Time, Xact, XactEvent};

use crate::findings::Limit;
use crate::jobs::{Cost, Step};
use crate::path::stopwatch::Activity;
use crate::prefetch::classify::Fate;

pub(crate) use self::costs::Costs;

/// Bounds the queue at 2 MiB. Past it, the older half goes into the costs with what it has cost so far.
const MOST_WAITING: usize = 16_384;
/// So many of the last entries have their relations named.
const NAMED_WAITING: usize = 256;
/// In sharing out time, a record counts for so many bytes more than it has.
const RECORD_WEIGHT: u64 = 256;

/// One record, or several in a row that are alike.
struct Entry {
    step: Step,
    what: XactEvent,
    cost: Cost,
}

#[derive(Default)]
pub(crate) struct Blame {
    pub costs: Costs,
    queue: VecDeque<Entry>,
    /// Who wrote the references that come now, if that is known.
    writer: Option<u32>,
    /// Whether a page has been read since the references began. What lies before it was replayed earlier.
    begun: bool,
    /// So many entries have had their share of the time,
    timed: usize,
    /// and so many end in pages that have been read.
    read: usize,
    /// Replay's time that has not been shared out.
    nanos: u64,
    last_call_end: Option<Time>,
}

impl Blame {
    pub(crate) fn xact(&mut self, &Xact { lsn, xid, what }: &Xact) {
        self.costs.knows_xacts = true;
        self.writer = (what == XactEvent::Writes).then_some(xid);
        // A commit names all its subtransactions again. Millions of those would push out the records that wait.
        if matches!(what, XactEvent::Owns(child) if self.costs.owns(xid, child)) {
            return;
        }
        let mut step = Step::bare(lsn, xid);
        if let XactEvent::Ends { bytes, .. } = what {
            step.extend_to(Lsn(lsn.0.saturating_add(bytes.into())));
        }
        self.push(step, what);
    }

    #[inline]
    pub(crate) fn reference(&mut self, reference: &Reference) {
        let Some(xid) = self.writer else { return };
        let unread = self.queue.len() > self.read;
        if !(unread && self.queue.back_mut().is_some_and(|last| last.step.take_in(reference))) {
            let mut step = Step::bare(reference.record, xid);
            step.take_in(reference);
            self.push(step, XactEvent::Writes);
        }
    }

    fn push(&mut self, step: Step, what: XactEvent) {
        if let Some(last) = self.queue.back_mut().filter(|last| last.what == XactEvent::Writes) {
            last.step.extend_to(step.start);
        }
        if self.queue.len() == MOST_WAITING {
            self.retire(MOST_WAITING / 2);
        }
        self.queue.push_back(Entry { step, what, cost: Cost::default() });
    }

    /// Counts replay's time up to the end of a call, but not its waits for WAL or for leave to go on.
    #[inline]
    pub(crate) fn pass(&mut self, call: &Call, activity: Activity) {
        let works = matches!(activity, Activity::Working | Activity::Waiting(Limit::Unknown));
        let from = self.last_call_end.replace(call.end()).unwrap_or(call.start);
        self.nanos = self.nanos.saturating_add(if works { call.end() } else { call.start }.since(from));
    }

    /// Calls were lost, or time begins to count anew.
    pub(crate) fn lose_time(&mut self) {
        (self.last_call_end, self.nanos) = (None, 0);
    }

    /// Replay read a block for the record at `record`. The time in `cost` is that record's alone.
    pub(crate) fn charge(&mut self, record: Lsn, cost: Cost) {
        if let Some(entry) = self.entry(record) {
            entry.cost.add(cost);
            self.nanos = self.nanos.saturating_sub(cost.replay_nanos);
        }
    }

    #[inline]
    pub(crate) fn decide(&mut self, fate: &Fate) {
        if let Some((record, _)) = fate.record.filter(|_| fate.call.disk_bytes > Some(0)) {
            self.charge(record, Cost { disk_reads: 1, wasted_reads: fate.wasted.into(), ..Cost::default() });
        }
    }

    fn entry(&mut self, record: Lsn) -> Option<&mut Entry> {
        let later = self.queue.partition_point(|entry| entry.step.start <= record);
        self.queue.get_mut(later.saturating_sub(1))
    }

    /// The startup process has read `page`. No record before `settled` can cost any more.
    pub(crate) fn read_page(&mut self, page: Lsn, settled: Lsn) {
        if !self.begun {
            let before = self.queue.partition_point(|entry| entry.step.start < page);
            // The last of them may end in this page.
            let spans = before.checked_sub(1).is_some_and(|at| self.queue[at].what == XactEvent::Writes);
            self.retire(before - usize::from(spans));
            (self.begun, self.nanos) = (true, 0);
        }
        self.share_time();
        self.read = self.queue.len();
        let timed = self.queue.iter().take(self.timed.min(self.queue.len().saturating_sub(1)));
        self.retire(timed.take_while(|entry| entry.step.end <= settled).count());
    }

    /// Shares the time since the last page was read among the records that end in it.
    fn share_time(&mut self) {
        let weight = |entry: &Entry| match entry.what {
            XactEvent::Owns(_) => 0,
            _ => u64::from(entry.step.length) + RECORD_WEIGHT * entry.step.blocks().max(1),
        };
        let whole: u64 = self.queue.range(self.timed..self.read).map(weight).sum();
        if whole > 0 {
            let each = std::mem::take(&mut self.nanos) as f64 / whole as f64;
            for entry in self.queue.range_mut(self.timed..self.read) {
                entry
                    .cost
                    .add(Cost { replay_nanos: (each * weight(entry) as f64) as u64, ..Cost::default() });
            }
        }
        self.timed = self.read;
    }

    fn retire(&mut self, count: usize) {
        for Entry { step, what, cost } in self.queue.drain(..count) {
            match what {
                _ if self.begun => self.costs.enter(&step, what, cost),
                XactEvent::Ends { time, .. } => self.costs.earlier = Some(time),
                _ => {}
            }
        }
        (self.timed, self.read) = (self.timed.saturating_sub(count), self.read.saturating_sub(count));
    }

    /// Those that a report would name: of the costliest jobs, and of the last records, which may wait for long.
    pub(crate) fn relations(&self) -> impl Iterator<Item = Relation> {
        let waiting = self.queue.iter().rev().take(NAMED_WAITING).filter_map(|entry| entry.step.relation());
        let jobs = self
            .costs
            .ranked(None, |_| None)
            .into_iter()
            .take(costs::LISTED_JOBS)
            .flat_map(|job| job.relations());
        jobs.chain(BTreeSet::from_iter(waiting))
    }

    /// The references end here, or begin anew.
    pub(crate) fn break_off(&mut self) {
        self.share_time();
        self.retire(self.queue.len());
        self.costs.break_off();
        (self.writer, self.begun) = (None, false);
    }

    /// Forgets all that has been replayed so far.
    pub(crate) fn reset(&mut self) {
        self.retire(self.timed);
        self.queue.iter_mut().for_each(|entry| entry.cost = Cost::default());
        self.costs.reset();
        self.lose_time();
    }
}
