//! Forecasts how long replay will take, from the work that lies ahead and what such work has cost lately.

use std::collections::VecDeque;

use evidence::units::seconds;
use evidence::{Effort, Lsn, Milestone, Storage, Turnover};

use crate::findings::Limit;
use crate::predict::turnover_seconds;
use crate::totals::Totals;

/// Bounds the milestones kept. Beyond it every other one goes.
const MOST_MILESTONES: usize = 2048;
/// The CPU time to ask the disk for one block.
const READ_SECONDS: f64 = 20e-6;
/// Fewer reads than this do not show what one costs,
const SOME_READS: f64 = 64.0;
/// nor does less time on the disk show more than a hiccup.
const DISK_SECONDS: f64 = 1.0;
/// The model's own idea of the core counts as much as this much time on it.
const PRIOR_SECONDS: f64 = 0.05;
/// A disk that takes at most so many times as long as its limit allows is at that limit.
const AT_LIMIT: f64 = 1.5;

#[derive(Default)]
pub(crate) struct Pace {
    milestones: VecDeque<Milestone>,
}

/// How the standby reads.
pub(crate) struct Reader<'a> {
    pub storage: Option<&'a Storage>,
    /// What one read takes when no limit holds it up, less what prefetch overlaps of that.
    pub read_seconds: f64,
    pub prefetches: bool,
    pub shared_buffers: f64,
    /// The reads that were seen to queue behind a limit.
    pub queued_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub seconds: f64,
    /// For how long after that the disk will still be busy with needless reads.
    pub queued_seconds: f64,
    /// The share of the WAL that was read. The rest is taken to be like the last of that.
    pub surveyed: f64,
    /// What a byte of the newest WAL takes.
    pub newest_seconds_per_byte: f64,
}

/// The work up to one position.
#[derive(Clone, Copy, Default)]
struct Work {
    lsn: f64,
    cpu: f64,
    blocks: f64,
    reads: f64,
    /// The reads that replay cannot do without.
    needed: f64,
    /// The time that a limit allows for the reads.
    capped: f64,
    /// The disk's time for the WAL itself, which it reads while replay works.
    wal: f64,
}

impl Work {
    fn of(milestone: &Milestone, reader: &Reader) -> Self {
        let &Milestone { lsn, records, new_blocks, model } = milestone;
        // A survey without the model has only counted.
        let counted = Effort {
            cpu_micros: records.saturating_add(lsn.0 / 1000),
            reads: [new_blocks; 2],
            ..Effort::default()
        };
        let (effort, way) = (model.unwrap_or(counted), usize::from(!reader.prefetches));
        let (reads, bytes) = (effort.reads[way] as f64, effort.read_bytes[way] as f64);
        let turnover =
            effort.turnover.unwrap_or(Turnover { read: new_blocks, displacing: new_blocks, added: 0 });
        let time = |amount: f64, limit: Option<u64>| limit.map_or(0.0, |limit| amount / limit.max(1) as f64);
        let limits = reader.storage.map_or((None, None), |it| (it.read_iops_limit, it.read_bytes_limit));
        Self {
            lsn: lsn.0 as f64,
            cpu: effort.cpu_micros as f64 / 1e6 + turnover_seconds(turnover) + reads * READ_SECONDS,
            blocks: new_blocks as f64,
            reads,
            needed: effort.reads[1] as f64,
            capped: time(reads, limits.0).max(time(bytes, limits.1)),
            wal: effort.wal_micros as f64 / 1e6,
        }
    }

    fn combine(self, other: Self, each: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            lsn: each(self.lsn, other.lsn),
            cpu: each(self.cpu, other.cpu),
            blocks: each(self.blocks, other.blocks),
            reads: each(self.reads, other.reads),
            needed: each(self.needed, other.needed),
            capped: each(self.capped, other.capped),
            wal: each(self.wal, other.wal),
        }
    }

    fn since(self, earlier: Self) -> Self {
        self.combine(earlier, |now, then| (now - then).max(0.0))
    }
}

