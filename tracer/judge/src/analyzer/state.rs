//! Holds the parts that count and measure, and hands each call and each step to them.

use evidence::{
    BlockId, Call, CallInProgress, ControlState, Exit, Fork, Gap, Load, Lsn, Object, Operation, Role, Sample,
    Settings, Start, Time, Walreceiver,
};

use super::latency::Latencies;
use crate::Listener;
use crate::blame::Blame;
use crate::findings::{Class, Kind};
use crate::jobs::Cost;
use crate::known::Known;
use crate::path::Tracker;
use crate::path::backlog::Lag;
use crate::path::devices::Devices;
use crate::path::exits::Exits;
use crate::path::stopwatch::{Activity, SLOW_NANOS, Stopwatch};
use crate::prefetch::classify::Classifier;
use crate::prefetch::relations::{Relations, disk_reads};
use crate::prefetch::rereads::Rereads;
use crate::prefetch::unprobed::Unprobed;
use crate::prefetch::verdict;
use crate::range::{Options, Range};
use crate::signs::REAL_BACKLOG;
use crate::spans::Spans;
use crate::totals::{Budget, Totals};

/// The signal by which a PANIC ends its process.
const SIGABRT: u8 = 6;

pub(crate) struct State {
    pub known: Known,
    pub range: Range,
    pub step: Totals,
    pub spans: Spans,
    pub classifier: Classifier,
    pub by_relation: Relations,
    pub stopwatch: Stopwatch,
    pub latencies: Latencies,
    pub lag: Lag,
    pub devices: Devices,
    pub tracker: Tracker,
    pub blame: Blame,
    pub unprobed: Unprobed,
    pub(crate) exits: Exits,
    /// Whether this trace waits for a server that is down,
    pub down: bool,
    /// and what `pg_control` has said since the last startup process ended.
    pub control: Option<ControlState>,
    /// Whether the diagnosis in force is that WAL does not arrive.
    pub starved: bool,
    rereads: Rereads,
}

impl State {
    pub(crate) fn new(start: &Start, options: Options) -> Self {
        let mut stopwatch = Stopwatch::default();
        stopwatch.restart(start.at, start.server.major);
        Self {
            known: Known::new(start),
            range: Range::new(options, start.at),
            step: Totals::default(),
            spans: Spans::new(start.at, Settings::default(), None),
            classifier: Classifier::new(start.server.sizes),
            by_relation: Relations::default(),
            stopwatch,
            latencies: Latencies::default(),
            lag: Lag::new(start.server.sizes),
            devices: Devices::default(),
            tracker: Tracker::new(start),
            blame: Blame::default(),
            unprobed: Unprobed::default(),
            exits: Exits::default(),
            down: false,
            control: None,
            starved: false,
            rereads: Rereads::default(),
        }
    }

    /// Goes on with another trace of the same server, as after a restart.
    pub(crate) fn resume(&mut self, start: &Start) {
        self.known.start = start.clone();
        (self.range.step_start, self.range.alarm, self.range.end) = (start.at, start.at, None);
        self.spans.resume(start.at);
        self.renew_classifier();
        self.unprobed.restart();
        self.lag = Lag::new(start.server.sizes);
        self.stopwatch.restart(start.at, start.server.major);
        self.devices.restart();
        self.blame.lose_time();
        (self.tracker, self.rereads) = (Tracker::new(start), Rereads::default());
        (self.down, self.starved) = (start.server.pid.is_none() && self.exits.is_told(), false);
        if start.server.pid.is_some() {
            self.exits.runs(start.at);
        }
    }

    /// Whether the trace is of a startup process.
    pub(crate) fn replays(&self) -> bool {
        !self.down && !self.known.start.server.primary
    }

    /// The startup process, or a primary, has ended.
    pub(crate) fn exited(&mut self, exit: &Exit) {
        let of_receiver =
            exit.killed.is_some_and(|it| it.role == Some(Role::Walreceiver) && it.signal == SIGABRT);
        let panic = self.tracker.stream.failure.as_ref().filter(|_| of_receiver).map(|it| it.text.clone());
        self.exits.exited(
            exit,
            self.tracker.fatal.clone().or(panic),
            self.tracker.standing.map(|(lsn, _)| lsn),
            self.known.start.server.primary,
        );
        self.control = exit.control;
    }

    fn renew_classifier(&mut self) {
        self.classifier = Classifier::new(self.known.start.server.sizes);
        self.classifier.configure(&self.known.settings);
    }

    /// To the calls, a spell with the probes on is a trace of its own.
    pub(crate) fn switch_probes(&mut self, at: Time, attached: bool, listener: &mut impl Listener) {
        self.unprobed.switch(at, attached, self.range.step_start);
        self.classifier.finish();
        self.take_decided(listener);
        self.renew_classifier();
        self.blame.break_off();
        self.blame.lose_time();
        self.stopwatch.forget_calls(at);
        if attached {
            self.devices.inherit();
        }
    }

