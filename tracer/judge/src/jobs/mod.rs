//! Tells from WAL records which jobs on the primary wrote them, and what each costs the standby.
//!
//! It is pure, keeps no row data, and takes a bounded amount of memory.

mod finished;
mod job;
mod loose;
mod open;
mod owners;
mod parts;
mod step;
mod subject;
#[cfg(test)]
mod tests;
mod work;

use evidence::Time;

use self::finished::Finished;
use self::loose::Loose;
use self::open::Open;
use self::owners::{Owners, Unclaimed};
use self::work::Work;

pub use self::job::{Cost, Job, Kind};
pub use self::step::Step;
pub use self::subject::{Subject, Table, join_partitions};

/// Bounds the open transactions at about 10 MiB, and likewise the work without one. Past it, the smaller half
/// is summed up.
const MOST_OPEN: usize = 14000;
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
    loose: Loose,
    latest: Option<Time>,
    finished: Finished,
}

impl Jobs {
    /// One record, and what it cost.
    #[inline(always)]
    pub fn add(&mut self, step: &Step, cost: Cost) {
        if step.xid == 0 {
            if step.blocks > 0 {
                self.loose.add(step, cost, self.latest, &mut self.finished);
            }
            return;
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
    #[inline(never)]
    fn work_of(&mut self, step: &Step) -> &mut Work {
        let xid = self.owner(step.xid).unwrap_or(step.xid);
        if self.open.get(xid).is_some() {
            return self.open.get(xid).expect("it is open");
        }
        self.open.shed(MOST_OPEN, |(xid, mut work)| match work.job.aborted {
            true => self.finished.add(work.settle(false)),
            false => Unclaimed::add(&mut self.unclaimed, xid, *work),
        });
        self.open.add(xid, Box::write(Box::new_uninit(), Work::new(step, self.latest)))
    }

    /// These subtransactions belong to `top_xid`.
    pub fn fold(&mut self, top_xid: u32, subtransactions: &[u32]) {
        for &xid in subtransactions {
            if xid == top_xid || self.owner(xid).is_some() {
                continue;
            }
            if let Some(work) =
                self.open.remove(xid).map(|it| *it).or_else(|| Unclaimed::claim(&mut self.unclaimed, xid))
            {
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
        self.loose.stamp(time);
    }

    /// The costliest jobs so far, with those that are not over.
    pub fn costliest(&self, count: usize) -> Vec<Job> {
        let open = self.open.all().chain(self.unclaimed.as_ref().map(|sum| &sum.work));
        let mut jobs: Vec<Job> = open.map(|work| *work.clone().settle(false)).collect();
        jobs.extend(&self.loose.jobs);
        jobs.sort_unstable_by_key(|job| job.start);
        let mut finished = self.finished.clone();
        jobs.iter().for_each(|job| finished.add(job));
        finished.costliest(count)
    }
}
