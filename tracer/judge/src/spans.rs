//! Adds finished steps to the spans that are reported on: the whole trace, its phases, and the latest seconds.

use evidence::{SECOND, Settings, Time};

use crate::findings::Forecast;
use crate::recent::Recent;
use crate::totals::{Counts, Totals};

/// How far back the verdict of a running trace looks.
pub(crate) const RECENT: u64 = 10 * SECOND;
/// Bounds the phases kept: the first, and the latest.
const MOST_PHASES: usize = 16;
/// A tick may come this early and still end an interval, and a shorter step does not show what replay is doing.
const JITTER: u64 = SECOND / 25;

#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    pub from: Time,
    pub to: Time,
    pub totals: Totals,
}

impl Span {
    fn at(from: Time) -> Self {
        Self { from, to: from, totals: Totals::default() }
    }
}

/// A span with the same settings throughout.
pub(crate) struct Phase {
    pub span: Span,
    pub settings: Settings,
    pub backlog_at_start: Option<u64>,
    /// The steps in which prefetch looked harmful. Hours of useful work must not hide them.
    pub harm: Totals,
}

/// A phase, and how things stood at its end.
pub(crate) struct PastPhase {
    pub phase: Phase,
    pub forecast: Forecast,
}

pub(crate) struct Spans {
    pub whole: Span,
    pub interval: Span,
    pub interval_due: Option<Time>,
    pub phase: Phase,
    pub past: Vec<PastPhase>,
    /// Decisions of this step on calls of the phase before.
    late: Counts,
    /// The latest steps of this phase.
    recent: Recent,
    /// The latest step of some length.
    pub latest: Totals,
    /// How long replay had been in one read when the last step ended.
    pub in_read_nanos: u64,
}

impl Spans {
    pub(crate) fn new(at: Time, settings: Settings, backlog: Option<u64>) -> Self {
        Self {
            whole: Span::at(at),
            interval: Span::at(at),
            interval_due: None,
            phase: Phase { span: Span::at(at), settings, backlog_at_start: backlog, harm: Totals::default() },
            past: Vec::new(),
            late: Counts::default(),
            recent: Recent::default(),
            latest: Totals::default(),
            in_read_nanos: 0,
        }
    }

    /// Where to count the decision on a call that ended `at`, if not in the current step.
    #[inline]
    pub(crate) fn late(&mut self, at: Time) -> Option<&mut Counts> {
        (at < self.phase.span.from && !self.past.is_empty()).then_some(&mut self.late)
    }

    pub(crate) fn add(&mut self, at: Time, step: &Totals, backlog: Option<u64>) {
        let late = std::mem::take(&mut self.late);
        for span in [&mut self.whole, &mut self.interval, &mut self.phase.span] {
            span.totals += step;
            span.to = at;
        }
        if let Some(past) = self.past.last_mut() {
            for span in [&mut self.whole, &mut self.interval, &mut past.phase.span] {
                span.totals.blocks += &late;
            }
        }
        if self.phase.span.totals.nanos == 0 {
            self.phase.backlog_at_start = backlog;
        }
        if step.nanos >= JITTER || self.latest.nanos < JITTER {
            self.latest = *step;
        }
        self.recent.add(step, RECENT);
    }

    /// The sum of the latest steps that together last `nanos`.
    pub(crate) fn recent(&self, nanos: u64) -> Totals {
        self.recent.sum(nanos.saturating_sub(JITTER))
    }

    pub(crate) fn interval_is_due(&mut self, now: Time, length: u64) -> bool {
        let due = self.interval_due.get_or_insert(self.interval.from.plus(length));
        let Some(overdue) = now.plus(JITTER).0.checked_sub(due.0).filter(|_| due.0 < u64::MAX) else {
            return false;
        };
        *due = due.plus((overdue / length + 1).saturating_mul(length));
        true
    }

    pub(crate) fn take_interval(&mut self) -> Span {
        let next = Span::at(self.interval.to);
        std::mem::replace(&mut self.interval, next)
    }

    pub(crate) fn begin_phase(&mut self, at: Time, settings: Settings, forecast: Forecast) {
        let next = Phase {
            span: Span::at(at),
            settings,
            backlog_at_start: forecast.backlog,
            harm: Totals::default(),
        };
        let phase = std::mem::replace(&mut self.phase, next);
        if self.past.len() + 1 == MOST_PHASES {
            self.past.remove(1);
        }
        self.past.push(PastPhase { phase, forecast });
        self.recent = Recent::default();
    }

    /// Goes on after a break in the trace.
    pub(crate) fn resume(&mut self, at: Time) {
        if self.whole.totals.nanos == 0 && self.past.is_empty() {
            (self.whole.from, self.phase.span.from) = (at, at);
        }
        (self.interval, self.interval_due, self.latest) = (Span::at(at), None, Totals::default());
        self.recent = Recent::default();
    }
}
