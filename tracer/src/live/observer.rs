//! Makes one server's stream of observations: its calls, the WAL that they read, and its state.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::feed::{Batch, Mark, Opened};
use super::translate::{Item, Translator};
use crate::model::{
    Call, CallInProgress, Clock, Evidence, Fact, File, Object, Observation, Operation, RecoveryPrefetch,
    Relation, SECOND, Sample, Settings, Source, Start, Storage, Tick, Time,
};
use crate::pg::PREFETCH_SINCE;
use crate::probe::{self, Follow, Role, clock};
use crate::server::{Identity, PRIVILEGES, Segments, Target};
use crate::wal::Follower;

/// A sample serves a tick that is at most this far from it.
const NEAR: u64 = SECOND / 10;
/// Bounds the samples that wait for their tick: half a minute's worth.
const MOST_SAMPLES: usize = 600;
/// The clock is looked at after this many calls, to see whether a sample is due.
const CALLS_PER_LOOK: usize = 64;
/// How often to look for changed limits while replay reads from disk,
const SURVEY_BUSY: u64 = SECOND;
/// and otherwise. It is the dearest part of an idle trace.
const SURVEY_IDLE: u64 = 10 * SECOND;

pub struct Observer {
    target: Target,
    startup: Arc<Follow>,
    receiver: Follow,
    followed_receiver: Option<Identity>,
    translator: Translator,
    items: Vec<Item>,
    follower: Follower,
    segments: Segments,
    blind_to_disk: Option<String>,
    /// Those taken while the stream was behind, with their times.
    samples: VecDeque<(u64, Sample)>,
    /// When the latest of them was.
    sampled: u64,
    surveyed: u64,
    /// Whether a call has read from disk since then.
    read_disk: bool,
    /// Those in which the process has opened a file.
    tablespaces: BTreeSet<u32>,
    /// What the stream last said.
    settings: Settings,
    storage: Vec<Storage>,
    missing: Vec<(Evidence, String)>,
}

impl Observer {
    /// Has the probes follow the target. `blind_to_disk` is why they cannot see disk reads, if they cannot.
    pub fn new(
        target: Target,
        startup: Arc<Follow>,
        receiver: Follow,
        blind_to_disk: Option<String>,
    ) -> Self {
        startup.set_wait_event_address(target.wait_event_address());
        let asleep_in = target.blocked_in().map(|call| (call, target.wait_event()));
        let generation = startup.start(target.identity(), Role::Startup, asleep_in);
        // A page that is larger than a block can be in the cache with parts of it still unread.
        let whole_pages = rustix::param::page_size() <= target.server().sizes.block_bytes as usize;
        if whole_pages && target.reads_through_cache() {
            startup.expect_cached_reads();
        }
        Self {
            translator: Translator::new(&target, (startup.index(), generation), blind_to_disk.is_none()),
            items: Vec::new(),
            follower: Follower::new(target.server().sizes),
            segments: target.segments(),
            target,
            startup,
            receiver,
            followed_receiver: None,
            blind_to_disk,
            samples: VecDeque::new(),
            sampled: 0,
            surveyed: 0,
            read_disk: false,
            tablespaces: [Relation::DEFAULT_TABLESPACE, Relation::GLOBAL_TABLESPACE].into(),
            settings: Settings::default(),
            storage: Vec::new(),
            missing: Vec::new(),
        }
    }

    pub fn start(&self) -> Start {
        let (at, server) = (self.date(self.translator.began), self.target.server().clone());
        Start { at, clock: Clock::Utc, source: Source::Ebpf, timed: true, server }
    }

    /// The state at the start.
    pub fn open(&mut self, emit: &mut impl FnMut(&Observation)) {
        let (at, sample) = (self.date(self.translator.began), Some(self.sample()));
        self.survey(self.translator.began, emit);
        emit(&Fact::Tick(Tick { at, call: None, sample }).into());
    }

    pub fn date(&self, stamp: u64) -> Time {
        self.translator.calendar.date(stamp)
    }

