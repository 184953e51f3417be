//! Tells from WAL records which jobs on the primary wrote them, and what each costs the standby.
//!
//! It is pure, keeps no row data, and takes a bounded amount of memory.

mod job;
mod ledger;
mod open;
mod step;
#[cfg(test)]
mod tests;
mod work;

use foldhash::HashMap;

pub use self::job::{Cost, Job, Kind};
use self::ledger::Ledger;
use self::open::Open;
use self::step::Action;
pub use self::step::Step;
use self::work::Work;
use crate::model::{Relation, SECOND, Time};

/// Bounds the open transactions at about 10 MiB, and likewise the work without one. Past it, the smaller half
/// counts as over.
const MOST_OPEN: usize = 14000;
/// A VACUUM that has not changed its relation for so long is over.
const VACUUM_PAUSE: u64 = 60 * SECOND;
/// Hints and pruning are a VACUUM's if it changed their relation within so many bytes of WAL.
const VACUUM_REACH: u64 = 64 << 10;

/// A commit or an abort.
#[derive(Clone, Copy)]
pub struct Ending<'a> {
    pub xid: u32,
    pub committed: bool,
    pub time: Time,
    pub subtransactions: &'a [u32],
    /// Whether it drops a file.
    pub drops: bool,
}

/// Give it every record in WAL order with [`add`](Self::add), each followed by what its event calls for.
#[derive(Default)]
pub struct Jobs {
    /// By xid. One that was rolled back stays for a while, in case it is named as a subtransaction.
    open: Open,
    /// The work without a transaction.
    loose: HashMap<(Relation, Kind), Job>,
    /// Those of them that have changed since the latest timestamp.
    unstamped: Vec<(Relation, Kind)>,
    latest: Option<Time>,
    ledger: Ledger,
}

impl Jobs {
    /// One record, and what it cost.
    #[inline(always)]
    pub fn add(&mut self, step: &Step, cost: Cost) {
        if step.xid == 0 {
            return self.add_loose(step, cost);
        }
        let work = match self.open.get(step.xid) {
            Some(work) => work,
            None => self.begin(step),
        };
        work.add(step, cost);
    }

    /// Opens the transaction of `step`.
    fn begin(&mut self, step: &Step) -> &mut Work {
        self.open.shed(MOST_OPEN, |work| self.ledger.add(work.settle(false)));
        self.open.add(step.xid, Work::new(step, self.latest))
    }

    fn add_loose(&mut self, step: &Step, cost: Cost) {
        if step.blocks == 0 {
            return;
        }
        let vacuum = || self.loose.get(&(step.relation, Kind::Vacuum));
        let kind = match step.action() {
            Action::Tells(Kind::Read)
                if vacuum().is_some_and(|job| step.start.since(job.end) < VACUUM_REACH) =>
            {
                Kind::Vacuum
            }
            // Nothing else changes an index outside a transaction.
            Action::Index => Kind::Vacuum,
            // A concurrent build has no xid.
            Action::Tells(Kind::Rewrite) => Kind::IndexBuild,
            Action::Tells(kind) => kind,
        };
        if self.loose.len() >= MOST_OPEN {
            let mut loose: Vec<_> = self.loose.drain().collect();
            loose.sort_unstable_by_key(|(_, job)| job.end);
            loose.drain(..MOST_OPEN / 2).for_each(|(_, job)| self.ledger.add(job));
            self.loose.extend(loose);
            self.unstamped.retain(|key| self.loose.contains_key(key));
        }
        let (key, latest) = ((step.relation, kind), self.latest);
        let new = || Job { kind, relation: Some(step.relation), ..Work::new(step, latest).job };
        let job = self.loose.entry(key).or_insert_with(new);
        if job.ended.is_some() || job.wal_bytes == 0 {
            self.unstamped.push(key);
        }
        let paused =
            job.ended.take().zip(latest).filter(|(ended, latest)| latest.since(*ended) > VACUUM_PAUSE);
        if let (Kind::Vacuum, Some((ended, _))) = (kind, paused) {
            self.ledger.add(Job { ended: Some(ended), ..std::mem::replace(job, new()) });
        }
        job.count(step, cost);
    }

    /// These subtransactions belong to `top_xid`.
    pub fn fold(&mut self, top_xid: u32, subtransactions: &[u32]) {
        for xid in subtransactions.iter().filter(|&&xid| xid != top_xid) {
            if let Some(work) = self.open.remove(*xid) {
                let step = Step { start: work.job.end, xid: top_xid, ..Step::default() };
                match self.open.get(top_xid) {
                    Some(top) => top.absorb(&work),
                    None => self.begin(&step).absorb(&work),
                }
            }
        }
    }

    /// `step` is the record that ends the transaction.
    #[inline]
    pub fn end(&mut self, step: &Step, Ending { xid, committed, time, subtransactions, drops }: Ending) {
        if !subtransactions.is_empty() {
            self.fold(xid, subtransactions);
        }
        if !committed {
            if let Some(work) = self.open.get(xid) {
                (work.job.ended, work.job.aborted, work.job.end) = (Some(time), true, step.end);
            }
        } else if let Some(mut work) = self.open.remove(xid) {
            (work.job.ended, work.job.aborted, work.job.end) = (Some(time), false, step.end);
            self.ledger.add(work.settle(drops));
        }
    }

    /// The primary's clock, where the latest record was written.
    #[inline]
    pub fn stamp(&mut self, time: Time) {
        self.latest = Some(time);
        for key in self.unstamped.drain(..) {
            self.loose.entry(key).and_modify(|job| job.ended = Some(time));
        }
    }

    /// The costliest jobs so far, with those that are not over.
    pub fn costliest(&self, count: usize) -> Vec<Job> {
        let mut jobs: Vec<Job> = self.open.all().map(|work| work.settle(false)).collect();
        jobs.extend(self.loose.values());
        jobs.sort_unstable_by_key(|job| job.start);
        let mut ledger = self.ledger.clone();
        jobs.into_iter().for_each(|job| ledger.add(job));
        ledger.costliest(count)
    }
}
