//! Sums up the latest steps. That is asked for many times in each step, so parts of the sums are kept.

use std::collections::VecDeque;

use crate::totals::Totals;

/// Bounds the steps kept, whatever their length.
const MOST_STEPS: usize = 128;
/// The kept sums are made anew after so many steps.
const RENEW_AFTER: usize = 7;

#[derive(Default)]
pub(crate) struct Recent {
    /// The latest first.
    steps: VecDeque<Totals>,
    lengths: VecDeque<u64>,
    /// The sum of so many of the latest steps.
    fresh: (usize, Totals),
    /// The sums of the one, two and more steps before those.
    earlier: Vec<Totals>,
}

impl Recent {
    /// Sums of more than `longest` nanoseconds are slow.
    pub(crate) fn add(&mut self, step: &Totals, longest: u64) {
        self.steps.truncate(MOST_STEPS - 1);
        self.lengths.truncate(MOST_STEPS - 1);
        self.steps.push_front(*step);
        self.lengths.push_front(step.nanos);
        self.fresh.0 += 1;
        self.fresh.1 += step;
        if self.fresh.0 == RENEW_AFTER {
            let (count, mut sum) = (self.count(longest), Totals::default());
            self.fresh = Default::default();
            self.earlier.clear();
            for step in self.steps.range(..count) {
                sum += step;
                self.earlier.push(sum);
            }
        }
    }

    /// How many of the latest steps together last `nanos`, and any time at all.
    fn count(&self, nanos: u64) -> usize {
        let mut sum = 0u64;
        let is_enough = |length: &u64| {
            sum = sum.saturating_add(*length);
            sum >= nanos.max(1)
        };
        self.lengths.iter().position(is_enough).map_or(self.lengths.len(), |last| last + 1)
    }

    pub(crate) fn sum(&self, nanos: u64) -> Totals {
        let count = self.count(nanos);
        let kept = count.checked_sub(self.fresh.0 + 1).and_then(|at| self.earlier.get(at));
        let (mut sum, done) =
            if count >= self.fresh.0 { (self.fresh.1, self.fresh.0) } else { Default::default() };
        match kept {
            Some(earlier) => sum += earlier,
            None => self.steps.range(done..count).for_each(|step| sum += step),
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(xtask::seeded(64))]

        #[test]
        fn a_sum_is_that_of_its_steps(steps in prop::collection::vec((0..9u64, any::<Option<u8>>()), 0..200), nanos in 0..700u64) {
            let steps = Vec::from_iter(steps.iter().map(|&(nanos, bytes)| Totals { nanos, replayed_bytes: bytes.map(u64::from), ..Totals::default() }));
            let (mut recent, mut plain) = (Recent::default(), Totals::default());
            steps.iter().for_each(|step| recent.add(step, 100));
            for step in steps.iter().rev().take(MOST_STEPS) {
                if plain.nanos < nanos.max(1) {
                    plain += step;
                }
            }
            let sum = recent.sum(nanos);
            prop_assert_eq!((sum.nanos, sum.replayed_bytes), (plain.nanos, plain.replayed_bytes));
        }
    }
}
