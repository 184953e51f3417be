//! Follows one server on a thread of its own, where a starved disk delays nothing else.

use std::time::{Duration, Instant};

use evidence::{Fact, Observation};
use judge::{Analyzer, Listener};
use report::Report;

use super::feed::{Message, Messages};
use super::observer::Observer;
use super::probing::Mode;
use crate::names::Lookup;
use crate::output::say;
use crate::recorder::Recorder;
use crate::sql::PrimaryEnd;

/// How many of the busiest relations get a name.
const NAMED_RELATIONS: usize = 1000;
/// Ranking the relations costs more than a tick should, so it is done on every so many.
const NAMING_TICKS: u64 = 4;
/// How long the summary waits for names that are on their way.
const NAMING_GRACE: Duration = Duration::from_millis(250);

/// Hears of a live trace's results.
pub(crate) trait Audience: Listener + Send + 'static {
    /// The trace has begun, with this state. `names` says how names are looked up.
    fn begin(&mut self, _opening: &Report, _mode: Mode, _names: Option<&str>) {}
    /// All that is known for now has been said.
    fn flush(&mut self) {}
}

/// Where observations go.
struct Sink<A> {
    analyzer: Analyzer,
    recorder: Option<Recorder>,
    audience: A,
    primary: Option<PrimaryEnd>,
    /// Whether a fact may have brought up a relation.
    sighted: bool,
}

impl<A: Audience> Sink<A> {
    #[inline]
    fn emit(&mut self, observation: &Observation) {
        if let Some(recorder) = &mut self.recorder {
            recorder.write(observation);
        }
        if let Observation::Fact(fact) = observation {
            self.follow_state(fact);
        }
        // A live analysis has no range to end.
        let _ = self.analyzer.observe(observation, &mut self.audience);
    }

    #[cold]
    fn follow_state(&mut self, fact: &Fact) {
        match fact {
            Fact::Predicted(predicted) => self.sighted |= predicted.relation.is_some(),
            Fact::Tick(tick) => {
                self.sighted |= tick.sample.iter().flat_map(|it| &it.look).any(|look| look.ahead.bytes > 0);
                self.primary.iter().zip(&tick.sample).for_each(|(primary, sample)| primary.follow(sample));
            }
            _ => {}
        }
    }
}

pub(super) struct Worker<A> {
    observer: Observer,
    sink: Sink<A>,
    lookup: Lookup,
}

impl<A: Audience> Worker<A> {
    pub(super) fn open(
        mut observer: Observer,
        interval: u64,
        mut recorder: Option<Recorder>,
        (lookup, primary): (Lookup, Option<PrimaryEnd>),
        audience: A,
    ) -> Self {
        let start = observer.start();
        let analyzer =
            Analyzer::new(&start, judge::Options { interval: Some(interval), ..Default::default() });
        if let Some(recorder) = &mut recorder {
            recorder.write(&Fact::Start(start).into());
        }
        let mut sink = Sink { analyzer, recorder, audience, primary, sighted: false };
        observer.open(&mut |observation| sink.emit(observation));
        if let Some(opening) = sink.analyzer.findings().map(Report::of) {
            sink.audience.begin(&opening, observer.mode(), Some(Lookup::SOURCE));
        }
        Self { observer, sink, lookup }
    }

    /// Works until the trace ends. `None` if it was abandoned. The observer was made by `began`.
    pub(super) fn run(mut self, messages: &Messages, began: u64) -> Option<Report> {
        let (mut ticks, mut named_at, mut active) = (0u64, None::<u64>, false);
        loop {
            match messages.next()? {
                Message::Batch(batch) => {
                    self.observer.batch(&batch, &mut |observation| self.sink.emit(observation));
                    active = true;
                }
                Message::Words(words) => self.observer.hear(words),
                Message::Tick(mark) => {
                    self.take_names();
                    if let Some(lsn) = self.sink.primary.as_mut().and_then(PrimaryEnd::poll) {
                        self.sink.emit(&Fact::PrimaryEnd { at: self.observer.date(mark.stamp), lsn }.into());
                    }
                    self.observer.tick(&mark, &mut |observation| self.sink.emit(observation));
                    let cause = self.sink.analyzer.cause();
                    self.observer
                        .heed_gate(mark.stamp, cause, &mut |observation| self.sink.emit(observation));
                    (ticks, active) = (ticks + 1, active | std::mem::take(&mut self.sink.sighted));
                    if active && named_at.is_none_or(|then| ticks - then >= NAMING_TICKS) {
                        (named_at, active) = (self.want_names().then_some(ticks), false);
                    }
                    warn(self.sink.primary.as_mut().and_then(PrimaryEnd::warning));
                    warn(self.sink.recorder.as_mut().and_then(Recorder::warning));
                    self.sink.audience.flush();
                }
                Message::End(mut mark, reason) => {
                    // The tracer was stopped while it attached.
                    if mark.stamp < began {
                        (mark.stamp, mark.progress) = (began, None);
                    }
                    self.sink.analyzer.wind_up();
                    self.observer.tick(&mark, &mut |observation| self.sink.emit(observation));
                    self.await_names();
                    warn(self.sink.primary.as_mut().and_then(PrimaryEnd::warning));
                    self.sink.emit(&Fact::End { at: self.observer.date(mark.stamp), reason }.into());
                    self.sink.audience.flush();
                    // The recording's disk may stall, and our open files would keep the server's from being unmounted.
                    drop((self.observer, self.lookup));
                    warn(self.sink.recorder.and_then(Recorder::finish));
                    return self.sink.analyzer.findings().map(Report::of);
                }
            }
        }
    }

    /// Returns whether any relation has been seen.
    fn want_names(&mut self) -> bool {
        let unnamed = self.sink.analyzer.unnamed(NAMED_RELATIONS);
        unnamed.iter().flatten().for_each(|relation| self.lookup.want(*relation));
        unnamed.is_some()
    }

    fn take_names(&mut self) {
        for fact in self.lookup.poll() {
            self.sink.emit(&fact.into());
        }
    }

    fn await_names(&mut self) {
        self.want_names();
        self.lookup.refresh();
        let deadline = Instant::now() + NAMING_GRACE;
        self.take_names();
        while self.lookup.busy() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
            self.take_names();
        }
        if let Some(fact) = self.lookup.finish() {
            self.sink.emit(&fact.into());
        }
    }
}

fn warn(warning: Option<String>) {
    if let Some(warning) = warning {
        say(&format!("warning: {warning}"));
    }
}
