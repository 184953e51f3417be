//! Tells whether one disk is at a limit, and whether reads queue in front of it.

use std::collections::{BTreeMap, VecDeque};

use evidence::units::{per_second, seconds};
use evidence::{DeviceCounters, Load, SECOND, Storage};

use super::others::Others;
use crate::findings::{self, Limit, ReadLimit};
use crate::totals::Totals;

/// A rate this close to a limit is at it.
const NEAR_LIMIT: f64 = 0.9;
/// A plateau is this many seconds in a row of waiting for the disk, with rates within `FLAT` of their mean.
const PLATEAU_SECONDS: usize = 5;
const FLAT: f64 = 0.05;
/// A device that reads less often than this has no queue of reads.
const BUSY_READS_PER_SECOND: f64 = 10.0;
/// A lull this long shows that the reads from before the trace have passed.
const LULL: u64 = SECOND / 2;
/// Without any such sign, the reads that the device still serves after this long are taken to be other processes'.
const LONGEST_INHERITANCE: u64 = 120 * SECOND;
/// So many blocks that were asked for and not yet served are a queue.
const QUEUED_BLOCKS: u64 = 64;
/// Those that take this long are a deep one.
const DEEP_SECONDS: f64 = 1.0;

/// Bounds the limits whose time is kept.
const MOST_LIMITS: usize = 64;

/// What a device did over some span.
#[derive(Clone, Copy, Default)]
struct Span {
    nanos: u64,
    /// For all processes, by the kernel's counters.
    served: Option<Load>,
    /// By the startup process.
    submitted: Load,
    /// The time in which those were counted.
    probed_nanos: u64,
    used_reads: u64,
    waiting_nanos: u64,
    at_limit_nanos: u64,
    plateau: Option<f64>,
}

/// The signs of queued reads during one step.
pub(crate) struct Queue {
    /// The startup process has submitted more than the cgroup's limit has let through.
    pub at_limit: bool,
    /// It has submitted more than the device has served.
    pub unserved: bool,
    /// The device has been reading since before the trace, and no read of replay's has got through.
    pub inherited: bool,
    /// The same, about as fast as the cgroup's limit allows.
    pub inherited_at_limit: bool,
}

/// The reads behind a cgroup's limit that one more would have to wait for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ahead {
    pub seconds: f64,
    /// Whether that leaves out none from before the trace.
    pub is_whole: bool,
    /// How long ago they were so many that replay went in fits and starts.
    deep_ago: Option<u64>,
    /// Whether the device still serves reads.
    pub moves: bool,
    /// The share of the limit that others than replay have lately taken.
    pub others: f64,
}

impl Ahead {
    pub(crate) fn was_deep(&self, within: u64) -> bool {
        self.deep_ago.is_some_and(|ago| ago <= within)
    }
}

/// What is known of the reads that wait. It starts anew with each process.
#[derive(Default)]
struct Waiting {
    /// How long the cgroup's limit will take to let through what has been submitted.
    seconds: f64,
    /// The same by a count of the reads in flight, which has those from before the trace too.
    counted: Option<f64>,
    /// How long the last step was, and by how much the queue could grow in it.
    last_step: (f64, f64),
    /// How long ago either was a deep queue.
    shallow_nanos: Option<u64>,
    unserved_bytes: u64,
    /// How long the device has hardly read.
    lull_nanos: u64,
    traced_nanos: u64,
    /// Whatever was queued before the trace has passed.
    flushed: bool,
}

#[derive(Default)]
pub(crate) struct Device {
    pub storage: Storage,
    block_bytes: u64,
    counters: Option<Load>,
    submitted: Load,
    /// Whether the number of those reads was not measured.
    pub estimated: bool,
    waiting: Waiting,
    others: Others,
    second: Span,
    interval: Span,
    whole: Span,
    /// Of the latest seconds in which replay waited: the rate, and the used reads not yet counted at a plateau.
    rates: VecDeque<(f64, u64)>,
    /// Whether the last second was at the cgroup's limit, or reads have queued since.
    pub at_limit: bool,
    /// The one of its two limits that the last such second was at.
    pub binding: Option<ReadLimit>,
    /// The seconds at each limit. One may be raised during a trace.
    seconds_at: BTreeMap<ReadLimit, u64>,
    pub at_plateau: bool,
    /// The used reads that the last step has shown to lie in a plateau.
    pub used_at_plateau: u64,
}

