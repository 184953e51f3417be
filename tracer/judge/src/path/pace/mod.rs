//! Forecasts how long replay will take, from the work that lies ahead and what such work has cost lately.

use std::collections::VecDeque;

use evidence::units::seconds;
use evidence::{Effort, Load, Lsn, Milestone, SECOND, Turnover};

use super::device::{Ahead, Device};
use crate::findings::Limit;
use crate::predict::turnover_seconds;
use crate::totals::Totals;

/// What work costs is judged on this much time.
pub(crate) const WINDOW: u64 = 6 * SECOND;
/// Bounds the milestones kept. Beyond it every other one goes.
const MOST_MILESTONES: usize = 2048;
/// So many of the first say what the WAL before them was like.
const NEAREST: usize = 4;
/// The CPU time to ask the disk for one block.
const READ_SECONDS: f64 = 20e-6;
/// Fewer reads than this do not show what one costs,
const SOME_READS: f64 = 64.0;
/// nor does less time than this show more than a hiccup.
const SOME_SECONDS: f64 = 1.0;
/// A limit lets reads through in slices this long, so the time for any number of them may be longer by one.
const SLICE_SECONDS: f64 = 0.1;
/// The model's own idea of the core counts as much as this much time on it.
const PRIOR_SECONDS: f64 = 0.05;
/// Others that take this share of a limit may be held back by it, and would then give way to replay, or may not.
const CROWDED: f64 = 0.5;
/// That matters if the forecast could be this many times as long.
const TOLERANCE: f64 = 1.3;

#[derive(Default)]
pub(crate) struct Pace {
    milestones: VecDeque<Milestone>,
}

/// How the standby reads and works.
pub(crate) struct Reader<'a> {
    /// Its disk, if a cgroup limits the reads.
    pub limited: Option<&'a Device>,
    /// What one read takes when no limit holds it up, less what prefetch overlaps of that.
    pub read_seconds: f64,
    pub prefetches: bool,
    pub shared_buffers: f64,
    /// Its cgroup's quota of CPU time.
    pub cores: Option<f64>,
    /// How much longer replay may stand where it is, if the queue lasts that long.
    pub stall_seconds: f64,
}

