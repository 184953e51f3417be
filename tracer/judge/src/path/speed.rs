//! Estimates how fast replay will go on, from how fast it went while it was busy.

use std::collections::VecDeque;

use evidence::SECOND;
use evidence::units::per_second;

use crate::totals::Totals;

/// The estimate rests on this much of the latest busy time. Longer is smoother, and slower to follow a drift.
const SMOOTHING: u64 = 10 * SECOND;
/// Bounds the steps kept for that on a standby that is seldom busy.
const MOST_STEPS: usize = 80;
/// A speed replaces the one before if it is slower by this factor,
const SLOWER: f64 = 2.0;
/// or faster by this one, which is more because a burst makes up for each stall,
const FASTER: f64 = 4.0;
/// for this long.
const SETTLED: u64 = 3 * SECOND / 2;

#[derive(Clone, Copy, Default)]
struct Work {
    nanos: u64,
    bytes: u64,
}

impl Work {
    fn plus(self, other: &Self) -> Self {
        Self { nanos: self.nanos + other.nanos, bytes: self.bytes.saturating_add(other.bytes) }
    }

    fn rate(self) -> f64 {
        self.bytes as f64 / self.nanos.max(1) as f64
    }
}

#[derive(Default)]
pub(crate) struct Speed {
    steps: VecDeque<Work>,
}

impl Speed {
    /// Replay was `busy` for so many nanoseconds of the step.
    pub(crate) fn learn(&mut self, step: &Totals, busy: u64) {
        let work = Work { nanos: busy.min(SMOOTHING), bytes: step.replayed_bytes.unwrap_or(0) };
        if work.nanos == 0 || work.bytes == 0 && work.nanos < step.nanos / 2 {
            return;
        }
        self.steps.push_back(work);
        self.steps.drain(..self.first_that_counts());
    }

    pub(crate) fn bytes_per_second(&self) -> Option<f64> {
        let Work { nanos, bytes } = self.sum();
        per_second(bytes, nanos)
    }

    fn sum(&self) -> Work {
        self.steps.iter().fold(Work::default(), Work::plus)
    }

    /// Goes back from the latest step until it has enough, or meets a leap.
    fn first_that_counts(&self) -> usize {
        let (all, mut later, mut stalls) = (self.sum(), Work::default(), 0);
        for (count, (index, step)) in self.steps.iter().enumerate().rev().enumerate() {
            let earlier = Work { nanos: all.nanos - later.nanos, bytes: all.bytes - later.bytes };
            // Replay that goes in fits and starts has no new speed: its mean is the best guess.
            let settled = later.nanos >= SETTLED && stalls <= count / 4;
            let slowed = || step.rate().min(earlier.rate()) > SLOWER * later.rate();
            let quickened = || FASTER * step.rate().max(earlier.rate()) < later.rate();
            if later.nanos >= SMOOTHING || count == MOST_STEPS || settled && (slowed() || quickened()) {
                return index + 1;
            }
            later = later.plus(step);
            stalls += usize::from(step.bytes == 0);
        }
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The estimate after steps of a quarter second, each with so many bytes.
    fn estimate(steps: &[&[u64]]) -> f64 {
        let mut speed = Speed::default();
        for &bytes in &steps.concat() {
            let step = Totals { nanos: SECOND / 4, replayed_bytes: Some(bytes), ..Totals::default() };
            speed.learn(&step, step.nanos);
        }
        speed.bytes_per_second().unwrap()
    }

    #[test]
    fn a_new_speed_replaces_the_old_once_it_has_settled() {
        assert_eq!(estimate(&[&[9000, 4000], &[100; 6]]), 400.0);
        assert_eq!(estimate(&[&[100; 30], &[900; 6]]), 3600.0);
    }

    #[test]
    fn noise_and_fits_and_starts_are_smoothed() {
        assert_eq!(estimate(&[&[80, 120].repeat(50)]), 400.0);
        assert_eq!(estimate(&[&[100; 6], &[100, 0, 0, 0, 400, 100, 100, 100]]), 400.0);
        assert_eq!(estimate(&[&[1000, 0, 0, 0, 0, 0, 0, 0, 0, 0].repeat(9)]), 400.0);
    }
}
