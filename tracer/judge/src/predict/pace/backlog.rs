//! The reads that wait for a disk with a limit, and the WAL that waits behind them.

use std::collections::VecDeque;

use evidence::units::seconds;

use super::{Point, between};
use crate::predict::Backlog;
use crate::predict::variants::Variant;

/// Bounds the steps that are remembered while a backlog lasts. With more, every second one is dropped.
const STEPS: usize = 1024;

#[derive(Clone)]
pub(super) struct Queue {
    variant: Variant,
    iops: f64,
    waiting: f64,
    /// The reads and the bytes of WAL up to the end of each step, from the last that replay has passed.
    steps: VecDeque<(u64, u64)>,
    pub backlog: Backlog,
}

impl Queue {
    pub(super) fn new(variant: Variant, iops: u32) -> Self {
        Self {
            variant,
            iops: iops.max(1).into(),
            waiting: 0.0,
            steps: [(0, 0)].into(),
            backlog: Backlog::default(),
        }
    }

    /// Returns how many seconds replay is behind at the end of the step.
    pub(super) fn step(&mut self, from: Point, to: Point) -> f64 {
        let (reads, bytes) = (to.totals.reads[self.variant], to.totals.wal_bytes);
        let added = reads.saturating_sub(from.totals.reads[self.variant]) as f64;
        self.waiting = (self.waiting + added - self.iops * seconds(to.time.since(from.time))).max(0.0);
        if self.steps.len() == STEPS {
            self.steps = self.steps.iter().copied().step_by(2).collect();
        }
        self.steps.push_back((reads, bytes));
        let done = reads.saturating_sub(self.waiting as u64);
        while self.steps.get(1).is_some_and(|&(reads, _)| reads <= done) {
            self.steps.pop_front();
        }
        let (passed, next) = (self.steps[0], self.steps.get(1).copied().unwrap_or(self.steps[0]));
        let replayed =
            between(passed.1, next.1, done.saturating_sub(passed.0), next.0.saturating_sub(passed.0));

        let (backlog, behind) = (&mut self.backlog, self.waiting / self.iops);
        if behind > backlog.seconds {
            (backlog.seconds, backlog.at) = (behind, to.time);
        }
        backlog.bytes = backlog.bytes.max(bytes.saturating_sub(replayed));
        (backlog.seconds_at_end, backlog.disk_seconds) = (behind, reads as f64 / self.iops);
        behind
    }
}
