//! Turns observations into findings. It is pure, so a live trace and its recording give the same ones.
//!
//! Time is cut into steps, from one tick to the next. Each finished step is added to the interval, the phase and
//! the whole trace.

mod figures;
mod harm;
mod latency;
mod present;
mod signs;
pub(crate) mod state;
mod summary;
mod timeline;

use std::cmp::Reverse;
use std::ops::ControlFlow;

use evidence::{
    Call, CallInProgress, EndReason, Evidence, Exit, Fact, Observation, Relation, Sample, Settings, Start,
    Time,
};

use self::state::State;
use self::timeline::Timeline;
use crate::diagnosis::History;
use crate::diagnosis::incidents::Incidents;
use crate::findings::{Cause, Diagnosis, Event, Findings, Happening, Interval, Kind};
use crate::prefetch::relations::Measure;
use crate::range::Boundary;

use crate::prefetch::classify::Fate;
use crate::range::Options;

/// Hears of results as they come.
pub trait Listener {
    fn interval(&mut self, _: &Interval) {}
    /// Something has changed.
    fn event(&mut self, _: &Event) {}
    /// A read, write or sync as it ends, or a prefetch when its fate is certain.
    fn call(&mut self, _: &Call, _: Option<&Fate>) {}
    /// A duration that goes into the latency figures.
    fn latency(&mut self, _: Kind, _: u64) {}
    /// Some evidence is lacking, for this reason. `None` says that it is there again.
    fn missing(&mut self, _: Evidence, _: Option<&str>) {}
}

impl Listener for () {}

pub struct Analyzer {
    pub(crate) state: State,
    timeline: Timeline,
    history: History,
    incidents: Incidents,
}

impl Analyzer {
    pub fn new(start: &Start, options: Options) -> Self {
        Self {
            state: State::new(start, options),
            timeline: Timeline::default(),
            history: History::default(),
            incidents: Incidents::default(),
        }
    }

    /// Gives an observation to an analysis that begins with the first trace of a stream.
    #[inline]
    pub fn follow(
        slot: &mut Option<Self>,
        options: Options,
        observation: &Observation,
        listener: &mut impl Listener,
    ) -> ControlFlow<()> {
        match (&mut *slot, observation) {
            (Some(analyzer), _) => return analyzer.observe(observation, listener),
            (None, Observation::Fact(fact)) if let Fact::Start(start) = &**fact => {
                *slot = Some(Self::new(start, options));
            }
            (None, _) => {}
        }
        ControlFlow::Continue(())
    }

    /// `None` if the trace and the range have nothing in common.
    pub fn findings(&self) -> Option<Findings> {
        let incidents = self.incidents.all(&|from, to| self.state.job_between(from, to));
        summary::findings(&self.state, &self.history, self.timeline.events(), incidents)
    }

    /// The same, with the diagnosis in force in the place of trouble that has passed.
    pub fn present(&self) -> Option<Findings> {
        let diagnosis = Diagnosis { ongoing: true, ..self.history.now(|| self.state.signs()) };
        self.findings().map(|it| if it.diagnosis.ongoing { it } else { Findings { diagnosis, ..it } })
    }

    /// What a recording should note of an incident now. At its `end`, that is whichever one is open.
    pub fn bookmark(&mut self, end: bool) -> Option<evidence::Incident> {
        self.incidents.bookmark(end, &|from, to| self.state.job_between(from, to))
    }

    /// Breaks once the end of the range is reached.
    #[inline(always)]
    pub fn observe(&mut self, observation: &Observation, listener: &mut impl Listener) -> ControlFlow<()> {
        // References are the most frequent by far, so they take the shortest way.
        let Observation::Reference(reference) = observation else {
            return self.observe_other(observation, listener);
        };
        self.state.classifier.reference(reference);
        self.state.blame.reference(reference);
        ControlFlow::Continue(())
    }

    #[inline(never)]
    fn observe_other(&mut self, observation: &Observation, listener: &mut impl Listener) -> ControlFlow<()> {
        match observation {
            Observation::Reference(_) => {}
            Observation::Xact(xact) => self.state.blame.xact(xact),
            Observation::Call(call) => {
                if call.end() >= self.state.range.alarm {
                    let Call { start: since, syscall, object, wait_event, .. } = *call;
                    self.reach(
                        call.end(),
                        Some(CallInProgress { since, syscall, object, wait_event }),
                        listener,
                    )?;
                }
                self.state.call(call, listener);
            }
            Observation::ReceiverCall(call) => {
                let kind = if call.sync { Kind::WalreceiverFlush } else { Kind::WalreceiverWrite };
                self.state.latency(kind, call.nanos, listener);
            }
            Observation::Fact(fact) => self.fact(fact, listener)?,
        }
        ControlFlow::Continue(())
    }