impl Device {
    pub(crate) fn describe(&mut self, storage: &Storage, block_bytes: u32) {
        self.block_bytes = block_bytes.into();
        let one_read = Load { reads: 1, bytes: self.block_bytes };
        let before = self.allowance(one_read);
        self.storage = storage.clone();
        let slower = before.zip(self.allowance(one_read)).map_or(0.0, |(before, now)| now / before);
        self.waiting.seconds *= slower;
        self.waiting.counted = self.waiting.counted.map(|it| it * slower);
    }

    pub(crate) fn restart(&mut self) {
        (self.counters, self.waiting, self.others, self.at_limit, self.at_plateau) = Default::default();
    }

    pub(crate) fn reset(&mut self) {
        (self.whole, self.interval, self.seconds_at) = Default::default();
    }

    pub(crate) fn submit(&mut self, load: Load) {
        self.submitted.add(load);
    }

    pub(crate) fn flushed(&mut self) {
        self.waiting.flushed = true;
    }

    /// Reads may have been queued unseen, as before a trace.
    pub(crate) fn inherit(&mut self) {
        (self.waiting.flushed, self.waiting.traced_nanos, self.waiting.lull_nanos) = Default::default();
    }

    pub(crate) fn queued_seconds(&self) -> f64 {
        self.waiting.seconds
    }

    /// Each block is taken to be one prefetch. Without prefetch, two windows of readahead are only two reads.
    ///
    /// The count was taken at some time in the step that has just been closed, so it only bounds the queue at its end.
    pub(crate) fn count_in_flight(&mut self, bytes: u64, prefetches: bool) {
        let window = self.storage.readahead_bytes.filter(|_| !prefetches).map_or(0, u64::from);
        let bytes = bytes.saturating_sub(2 * window);
        let count = self.allowance(Load { reads: bytes / self.block_bytes.max(1), bytes });
        let Waiting { seconds, counted, last_step: (length, growth), .. } = self.waiting;
        let followed = counted.unwrap_or(seconds);
        self.waiting.counted = count.map(|it| followed.clamp(it - length, it + growth.max(0.0)));
    }

    pub(crate) fn ahead(&self) -> Ahead {
        let Waiting { seconds, counted, shallow_nanos, lull_nanos, flushed, .. } = self.waiting;
        let seconds = seconds.max(counted.unwrap_or(0.0));
        Ahead {
            seconds,
            is_whole: counted.is_some() || flushed && self.waiting.traced_nanos <= LONGEST_INHERITANCE,
            deep_ago: if seconds >= DEEP_SECONDS { Some(0) } else { shallow_nanos },
            moves: lull_nanos < LULL,
            others: self.others.share(),
        }
    }

    /// The seconds that the cgroup's limits allow for `load`.
    pub(crate) fn allowance(&self, load: Load) -> Option<f64> {
        self.tighter(load).map(|(_, seconds)| seconds)
    }

    /// The limit that reads like these reach first. Without any, that for single blocks.
    fn limit_for(&self, load: Load) -> Option<ReadLimit> {
        let load = if load.reads > 0 { load } else { Load { reads: 1, bytes: self.block_bytes } };
        self.tighter(load).map(|(limit, _)| limit)
    }

    /// The limit that allows the most time for `load`, and that time.
    fn tighter(&self, load: Load) -> Option<(ReadLimit, f64)> {
        let time = |amount: u64, limit: u64| amount as f64 / limit.max(1) as f64;
        let bytes =
            self.storage.read_bytes_limit.map(|limit| (ReadLimit::Bytes(limit), time(load.bytes, limit)));
        let reads =
            self.storage.read_iops_limit.map(|limit| (ReadLimit::Reads(limit), time(load.reads, limit)));
        bytes.into_iter().chain(reads).max_by(|one, other| one.1.total_cmp(&other.1))
    }

