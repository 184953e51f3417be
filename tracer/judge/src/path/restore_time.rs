//! Measures how long `restore_command` takes for one segment.

use std::collections::VecDeque;

use evidence::units::seconds;

/// The mean is of this many of the latest runs.
const RUNS: usize = 16;

#[derive(Default)]
pub(crate) struct Restores {
    /// The last run, until a read of WAL shows that it was for a segment, and not for a timeline's history.
    latest: Option<u64>,
    runs: VecDeque<u64>,
}

impl Restores {
    pub(crate) fn ran(&mut self, nanos: u64) {
        self.latest = Some(nanos);
    }

    #[inline]
    pub(crate) fn read_wal(&mut self) {
        if let Some(nanos) = self.latest.take() {
            self.runs.truncate(RUNS - 1);
            self.runs.push_front(nanos);
        }
    }

    pub(crate) fn mean_seconds(&self) -> Option<f64> {
        (!self.runs.is_empty())
            .then(|| self.runs.iter().copied().map(seconds).sum::<f64>() / self.runs.len() as f64)
    }
}
