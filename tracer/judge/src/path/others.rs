//! Tells how much of a cgroup's limit on reads goes to others than replay: to queries, to a backup, or to any process
//! that shares the cgroup.

use evidence::Load;
use evidence::units::share;

/// What was read this long ago counts about a third.
const MEMORY_SECONDS: f64 = 2.0;
/// The kernel lets the reads of a tenth of a second through at once, so a shorter time shows no rate.
const LEAST_SECONDS: f64 = 0.3;

#[derive(Default)]
pub(super) struct Others {
    /// The cgroup's counters after the last step.
    counters: Option<Load>,
    /// Fading sums of the time, of the time that the limit allows for all its reads,
    seconds: f64,
    allowed: f64,
    /// and of their bytes and replay's own. Without probes, only the bytes of those are measured.
    bytes: [u64; 2],
}

impl Others {
    /// What the cgroup has read since the last call.
    pub(super) fn advance(&mut self, counters: Option<Load>) -> Option<Load> {
        Some(counters?.since(std::mem::replace(&mut self.counters, counters)?))
    }

    pub(super) fn add(&mut self, seconds: f64, allowed: f64, bytes: [u64; 2]) {
        let kept = (-seconds / MEMORY_SECONDS).exp();
        (self.seconds, self.allowed) = (self.seconds * kept + seconds, self.allowed * kept + allowed);
        self.bytes = [0, 1].map(|at| bytes[at].saturating_add((self.bytes[at] as f64 * kept) as u64));
    }

    pub(super) fn share(&self) -> f64 {
        let [all, own] = self.bytes;
        let theirs = share(all.saturating_sub(own), all).unwrap_or(0.0);
        theirs * (self.allowed / self.seconds.max(LEAST_SECONDS)).min(1.0)
    }
}
