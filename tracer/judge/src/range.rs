//! Knows where the analysis is in time: in which step, and whether within the range that was asked for.

use evidence::{EndReason, SECOND, Time};

/// The length of a step for a source that has no ticks.
const OWN_STEP: u64 = SECOND / 4;

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// How often the listener gets an interval, in nanoseconds.
    pub interval: Option<u64>,
    /// Only calls that end from here on are counted.
    pub from: Option<Time>,
    /// The analysis ends here.
    pub to: Option<Time>,
}

/// A moment at which a step must end, although no tick says so.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Boundary {
    To,
    From,
    Step,
}

pub(crate) struct Range {
    pub options: Options,
    /// Whether `options.from` has been reached.
    pub counting: bool,
    pub step_start: Time,
    /// No boundary comes before this.
    pub alarm: Time,
    /// Why the latest trace ended, once it has.
    pub end: Option<EndReason>,
}

impl Range {
    pub(crate) fn new(options: Options, at: Time) -> Self {
        Self {
            options,
            counting: options.from.is_none_or(|from| from <= at),
            step_start: at,
            alarm: at,
            end: None,
        }
    }

    /// The first boundary, if it is no later than `now`.
    pub(crate) fn boundary(&mut self, now: Time, ticks: bool) -> Option<(Time, Boundary)> {
        // Steps lengthen across a leap in time, so that no timestamp can make the search long.
        let length = OWN_STEP.max(now.since(self.step_start) / 64);
        let boundaries = [
            (self.options.to, Boundary::To),
            (self.options.from.filter(|_| !self.counting), Boundary::From),
            ((!ticks).then(|| self.step_start.plus(length)), Boundary::Step),
        ];
        let first =
            boundaries.into_iter().filter_map(|(at, kind)| Some((at?, kind))).min_by_key(|(at, _)| *at);
        self.alarm = first.map_or(Time(u64::MAX), |(at, _)| at);
        first.filter(|(at, _)| *at <= now && at.0 < u64::MAX)
    }
}
