//! Tells from WAL records which jobs on the primary wrote them, and what each costs the standby.
//!
//! It is pure, keeps no row data, and takes a bounded amount of memory.

mod finished;
mod job;
mod open;
mod owners;
mod parts;
mod step;
mod subject;
#[cfg(test)]
mod tests;
mod work;

use evidence::{Relation, SECOND, Time};
use foldhash::HashMap;

use self::finished::Finished;
use self::open::Open;
use self::owners::{Owners, Unclaimed};
use self::step::Action;
use self::work::Work;

pub use self::job::{Cost, Job, Kind};
pub use self::step::Step;
pub use self::subject::{Subject, Table, join_partitions};

/// Bounds the open transactions at about 10 MiB, and likewise the work without one. Past it, the smaller half
/// is summed up.
const MOST_OPEN: usize = 14000;
/// A VACUUM that has not changed its relation for so long is over.
const VACUUM_PAUSE: u64 = 60 * SECOND;
/// Hints and pruning are a VACUUM's if it changed their relation within so many bytes of WAL.
const VACUUM_REACH: u64 = 64 << 10;
/// Xids come round again, so once in so many, the subtransactions of what has ended are forgotten.
const FORGET_EVERY: u32 = 1 << 16;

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
    owners: Owners,
    unclaimed: Option<Unclaimed>,
    /// How many top-level transactions have ended.
    pub ended: u64,
    /// The work without a transaction.
    loose: HashMap<(Relation, Kind), Job>,
    /// Those of them that have changed since the latest timestamp.
    unstamped: Vec<(Relation, Kind)>,
    latest: Option<Time>,
    finished: Finished,
}

impl Jobs {
    /// One record, and what it cost.
    #[inline(always)]
    pub fn add(&mut self, step: &Step, cost: Cost) {
        if step.xid == 0 {
            return self.add_loose(step, cost);
        }
        match self.open.get(step.xid) {
            Some(work) => work.add(step, cost),
            None => self.work_of(step).add(step, cost),
        }
    }

    /// The top-level transaction of `xid`, if that is a subtransaction whose work all counts towards it already.
    #[inline]
    pub fn owner(&mut self, xid: u32) -> Option<u32> {
        self.owners.of(xid).filter(|&top| self.open.get(top).is_some() && self.open.get(xid).is_none())
    }

    /// The transaction that `step` counts towards, which is opened if need be.
    fn work_of(&mut self, step: &Step) -> &mut Work {
        let xid = self.owner(step.xid).unwrap_or(step.xid);
        if self.open.get(xid).is_some() {
            return self.open.get(xid).expect("it is open");
        }
        self.open.shed(MOST_OPEN, |(xid, work)| match work.job.aborted {
            true => self.finished.add(work.settle(false)),
            false => Unclaimed::add(&mut self.unclaimed, xid, work),
        });
        self.open.add(xid, Work::new(step, self.latest))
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
            loose.drain(..MOST_OPEN / 2).for_each(|(_, job)| self.finished.add(job));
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
            self.finished.add(Job { ended: Some(ended), ..std::mem::replace(job, new()) });
        }
        job.count(step, cost);
        job.parts.add(step.relation, kind, parts::weight(step, cost));
    }

    /// These subtransactions belong to `top_xid`.
    pub fn fold(&mut self, top_xid: u32, subtransactions: &[u32]) {
        for &xid in subtransactions {
            if xid == top_xid || self.owner(xid).is_some() {
                continue;
            }
            if let Some(work) = self.open.remove(xid).or_else(|| Unclaimed::claim(&mut self.unclaimed, xid)) {
                self.ended = self.ended.saturating_sub(work.job.aborted.into());
                self.work_of(&Step::bare(work.job.end, top_xid)).absorb(&work);
            }
            if self.owners.of(xid).is_none() {
                let top = self.owner(top_xid).unwrap_or(top_xid);
                self.owners.add(xid, top);
            }
        }
    }

    /// `step` is the record that ends the transaction.
    #[inline]
    pub fn end(&mut self, step: &Step, Ending { xid, committed, time, subtransactions, drops }: Ending) {
        if !subtransactions.is_empty() {
            self.fold(xid, subtransactions);
        }
        if xid.is_multiple_of(FORGET_EVERY) {
            self.owners.retain(|top| self.open.get(top).is_some_and(|work| !work.job.aborted));
        }
        if !committed && self.owner(xid).is_some() {
            return;
        }
        self.ended += 1;
        if !committed {
            if let Some(work) = self.open.get(xid) {
                (work.job.ended, work.job.aborted, work.job.end) = (Some(time), true, step.end);
            }
        } else if let Some(mut work) = self.open.remove(xid) {
            (work.job.ended, work.job.aborted, work.job.end) = (Some(time), false, step.end);
            self.finished.add(work.settle(drops));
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
        let open = self.open.all().chain(self.unclaimed.as_ref().map(|sum| &sum.work));
        let mut jobs: Vec<Job> = open.map(|work| work.settle(false)).collect();
        jobs.extend(self.loose.values());
        jobs.sort_unstable_by_key(|job| job.start);
        let mut finished = self.finished.clone();
        jobs.into_iter().for_each(|job| finished.add(job));
        finished.costliest(count)
    }
}
