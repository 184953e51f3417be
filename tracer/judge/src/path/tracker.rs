//! Follows the evidence for a diagnosis from step to step, and tells how old the WAL is that replay has not applied.

use std::collections::{BTreeMap, VecDeque};

use evidence::units::{seconds, share};
use evidence::{
    Logins, Look, Lsn, Message, Outcome, RecordKind, Relation, Restore, SECOND, Sample, Speaker, Start, Time,
    WalAhead, WalPage, Walreceiver,
};
use pg::phrases::Meaning;

use super::archive::Archive;
use super::backlog::Lag;
use super::devices::Devices;
use super::outlook::{Outlook, Scene};
use super::overdue::Overdue;
use super::pressure::Pressure;
use super::processes::Processes;
use super::progress::Recovery;
use super::retention::Retention;
use super::senders::Senders;
use super::stream::Stream;
use super::takers::Takers;
use crate::findings::Forecast;
use crate::findings::Upstream;
use crate::known::Known;
use crate::signs::{LASTING, Said};
use crate::spans::Spans;
use crate::totals::{Chore, Totals};

/// A look shows how things stand for this long.
const FRESH: u64 = 3 * SECOND;
/// Bounds the samples of WAL that are summed up.
const MOST_SAMPLES: usize = 8;
/// An idle primary writes less WAL than this between two ticks: only a note of its running transactions, or a checkpoint.
const IDLE_BYTES: u64 = 1024;
/// Commits that are replayed this often lie so close that the last one has about the age of the next.
const FLOWING: u64 = 2 * SECOND;

#[derive(Default)]
pub(crate) struct Tracker {
    pub began: Time,
    pub stream: Stream,
    pub archive: Archive,
    pub pressure: Pressure,
    pub(crate) processes: Processes,
    pub(crate) takers: Takers,
    pub(crate) senders: Senders,
    pub(crate) retention: Retention,
    recovery: Recovery,
    pub(crate) outlook: Outlook,
    pub unreplayed: Overdue,
    /// Where replay is, and since when.
    pub standing: Option<(Lsn, Time)>,
    /// Where it was when a walreceiver was last seen to stream.
    pub streaming_at: Option<Lsn>,
    /// The end of the WAL that is here, and since when.
    pub arrived: Option<(Lsn, Time)>,
    /// When the primary last wrote anything of note.
    pub wrote: Option<Time>,
    /// The last commit's time, and when it was first seen, unless that was at the start.
    commit: Option<(Time, Option<Time>)>,
    /// How long replay has had work without a break.
    pub busy_nanos: u64,
    /// Since when the connections have been used up.
    pub full_since: Option<Time>,
    /// Whether it has copied files since it last moved.
    pub copied: bool,
    pub complaint: Option<Said>,
    /// Its last word of a timeline that it cannot follow, since it last moved.
    pub diverged: Option<Said>,
    /// The error that ends it.
    pub fatal: Option<String>,
    look: Option<(Time, Box<Look>)>,
    samples: VecDeque<WalAhead>,
}

impl Tracker {
    pub(crate) fn new(start: &Start) -> Self {
        Self { began: start.at, ..Self::default() }
    }

    pub(crate) fn hear(&mut self, message: &Message) {
        let said = Said::of(message);
        if said.speaker == Speaker::Startup && said.failure {
            self.fatal = Some(said.text.clone());
        }
        let place = match (said.speaker, said.meaning) {
            (Speaker::Command, _) => return self.archive.message = Some(message.clone()),
            (Speaker::Walreceiver, _) => &mut self.stream.failure,
            (Speaker::Startup, Some(Meaning::Diverged)) => &mut self.diverged,
            (Speaker::Startup, _) => &mut self.complaint,
        };
        *place = Some(said.after(place.take()));
    }