    /// The trace is about to end: its last interval will be the one that the end closes.
    pub fn wind_up(&mut self) {
        self.state.spans.interval_due = Some(Time(u64::MAX));
    }

    /// The cause in force.
    pub fn cause(&self) -> Option<Cause> {
        self.history.cause()
    }

    /// Whether the probes would be both useful and free now.
    pub fn needs_probes(&self) -> bool {
        self.state.needs_probes(self.history.trouble() == Some(Cause::Unknown))
    }

    /// Those of the busiest relations that have no name. `None` if no relation has been seen.
    pub fn unnamed(&self, most: usize) -> Option<Vec<Relation>> {
        let State { by_relation, known, tracker, blame, unprobed, .. } = &self.state;
        let mut in_wal = Vec::from_iter(tracker.busiest(known).map(|(relation, ..)| relation));
        in_wal.extend(blame.relations().chain(unprobed.relations().map(|(_, relation)| relation)));
        let ranked = Some(by_relation.ranked()).filter(|ranked| !ranked.is_empty() || !in_wal.is_empty())?;
        let busiest = ranked.into_iter().take(most).map(|entry| entry.relation);
        let mut lately = Vec::from_iter(by_relation.lately(Measure::Activity));
        lately.sort_unstable_by_key(|&(activity, relation)| (Reverse(activity), relation));
        let lately = lately.into_iter().take(10).map(|(_, relation)| relation);
        Some(
            lately
                .chain(in_wal)
                .chain(busiest)
                .filter(|relation| !known.names.contains_key(relation))
                .collect(),
        )
    }

    fn fact(&mut self, fact: &Fact, listener: &mut impl Listener) -> ControlFlow<()> {
        match fact {
            Fact::Start(start) => {
                self.finish(self.state.range.step_start, EndReason::EndOfInput, None, listener);
                self.reach(start.at, None, listener)?;
                self.timeline.resume(&self.state, start, listener);
                self.state.resume(start);
                self.history.resume();
            }
            Fact::Settings { at, settings } => {
                if *settings != self.state.known.settings {
                    self.reach(*at, None, listener)?;
                    self.configure(*at, settings, listener);
                }
            }
            Fact::Setup(setup) => self.state.known.setup.clone_from(setup),
            Fact::Message(message) => self.state.tracker.hear(message),
            Fact::Restore(restore) => self.state.tracker.archive.ran(restore),
            Fact::PrimaryEnd { at, lsn } => self.state.lag.announcements.asked = Some((*at, *lsn)),
            Fact::Storage(storage) => {
                let (at, block_bytes) =
                    (self.state.range.step_start, self.state.known.start.server.sizes.block_bytes);
                for change in self.state.devices.describe(at, storage, block_bytes) {
                    self.timeline.note(&self.state, at, Happening::LimitChanged(change), listener);
                }
            }
            Fact::Missing { evidence, reason } => {
                if *evidence == Evidence::Wal && reason.is_some() {
                    self.state.restart_wal(None);
                }
                self.state.known.lack(*evidence, reason.as_ref());
                listener.missing(*evidence, reason.as_deref());
            }
            Fact::Name(name) => self.state.known.name(name),
            Fact::WalStart { lsn } => self.state.restart_wal(Some(*lsn)),
            Fact::Probes { at, attached } if *attached == self.state.unprobed.is_off() => {
                self.reach(*at, None, listener)?;
                self.state.switch_probes(*at, *attached, listener);
                self.timeline.switch_probes(&self.state, *at, *attached, listener);
            }
            Fact::Probes { .. } | Fact::Bookmark(_) => {}
            Fact::Archive(run) => self.state.tracker.retention.failure = Some(run.clone()),
            Fact::Exit(exit) => self.state.exited(exit),
            Fact::Predicted(predicted) => self.state.unprobed.predict(predicted),
            Fact::Gap(gap) => {
                self.reach(gap.at, None, listener)?;
                self.state.gap(gap);
                self.timeline.lose(&self.state, gap.at, gap.events, listener);
            }
            Fact::ReceiverGap { at, events } => {
                self.reach(*at, None, listener)?;
                self.state.step.lost_events = self.state.step.lost_events.saturating_add(*events);
                self.timeline.lose(&self.state, *at, *events, listener);
            }
            Fact::Tick(tick) => {
                let call = self.state.stopwatch.unfinished(tick.call);
                self.reach(tick.at, call, listener)?;
                self.close_step(tick.at, call, tick.sample.as_ref(), listener);
            }
            Fact::End { at, reason } => {
                self.reach(*at, None, listener)?;
                self.finish(*at, *reason, None, listener);
            }
        }
        self.state.take_decided(listener);
        ControlFlow::Continue(())
    }

