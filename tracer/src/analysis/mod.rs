//! Turns observations into a report. It is pure, so a live trace and its recording give the same one.
//!
//! Time is cut into steps, from one tick to the next. Each finished step is added to the interval, the phase and
//! the whole trace.

mod advice;
mod calls;
mod classify;
mod devices;
mod figures;
mod lag;
mod latency;
mod ledger;
mod readahead;
mod reasons;
mod runs;
mod spans;
mod speed;
mod steps;
mod stopwatch;
mod summary;
#[cfg(test)]
mod tests;
mod timeline;
mod totals;
mod verdict;

use std::ops::ControlFlow;

use foldhash::HashMap;

use self::classify::Classifier;
pub use self::classify::Fate;
use self::devices::Devices;
use self::lag::Lag;
use self::latency::Latencies;
use self::ledger::{Ledger, MOST_RELATIONS};
use self::spans::Spans;
use self::stopwatch::{Activity, Stopwatch};
use self::timeline::Timeline;
use self::totals::Totals;
use crate::model::{
    Call, CallInProgress, EndReason, Evidence, Fact, Observation, Relation, RelationName, Settings, Source,
    Start, Time,
};
use crate::report::{Class, Interval, Kind, Note};

/// Bounds the reasons kept for missing evidence: a damaged recording gives one for each hole.
const MOST_LACKS: usize = 32;

/// Hears of results as they come.
pub trait Listener {
    fn interval(&mut self, _: &Interval) {}
    fn note(&mut self, _: &Note) {}
    /// A read, write or sync as it ends, or a prefetch when its fate is certain.
    fn call(&mut self, _: &Call, _: Option<&Fate>) {}
    /// A duration that goes into the latency figures.
    fn latency(&mut self, _: Kind, _: u64) {}
    /// Some evidence is lacking, for this reason. `None` says that it is there again.
    fn missing(&mut self, _: Evidence, _: Option<&str>) {}
}

impl Listener for () {}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// How often the listener gets an interval, in nanoseconds.
    pub interval: Option<u64>,
    /// Only calls that end from here on are counted.
    pub from: Option<Time>,
    /// The analysis ends here.
    pub to: Option<Time>,
}

pub struct Analyzer {
    options: Options,
    /// Of the latest trace.
    start: Start,
    settings: Settings,
    end: Option<EndReason>,
    /// Whether `options.from` has been reached.
    counting: bool,
    /// The next moment at which the range or a log's step ends.
    alarm: Time,
    step_start: Time,
    step: Totals,
    spans: Spans,
    classifier: Classifier,
    ledger: Ledger,
    stopwatch: Stopwatch,
    latencies: Latencies,
    lag: Lag,
    devices: Devices,
    timeline: Timeline,
    last_call_end: Time,
    /// The call that the process was in at the last tick.
    in_call: Option<(CallInProgress, Activity)>,
    names: HashMap<Relation, RelationName>,
    lacks: Vec<(Evidence, String)>,
}

impl Analyzer {
    pub fn new(start: &Start, options: Options) -> Self {
        let mut analyzer = Self {
            options,
            start: start.clone(),
            settings: Settings::default(),
            end: None,
            counting: options.from.is_none_or(|from| from <= start.at),
            alarm: start.at,
            step_start: start.at,
            step: Totals::default(),
            spans: Spans::new(start.at, Settings::default(), None),
            classifier: Classifier::new(start.server.sizes),
            ledger: Ledger::default(),
            stopwatch: Stopwatch::default(),
            latencies: Latencies::default(),
            lag: Lag::new(start.server.sizes.wal_page_bytes),
            devices: Devices::default(),
            timeline: Timeline::default(),
            last_call_end: start.at,
            in_call: None,
            names: HashMap::default(),
            lacks: Vec::new(),
        };
        analyzer.stopwatch.restart(start.at, start.server.major);
        analyzer
    }

    /// Breaks once the end of the range is reached.
    #[inline(always)]
    pub fn observe(&mut self, observation: &Observation, listener: &mut impl Listener) -> ControlFlow<()> {
        // References are the most frequent by far, so they take the shortest way.
        let Observation::Reference(reference) = observation else {
            return self.observe_other(observation, listener);
        };
        self.classifier.reference(reference);
        ControlFlow::Continue(())
    }