    /// Forgets all that was counted before `at`.
    pub(crate) fn begin_counting(&mut self, at: Time) {
        self.range.counting = true;
        self.spans = Spans::new(at, self.known.settings, self.lag.backlog());
        self.latencies = Latencies::default();
        self.by_relation.reset();
        self.stopwatch.reset(at);
        self.devices.reset();
        self.blame.reset();
        self.unprobed.reset();
    }

    /// The references start anew at `from`, or with `None` have stopped.
    pub(crate) fn restart_wal(&mut self, from: Option<Lsn>) {
        self.classifier.restart_wal(from);
        self.blame.break_off();
    }

    #[inline]
    pub(crate) fn call(&mut self, call: &Call, listener: &mut impl Listener) {
        let activity = self.stopwatch.finished(call);
        self.step.syscalls += 1;
        self.blame.pass(call, activity);
        let kind = match (call.operation, call.object) {
            (Operation::Prefetch, _) => Some(Kind::Fadvise),
            (Operation::Read, Object::Block(BlockId { fork: Fork::MAIN, .. })) => Some(Kind::RelationRead),
            (Operation::Read, Object::Wal(_)) => Some(Kind::WalRead),
            (Operation::Read, _) => None,
            (Operation::Write, _) => Some(Kind::Write),
            (Operation::Sync, _) => Some(Kind::Sync),
            (Operation::Other, _) => return self.other_call(call, activity),
        };
        if let Some(kind) = kind.filter(|_| self.known.start.timed) {
            self.latency(kind, call.nanos, listener);
        }
        if call.operation != Operation::Prefetch && self.range.counting {
            listener.call(call, None);
        }
        match call.operation {
            Operation::Write => self.step.writes += 1,
            Operation::Sync => self.step.syncs += 1,
            _ => {
                let before = (self.step.blocks.disk_reads, self.step.blocks.estimated_reads);
                self.count_read(call);
                self.classifier.call(call);
                self.take_decided(listener);
                if call.operation == Operation::Read {
                    self.blame_read(call, before);
                }
            }
        }
    }

    /// `before` is the step's disk reads and its estimate of those without prefetch, before the call.
    #[inline]
    fn blame_read(&mut self, call: &Call, before: (u64, u64)) {
        let (blocks, prefetches) = (&self.step.blocks, || self.known.may_prefetch());
        match call.object {
            Object::Wal(page) if call.result > 0 => {
                self.blame.costs.settings[usize::from(!prefetches())] = true;
                self.blame.read_page(page.lsn, self.classifier.settled());
            }
            Object::Block(_) if blocks.estimated_reads > before.1 || call.nanos >= SLOW_NANOS => {
                let (disk_reads, estimate) =
                    (blocks.disk_reads - before.0, blocks.estimated_reads - before.1);
                let reads_without_prefetch = if prefetches() { estimate } else { disk_reads };
                let cost =
                    Cost { disk_reads, wasted_reads: 0, reads_without_prefetch, replay_nanos: call.nanos };
                self.blame.charge(self.classifier.replaying(), cost);
            }
            _ => {}
        }
    }

    fn other_call(&mut self, call: &Call, activity: Activity) {
        if activity == Activity::WAITING_FOR_WAL {
            self.classifier.out_of_wal();
        }
        // Only a part is seen of a run that began before the trace, and one behind queued reads measures the disk.
        let whole = self.stopwatch.saw_whole_call() && self.devices.queued_seconds() == 0.0;
        if self.stopwatch.is_restore(activity) && whole {
            self.lag.restores.ran(call.nanos);
        }
    }

    #[inline]
    pub(crate) fn latency(&mut self, kind: Kind, nanos: u64, listener: &mut impl Listener) {
        self.latencies.record(kind, nanos);
        listener.latency(kind, nanos);
    }

    /// Counts a prefetch or a read.
    #[inline]
    fn count_read(&mut self, call: &Call) {
        let (readahead, bytes) =
            (self.devices.readahead(call.object), u64::from(call.disk_bytes.unwrap_or(0)));
        let (reads, step) = (disk_reads(call, readahead), &mut self.step);
        match call.object {
            _ if call.operation == Operation::Prefetch => {
                self.by_relation.prefetch(call, readahead, &mut step.blocks);
            }
            Object::Block(block) => {
                step.other_preads += u64::from(block.fork != Fork::MAIN);
                self.by_relation.read(call, block, reads, readahead, &mut step.blocks);
            }
            Object::Wal(page) => {
                self.lag.read_wal(page.lsn);
                step.wal_preads += 1;
                step.wal_disk_reads += reads;
                step.wal_disk_bytes += bytes;
                step.wal_unseen += u64::from(call.disk_bytes.is_none());
            }
            Object::Other | Object::Unknown { .. } => step.other_preads += 1,
        }
        if reads > 0 {
            if let Object::Block(block) = call.object {
                self.step.rereads += self.rereads.read(block);
            }
            self.devices.submit(call.object, Load { reads, bytes });
            // A read that finds its own block cached may still start readahead, and does not wait for that.
            if call.operation == Operation::Read && call.nanos >= SLOW_NANOS {
                self.devices.served(call.object);
            }
        }
    }

