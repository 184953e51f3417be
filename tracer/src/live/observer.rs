//! Makes one server's stream of observations: its calls, the WAL that they read, and its state.

use evidence::wal::Follower;
use evidence::{
    Call, CallInProgress, Fact, Object, Observation, Operation, Restore, Sample, Server, Settings, Tick, Time,
};
use judge::REAL_BACKLOG;
use pg::PREFETCH_SINCE;

use super::feed::{Batch, TickMark};
use super::log::Log;
use super::prediction::PrefetchModel;
use super::probing::{Mode, Probing};
use super::sampler::{NEAR, Sampler};
use super::surroundings::Surroundings;
use super::translate::{Item, Translator};
use super::unprobed::Unprobed;
use crate::probe;
use crate::probe::clock::{self, Calendar};
use crate::server::{Ease, Identity, Segments};

/// What is read in the background at the start of a trace has come within this time.
const SETTLING: u64 = 3 * evidence::SECOND / 2;

pub(super) struct Observer {
    sampler: Sampler,
    server: Server,
    began: u64,
    /// Whether the stream has yet to say that the probes came on.
    unannounced: bool,
    unprobed: Unprobed,
    /// How many of the walreceiver's events the stream has said to be lost.
    receiver_lost: u64,
    translator: Translator,
    items: Vec<Item>,
    follower: Follower,
    segments: Segments,
    surroundings: Surroundings,
}

impl Observer {
    pub(super) fn new(sampler: Sampler, probing: &mut Probing, calendar: Calendar) -> Self {
        let mut target = sampler.target();
        let translator =
            Translator::new(&target, probing.assign(&target), probing.blind_to_disk.is_none(), calendar);
        let (server, segments) = (target.server().clone(), target.segments());
        let is_calm = probing.mode == Mode::Auto && {
            let sample = target.sample();
            let end = sample.received.max(sample.primary.map(|message| message.wal_end));
            target.ease == Ease::Calm
                && end.zip(sample.replayed).is_none_or(|(end, at)| end.since(at) < REAL_BACKLOG)
        };
        drop(target);
        // The probes are still on for a server that was down just now.
        sampler.auto().begin(clock::now(), is_calm, probing.is_on());
        let mut observer = Self {
            translator,
            items: Vec::new(),
            follower: Follower::new(server.sizes),
            segments,
            server,
            sampler,
            began: 0,
            unannounced: false,
            unprobed: Unprobed::default(),
            receiver_lost: 0,
            surroundings: Surroundings::new(probing.blind_to_disk.clone()),
        };
        let probed = probing.mode != Mode::Never && observer.probe(probing);
        observer.began = if probed { observer.translator.began } else { clock::now() };
        observer
    }

    pub(super) fn began(&self) -> u64 {
        self.began
    }

    /// That of the startup process's events.
    pub(super) fn generation(&self) -> u16 {
        self.translator.startup.1
    }

    /// As of the last sample.
    pub(super) fn walreceiver(&self) -> Option<Identity> {
        self.sampler.target().walreceiver()
    }

    /// Turns the probes on, and returns whether that worked.
    fn probe(&mut self, probing: &mut Probing) -> bool {
        let target = self.sampler.target();
        let begun = probing.begin(&target);
        if begun {
            self.translator.resume(&target);
        }
        self.sampler.set_probed(begun);
        begun
    }

    /// With `--probes auto`, turns them on or off after the tick at `stamp`.
    pub(super) fn switch_probes(
        &mut self,
        probing: &mut Probing,
        stamp: u64,
        are_needed: bool,
        emit: &mut impl FnMut(&Observation),
    ) {
        let (mut auto, now) = (self.sampler.auto(), clock::now());
        auto.need(now, are_needed);
        let wanted = auto.are_on(now);
        drop(auto);
        if wanted == probing.is_on() {
            return;
        }
        if !wanted {
            probing.end();
            self.sampler.set_probed(false);
            self.translator.pause();
            self.follower.miss_nothing(&mut |observation| emit(&observation));
            self.follower = Follower::new(self.server.sizes);
            emit(&Fact::Probes { at: self.date(stamp), attached: false }.into());
        }
        self.unannounced = wanted && self.probe(probing);
    }

    /// Says that the probes came on. Ticks from before that may still have been waiting then.
    fn announce(&mut self, emit: &mut impl FnMut(&Observation)) {
        if std::mem::take(&mut self.unannounced) {
            emit(&Fact::Probes { at: self.date(self.translator.began), attached: true }.into());
        }
    }

    /// The state at the start.
    pub(super) fn open(&mut self, probing: &mut Probing, log: &mut Log, emit: &mut impl FnMut(&Observation)) {
        let (at, mut sample) = (self.date(self.began), self.sampler.target().sample());
        if !probing.is_on() {
            emit(&Fact::Probes { at, attached: false }.into());
            sample.read_bytes = self.sampler.target().read_bytes();
        }
        self.unprobed.begin(&sample);
        self.follow_receiver(probing);
        self.survey(self.began, emit);
        log.confide(self.sampler.target().conninfo());
        self.tell(log, emit);
        emit(&Fact::Tick(Tick { at, call: None, sample: Some(sample) }).into());
    }

    fn date(&self, stamp: u64) -> Time {
        self.translator.calendar.date(stamp)
    }

