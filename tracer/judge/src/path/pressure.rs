//! Follows how hard the server's cgroup presses on its CPU time and its memory.

use std::collections::VecDeque;

use evidence::units::share;
use evidence::{CpuQuota, MemoryLimit, SECOND, Sample, Time};

use crate::signs::MemorySigns;
use crate::totals::Totals;

/// The quota is judged on this much time,
const CPU_WINDOW: u64 = 3 * SECOND;
/// and memory on this much, because it is reclaimed in bursts.
pub(crate) const MEMORY_WINDOW: u64 = 10 * SECOND;
/// A cgroup that uses this share of its limit has to give up pages for new ones.
const NEARLY_FULL: f64 = 0.85;
/// The kernel counts for the whole cgroup. From this share of replay's reads on, that is more than others' noise.
const OWN: f64 = 0.25;
/// Fewer disk reads than this show no pattern.
const SOME_READS: u64 = 128;

#[derive(Default)]
pub(crate) struct Pressure {
    cpu: VecDeque<(Time, CpuQuota)>,
    memory: VecDeque<(Time, MemoryLimit)>,
}

impl Pressure {
    pub(crate) fn follow(&mut self, at: Time, sample: &Sample) {
        let (cores, bytes) =
            (sample.cpu_quota.map(|it| it.millicores), sample.memory_limit.map(|it| it.limit_bytes));
        self.cpu.retain(|(then, it)| at.since(*then) <= CPU_WINDOW && cores == Some(it.millicores));
        self.cpu.extend(sample.cpu_quota.map(|quota| (at, quota)));
        self.memory.retain(|(then, it)| at.since(*then) <= MEMORY_WINDOW && bytes == Some(it.limit_bytes));
        self.memory.extend(sample.memory_limit.map(|limit| (at, limit)));
    }

    pub(crate) fn quota(&self) -> Option<(f64, f64)> {
        let ((then, before), (now, after)) = (self.cpu.front()?, self.cpu.back()?);
        let throttled = after.throttled_periods.saturating_sub(before.throttled_periods);
        Some((
            after.millicores as f64 / 1000.0,
            share(throttled.saturating_mul(after.period_nanos), now.since(*then))?,
        ))
    }

    /// `recent` is of the last [`MEMORY_WINDOW`]. The kernel's count also knows the blocks from before the trace.
    pub(crate) fn memory(&self, recent: &Totals, block_bytes: u32) -> Option<MemorySigns> {
        let sampled = recent.sampled_bytes.unwrap_or(0);
        let reads = recent.blocks.disk_reads.saturating_add(sampled / u64::from(block_bytes));
        let ((_, before), (_, after)) = (self.memory.front()?, self.memory.back()?);
        let is_full =
            |(_, it): &(Time, MemoryLimit)| share(it.used_bytes, it.limit_bytes) >= Some(NEARLY_FULL);
        let refaults =
            after.refault_bytes.zip(before.refault_bytes).map(|(now, then)| now.saturating_sub(then));
        let by_kernel = refaults
            .and_then(|bytes| share(bytes, recent.blocks.disk_bytes.saturating_add(sampled)))
            .filter(|&it| it >= OWN);
        let reread_share = by_kernel.unwrap_or(0.0).max(share(recent.rereads, reads)?);
        (self.memory.iter().any(is_full) && reads >= SOME_READS)
            .then_some(MemorySigns { limit_bytes: after.limit_bytes, reread_share })
    }
}