    #[inline]
    pub(crate) fn take_decided(&mut self, listener: &mut impl Listener) {
        while let Some(fate) = self.classifier.decided() {
            self.by_relation.learn(&fate);
            if fate.class == Class::Used && fate.call.disk_bytes > Some(0) {
                self.devices.served(fate.call.object);
            }
            if self.range.options.from.is_none_or(|from| fate.call.end() >= from) {
                self.by_relation
                    .decide(&fate, self.spans.late(fate.call.end()).unwrap_or(&mut self.step.blocks));
                self.blame.decide(&fate);
                listener.call(&fate.call, Some(&fate));
            }
        }
    }

    pub(crate) fn gap(&mut self, gap: &Gap) {
        self.classifier.gap();
        self.blame.lose_time();
        let prefetches = gap.prefetches.min(gap.events).min(u32::MAX.into());
        let mut lost = Totals { lost_events: gap.events, lost_prefetches: prefetches, ..Totals::default() };
        (lost.blocks.calls, lost.blocks.classes[Class::Unknown as usize]) = (prefetches, prefetches);
        self.step += &lost;
        if gap.events > 0 || self.known.sight().true_times {
            self.stopwatch.miss();
        }
    }

    /// Ends the step at `at`, with the process in `call`.
    pub(crate) fn close_step(
        &mut self,
        at: Time,
        call: Option<CallInProgress>,
        sample: Option<&Sample>,
        listener: &mut impl Listener,
    ) {
        if let Some(sample) = sample {
            self.down = sample.down.is_some();
            self.control = sample.down.or(self.control);
            self.tracker.processes.follow(at, &sample.processes);
        }
        if !self.exits.is_told() {
            self.exits.runs(at);
        }
        let unprobed = self.unprobed.is_off();
        if unprobed {
            self.stopwatch.glimpsed_in(call);
        } else if self.stopwatch.pause_in(call, at) == Some(Activity::WAITING_FOR_WAL) {
            self.classifier.out_of_wal();
        }
        self.classifier.tick(at);
        self.take_decided(listener);
        let mut step = std::mem::take(&mut self.step);
        let start = std::mem::replace(&mut self.range.step_start, at);
        step.nanos = at.since(start);
        let backlog = self.lag.backlog();
        self.lag.advance(at, sample, &self.known, &mut step);
        step.probed_bytes = step.replayed_bytes.filter(|_| !unprobed);
        self.unprobed.close_step((start, at), sample, &mut step);
        // One glimpse in a step cannot tell whether replay kept up, but the positions can.
        let kept_up = unprobed
            && self.lag.walreceiver() == Some(Walreceiver::Streaming)
            && backlog.zip(step.replayed_bytes).is_some_and(|(waiting, replayed)| replayed >= waiting)
            && self.lag.backlog().is_some_and(|bytes| bytes < REAL_BACKLOG);
        self.stopwatch.close_step(at, sample, kept_up || self.lag.backlog() == Some(0), unprobed, &mut step);
        // Without WAL to replay, a process that is runnable has only been woken by its timer.
        let has_work =
            |it: &&crate::signs::Activity| it.last.state != 'R' || !kept_up && self.lag.backlog() != Some(0);
        Stopwatch::correct(self.startup_activity().as_ref().filter(has_work), &mut step);
        if !self.replays() {
            step.budget = Budget::default();
        }
        step.probed_busy_nanos = if unprobed { 0 } else { step.budget.busy() };
        if self.known.predicts() {
            self.unprobed.weigh(&mut step);
            self.devices.estimate(&step, self.known.may_prefetch());
        }
        step.prefetching_nanos = if step.prefetches() > 0 { step.nanos } else { 0 };
        self.devices.close_step(sample, self.known.may_prefetch(), &mut step);
        if self.replays()
            && !(kept_up && step.budget.held() == 0)
            && verdict::is_behind(&step, backlog.max(self.lag.backlog()))
        {
            (step.behind, step.behind_nanos) = (step.budget, step.nanos);
        }
        self.lag.learn(&step);
        self.spans.add(at, &step, self.lag.backlog());
        let read = call.filter(|it| Operation::of(it.syscall) == Operation::Read);
        self.spans.in_read_nanos = read.map_or(0, |it| at.since(it.since));
        self.tracker.close_step(at, sample, (&self.spans, &step), (&self.lag, &self.devices), &self.known);
    }
}