    pub(crate) fn close_step(&mut self, counters: Option<&DeviceCounters>, step: &Totals) -> Queue {
        let now = counters.map(|it| Load { reads: it.reads, bytes: it.bytes });
        let served = now.and_then(|now| Some(now.since(self.counters.replace(now)?)));
        let submitted = std::mem::take(&mut self.submitted);
        let queue = self.follow_queue(submitted, served, step.nanos);
        self.follow_others(counters.and_then(|it| it.limited), submitted, step.nanos);
        for span in [&mut self.second, &mut self.interval, &mut self.whole] {
            span.nanos = span.nanos.saturating_add(step.nanos);
            span.probed_nanos = span.probed_nanos.saturating_add(step.probed_nanos());
            span.waiting_nanos = span.waiting_nanos.saturating_add(step.budget[Limit::Disk]);
            span.used_reads = span.used_reads.saturating_add(step.used_reads());
            span.submitted.add(submitted);
            if let Some(served) = served {
                span.served.get_or_insert_default().add(served);
            }
        }
        self.used_at_plateau = 0;
        if self.second.nanos >= SECOND * 9 / 10 {
            self.close_second();
        }
        self.at_limit |= queue.at_limit;
        queue
    }

    /// A deep queue of replay's own crowds the others out, and cgroup v2 counts it only as it is served.
    fn follow_others(&mut self, counters: Option<Load>, own: Load, nanos: u64) {
        let all = self.others.advance(counters);
        match all.and_then(|all| Some((all, self.allowance(all)?))) {
            _ if self.ahead().was_deep(SECOND) => self.others = Others::default(),
            Some((all, allowed)) => self.others.add(seconds(nanos), allowed, [all.bytes, own.bytes]),
            None => {}
        }
    }

    fn follow_queue(&mut self, submitted: Load, served: Option<Load>, nanos: u64) -> Queue {
        self.waiting.shallow_nanos = self.ahead().deep_ago.map(|it| it.saturating_add(nanos));
        let growth = self.allowance(submitted).map(|more| more - seconds(nanos));
        let grown = |queue: f64| Some((queue + growth?).max(0.0));
        // The device merges neighbouring reads after the limit has counted them, so they are counted by the block.
        let blocks = served.map(|load| Load { reads: load.bytes / self.block_bytes.max(1), ..load });
        let full =
            blocks.and_then(|load| self.allowance(load)).is_some_and(|time| time > seconds(nanos) / 2.0);
        let busy = blocks.map(|load| full || per_second(load.reads, nanos) >= Some(BUSY_READS_PER_SECOND));
        let waiting = &mut self.waiting;
        let before = waiting.seconds;
        (waiting.seconds, waiting.counted) = (grown(before).unwrap_or(0.0), waiting.counted.and_then(grown));
        waiting.last_step = (seconds(nanos), growth.unwrap_or(0.0));
        waiting.traced_nanos = waiting.traced_nanos.saturating_add(nanos);
        waiting.lull_nanos = match busy {
            Some(true) => 0,
            Some(false) => waiting.lull_nanos.saturating_add(nanos),
            None => waiting.lull_nanos,
        };
        waiting.flushed |= waiting.lull_nanos >= LULL || waiting.traced_nanos > LONGEST_INHERITANCE;
        let asked = waiting.unserved_bytes.saturating_add(submitted.bytes);
        waiting.unserved_bytes = match served {
            _ if waiting.lull_nanos >= LULL && submitted.bytes == 0 || self.counters.is_none() => 0,
            served => asked.saturating_sub(served.map_or(0, |load| load.bytes)),
        };
        let inherited = !waiting.flushed && busy == Some(true);
        Queue {
            at_limit: before.max(waiting.seconds) > seconds(nanos) / 2.0,
            unserved: waiting.unserved_bytes >= QUEUED_BLOCKS * self.block_bytes,
            inherited,
            inherited_at_limit: inherited && full,
        }
    }

