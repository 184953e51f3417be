//! The jobs that are over: the large ones each for itself, and the rest summed by kind and relation.

use std::cmp::Reverse;

use evidence::Relation;
use foldhash::HashMap;

use super::job::{Job, Kind};

/// A job with this much WAL, or this many disk reads, may stand for itself.
const LARGE_BYTES: u64 = 1 << 20;
const LARGE_READS: u64 = 64;
/// It does if it has one in so many of the needless reads, or else of the WAL, of its kind on its relation.
const LARGE_PART: u64 = 10;
/// Past twice so many large jobs, the cheapest are summed with the small ones.
const LARGE_KEPT: usize = 256;
/// Past twice so many sums, the cheapest are dropped.
const SUMS_KEPT: usize = 4096;

type Key = (Kind, Option<Relation>);

#[derive(Clone, Default)]
pub(super) struct Finished {
    large: Vec<Job>,
    sums: HashMap<Key, Job>,
}

impl Finished {
    #[inline]
    pub(super) fn add(&mut self, job: &Job) {
        if job.transactions > 1 || job.wal_bytes < LARGE_BYTES && job.cost.disk_reads < LARGE_READS {
            return self.sum(job);
        }
        self.large.push(*job);
        if self.large.len() > 2 * LARGE_KEPT {
            sort(&mut self.large);
            self.large.split_off(LARGE_KEPT).iter().for_each(|job| self.sum(job));
        }
    }

    #[inline]
    fn sum(&mut self, job: &Job) {
        if let Some(sum) = self.sums.get_mut(&key(job)) {
            return sum.merge(job);
        }
        self.sums.insert(key(job), *job);
        if self.sums.len() > 2 * SUMS_KEPT {
            let mut sums: Vec<Job> = self.sums.drain().map(|(_, sum)| sum).collect();
            sort(&mut sums);
            self.sums.extend(sums.into_iter().take(SUMS_KEPT).map(|sum| (key(&sum), sum)));
        }
    }

    pub(super) fn costliest(mut self, count: usize) -> Vec<Job> {
        let mut wholes = self.sums.clone();
        for job in &self.large {
            wholes.entry(key(job)).and_modify(|whole| whole.merge(job)).or_insert(*job);
        }
        let stands_out = |job: &Job| {
            let (whole, needless) = (&wholes[&key(job)], job.cost.needless());
            needless >= LARGE_READS.max(whole.cost.needless() / LARGE_PART)
                || job.wal_bytes >= whole.wal_bytes / LARGE_PART
        };
        let (mut jobs, others): (Vec<Job>, Vec<Job>) =
            std::mem::take(&mut self.large).into_iter().partition(stands_out);
        others.iter().for_each(|job| self.sum(job));
        jobs.extend(self.sums.into_values().filter(|sum| sum.relation.is_some()));
        sort(&mut jobs);
        jobs.truncate(count);
        jobs
    }
}

fn key(job: &Job) -> Key {
    (job.kind, job.relation)
}

/// The costliest first.
fn sort(jobs: &mut [Job]) {
    jobs.sort_unstable_by_key(|&Job { cost, wal_bytes, start, .. }| {
        (Reverse((cost.replay_nanos, cost.needless(), cost.disk_reads, wal_bytes)), start)
    });
}
