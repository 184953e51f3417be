//! Sums up the records whose cost is certain: by job, and on the primary's clock.

use std::cmp::Reverse;

use evidence::units::{seconds, timestamp};
use evidence::{Clock, Relation, RelationName, SECOND, Sizes, Time, XactEvent};
use pg::PREFETCH_SINCE;

use super::peak::sharpen;
use crate::findings::{Iops, JobFigures, Workload};
use crate::jobs::{Cost, Ending, Job, Jobs, Step, join_partitions};
use crate::known::Known;
use crate::predict::{Standby, pace};
use crate::totals::Counts;

/// Bounds the size of a report.
pub(super) const LISTED_JOBS: usize = 20;
/// In ranking jobs, a disk read counts for at least this much time, and a wasted one for twice that. Time alone
/// would mislead: reads that prefetch queues for one job hold up the jobs after it.
const READ_NANOS: u64 = SECOND / 1000;

pub(crate) struct Costs {
    /// Whether the source has said anything of transactions.
    pub knows_xacts: bool,
    /// The last commit before the records that count, until it has been entered.
    pub earlier: Option<Time>,
    /// Whether WAL was read with prefetch on, and with it off.
    pub settings: [bool; 2],
    jobs: Jobs,
    workload: Workload,
    clock: pace::Clock,
    /// Of the records whose place on the primary's clock is known.
    dated: Cost,
    /// The same up to the last timestamp.
    stamped: Cost,
}

/// Without a limit on its disk, nothing of it bears on the rates of reads.
fn any_standby() -> Standby {
    Standby::new(PREFETCH_SINCE, Sizes::default())
}

impl Default for Costs {
    fn default() -> Self {
        let (jobs, workload, dated, stamped) = Default::default();
        let clock = pace::Clock::new(&any_standby());
        Self {
            knows_xacts: false,
            earlier: None,
            settings: [false; 2],
            jobs,
            workload,
            clock,
            dated,
            stamped,
        }
    }
}

impl Costs {
    #[inline]
    pub(crate) fn enter(&mut self, step: &Step, what: XactEvent, cost: Cost) {
        if let Some(time) = self.earlier.take() {
            self.stamp(time);
            if self.workload.bytes == 0 {
                self.clock.restart(&any_standby());
            }
        }
        self.workload.bytes += u64::from(step.length);
        self.workload.references += step.blocks();
        if self.clock.anchor().is_some() {
            self.dated.add(cost);
            if self.clock.wants_mark(self.workload.bytes) {
                self.clock.mark(self.totals());
            }
        }
        match what {
            XactEvent::Writes => self.jobs.add(step, cost),
            XactEvent::Owns(child) => self.jobs.fold(step.xid, &[child]),
            XactEvent::Listed => self.clock.tick(),
            XactEvent::Ends { committed, drops, time, .. } => {
                self.jobs.add(step, cost);
                self.jobs.end(step, Ending { xid: step.xid, committed, time, subtransactions: &[], drops });
                self.stamp(time);
            }
        }
    }

    /// Whether `child` is known to be a subtransaction of `xid`.
    pub(crate) fn owns(&mut self, xid: u32, child: u32) -> bool {
        self.jobs.owner(child) == Some(xid)
    }

    fn totals(&self) -> pace::Totals {
        pace::Totals::of(self.workload.bytes, self.dated.disk_reads, self.dated.reads_without_prefetch)
    }

    fn stamp(&mut self, time: Time) {
        self.jobs.stamp(time);
        self.clock.stamp(time, self.totals());
        self.stamped = self.dated;
    }

    /// Reads after the last timestamp count only if the primary's listings show how long they took.
    pub(crate) fn break_off(&mut self) {
        if !self.clock.has_ticked() {
            self.dated = self.stamped;
        }
        self.clock.break_off(self.totals());
        (self.stamped, self.earlier) = (self.dated, None);
    }

    pub(crate) fn reset(&mut self) {
        let earlier = self.earlier.or(self.clock.anchor());
        *self = Self { knows_xacts: self.knows_xacts, earlier, ..Self::default() };
    }

