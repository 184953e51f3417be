//! Makes one server's stream of observations: its calls, the WAL that they read, and its state.

use std::collections::BTreeSet;

use evidence::wal::Follower;
use evidence::{
    Call, CallInProgress, Clock, Evidence, Fact, File, Object, Observation, Operation, Relation, Restore,
    SECOND, Sample, Server, Settings, Setup, Source, Start, Storage, Tick, Time,
};
use judge::prefetch::verdict::REAL_BACKLOG;
use pg::PREFETCH_SINCE;
use report::Cause;

use super::feed::{Batch, Mark, Opened};
use super::log::{Log, Words};
use super::modeller::Modeller;
use super::probing::{Mode, Probing};
use super::sampler::{NEAR, Sampler};
use super::translate::{Item, Translator};
use super::unprobed::Unprobed;
use crate::output::say;
use crate::probe::{self, clock};
use crate::server::{Ease, PRIVILEGES, Segments};

/// How often to look for changed limits while replay reads from disk,
const SURVEY_BUSY: u64 = SECOND;
/// and otherwise. It is the dearest part of an idle trace.
const SURVEY_IDLE: u64 = 10 * SECOND;

pub(super) struct Observer {
    sampler: Sampler,
    server: Server,
    began: u64,
    probing: Probing,
    /// Whether the last try to attach the programs failed.
    refused: bool,
    unannounced: bool,
    unprobed: Unprobed,
    /// How many of the walreceiver's events the stream has said to be lost.
    receiver_lost: u64,
    translator: Translator,
    log: Log,
    items: Vec<Item>,
    follower: Follower,
    segments: Segments,
    blind_to_disk: Option<String>,
    surveyed: u64,
    /// Whether a call has read from disk since then.
    read_disk: bool,
    /// Those in which the process has opened a file.
    tablespaces: BTreeSet<u32>,
    /// What the stream last said.
    settings: Settings,
    setup: Setup,
    storage: Vec<Storage>,
    missing: Vec<(Evidence, String)>,
}

impl Observer {
    /// `blind_to_disk` is why the probes cannot see disk reads, if they cannot.
    pub(super) fn new(sampler: Sampler, probing: Probing, blind_to_disk: Option<String>) -> Self {
        let mut target = sampler.target();
        let translator = Translator::new(&target, probing.assign(&target), blind_to_disk.is_none());
        let (server, segments, log) = (target.server().clone(), target.segments(), Log::new(&target));
        let in_trouble = probing.mode == Mode::Auto && {
            let sample = target.sample();
            let end = sample.received.max(sample.primary.map(|message| message.wal_end));
            target.ease != Ease::Calm
                || end.zip(sample.replayed).is_some_and(|(end, at)| end.since(at) >= REAL_BACKLOG)
        };
        drop(target);
        if in_trouble {
            sampler.gate().trouble(clock::now());
        }
        let mut observer = Self {
            translator,
            log,
            items: Vec::new(),
            follower: Follower::new(server.sizes),
            segments,
            server,
            sampler,
            began: 0,
            probing,
            refused: false,
            unannounced: false,
            unprobed: Unprobed::default(),
            receiver_lost: 0,
            blind_to_disk,
            surveyed: 0,
            read_disk: false,
            tablespaces: [Relation::DEFAULT_TABLESPACE, Relation::GLOBAL_TABLESPACE].into(),
            settings: Settings::default(),
            setup: Setup::default(),
            storage: Vec::new(),
            missing: Vec::new(),
        };
        let probed = (in_trouble || observer.probing.mode == Mode::Always) && observer.probe();
        observer.began = if probed { observer.translator.began } else { clock::now() };
        observer
    }

    /// Turns the probes on, and returns whether that worked.
    fn probe(&mut self) -> bool {
        let target = self.sampler.target();
        let begun = self.probing.begin(&target).inspect(|()| self.translator.resume(&target));
        drop(target);
        self.sampler.set_probed(begun.is_ok());
        if let (Err(error), false) = (&begun, std::mem::replace(&mut self.refused, begun.is_err())) {
            say(&format!("warning: the probes stay off for now: {error:#}"));
        }
        begun.is_ok()
    }