    fn close_second(&mut self) {
        let second = std::mem::take(&mut self.second);
        let waiting = second.waiting_nanos > second.nanos / 2;
        let share = |load| self.allowance(load).unwrap_or(0.0) / seconds(second.nanos);
        // The device's counters include other cgroups, so they count only if they match the limit.
        let shared =
            second.served.is_some_and(|load| waiting && (share(load) - 1.0).abs() < 1.0 - NEAR_LIMIT);
        self.at_limit = share(second.submitted) >= NEAR_LIMIT || self.waiting.seconds > 0.5 || shared;
        self.at_plateau = false;
        if self.at_limit {
            self.binding = self.limit_for(second.submitted);
            if let Some(limit) = self.binding.filter(|_| self.seconds_at.len() < MOST_LIMITS) {
                *self.seconds_at.entry(limit).or_default() += 1;
            }
            for span in [&mut self.interval, &mut self.whole] {
                span.at_limit_nanos = span.at_limit_nanos.saturating_add(second.nanos);
            }
            return self.rates.clear();
        }
        match second.served.and_then(|load| per_second(load.reads, second.nanos)) {
            Some(rate) if waiting && rate >= BUSY_READS_PER_SECOND => {
                self.rates.push_back((rate, second.used_reads));
            }
            _ => return self.rates.clear(),
        }
        if self.rates.len() == PLATEAU_SECONDS {
            let mean = self.rates.iter().map(|(rate, _)| rate).sum::<f64>() / PLATEAU_SECONDS as f64;
            self.at_plateau = self.rates.iter().all(|(rate, _)| (rate / mean - 1.0).abs() <= FLAT);
            if self.at_plateau {
                (self.whole.plateau, self.interval.plateau) = (Some(mean.round()), Some(mean.round()));
                self.used_at_plateau = self.rates.iter_mut().map(|(_, used)| std::mem::take(used)).sum();
            }
            self.rates.pop_front();
        }
    }

    pub(crate) fn close_interval(&mut self) -> findings::Device {
        let span = std::mem::take(&mut self.interval);
        self.report(&span, self.binding.filter(|_| span.at_limit_nanos > 0 && self.at_limit))
    }

    /// With the limit that it was at for the longest, whatever is in force at the end.
    pub(crate) fn whole(&self) -> findings::Device {
        let longest = self.seconds_at.iter().rev().max_by_key(|(_, seconds)| **seconds);
        self.report(&self.whole, longest.map(|(limit, _)| *limit))
    }

    fn report(&self, span: &Span, binding: Option<ReadLimit>) -> findings::Device {
        let limited = self.storage.limits_reads();
        let (mut read_iops_limit, mut read_bytes_limit) =
            (self.storage.read_iops_limit, self.storage.read_bytes_limit);
        match binding {
            Some(ReadLimit::Reads(limit)) => read_iops_limit = Some(limit),
            Some(ReadLimit::Bytes(limit)) => read_bytes_limit = Some(limit),
            None => {}
        }
        findings::Device {
            name: self.storage.device.clone(),
            filesystem: self.storage.filesystem.clone(),
            readahead_bytes: self.storage.readahead_bytes,
            reads_per_second: span.served.and_then(|load| per_second(load.reads, span.nanos)),
            mean_read_bytes: span.served.and_then(|load| load.bytes.checked_div(load.reads)),
            submitted_reads_per_second: per_second(span.submitted.reads, span.probed_nanos)
                .filter(|_| span.submitted.reads > 0 && !self.estimated),
            read_iops_limit,
            read_bytes_limit,
            tighter_limit: binding.or(self.limit_for(span.submitted)),
            write_iops_limit: self.storage.write_iops_limit,
            write_bytes_limit: self.storage.write_bytes_limit,
            seconds_at_limit: (limited || span.at_limit_nanos > 0)
                .then(|| seconds(span.at_limit_nanos.min(span.nanos))),
            queued_seconds: limited.then_some(self.waiting.seconds),
            plateau_reads_per_second: span.plateau,
        }
    }
}