impl Reader<'_> {
    /// The time that the limit allows for these.
    fn allowance(&self, reads: u64, bytes: u64) -> f64 {
        self.limited.and_then(|it| it.allowance(Load { reads, bytes })).unwrap_or(0.0)
    }

    fn queue(&self) -> Ahead {
        self.limited.map(Device::ahead).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub seconds: f64,
    /// For how long after that the disk will still be busy with needless reads.
    pub queued_seconds: f64,
    /// The share of the WAL that was read. The rest is taken to be like the last of that.
    pub surveyed: f64,
    /// The share of the limit that others take, if the time is only the least that replay could need beside them.
    pub crowded: Option<f64>,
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
        let reads = effort.reads[way] as f64;
        let turnover =
            effort.turnover.unwrap_or(Turnover { read: new_blocks, displacing: new_blocks, added: 0 });
        Self {
            lsn: lsn.0 as f64,
            cpu: effort.cpu_micros as f64 / 1e6 + turnover_seconds(turnover) + reads * READ_SECONDS,
            blocks: new_blocks as f64,
            reads,
            needed: effort.reads[1] as f64,
            capped: reader.allowance(effort.reads[way], effort.read_bytes[way]),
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
    /// The share of that limit which others take, unless replay has shown what it gets beside them.
    others: f64,
}

impl Scale {
    /// `recent` is what the work that was `done` took. Time behind a deep queue does not show what that work costs.
    fn of(done: Work, recent: &Totals, reader: &Reader, was_deep: bool) -> Self {
        let disk = seconds(recent.budget[Limit::Disk]);
        let unknown = seconds(recent.budget[Limit::Unknown].saturating_sub(recent.budget.asleep));
        let other = seconds(recent.budget[Limit::Cpu]) + if unknown < SOME_SECONDS { 0.0 } else { unknown };
        let has_read = done.reads >= SOME_READS;
        let is_queued = was_deep || reader.queue().seconds > 0.0 || recent.earlier_reads_nanos > 0;
        // Time on the disk that no read explains goes to writes, and grows with the work.
        let writing =
            if has_read || is_queued || disk < SOME_SECONDS { 0.0 } else { (disk - done.capped).max(0.0) };
        let seen = (other + writing + PRIOR_SECONDS) / (done.cpu + PRIOR_SECONDS);
        let cpu = 1.0 + (seen - 1.0) * ((other + writing) / SOME_SECONDS).min(1.0);
        let (shows_reads, has_limit) = (has_read && disk >= SOME_SECONDS, reader.limited.is_some());
        // Others may use a part of the limit, or the disk may not reach it.
        let slower = (disk - SLICE_SECONDS) / done.capped;
        let (slower, others) =
            if shows_reads && !was_deep { (slower, 0.0) } else { (1.0, reader.queue().others) };
        Self {
            cpu: reader.cores.filter(|it| *it < 1.0).map_or(cpu, |cores| cpu.max(1.0 / cores)),
            read_seconds: if shows_reads && !has_limit { disk / done.reads } else { reader.read_seconds },
            overlaps: reader.prefetches && (has_limit || !shows_reads),
            capped: has_limit.then_some(slower.max(1.0)),
            others,
        }
    }

    /// If the others keep their share.
    fn beside_others(&self) -> Self {
        Self { capped: self.capped.map(|it| it / (1.0 - self.others).max(0.01)), ..*self }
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
        // A block that replay has changed counts until it leaves the shared buffers.
        let blocks = self.milestones.iter().rfind(|it| it.lsn <= here).map_or(0, |it| it.new_blocks);
        let is_past =
            |it: &Milestone| it.lsn < then && (it.new_blocks as f64) < blocks as f64 - reader.shared_buffers;
        self.milestones.drain(..self.milestones.partition_point(is_past).saturating_sub(2));
        let reach = self.milestones.back().filter(|last| last.lsn > here && self.milestones.len() > 1)?.lsn;
        let all = Vec::from_iter(self.milestones.iter().map(|it| Work::of(it, reader)));
        let at = |lsn: Lsn| work_at(&all, |it| it.lsn, lsn.0 as f64);
        let (now, last) = (at(here), at(end.max(here)));
        let (done, next) = (now.since(at(then)), at(Lsn(here.0 + end.since(here) / 8)).since(now));
        let unseen = unseen_queue(done, next, recent, reader);
        let scale = Scale::of(done, recent, reader, unseen > 0.0 || reader.queue().was_deep(WINDOW));
        let between = all.iter().copied().filter(|it| it.lsn > now.lsn && it.lsn < last.lsn);
        let ahead = Vec::from_iter([now].into_iter().chain(between).chain([last]));
        let play = |scale: &Scale| play(&all, &ahead, unseen.max(reader.queue().seconds), scale, reader);
        let (alone, beside) = (play(&scale), play(&scale.beside_others()));
        let crowded = Some(scale.others).filter(|it| *it >= CROWDED && beside.0 > alone.0 * TOLERANCE);
        let (seconds, queued_seconds) = if crowded.is_some() { alone } else { beside };
        let newest =
            at(reach).since(at(Lsn(reach.0.saturating_sub(recent.received_bytes.unwrap_or(0).max(1)))));
        Some(Estimate {
            seconds,
            queued_seconds,
            crowded,
            surveyed: evidence::units::share(reach.since(here), end.since(here)).unwrap_or(1.0),
            newest_seconds_per_byte: scale.seconds(newest) / newest.lsn.max(1.0),
        })
        .filter(|it| it.seconds.is_finite() && it.seconds >= 0.0)
    }
}

/// The seconds of reads from before the trace, where they could not be counted. Replay that waits, and for no block of
/// its own, has run ahead of the disk as far as it can.
fn unseen_queue(done: Work, next: Work, recent: &Totals, reader: &Reader) -> f64 {
    let waits = recent.budget[Limit::Disk] > recent.nanos / 2 && done.needed + next.needed < 1e-6;
    let is_held = waits && reader.prefetches && !reader.queue().is_whole && next.blocks > 0.0;
    if is_held { reader.shared_buffers * next.capped / next.blocks } else { 0.0 }
}

/// When replay ends, and for how long the disk goes on after that.
///
/// Behind a cgroup's limit, reads queue without bound. Replay waits for that queue when it needs a block, and
/// otherwise only when it writes out one that is still being read. So it runs ahead by the size of its buffers.
fn play(all: &[Work], ahead: &[Work], queue: f64, scale: &Scale, reader: &Reader) -> (f64, f64) {
    let (first, factor) = (ahead[0], scale.capped.unwrap_or(0.0));
    // When the disk will have served all up to some work, if it is never idle.
    let served = |work: Work| queue + (work.capped - first.capped) * factor;
    // The same up to a block. Those before the survey are like its first, but the queue lies within the buffers.
    let start = all[NEAREST.min(all.len() - 1)].since(all[0]);
    let each = (factor * start.capped / start.blocks.max(1.0)).max(queue / reader.shared_buffers.max(1.0));
    let block_served = |block: f64| match all[0].blocks - block {
        before if before > 0.0 => served(all[0]) - before * each,
        _ => served(work_at(all, |it| it.blocks, block)),
    };
    let (mut time, mut idle) = (queue.min(reader.stall_seconds), 0.0f64);
    for pair in ahead.windows(2) {
        idle = idle.max(time - served(pair[0]));
        let step = pair[1].since(pair[0]);
        // A part of a read counts, since replay may be waiting for that very one.
        let is_needed = step.needed > 1e-6;
        let awaited = match pair[1].blocks - reader.shared_buffers {
            // Reads that are spread evenly end a little before the step does.
            _ if is_needed => served(pair[1]) + idle - step.capped * factor / (1.0 + step.needed.max(1.0)),
            evicted if evicted > first.blocks => block_served(evicted) + idle,
            evicted => block_served(evicted).min(queue),
        };
        let is_overlapped = scale.capped.is_some() && !is_needed;
        let own = if is_overlapped { step.cpu * scale.cpu } else { scale.unlimited(step) };
        time = f64::max(time + own, awaited);
    }
    (time, (served(ahead[ahead.len() - 1]) + idle - time).max(0.0))
}

#[cfg(test)]
mod tests;
