//! Measures how fast a position advances.

use std::collections::VecDeque;

use evidence::units::{per_second, seconds};
use evidence::{SECOND, Time};

/// Rates are of at most this much time, and of at least this much.
const WINDOW: [u64; 2] = [30 * SECOND, SECOND / 2];

#[derive(Default)]
pub(crate) struct Series {
    points: VecDeque<(Time, u64)>,
    /// When it last changed, or else was first seen.
    changed: Option<Time>,
}

impl Series {
    pub(crate) fn follow(&mut self, at: Time, value: Option<u64>) {
        let Some(value) = value else { return };
        if self.points.back().is_none_or(|(_, last)| *last != value) {
            self.changed = Some(at);
        }
        self.points.retain(|(then, _)| at.since(*then) <= WINDOW[0]);
        self.points.push_back((at, value));
    }

    /// In a second, over the last `nanos`. A value that falls has the rate 0.
    pub(crate) fn rate_in(&self, nanos: u64) -> Option<f64> {
        let (now, last) = self.points.back()?;
        let (then, first) = self.points.iter().find(|(then, _)| now.since(*then) <= nanos)?;
        per_second(last.saturating_sub(*first), now.since(*then)).filter(|_| now.since(*then) >= WINDOW[1])
    }

    pub(crate) fn rate(&self) -> Option<f64> {
        self.rate_in(WINDOW[0])
    }

    /// The lowest rate between two readings, over at least the last `nanos`.
    pub(crate) fn least_rate(&self, nanos: u64) -> Option<f64> {
        let (now, _) = self.points.back()?;
        let first = self.points.iter().rposition(|(then, _)| now.since(*then) >= nanos)?;
        let steps = self.points.range(first..).zip(self.points.range(first + 1..));
        steps
            .filter_map(|((then, before), (now, after))| {
                per_second(after.saturating_sub(*before), now.since(*then))
            })
            .reduce(f64::min)
    }

    /// For how many seconds it has been seen to stand.
    pub(crate) fn still(&self, at: Time) -> f64 {
        self.changed.map_or(0.0, |changed| seconds(at.since(changed)))
    }
}
