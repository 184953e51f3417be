//! Follows the limits that the server's cgroups put on its CPU time and its memory.

use std::fs::File;

use evidence::{CpuQuota, MemoryLimit};
use procfs_core::{FromRead, Meminfo};

use super::cgroup::Lineage;
use super::counters::reread;

/// cgroup v1 writes a number near 2^63 for no limit.
const UNLIMITED_BYTES: u64 = 1 << 60;

/// Each cgroup that has a limit, with its counters open.
#[derive(Default)]
pub(super) struct Quotas {
    cpu: Vec<(CpuQuota, File)>,
    /// The limit, the file with the usage, and `memory.stat`.
    memory: Vec<(u64, File, File)>,
}

impl Quotas {
    pub(super) fn of(cpu: &Lineage, memory: &Lineage) -> Self {
        let cpu_quotas = cpu.cgroups.iter().filter_map(|cgroup| {
            let quota = match cpu.version_1 {
                true => cgroup.text("cpu.cfs_quota_us") + &cgroup.text("cpu.cfs_period_us"),
                false => cgroup.text("cpu.max"),
            };
            parse_cpu_max(&quota).zip(cgroup.open("cpu.stat"))
        });
        let (limits, usage) = match memory.version_1 {
            true => (&["memory.limit_in_bytes"][..], "memory.usage_in_bytes"),
            false => (&["memory.max", "memory.high"][..], "memory.current"),
        };
        let memory_limits = memory.cgroups.iter().filter_map(|cgroup| {
            let limit = limits.iter().filter_map(|name| number(&cgroup.text(name))).min();
            Some((
                limit.filter(|&bytes| bytes < UNLIMITED_BYTES)?,
                cgroup.open(usage)?,
                cgroup.open("memory.stat")?,
            ))
        });
        Self { cpu: cpu_quotas.collect(), memory: memory_limits.collect() }
    }

    /// The one that has run out most often.
    pub(super) fn cpu(&self) -> Option<CpuQuota> {
        let read = |(quota, stat): &(CpuQuota, File)| {
            Some(CpuQuota {
                throttled_periods: reread(stat, |text| counter(text, "nr_throttled"))?,
                ..*quota
            })
        };
        self.cpu.iter().filter_map(read).max_by_key(|quota| quota.throttled_periods)
    }

    /// The one with the least room.
    pub(super) fn memory(&self) -> Option<MemoryLimit> {
        let used = self
            .memory
            .iter()
            .filter_map(|(limit, usage, stat)| Some((*limit, reread(usage, number)?, stat)));
        let (limit_bytes, used_bytes, stat) =
            used.min_by_key(|(limit, used, _)| limit.saturating_sub(*used))?;
        let names = ["total_workingset_refault_file", "workingset_refault_file", "workingset_refault"];
        let pages = reread(stat, |text| names.into_iter().find_map(|name| counter(text, name)));
        let refault_bytes = pages.map(|pages| pages.saturating_mul(rustix::param::page_size() as u64));
        Some(MemoryLimit { limit_bytes, used_bytes, refault_bytes })
    }

    /// How large the server's page cache can become, within the host's memory and each limit.
    pub(super) fn page_cache_bytes(&self) -> Option<u64> {
        let within = self.memory.iter().filter_map(|(limit, usage, stat)| {
            Some((limit + reread(stat, cached_bytes)?).saturating_sub(reread(usage, number)?))
        });
        within.chain(Meminfo::from_file("/proc/meminfo").ok().and_then(|it| it.mem_available)).min()
    }
}

/// Reads the quota and its period, in microseconds. `max` and -1 are no quota.
pub(super) fn parse_cpu_max(text: &str) -> Option<CpuQuota> {
    let mut numbers = text.split_whitespace().map(number);
    let (quota, period) = (numbers.next()??, numbers.next()??);
    Some(CpuQuota {
        millicores: quota.checked_mul(1000)?.checked_div(period)?,
        period_nanos: period.checked_mul(1000)?,
        throttled_periods: 0,
    })
}

/// The page cache in `memory.stat`, without shared memory. In cgroup v1, only the totals include the cgroups below.
fn cached_bytes(stat: &str) -> Option<u64> {
    let of = |name| counter(stat, &format!("total_{name}")).or(counter(stat, name));
    Some(of("active_file")? + of("inactive_file")?)
}

fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok()
}

pub(super) fn counter(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| number(line.strip_prefix(name)?.strip_prefix(' ')?))
}
