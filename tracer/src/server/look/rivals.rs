//! Tells which of the host's processes compete with one that is short of a CPU or a disk.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use evidence::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::server::cgroup::{Cgroup, Direction, Limit, Lineage};
use crate::server::mounts::{self, Mount, View};
use crate::server::process::{self, Process};
use crate::server::quotas::counter;
use crate::server::storage::{numbers_under, whole_disk};

/// Bounds the descriptors of one process that are looked at.
const MOST_DESCRIPTORS: usize = 256;
/// No disk reaches so many operations or bytes a second, so such a limit holds nothing back.
const BEYOND_REACH: (u64, u64) = (5_000_000, 50 << 30);

/// Who waits, and for what.
pub(in crate::server) struct Shortage {
    /// The process that waits most for a CPU,
    pub of_cpu: Arc<Process>,
    /// and for a disk.
    pub of_disk: Arc<Process>,
    pub on_the_way: Vec<Pid>,
    pub postmaster: Pid,
    /// The `major:minor` of the server's file systems and disks.
    pub devices: Vec<String>,
}

impl Shortage {
    /// The cgroups above the process that lacks a CPU, each with how often its quota has run out.
    pub(super) fn quotas(&self, views: &[View]) -> Vec<(Cgroup, u64)> {
        let with_count = |cgroup: Cgroup| {
            let periods = counter(&cgroup.text("cpu.stat"), "nr_throttled").unwrap_or(0);
            (cgroup, periods)
        };
        lineage(&self.of_cpu, "cpu", views).cgroups.into_iter().map(with_count).collect()
    }

    /// Whether a process runs on the CPUs of the one that lacks them. `processor` is where it last ran, if that tells.
    pub(super) fn shares_cpus(&self, pid: Pid, processor: Option<usize>) -> bool {
        let allowed = |pid| sched_getaffinity(Some(process::raw(pid)?)).ok();
        // The call fails on a host with more CPUs than a set holds.
        let Some(ours) = allowed(self.of_cpu.pid) else { return true };
        match processor {
            Some(cpu) => cpu < CpuSet::MAX_CPU && ours.is_set(cpu),
            None => allowed(pid)
                .is_some_and(|theirs| (0..CpuSet::MAX_CPU).any(|cpu| ours.is_set(cpu) && theirs.is_set(cpu))),
        }
    }

    /// The processes under the nearest limit on the server's disks, if there is one: for reads, and for writes.
    pub(super) fn under_disk_limits(&self, views: &[View]) -> [Option<HashSet<Pid>>; 2] {
        let lineage = lineage(&self.of_disk, "blkio", views);
        let binds = |limit: &Limit| {
            let is_low = limit.iops.is_some_and(|it| it < BEYOND_REACH.0)
                || limit.bytes.is_some_and(|it| it < BEYOND_REACH.1);
            is_low && self.devices.contains(&limit.device)
        };
        let nearest = |direction| Some(lineage.limits(direction).iter().find(|it| binds(&it.0))?.1.members());
        [Direction::Read, Direction::Write].map(nearest)
    }

    /// Whether a process has a file open on one of the server's devices, or the device itself. It goes by the mount of
    /// each: a `stat` could wait for ever on a file system that is none of our business.
    pub(super) fn uses_disk(&self, process: &Process, views: &[View]) -> bool {
        let is_ours =
            |device: PathBuf| numbers_under(whole_disk(&device)).iter().any(|it| self.devices.contains(it));
        let open = process.first_descriptors(MOST_DESCRIPTORS).unwrap_or_default();
        let mut raw = open.iter().filter_map(|(_, link)| link.strip_prefix("/dev").ok());
        // Standard error often leads to a log, which says nothing of where the rest goes.
        let files = open.iter().filter(|(descriptor, link)| *descriptor != 2 && link.is_absolute());
        let ids: HashSet<u64> =
            files.filter_map(|(it, _)| process.descriptor_info(*it, "mnt_id", 10)).collect();
        let mounts = mounts::of(process);
        let mut used =
            mounts.iter().filter(|mount| ids.contains(&mount.id)).map(|mount| beneath(mount, views));
        raw.any(|name| is_ours(Path::new("/sys/class/block").join(name)))
            || used.any(|it| {
                self.devices.contains(&it.device) || is_ours(Path::new("/sys/dev/block").join(&it.device))
            })
    }
}

fn lineage(process: &Process, controller: &str, views: &[View]) -> Lineage {
    Lineage::of(process.pid, &process.text("cgroup").unwrap_or_default(), controller, views)
}

/// For a container's overlay, the host's mount that has its writable layer.
fn beneath<'a>(mount: &'a Mount, views: &'a [View]) -> &'a Mount {
    let holder = mount.upper_layer().zip(views.last()).and_then(|(layer, (mounts, _))| {
        let above = mounts.iter().filter(|it| Path::new(layer).starts_with(&it.point));
        above.max_by_key(|it| it.point.as_os_str().len())
    });
    holder.unwrap_or(mount)
}