    pub(crate) fn close_step(
        &mut self,
        at: Time,
        sample: Option<&Sample>,
        (spans, step): (&Spans, &Totals),
        (lag, devices): (&Lag, &Devices),
        known: &Known,
    ) {
        let was_idle = seconds(self.busy_nanos) < LASTING / 2.0;
        let is_busy = step.behind_nanos > 0 || step.nanos == 0;
        self.busy_nanos = if is_busy { self.busy_nanos.saturating_add(step.nanos) } else { 0 };
        self.copied |= step.chores[Chore::Copying as usize] > 0;
        let Some(sample) = sample else { return };
        if step.probed_nanos() == 0 {
            self.infer_fetch(at, sample, known);
        }
        // A commit that has waited on this side says nothing of the upstream.
        let is_level = was_idle && self.stream.unreceived.seconds(at) < LASTING / 2.0;
        self.stream.clocks.follow(at, sample.primary, sample.last_commit, is_level);
        self.follow_replay(at, sample);
        self.follow_writes(at, sample);
        self.stream.follow(at, sample, lag.announcements.answer(at));
        self.pressure.follow(at, sample);
        self.full_since = self.full_since.or(Some(at)).filter(|_| sample.logins == Some(Logins::Full));
        if let Some(outflow) = &sample.outflow {
            self.senders.follow(at, outflow);
            self.retention.follow(at, outflow, &known.start.server.sizes);
        }
        self.archive.follow(sample.child.as_ref());
        if sample.walreceiver == Some(Walreceiver::Streaming) && self.stream.failure.is_none() {
            self.archive.forget_failure();
            self.streaming_at = sample.replayed;
        }
        if let Some(look) = &sample.look {
            self.archive.measure(at, look.fetched_bytes);
            if let Some(usage) = &look.usage {
                self.takers.learn(at, usage);
            }
            self.recovery.bounds = look.bounds.or(self.recovery.bounds);
            if self.look(at).is_none() {
                self.samples.clear();
            }
            self.samples.extend((look.ahead.bytes > 0).then(|| look.ahead.clone()));
            self.samples.drain(..self.samples.len().saturating_sub(MOST_SAMPLES));
            self.look = Some((at, look.clone()));
        }
        let speed = lag.speed().filter(|_| step.budget.busy() >= step.nanos / 2);
        let scene = Scene { sample, known, spans, devices };
        self.outlook.follow(scene);
        self.recovery
            .follow(at, sample, known, speed, spans, |end| Some(self.outlook.until(end, scene)?.seconds));
    }

    /// Where an archive is the only source, replay that enters a segment has had it from there.
    fn infer_fetch(&mut self, at: Time, sample: &Sample, known: &Known) {
        let size = u64::from(known.start.server.sizes.wal_segment_bytes);
        let segment = |end: Lsn| Lsn(end.0.saturating_sub(1) / size * size);
        if let (Some((before, _)), Some(lsn), Some(timeline)) =
            (self.standing, sample.replayed.map(segment), sample.timeline)
            && lsn > segment(before)
            && (sample.restores, known.has_primary()) == (Some(true), Some(false))
        {
            self.archive.ran(&Restore {
                at,
                segment: WalPage { timeline, lsn },
                outcome: Outcome::Fetched,
                message: None,
            });
        }
    }

    fn follow_replay(&mut self, at: Time, sample: &Sample) {
        self.unreplayed.follow(at, sample.received.zip(sample.replayed));
        let Some(replayed) = sample.replayed.filter(|lsn| self.standing.is_none_or(|(old, _)| old != *lsn))
        else {
            return;
        };
        // A complaint comes just after the last record before it has been replayed.
        let (_, since) = self.standing.replace((replayed, at)).unwrap_or((replayed, self.began));
        let is_old = |it: &mut Said| it.at < since || at.since(it.at) > SECOND;
        self.complaint.take_if(is_old);
        self.diverged.take_if(is_old);
        self.copied = false;
    }

    fn follow_writes(&mut self, at: Time, sample: &Sample) {
        let end = sample.received.max(sample.replayed);
        let grown = end.zip(self.arrived).map_or(0, |(now, (then, _))| now.since(then));
        if grown > 0 || self.arrived.is_none() {
            self.arrived = end.map(|end| (end, at));
        }
        let is_first = self.wrote.is_none();
        let commit = sample.last_commit.filter(|time| self.commit.is_none_or(|(old, _)| old != *time));
        self.commit = commit.map(|time| (time, (!is_first).then_some(at))).or(self.commit);
        // Without the time of the last commit, any WAL may have held one.
        let committed = if sample.redo.is_some() { commit.is_some() } else { grown > 0 };
        if is_first {
            let heard = sample.primary.map(|message| message.received_at);
            let ahead = self.stream.clocks.ahead().unwrap_or(0.0);
            let committed =
                sample.last_commit.map(|time| Time(time.0.saturating_add_signed((-ahead * 1e9) as i64)));
            self.wrote = Some(committed.into_iter().chain(heard).fold(at, Time::min));
        } else if committed || grown >= IDLE_BYTES {
            self.wrote = Some(at);
        }
    }

    pub(crate) fn look(&self, at: Time) -> Option<&Look> {
        self.look.as_ref().filter(|(then, _)| at.since(*then) <= FRESH).map(|(_, look)| &**look)
    }