    pub(super) fn batch(&mut self, batch: &Batch, emit: &mut impl FnMut(&Observation)) {
        self.announce(emit);
        if let Some(first) = batch.events.first().filter(|_| self.surroundings.has_new_tablespace(batch)) {
            self.survey(first.end.max(self.surroundings.surveyed), emit);
        }
        let look_back = self.surroundings.settings.wal_decode_buffer_size;
        self.follower.set_look_back(look_back.unwrap_or(Settings::DEFAULT_DECODE_BUFFER));
        self.surroundings.read_disk =
            self.surroundings.read_disk || batch.events.iter().any(|event| event.disk_bytes > 0);
        let mut items = std::mem::take(&mut self.items);
        self.translator.translate(batch, &self.sampler.target(), &mut items);
        let page_read = |item: &Item| match item {
            Item::Call(Call {
                operation: Operation::Read, object: Object::Wal(page), result: 1.., ..
            }) => Some(*page),
            _ => None,
        };
        if let Some(last) = items.iter().rev().find_map(page_read) {
            self.follower.begin_batch(last);
        }
        for item in items.drain(..) {
            if let Some(page) = page_read(&item).filter(|_| self.decodes()) {
                self.follower.follow(page, &mut self.segments, &mut |observation| emit(&observation));
            }
            match item {
                Item::Call(call) => emit(&Observation::Call(call)),
                Item::ReceiverCall(call) => emit(&Observation::ReceiverCall(call)),
                Item::Gap(gap) => emit(&Fact::Gap(gap).into()),
                Item::Reloaded(at) => self.surroundings.read_settings(&self.sampler, at, emit),
            }
        }
        self.items = items;
    }

    /// Emits the runs of `restore_command` and the messages since the last tick.
    fn tell(&mut self, log: &mut Log, emit: &mut impl FnMut(&Observation)) {
        if log.has_news() {
            log.confide(self.sampler.target().conninfo());
        }
        let calendar = self.translator.calendar;
        for run in self.translator.restores.runs.drain(..) {
            let (at, message) = (calendar.date(run.ended), log.end_run(run.ended));
            if let Some(segment) = run.segment {
                emit(&Fact::Restore(Restore { at, segment, outcome: run.outcome, message }).into());
            }
        }
        for message in log.take(|stamp| calendar.date(stamp.max(self.began))) {
            emit(&Fact::Message(message).into());
        }
    }

    pub(super) fn tick(
        &mut self,
        mark: &TickMark,
        probing: &mut Probing,
        log: &mut Log,
        emit: &mut impl FnMut(&Observation),
    ) {
        let timely = clock::now().saturating_sub(mark.stamp) < NEAR;
        let (at, sample) = (self.date(mark.stamp), self.sampler.take(mark.stamp));
        let probed = mark.stamp >= self.translator.began || probing.mode == Mode::Always;
        if probed {
            self.announce(emit);
        }
        self.follow_receiver(probing);
        let gap = self.translator.gap(mark.place, mark.stamp, &self.sampler.target());
        if let Some(gap) = gap {
            emit(&Fact::Gap(gap).into());
        }
        let events =
            mark.receiver_lost.saturating_sub(std::mem::replace(&mut self.receiver_lost, mark.receiver_lost));
        if events > 0 {
            emit(&Fact::ReceiverGap { at, events }.into());
        }
        let glimpsed = sample.as_ref().filter(|_| !probed).and_then(|sample| {
            self.surroundings.read_disk |= self.unprobed.has_read(sample);
            if probing.mode == Mode::Never {
                self.predict(sample, emit);
            }
            self.unprobed.call(at, sample)
        });
        let call = mark.progress.filter(|_| probed).map(|progress| CallInProgress {
            since: self.date(progress.start.max(self.translator.began)),
            syscall: probe::syscall(progress.number),
            object: self.translator.object_of(&progress, mark.stamp),
            wait_event: progress.wait_event,
        });
        self.tell(log, emit);
        // Until the process has read its signal files, it does not know where recovery is to end.
        if sample.as_ref().is_some_and(|it| it.look.is_some() || mark.stamp < self.began + SETTLING) {
            self.surroundings.read_setup(&self.sampler, emit);
        }
        emit(&Fact::Tick(Tick { at, call: call.or(glimpsed), sample }).into());
        self.segments.release();
        if timely && self.surroundings.is_due(mark.stamp) {
            self.survey(mark.stamp, emit);
        } else if self.translator.reloading && call.is_some()
            || timely && !probed && self.sampler.target().settings() != self.surroundings.settings
        {
            self.surroundings.read_settings(&self.sampler, at, emit);
        }
    }

    /// Without probes, emits what prefetch does for the WAL that was replayed since the last sample.
    fn predict(&mut self, sample: &Sample, emit: &mut impl FnMut(&Observation)) {
        let standby = || PrefetchModel::standby(&self.sampler.target());
        if let Some(predicted) = self.unprobed.predict(sample, standby, &mut self.segments) {
            emit(&Fact::Predicted(predicted).into());
        }
    }

    /// Whether this version's WAL can be decoded. It names the jobs, so it is read with prefetch off too.
    fn decodes(&self) -> bool {
        self.server.major.is_none_or(|major| major >= PREFETCH_SINCE)
    }

    fn follow_receiver(&self, probing: &mut Probing) {
        let target = self.sampler.target();
        probing.follow_receiver(&target);
        if self.surroundings.surveyed <= self.began {
            probing.find_wait_event(&target);
        }
    }

    fn survey(&mut self, stamp: u64, emit: &mut impl FnMut(&Observation)) {
        self.surroundings.survey(&self.sampler, (stamp, self.date(stamp)), self.translator.unlisted, emit);
    }
}