    pub fn batch(&mut self, batch: &Batch, emit: &mut impl FnMut(&Observation)) {
        self.survey_new_tablespaces(batch, emit);
        self.read_disk = self.read_disk || batch.events.iter().any(|event| event.disk_bytes > 0);
        let mut items = std::mem::take(&mut self.items);
        self.translator.translate(batch, &self.target, &mut items);
        let page_read = |item: &Item| match item {
            Item::Call(Call {
                operation: Operation::Read, object: Object::Wal(page), result: 1.., ..
            }) => Some(*page),
            _ => None,
        };
        if let Some(last) = items.iter().rev().find_map(page_read) {
            self.follower.begin_batch(last);
        }
        let stamp = batch.events.last().map_or(u64::MAX, |event| event.end);
        for (index, item) in items.drain(..).enumerate() {
            if index % CALLS_PER_LOOK == 0 {
                self.sample_if_behind(stamp);
            }
            if let Some(page) = page_read(&item).filter(|_| self.prefetches()) {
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

    pub fn tick(&mut self, mark: &Mark, emit: &mut impl FnMut(&Observation)) {
        let timely = clock::now().saturating_sub(mark.stamp) < NEAR;
        while self.samples.pop_front_if(|(taken, _)| timely || *taken + NEAR / 2 < mark.stamp).is_some() {}
        let kept = self.samples.pop_front_if(|(taken, _)| *taken < mark.stamp + NEAR);
        let (at, sample) =
            (self.date(mark.stamp), if timely { Some(self.sample()) } else { kept.map(|it| it.1) });
        if let Some(gap) = self.translator.gap(mark.place, mark.stamp, &self.target) {
            emit(&Fact::Gap(gap).into());
        }
        let call = mark.progress.map(|progress| CallInProgress {
            since: self.date(progress.start.max(self.translator.began)),
            syscall: probe::syscall(progress.number),
            object: self.translator.object_of(&progress, mark.stamp),
            wait_event: progress.wait_event,
        });
        emit(&Fact::Tick(Tick { at, call, sample }).into());
        self.segments.release();
        if timely && mark.stamp >= self.surveyed + if self.read_disk { SURVEY_BUSY } else { SURVEY_IDLE } {
            self.survey(mark.stamp, emit);
        } else if self.translator.reloading && call.is_some() {
            self.read_settings(at, emit);
        }
    }

    /// Whether there can be calls to classify. If not, reading the WAL would be for nothing.
    fn prefetches(&self) -> bool {
        self.settings.recovery_prefetch != Some(RecoveryPrefetch::Off)
            && self.target.server().major.is_none_or(|major| major >= PREFETCH_SINCE)
    }

    /// A tick that is handled late needs the state at its own time. `stamp` is where the stream is.
    fn sample_if_behind(&mut self, stamp: u64) {
        let now = clock::now();
        if now.saturating_sub(stamp.max(self.sampled)) >= NEAR / 2 && self.samples.len() < MOST_SAMPLES {
            let sample = self.sample();
            self.samples.push_back((now, sample));
            self.sampled = now;
        }
    }

    fn sample(&mut self) -> Sample {
        let sample = self.target.sample();
        let receiver = self.target.walreceiver();
        if std::mem::replace(&mut self.followed_receiver, receiver) != receiver {
            self.receiver.stop();
            let follow = |process| self.receiver.start(process, Role::Walreceiver, None);
            self.translator.receiver = receiver.map(|process| (self.receiver.index(), follow(process)));
        }
        // The address moves just after the process starts.
        if self.surveyed <= self.translator.began {
            self.startup.set_wait_event_address(self.target.wait_event_address());
        }
        sample
    }

    fn read_settings(&mut self, at: Time, emit: &mut impl FnMut(&Observation)) {
        let settings = self.target.settings();
        if settings != self.settings && settings != Settings::default() {
            self.settings = settings;
            self.follower
                .set_look_back(settings.wal_decode_buffer_size.unwrap_or(Settings::DEFAULT_DECODE_BUFFER));
            emit(&Fact::Settings { at, settings }.into());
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
        let storage = self.target.storage();
        let mut missing = self.target.missing();
        let unlisted =
            || format!("the files that were open before the trace could not be listed: {PRIVILEGES}");
        missing.extend(self.translator.unlisted.then(|| (Evidence::Descriptors, unlisted())));
        missing.extend(self.target.why_no_replay_position().map(|reason| (Evidence::ReplayPosition, reason)));
        if let Some(reason) = &self.blind_to_disk {
            missing.retain(|(evidence, _)| *evidence != Evidence::DiskReads);
            missing.push((Evidence::DiskReads, reason.clone()));
        }
        // All that is missing of a process that has exited is the process.
        if stamp > self.translator.began && self.target.sample().walreceiver.is_none() {
            return;
        }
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