    #[inline(never)]
    fn observe_other(&mut self, observation: &Observation, listener: &mut impl Listener) -> ControlFlow<()> {
        match observation {
            Observation::Reference(_) => {}
            Observation::Call(call) => {
                if call.end() >= self.alarm {
                    let Call { start: since, syscall, object, wait_event, .. } = *call;
                    self.reach(
                        call.end(),
                        Some(CallInProgress { since, syscall, object, wait_event }),
                        listener,
                    )?;
                }
                self.call(call, listener);
            }
            Observation::ReceiverCall(call) => {
                let kind = if call.sync { Kind::WalreceiverFlush } else { Kind::WalreceiverWrite };
                self.latencies.record(kind, call.nanos);
                listener.latency(kind, call.nanos);
            }
            Observation::Fact(fact) => self.fact(fact, listener)?,
        }
        ControlFlow::Continue(())
    }

    /// The trace is about to end: its last interval will be the one that the end closes.
    pub fn wind_up(&mut self) {
        self.spans.interval_due = Some(Time(u64::MAX));
    }

    /// Those of the busiest relations that have no name. `None` if no relation has been seen.
    pub fn unnamed(&self, most: usize) -> Option<Vec<Relation>> {
        let ranked = Some(self.ledger.ranked()).filter(|ranked| !ranked.is_empty())?;
        let busiest = ranked.into_iter().take(most).map(|entry| entry.relation);
        let lately = self.ledger.busy_lately().into_iter().take(10);
        Some(lately.chain(busiest).filter(|relation| !self.names.contains_key(relation)).collect())
    }

    fn fact(&mut self, fact: &Fact, listener: &mut impl Listener) -> ControlFlow<()> {
        match fact {
            Fact::Start(start) => self.resume(start, listener)?,
            Fact::Settings { at, settings } if *settings != self.settings => {
                self.reach(*at, None, listener)?;
                self.configure(*at, settings, listener);
            }
            Fact::Settings { .. } => {}
            Fact::Storage(storage) => self.devices.describe(storage, self.start.server.sizes.block_bytes),
            Fact::Missing { evidence, reason } => {
                self.lack(*evidence, reason.as_ref());
                listener.missing(*evidence, reason.as_deref());
            }
            Fact::Name(name) if self.names.len() < MOST_RELATIONS => {
                self.names.insert(name.relation, name.clone());
            }
            Fact::Name(_) => {}
            Fact::WalStart { lsn } => self.classifier.restart_wal(Some(*lsn)),
            Fact::Gap(gap) => {
                self.reach(gap.at, None, listener)?;
                self.classifier.gap();
                let mut lost = Totals { lost_events: gap.events, ..Totals::default() };
                lost.blocks.calls = gap.prefetches.min(gap.events).min(u32::MAX.into());
                lost.blocks.classes[Class::Unknown as usize] = lost.blocks.calls;
                self.step += lost;
                if gap.events > 0 || !self.is_log() {
                    self.stopwatch.miss();
                }
                self.note_gap(gap, listener);
            }
            Fact::Tick(tick) => {
                let call = tick.call.filter(|call| call.since >= self.last_call_end);
                self.reach(tick.at, call, listener)?;
                self.classifier.tick(tick.at);
                self.close_step(tick.at, call, tick.sample.as_ref(), listener);
            }
            Fact::End { at, reason } => {
                self.reach(*at, None, listener)?;
                self.finish(*at, *reason, None, listener);
            }
        }
        self.take_decided(listener);
        ControlFlow::Continue(())
    }

    fn lack(&mut self, evidence: Evidence, reason: Option<&String>) {
        if evidence == Evidence::Wal && reason.is_some() {
            self.classifier.restart_wal(None);
        }
        // The reason for a spell without these stays, because it explains the calls that it left unknown.
        let lasting = matches!(evidence, Evidence::Wal | Evidence::Descriptors | Evidence::Input);
        self.lacks.retain(|(what, why)| *what != evidence || lasting && Some(why) != reason);
        if let Some(reason) = reason.filter(|_| !lasting || self.lacks.len() < MOST_LACKS) {
            self.lacks.push((evidence, reason.clone()));
        }
    }

    fn lacking(&self, evidence: Evidence) -> bool {
        self.lacks.iter().any(|(what, _)| *what == evidence)
    }

    fn is_log(&self) -> bool {
        self.start.source != Source::Ebpf
    }
}
