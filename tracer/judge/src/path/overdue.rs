//! Measures how long WAL has been waiting between two places on its path.

use std::collections::VecDeque;

use evidence::units::seconds;
use evidence::{Lsn, Time};

/// Bounds the moments kept. Beyond it every other one goes, which makes a long wait coarser.
const MOST_MARKS: usize = 512;

#[derive(Default)]
pub(crate) struct Overdue {
    /// When the first place was seen to reach each position that the second has not.
    marks: VecDeque<(Time, Lsn)>,
}

impl Overdue {
    pub(crate) fn follow(&mut self, at: Time, positions: Option<(Lsn, Lsn)>) {
        let Some((first, second)) = positions else { return self.marks.clear() };
        if self.marks.back().is_none_or(|(_, last)| first > *last) {
            self.marks.push_back((at, first));
        }
        self.marks.retain(|(_, mark)| *mark > second && *mark <= first);
        if self.marks.len() > MOST_MARKS {
            self.marks = self.marks.iter().copied().step_by(2).collect();
        }
    }

    /// In how many steps WAL has come since the oldest.
    pub(crate) fn arrivals(&self) -> usize {
        self.marks.len()
    }

    /// The oldest has waited at least this long.
    pub(crate) fn seconds(&self, at: Time) -> f64 {
        self.marks.front().map_or(0.0, |(since, _)| seconds(at.since(*since)))
    }
}