    /// Ends the steps, and begins or ends the range, that lie before `now`. The process was in `call` until then.
    #[cold]
    fn reach(
        &mut self,
        now: Time,
        call: Option<CallInProgress>,
        listener: &mut impl Listener,
    ) -> ControlFlow<()> {
        while let Some((at, boundary)) = self.state.range.boundary(now, self.state.known.sight().ticks) {
            if boundary == Boundary::To {
                self.finish(at, EndReason::EndOfRange, call, listener);
                return ControlFlow::Break(());
            }
            if self.state.range.end.is_none() {
                self.close_step(at, call, None, listener);
            }
            self.state.range.step_start = self.state.range.step_start.max(at);
            if boundary == Boundary::From {
                self.state.begin_counting(at);
                (self.timeline, self.history, self.incidents) = Default::default();
            }
        }
        ControlFlow::Continue(())
    }

    fn close_step(
        &mut self,
        at: Time,
        call: Option<CallInProgress>,
        sample: Option<&Sample>,
        listener: &mut impl Listener,
    ) {
        let state = &mut self.state;
        let at = at.max(state.range.step_start);
        state.close_step(at, call, sample, listener);
        if state.range.counting {
            self.timeline.close_step(state, listener);
            let forecast = state.forecast();
            let news =
                self.history.close_step((state.spans.whole.from, at), state.signs_with(&forecast), &forecast);
            state.starved = self.history.is_starved();
            if let Some((held, since)) = self.history.held() {
                self.incidents.follow((since, at), held, &|from, to| state.job_between(from, to));
            }
            if let Some(cause) = news {
                let predicted = cause == Cause::PrefetchWaste && state.known.predicts();
                self.timeline.note(state, at, Happening::Cause { cause, predicted }, listener);
            }
            if state.range.options.interval.is_some_and(|length| state.spans.interval_is_due(at, length)) {
                listener.interval(&figures::close_interval(state, self.history.now(|| state.signs())));
            }
        }
    }

    fn configure(&mut self, at: Time, settings: &Settings, listener: &mut impl Listener) {
        let changes = crate::known::changes(&self.state.known.settings, settings);
        if !changes.is_empty() {
            self.close_step(at, None, None, listener);
            let state = &mut self.state;
            self.timeline.begin_phase(state, listener);
            state.spans.begin_phase(state.range.step_start, *settings, state.forecast());
            state.lag.forget_speed();
            state.devices.inherit();
            for change in changes {
                self.timeline.note(state, at, Happening::SettingChanged(change), listener);
            }
        }
        (self.state.spans.phase.settings, self.state.known.settings) = (*settings, *settings);
        self.state.classifier.configure(settings);
    }

    fn finish(
        &mut self,
        at: Time,
        reason: EndReason,
        call: Option<CallInProgress>,
        listener: &mut impl Listener,
    ) {
        if self.state.range.end.is_some() {
            return;
        }
        if reason == EndReason::TargetExit && !self.state.exits.is_told() && self.state.known.sight().state {
            self.state.exited(&Exit::default());
        }
        self.state.classifier.finish();
        self.wind_up();
        let stopwatch = &self.state.stopwatch;
        let call = call.or(stopwatch.unfinished(stopwatch.in_call.map(|(call, _)| call)));
        self.close_step(at, call, None, listener);
        self.timeline.finish(&self.state, listener);
        self.state.blame.break_off();
        self.state.range.end = Some(reason);
        if self.state.range.counting && self.state.range.options.interval.is_some() {
            let diagnosis = self.history.now(|| self.state.signs());
            listener.interval(&figures::close_interval(&mut self.state, diagnosis));
        }
    }
}