    /// Turns the probes on or off after the tick at `stamp`, as the gate wants them.
    pub(super) fn heed_gate(
        &mut self,
        stamp: u64,
        cause: Option<Cause>,
        emit: &mut impl FnMut(&Observation),
    ) {
        let (mut gate, now) = (self.sampler.gate(), clock::now());
        cause.into_iter().for_each(|cause| gate.diagnosed(now, cause));
        let wanted = gate.is_open(now);
        drop(gate);
        if self.probing.mode != Mode::Auto || wanted == self.probing.is_on() {
            return;
        }
        if !wanted {
            self.probing.end();
            self.sampler.set_probed(false);
            self.translator.pause();
            self.follower.miss_nothing(&mut |observation| emit(&observation));
            self.follower = Follower::new(self.server.sizes);
            self.follower.set_look_back(self.look_back());
            emit(&Fact::Probes { at: self.date(stamp), attached: false }.into());
        }
        self.unannounced = wanted && self.probe();
    }

    /// Says that the probes came on. Ticks from before that may still have been waiting then.
    fn announce(&mut self, emit: &mut impl FnMut(&Observation)) {
        if std::mem::take(&mut self.unannounced) {
            emit(&Fact::Probes { at: self.date(self.translator.began), attached: true }.into());
        }
    }

    pub(super) fn mode(&self) -> Mode {
        self.probing.mode
    }

    pub(super) fn start(&self) -> Start {
        let (at, server) = (self.date(self.began), self.server.clone());
        let source = if self.probing.mode == Mode::Never { Source::Sampling } else { Source::Ebpf };
        Start { at, clock: Clock::Utc, source, timed: true, server }
    }

    /// The state at the start.
    pub(super) fn open(&mut self, emit: &mut impl FnMut(&Observation)) {
        let (at, mut sample) = (self.date(self.began), self.sampler.target().sample());
        if !self.probing.is_on() {
            emit(&Fact::Probes { at, attached: false }.into());
            sample.read_bytes = self.sampler.target().read_bytes();
        }
        self.unprobed.begin(&sample);
        self.follow_receiver();
        self.survey(self.began, emit);
        self.tell(emit);
        emit(&Fact::Tick(Tick { at, call: None, sample: Some(sample) }).into());
    }

    pub(super) fn date(&self, stamp: u64) -> Time {
        self.translator.calendar.date(stamp)
    }