/// The work where `key` has a value. Outside the survey, the WAL is taken to be like its nearest quarter.
fn work_at(all: &[Work], key: fn(&Work) -> f64, value: f64) -> Work {
    let (last, next) = (all.len() - 1, all.partition_point(|it| key(it) < value));
    let (from, to) = match next {
        0 => (all[0], all[last.div_ceil(4)]),
        _ if next > last => (all[last - last.div_ceil(4)], all[last]),
        _ => (all[next - 1], all[next]),
    };
    let part =
        Some((value - key(&from)) / (key(&to) - key(&from))).filter(|it| it.is_finite()).unwrap_or(0.0);
    from.combine(to, |from, to| from + part * (to - from))
}

/// By how much this standby is slower than the model.
struct Scale {
    cpu: f64,
    read_seconds: f64,
    /// Whether the disk does its reads while replay works. Time that was seen to be spent waiting comes on top.
    overlaps: bool,
    /// `None` if no limit binds.
    capped: Option<f64>,
}

impl Scale {
    /// `recent` is what the work that was `done` took.
    fn of(done: Work, recent: &Totals, reader: &Reader) -> Self {
        let disk = seconds(recent.budget[Limit::Disk]);
        let other = seconds(recent.budget.busy()) - seconds(recent.budget[Limit::RestoreCommand]) - disk;
        let (reads, is_queued) =
            (done.reads >= SOME_READS, reader.queued_seconds > 0.0 || recent.earlier_reads_nanos > 0);
        // Time on the disk that no read explains goes to writes, and grows with the work.
        let writing =
            if reads || is_queued || disk < DISK_SECONDS { 0.0 } else { (disk - done.capped).max(0.0) };
        let (cpu, reads) =
            ((other + writing + PRIOR_SECONDS) / (done.cpu + PRIOR_SECONDS), reads && disk >= DISK_SECONDS);
        let has_limit = reader.storage.is_some_and(|it| it.read_iops_limit.or(it.read_bytes_limit).is_some());
        let slower = (disk + other) / done.capped;
        let is_slower = reads && slower > AT_LIMIT && disk > other;
        Self {
            cpu,
            read_seconds: if reads && !has_limit { disk / done.reads } else { reader.read_seconds },
            overlaps: reader.prefetches && (has_limit || !reads),
            capped: has_limit.then_some(if is_slower { slower } else { 1.0 }),
        }
    }

    /// Without any limit.
    fn unlimited(&self, work: Work) -> f64 {
        let (working, reading) = (work.cpu * self.cpu, work.reads * self.read_seconds);
        work.wal.max(if self.overlaps { working.max(reading) } else { working + reading })
    }

    /// Without any queue.
    fn seconds(&self, work: Work) -> f64 {
        self.unlimited(work).max(work.capped * self.capped.unwrap_or(0.0))
    }
}

impl Pace {
    pub(crate) fn learn(&mut self, milestones: &[Milestone]) {
        // What lies between two surveys was not counted.
        if milestones.first().zip(self.milestones.back()).is_some_and(|(first, last)| first.lsn > last.lsn) {
            self.milestones.clear();
        }
        for milestone in milestones {
            if self.milestones.back().is_none_or(|last| milestone.lsn > last.lsn) {
                self.milestones.push_back(*milestone);
            }
        }
        while self.milestones.len() > MOST_MILESTONES {
            let last = self.milestones.pop_back();
            self.milestones = self.milestones.iter().copied().step_by(2).chain(last).collect();
        }
    }

    /// The time from `here` to `end`. `recent` is the time that led to `here`. `None` without a survey of what follows.
    pub(crate) fn estimate(
        &mut self,
        here: Lsn,
        end: Lsn,
        recent: &Totals,
        reader: &Reader,
    ) -> Option<Estimate> {
        let then = Lsn(here.0.saturating_sub(recent.replayed_bytes.unwrap_or(0)));
        self.milestones.drain(..self.milestones.partition_point(|it| it.lsn < then).saturating_sub(2));
        let reach = self.milestones.back().filter(|last| last.lsn > here && self.milestones.len() > 1)?.lsn;
        let all = Vec::from_iter(self.milestones.iter().map(|it| Work::of(it, reader)));
        let at = |lsn: Lsn| work_at(&all, |it| it.lsn, lsn.0 as f64);
        let (now, last) = (at(here), at(end.max(here)));
        let scale = Scale::of(now.since(at(then)), recent, reader);
        let between = all.iter().copied().filter(|it| it.lsn > now.lsn && it.lsn < last.lsn);
        let ahead = Vec::from_iter([now].into_iter().chain(between).chain([last]));
        let waits = recent.budget[Limit::Disk] > recent.nanos / 2;
        let (seconds, queued_seconds) = play(&ahead, &scale, reader, waits);
        let newest =
            at(reach).since(at(Lsn(reach.0.saturating_sub(recent.received_bytes.unwrap_or(0).max(1)))));
        Some(Estimate {
            seconds,
            queued_seconds,
            surveyed: evidence::units::share(reach.since(here), end.since(here)).unwrap_or(1.0),
            newest_seconds_per_byte: scale.seconds(newest) / newest.lsn.max(1.0),
        })
        .filter(|it| it.seconds.is_finite() && it.seconds >= 0.0)
    }
}

