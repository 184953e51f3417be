//! Makes one server's stream of observations: its calls, the WAL that they read, and its state.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::feed::{Batch, Mark, Opened};
use super::log::{Log, Words};
use super::sampler::{NEAR, Sampler};
use super::translate::{Item, Translator};
use crate::model::{
    Call, CallInProgress, Clock, Evidence, Fact, File, Object, Observation, Operation, Relation, Restore,
    SECOND, Server, Settings, Setup, Source, Start, Storage, Tick, Time,
};
use crate::pg::PREFETCH_SINCE;
use crate::probe::{self, Follow, Role, clock};
use crate::server::{Identity, PRIVILEGES, Segments};
use crate::wal::Follower;

/// How often to look for changed limits while replay reads from disk,
const SURVEY_BUSY: u64 = SECOND;
/// and otherwise. It is the dearest part of an idle trace.
const SURVEY_IDLE: u64 = 10 * SECOND;

pub struct Observer {
    sampler: Sampler,
    server: Server,
    startup: Arc<Follow>,
    receiver: Arc<Follow>,
    /// How many of its events the stream has said to be lost.
    receiver_lost: u64,
    followed_receiver: Option<Identity>,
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
    /// Has the probes follow the target. `blind_to_disk` is why they cannot see disk reads, if they cannot.
    pub fn new(
        sampler: Sampler,
        startup: Arc<Follow>,
        receiver: Arc<Follow>,
        blind_to_disk: Option<String>,
    ) -> Self {
        let target = sampler.target();
        startup.set_wait_event_address(target.wait_event_address());
        let asleep_in = target.blocked_in().map(|call| (call, target.wait_event()));
        let generation = startup.start(target.identity(), Role::Startup, asleep_in);
        if let Some((postmaster, address)) = target.family() {
            startup.listen(postmaster, address);
        }
        // A page that is larger than a block can be in the cache with parts of it still unread.
        let whole_pages = rustix::param::page_size() <= target.server().sizes.block_bytes as usize;
        if whole_pages && target.reads_through_cache() {
            startup.expect_cached_reads();
        }
        let translator = Translator::new(&target, (startup.index(), generation), blind_to_disk.is_none());
        let (server, segments, log) = (target.server().clone(), target.segments(), Log::new(&target));
        drop(target);
        Self {
            translator,
            log,
            items: Vec::new(),
            follower: Follower::new(server.sizes),
            segments,
            server,
            sampler,
            startup,
            receiver,
            receiver_lost: 0,
            followed_receiver: None,
            blind_to_disk,
            surveyed: 0,
            read_disk: false,
            tablespaces: [Relation::DEFAULT_TABLESPACE, Relation::GLOBAL_TABLESPACE].into(),
            settings: Settings::default(),
            setup: Setup::default(),
            storage: Vec::new(),
            missing: Vec::new(),
        }
    }

    pub fn start(&self) -> Start {
        let (at, server) = (self.date(self.translator.began), self.server.clone());
        Start { at, clock: Clock::Utc, source: Source::Ebpf, timed: true, server }
    }

    /// The state at the start.
    pub fn open(&mut self, emit: &mut impl FnMut(&Observation)) {
        let (at, sample) = (self.date(self.translator.began), Some(self.sampler.target().sample()));
        self.follow_receiver();
        self.survey(self.translator.began, emit);
        self.tell(emit);
        emit(&Fact::Tick(Tick { at, call: None, sample }).into());
    }

    pub fn date(&self, stamp: u64) -> Time {
        self.translator.calendar.date(stamp)
    }

    pub fn batch(&mut self, batch: &Batch, emit: &mut impl FnMut(&Observation)) {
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

    pub fn hear(&mut self, words: Words) {
        self.log.hear(words);
    }

    /// Emits the runs of `restore_command` and the messages since the last tick.
    fn tell(&mut self, emit: &mut impl FnMut(&Observation)) {
        if self.log.has_news() {
            self.log.confide(self.sampler.target().confidential());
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

    pub fn tick(&mut self, mark: &Mark, emit: &mut impl FnMut(&Observation)) {
        let timely = clock::now().saturating_sub(mark.stamp) < NEAR;
        let (at, sample) = (self.date(mark.stamp), self.sampler.take(mark.stamp));
        self.follow_receiver();
        let gap = self.translator.gap(mark.place, mark.stamp, &self.sampler.target());
        if let Some(gap) = gap {
            emit(&Fact::Gap(gap).into());
        }
        let events = mark.receiver_lost - std::mem::replace(&mut self.receiver_lost, mark.receiver_lost);
        if events > 0 {
            emit(&Fact::ReceiverGap { at, events }.into());
        }
        let call = mark.progress.map(|progress| CallInProgress {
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
        emit(&Fact::Tick(Tick { at, call, sample }).into());
        self.segments.release();
        if timely && mark.stamp >= self.surveyed + if self.read_disk { SURVEY_BUSY } else { SURVEY_IDLE } {
            self.survey(mark.stamp, emit);
        } else if self.translator.reloading && call.is_some() {
            self.read_settings(at, emit);
        }
    }

    /// Whether this version's WAL can be decoded. It names the jobs, so it is read with prefetch off too.
    fn decodes(&self) -> bool {
        self.server.major.is_none_or(|major| major >= PREFETCH_SINCE)
    }

    /// Has the probes follow the walreceiver of the last sample.
    fn follow_receiver(&mut self) {
        let target = self.sampler.target();
        let receiver = target.walreceiver();
        if std::mem::replace(&mut self.followed_receiver, receiver) != receiver {
            self.receiver.stop();
            if let Some(process) = receiver {
                self.receiver.start(process, Role::Walreceiver, None);
            }
        }
        // The address moves just after the process starts.
        if self.surveyed <= self.translator.began {
            self.startup.set_wait_event_address(target.wait_event_address());
        }
    }

    fn read_settings(&mut self, at: Time, emit: &mut impl FnMut(&Observation)) {
        let settings = self.sampler.target().settings();
        if settings != self.settings && settings != Settings::default() {
            self.settings = settings;
            self.follower
                .set_look_back(settings.wal_decode_buffer_size.unwrap_or(Settings::DEFAULT_DECODE_BUFFER));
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
        if stamp > self.translator.began && target.is_gone() {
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