    pub(super) fn batch(&mut self, batch: &Batch, emit: &mut impl FnMut(&Observation)) {
        self.announce(emit);
        self.survey_new_tablespaces(batch, emit);
        self.read_disk = self.read_disk || batch.events.iter().any(|event| event.disk_bytes > 0);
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
                Item::Reloaded(at) => self.read_settings(at, emit),
            }
        }
        self.items = items;
    }

    pub(super) fn hear(&mut self, words: Words) {
        self.log.hear(words);
    }

    /// Emits the runs of `restore_command` and the messages since the last tick.
    fn tell(&mut self, emit: &mut impl FnMut(&Observation)) {
        if self.log.has_news() {
            self.log.confide(self.sampler.target().conninfo());
        }
        let calendar = self.translator.calendar;
        for run in self.translator.restores.runs.drain(..) {
            let (at, message) = (calendar.date(run.ended), self.log.end_run(run.ended));
            if let Some(segment) = run.segment {
                emit(&Fact::Restore(Restore { at, segment, outcome: run.outcome, message }).into());
            }
        }
        for message in self.log.take(|stamp| calendar.date(stamp)) {
            emit(&Fact::Message(message).into());
        }
    }

    pub(super) fn tick(&mut self, mark: &Mark, emit: &mut impl FnMut(&Observation)) {
        let timely = clock::now().saturating_sub(mark.stamp) < NEAR;
        let (at, sample) = (self.date(mark.stamp), self.sampler.take(mark.stamp));
        let probed = mark.stamp >= self.translator.began || self.probing.mode == Mode::Always;
        if probed {
            self.announce(emit);
        }
        self.follow_receiver();
        let gap = self.translator.gap(mark.place, mark.stamp, &self.sampler.target());
        if let Some(gap) = gap {
            emit(&Fact::Gap(gap).into());
        }
        let events = mark.receiver_lost - std::mem::replace(&mut self.receiver_lost, mark.receiver_lost);
        if events > 0 {
            emit(&Fact::ReceiverGap { at, events }.into());
        }
        let glimpsed = sample.as_ref().filter(|_| !probed).and_then(|sample| self.make_do(at, sample, emit));
        let call = mark.progress.filter(|_| probed).map(|progress| CallInProgress {
            since: self.date(progress.start.max(self.translator.began)),
            syscall: probe::syscall(progress.number),
            object: self.translator.object_of(&progress, mark.stamp),
            wait_event: progress.wait_event,
        });
        self.tell(emit);
        // Until the process has read its signal files, it does not know where recovery is to end.
        if sample.as_ref().is_some_and(|sample| sample.look.is_some()) {
            self.read_setup(emit);
        }
        emit(&Fact::Tick(Tick { at, call: call.or(glimpsed), sample }).into());
        self.segments.release();
        if timely && mark.stamp >= self.surveyed + if self.read_disk { SURVEY_BUSY } else { SURVEY_IDLE } {
            self.survey(mark.stamp, emit);
        } else if self.translator.reloading && call.is_some()
            || timely && !probed && self.sampler.target().settings() != self.settings
        {
            self.read_settings(at, emit);
        }
    }

    /// Handles a sample that was taken without probes. Returns the call that the process sleeps in.
    fn make_do(
        &mut self,
        at: Time,
        sample: &Sample,
        emit: &mut impl FnMut(&Observation),
    ) -> Option<CallInProgress> {
        self.read_disk |= self.unprobed.has_read(sample);
        if self.probing.mode == Mode::Never {
            let standby = || {
                let buffers = self.sampler.target().buffers();
                Modeller::standby(&self.server, &self.settings, buffers, self.storage.first())
            };
            if let Some(predicted) = self.unprobed.predict(sample, standby, &mut self.segments) {
                emit(&Fact::Predicted(predicted).into());
            }
        }
        self.unprobed.call(at, sample)
    }

    fn look_back(&self) -> u32 {
        self.settings.wal_decode_buffer_size.unwrap_or(Settings::DEFAULT_DECODE_BUFFER)
    }

    /// Whether this version's WAL can be decoded. It names the jobs, so it is read with prefetch off too.
    fn decodes(&self) -> bool {
        self.server.major.is_none_or(|major| major >= PREFETCH_SINCE)
    }

    fn follow_receiver(&mut self) {
        let target = self.sampler.target();
        self.probing.follow_receiver(&target);
        if self.surveyed <= self.began {
            self.probing.find_wait_event(&target);
        }
    }

    fn read_settings(&mut self, at: Time, emit: &mut impl FnMut(&Observation)) {
        let settings = self.sampler.target().settings();
        if settings != self.settings && settings != Settings::default() {
            self.settings = settings;
            self.follower.set_look_back(self.look_back());
            emit(&Fact::Settings { at, settings }.into());
        }
        self.read_setup(emit);
    }

    fn read_setup(&mut self, emit: &mut impl FnMut(&Observation)) {
        let setup = self.sampler.target().setup();
        if setup != self.setup && setup != Setup::default() {
            self.setup = setup.clone();
            emit(&Fact::Setup(setup).into());
        }
    }

    /// Until a tablespace has been surveyed, what its calls read from disk is not known.
    fn survey_new_tablespaces(&mut self, batch: &Batch, emit: &mut impl FnMut(&Observation)) {
        let mut new = false;
        for opened in &batch.opened {
            if let Opened::File(File::Relation { relation: Relation { tablespace, .. }, .. }) = *opened {
                new |= self.tablespaces.insert(tablespace)
                    && self.storage.iter().all(|known| known.tablespace != tablespace);
            }
        }
        if let Some(first) = batch.events.first().filter(|_| new) {
            self.survey(first.end.max(self.surveyed), emit);
        }
    }

    fn survey(&mut self, stamp: u64, emit: &mut impl FnMut(&Observation)) {
        (self.surveyed, self.read_disk) = (stamp, false);
        let mut target = self.sampler.target();
        let storage = target.storage();
        let mut missing = target.missing();
        let unlisted =
            || format!("the files that were open before the trace could not be listed: {PRIVILEGES}");
        missing.extend(self.translator.unlisted.then(|| (Evidence::Descriptors, unlisted())));
        missing.extend(target.why_no_replay_position().map(|reason| (Evidence::ReplayPosition, reason)));
        if let Some(reason) = &self.blind_to_disk {
            missing.retain(|(evidence, _)| *evidence != Evidence::DiskReads);
            missing.push((Evidence::DiskReads, reason.clone()));
        }
        // All that is missing of a process that has exited is the process.
        if stamp > self.began && target.is_gone() {
            return;
        }
        drop(target);
        self.read_settings(self.date(stamp), emit);
        for changed in storage.iter().filter(|storage| !self.storage.contains(storage)) {
            emit(&Fact::Storage(changed.clone()).into());
        }
        for (evidence, _) in self.missing.iter().filter(|lack| !missing.contains(lack)) {
            emit(&Fact::Missing { evidence: *evidence, reason: None }.into());
        }
        for (evidence, reason) in missing.iter().filter(|lack| !self.missing.contains(lack)) {
            emit(&Fact::Missing { evidence: *evidence, reason: Some(reason.clone()) }.into());
        }
        (self.storage, self.missing) = (storage, missing);
    }
}