    pub(crate) fn workload(&self) -> Option<Workload> {
        self.knows_xacts.then_some(Workload { transactions: self.jobs.ended, ..self.workload })
    }

    /// `limit` is the disk's, in reads a second.
    pub(crate) fn ranked<'a>(
        &self,
        limit: Option<u64>,
        name_of: impl Fn(Relation) -> Option<&'a RelationName>,
    ) -> Vec<Job> {
        let read_nanos = limit.map_or(0, |limit| SECOND / limit.max(1)).max(READ_NANOS);
        let mut jobs = join_partitions(self.jobs.costliest(usize::MAX), name_of);
        jobs.sort_by_key(|&Job { cost, wal_bytes, .. }| {
            let reads = (cost.disk_reads + cost.wasted_reads).saturating_mul(read_nanos);
            Reverse((cost.replay_nanos.saturating_add(reads), wal_bytes))
        });
        jobs
    }

    /// `counts` are those of the whole trace, `visible` says whether its disk reads were seen, and `limit` is their cap.
    pub(crate) fn report(
        &self,
        known: &Known,
        counts: &Counts,
        visible: bool,
        limit: Option<u64>,
    ) -> (Vec<JobFigures>, Iops) {
        let sight = (visible, visible && (counts.unmodelled == 0 || !self.settings[0]));
        let jobs = self.ranked(limit, |relation| known.names.get(&relation));
        (
            jobs.iter().take(LISTED_JOBS).map(|job| self.job(job, known, sight)).collect(),
            self.iops(limit, counts.disk_reads, sight),
        )
    }

    /// `modelled` says whether the disk reads without prefetch are known too.
    fn job(&self, job: &Job, known: &Known, (visible, modelled): (bool, bool)) -> JobFigures {
        let cost = job.cost;
        JobFigures {
            job: *job,
            xid: job.xid,
            transactions: job.transactions,
            subject: job.subject(&known.start.server, |relation| known.names.get(&relation)),
            aborted: job.aborted,
            start_lsn: job.start.to_string(),
            end_lsn: job.end.to_string(),
            began_after: job.began_after.and_then(on_primary),
            ended: job.ended.and_then(on_primary),
            wal_bytes: job.wal_bytes,
            replay_seconds: known.sight().true_times.then(|| seconds(cost.replay_nanos)),
            disk_reads: visible.then_some(cost.disk_reads),
            reads_with_prefetch: (visible && !self.settings[1]).then_some(cost.disk_reads),
            reads_without_prefetch: modelled.then_some(cost.reads_without_prefetch),
            wasted_reads: visible.then_some(cost.wasted_reads),
        }
    }

    fn iops(&self, limit: Option<u64>, all: u64, (visible, modelled): (bool, bool)) -> Iops {
        let ([on, off], dated) = (self.settings, self.dated.disk_reads);
        let outcome = self.clock.clone().finish(self.totals());
        let pace = outcome.map(|it| it.pace).filter(|_| visible && dated >= all / 2);
        let (with, without) = (pace.as_ref().filter(|_| on), pace.as_ref().filter(|_| modelled));
        let peak_with = with.map(|it| sharpen(it, it.peak.on, |span| span.reads.on));
        let peak_without = without.map(|it| sharpen(it, it.peak.off, |span| span.reads.off));
        let peak = peak_with.or(peak_without);
        Iops {
            limit,
            peak_with_prefetch: peak_with.map(|it| it.iops),
            peak_without_prefetch: peak_without.map(|it| it.iops),
            peak_start: peak.and_then(|it| on_primary(it.start)),
            peak_seconds: peak.map(|it| it.seconds),
            mean_with_prefetch: with.map(|it| it.mean_iops.on),
            mean_without_prefetch: without.map(|it| it.mean_iops.off),
            at_least: pace.as_ref().map(|_| on && off || dated < all - all / 10),
        }
    }
}

fn on_primary(at: Time) -> Option<String> {
    timestamp(at, Clock::Utc, 3)
}