/// When replay ends, and for how long the disk goes on after that.
///
/// Behind a cgroup's limit, reads queue without bound. Replay waits for that queue when it needs a block, and
/// otherwise only when it writes out one that is still being read. So it runs ahead by the size of its buffers.
fn play(ahead: &[Work], scale: &Scale, reader: &Reader, waits: bool) -> (f64, f64) {
    let (first, factor) = (ahead[0], scale.capped.unwrap_or(0.0));
    let is_needed = |pair: &[Work]| pair[1].needed - pair[0].needed >= 0.5;
    let (next, lead) = (ahead[1.max(ahead.len() / 8)].since(first), reader.shared_buffers);
    // Replay that waits, and for no block of its own, has used up its lead. That may have been before the trace.
    let is_held = waits && reader.prefetches && next.needed < 1.0 && next.blocks > 0.0;
    let queue =
        reader.queued_seconds.max(if is_held { lead * factor * next.capped / next.blocks } else { 0.0 });
    let iops = reader.storage.and_then(|it| it.read_iops_limit).map_or(f64::MAX, |it| it as f64);
    let queued_blocks = if is_held { lead } else { (queue * iops).clamp(1.0, lead.max(1.0)) };
    // When the disk will have served all up to some work, if it is never idle.
    let served = |work: Work| queue + (work.capped - first.capped) * factor;
    let (mut time, mut idle) = (0.0, 0.0f64);
    for pair in ahead.windows(2) {
        idle = idle.max(time - served(pair[0]));
        let evicted = pair[1].blocks - lead - first.blocks;
        let awaited = match () {
            () if is_needed(pair) => served(pair[1]) + idle,
            () if evicted > 0.0 => served(work_at(ahead, |it| it.blocks, first.blocks + evicted)) + idle,
            () => queue * (1.0 + evicted / queued_blocks),
        };
        let step = pair[1].since(pair[0]);
        let is_overlapped = scale.capped.is_some() && !is_needed(pair);
        let own = if is_overlapped { step.cpu * scale.cpu } else { scale.unlimited(step) };
        time = f64::max(time + own, awaited);
    }
    (time, (served(ahead[ahead.len() - 1]) + idle - time).max(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For 10 s on the CPU, and reads that keep the disk busy for 6 s.
    fn forecast(prefetches: bool, wal_micros: u64) -> f64 {
        let effort = Effort { cpu_micros: 9_940_000, reads: [6000; 2], wal_micros, ..Effort::default() };
        let milestone =
            |lsn, effort| Milestone { lsn: Lsn(lsn), model: Some(effort), ..Milestone::default() };
        let mut pace = Pace::default();
        pace.learn(&[milestone(1000, Effort::default()), milestone(9000, effort)]);
        let reader = Reader {
            storage: None,
            read_seconds: 0.001,
            prefetches,
            shared_buffers: 1e4,
            queued_seconds: 0.0,
        };
        pace.estimate(Lsn(1000), Lsn(9000), &Totals::default(), &reader).unwrap().seconds
    }

    #[test]
    fn only_prefetch_lets_the_disk_read_while_replay_works() {
        assert_eq!([true, false].map(|it| forecast(it, 0).round()), [10.0, 16.0]);
    }

    #[test]
    fn replay_is_no_quicker_than_the_disk_reads_its_wal() {
        assert_eq!([5, 40].map(|it| forecast(true, it * 1_000_000).round()), [10.0, 40.0]);
    }
}