    /// The relation with most of the WAL that was sampled, its share, and its commonest type of record.
    pub(crate) fn busiest(&self, known: &Known) -> Option<(Relation, f64, RecordKind)> {
        let mut partitioned = BTreeMap::new();
        let mut sums = BTreeMap::<Relation, BTreeMap<RecordKind, u64>>::new();
        for part in self.samples.iter().flat_map(|sample| &sample.parts) {
            let Some(relation) = part.relation else { continue };
            // One partition stands for all of its table's.
            let parent = known.names.get(&relation).and_then(|name| name.parent.as_ref());
            let relation =
                parent.map_or(relation, |it| *partitioned.entry((relation.database, it)).or_insert(relation));
            let sum =
                sums.entry(relation).or_default().entry(RecordKind { rmgr: part.rmgr, info: part.info });
            let sum = sum.or_default();
            *sum = sum.saturating_add(part.bytes);
        }
        let total = |bytes: &mut dyn Iterator<Item = u64>| bytes.fold(0, u64::saturating_add);
        let totals =
            sums.iter().map(|(relation, kinds)| (total(&mut kinds.values().copied()), relation, kinds));
        let (bytes, relation, kinds) = totals.max()?;
        let (kind, _) = kinds.iter().max_by_key(|(_, bytes)| **bytes)?;
        Some((*relation, share(bytes, total(&mut self.samples.iter().map(|sample| sample.bytes)))?, *kind))
    }

    /// The transaction that has most of the last sample of the WAL, if one has.
    pub(crate) fn busiest_transaction(&self) -> Option<u32> {
        let sample = self.samples.back()?;
        sample.transaction.filter(|(_, bytes)| *bytes > sample.bytes / 2).map(|(xid, _)| xid)
    }

    /// Adds the ages, the last error and the progress. `sample` is the last one, if it is fresh.
    pub(crate) fn add_to(&self, forecast: &mut Forecast, sample: Option<&Sample>, at: Time) {
        let failure = self.stream.failure.as_ref().or(self.diverged.as_ref());
        let complaint = self.complaint.as_ref().filter(|it| it.failure || self.is_damaged(at));
        let said = failure.or(complaint).map(|it| it.text.clone());
        forecast.lag.last_error = said.or_else(|| self.archive.last_error());
        forecast.lag.restore_failure = self.archive.failure();
        forecast.progress.clone_from(&self.recovery.progress);
        self.outlook.add_to(forecast);
        let Some(sample) = sample else { return };
        let ahead = self.stream.clocks.ahead();
        let there = Time(at.0.saturating_add_signed((ahead.unwrap_or(0.0) * 1e9) as i64));
        let age = |time: Time| seconds(there.since(time));
        forecast.lag.clock_ahead_seconds = ahead;
        forecast.lag.last_commit_seconds = sample.last_commit.map(age);
        let unreplayed = if self.busy_nanos > 0 { self.unreplayed.seconds(at) } else { 0.0 };
        let waited = unreplayed.max(self.stream.unreceived.seconds(at));
        let next =
            self.look(at).and_then(|look| look.ahead.commit).filter(|(lsn, _)| Some(*lsn) >= sample.replayed);
        let flowing = self.commit.filter(|(_, seen)| seen.is_some_and(|seen| at.since(seen) <= FLOWING));
        let is_level =
            matches!(forecast.lag.upstream, Upstream::Level | Upstream::Quiet(_) | Upstream::Ahead(_));
        // What was waiting when the trace began may be of any age.
        let is_young = waited < LASTING
            && (waited < seconds(at.since(self.began)) || forecast.lag.behind_bytes == Some(0));
        forecast.lag.seconds = match next {
            _ if let Some(stale) = self.stream.clocks.stale_commits() => Some(stale + waited),
            _ if forecast.lag.behind_bytes == Some(0)
                && !matches!(forecast.lag.upstream, Upstream::Silent(_)) =>
            {
                Some(0.0)
            }
            _ if is_level && is_young => Some(waited),
            Some((_, time)) => Some(age(time)),
            None => flowing.filter(|_| waited > 0.0 || self.busy_nanos > 0).map(|(time, _)| age(time)),
        };
    }

    /// Whether a look has found the record at which replay stands to be damaged.
    pub(crate) fn is_damaged(&self, at: Time) -> bool {
        self.look(at)
            .is_some_and(|look| look.ahead.damaged && look.replayed == self.standing.map(|(lsn, _)| lsn))
    }
}
