//! Measures what each of the host's processes takes of the CPU and the disk between two looks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evidence::{Pid, Taker, Usage};
use procfs_core::process::Io;
use rustix::time::{ClockId, clock_gettime};

use super::Shortage;
use crate::server::cgroup::Cgroup;
use crate::server::counters::reread_as;
use crate::server::mounts::View;
use crate::server::neighbours;
use crate::server::process::{self, Process, Stat, nanos_of_ticks};

/// A reading is followed by a rest of so many times its CPU time. That bounds the cost on a host with many processes.
const REST: u32 = 20;
/// A reading that is this much older than its rest belongs to an earlier shortage.
const STALE: Duration = Duration::from_secs(5);
/// Bounds the processes that are named for each resource, besides those on the way,
const MOST_TAKERS: usize = 4;
/// and those outside the server whose files are looked at.
const MOST_EXAMINED: usize = 16;
/// Bounds how far up the ancestors of a process that has ended are followed.
const GENERATIONS: usize = 16;

pub(super) struct Meter {
    views: Arc<[View]>,
    last: Option<Reading>,
    rest: Duration,
    /// Those outside the server that have been seen to use its disk. Each may be between two files next time.
    disk_users: HashSet<Pid>,
}

type Totals = HashMap<Pid, Total>;

struct Reading {
    at: Instant,
    totals: Totals,
    quotas: Vec<(Cgroup, u64)>,
}

/// What a process has taken since it began, together with the children that it has waited for.
struct Total {
    stat: Stat,
    /// Nanoseconds on a CPU, bytes read, and bytes written.
    amounts: [u64; 3],
}

impl Total {
    fn of(pid: Pid) -> Option<(Pid, Self)> {
        let process = Process::open(pid).ok()?;
        let io = process.file("io").ok().as_ref().and_then(reread_as::<Io>);
        let stat = process.stat().ok()?;
        let cpu_nanos = nanos_of_ticks(stat.user + stat.kernel + stat.children);
        let (read, written) = io.map_or((0, 0), |io| (io.read_bytes, io.write_bytes));
        Some((pid, Self { stat, amounts: [cpu_nanos, read, written] }))
    }
}

impl Meter {
    pub(super) fn new(views: Arc<[View]>) -> Self {
        Self { views, last: None, rest: Duration::ZERO, disk_users: HashSet::new() }
    }

    /// What was taken since the last reading. `None` for the first of a shortage.
    pub(super) fn measure(&mut self, shortage: &Shortage) -> Option<Usage> {
        if self.last.as_ref().is_some_and(|last| last.at.elapsed() < self.rest) {
            return None;
        }
        let spent = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let (began, at) = (spent(), Instant::now());
        let totals = process::pids().into_iter().filter_map(|(pid, _)| Total::of(pid)).collect();
        let mut now = Reading { at, totals, quotas: shortage.quotas(&self.views) };
        let last = self.last.take().filter(|last| at - last.at < self.rest + STALE);
        let usage = last.map(|last| self.between(&last, &mut now, shortage));
        (self.last, self.rest) = (Some(now), spent().saturating_sub(began) * REST);
        usage
    }

    fn between(&mut self, last: &Reading, now: &mut Reading, shortage: &Shortage) -> Usage {
        // Where only reads or only writes have a limit, the others take nothing from it.
        let limits = shortage.under_disk_limits(&self.views);
        let counts =
            |pid, way: usize| limits[way].as_ref().map_or(limits[1 - way].is_none(), |it| it.contains(&pid));
        let sum = |(pid, [nanos, read, written]): (Pid, [u64; 3])| {
            (pid, nanos, read * u64::from(counts(pid, 0)) + written * u64::from(counts(pid, 1)))
        };
        let mut taken = Vec::from_iter(taken_between(&last.totals, &mut now.totals).map(sum));
        let ran_out = now.quotas.iter().zip(&last.quotas).find(|(now, last)| now.1 > last.1);
        let under_quota = ran_out.map(|((cgroup, _), _)| cgroup.members());
        self.disk_users.retain(|pid| now.totals.contains_key(pid));
        let mut examined = 0;
        taken.sort_by_key(|&(_, _, bytes)| Reverse(bytes));
        for (pid, nanos, bytes) in &mut taken {
            let stat = &now.totals[pid].stat;
            // The children of a process that has waited for some may have run anywhere.
            let processor = stat
                .processor
                .filter(|_| last.totals.get(pid).is_none_or(|it| it.stat.children == stat.children));
            if !under_quota
                .as_ref()
                .map_or_else(|| shortage.shares_cpus(*pid, processor), |it| it.contains(pid))
            {
                *nanos = 0;
            }
            let is_server = [*pid, stat.parent].contains(&shortage.postmaster);
            examined += usize::from(*bytes > 0 && !is_server);
            if *bytes > 0 && !is_server && (examined > MOST_EXAMINED || !self.uses_disk(*pid, shortage)) {
                *bytes = 0;
            }
        }
        let mut named = BTreeMap::new();
        for by_disk in [false, true] {
            let amount = |&(_, nanos, bytes): &(Pid, u64, u64)| if by_disk { bytes } else { nanos };
            taken.sort_by_key(|it| Reverse(amount(it)));
            let ranked = taken.iter().filter(|it| amount(it) > 0).enumerate();
            let kept = ranked.filter(|(rank, it)| *rank < MOST_TAKERS || shortage.on_the_way.contains(&it.0));
            named.extend(kept.map(|(_, &(pid, nanos, bytes))| (pid, (nanos, bytes))));
        }
        let taker = |(pid, (cpu_nanos, disk_bytes))| {
            let process = neighbours::describe(&Process::open(pid).ok()?, shortage.postmaster)?;
            Some(Taker { process, cpu_nanos, disk_bytes })
        };
        Usage {
            nanos: (now.at - last.at).as_nanos() as u64,
            takers: named.into_iter().filter_map(taker).collect(),
            cpu_nanos: taken.iter().map(|it| it.1).sum(),
            disk_bytes: taken.iter().map(|it| it.2).sum(),
        }
    }

    /// A script has no file open itself, so its children of the moment count for it.
    fn uses_disk(&mut self, pid: Pid, shortage: &Shortage) -> bool {
        let Ok(process) = Process::open(pid) else { return false };
        let children = process.text(&format!("task/{pid}/children")).unwrap_or_default();
        let children = children.split_whitespace().filter_map(|it| Process::open(Pid(it.parse().ok()?)).ok());
        let mut family = [process].into_iter().chain(children).take(MOST_EXAMINED);
        if !self.disk_users.contains(&pid) && family.any(|it| shortage.uses_disk(&it, &self.views)) {
            self.disk_users.insert(pid);
        }
        self.disk_users.contains(&pid)
    }
}

/// The CPU time and the bytes of each process that took any. When a process ends, the kernel adds all that it ever took
/// to its parent's totals. That is how those that live shorter than a look count, but the part from before is taken off.
fn taken_between(last: &Totals, now: &mut Totals) -> impl Iterator<Item = (Pid, [u64; 3])> {
    let lives =
        |pid: &Pid| last.get(pid).zip(now.get(pid)).is_some_and(|(a, b)| a.stat.began == b.stat.began);
    let (mut before, mut heirs) = (HashMap::<Pid, [u64; 3]>::new(), HashSet::new());
    for (pid, total) in last {
        let line = std::iter::successors(Some(*pid), |pid| Some(last.get(pid)?.stat.parent));
        let Some(heir) = line.take(GENERATIONS).find(lives) else { continue };
        before.entry(heir).or_default().iter_mut().zip(total.amounts).for_each(|(sum, part)| *sum += part);
        heirs.extend((heir != *pid).then_some(heir));
    }
    // A child may have ended after its parent was read.
    now.extend(heirs.into_iter().filter_map(Total::of));
    let taken = now.iter().map(move |(pid, total)| {
        let before = before.get(pid).copied().unwrap_or_default();
        (*pid, std::array::from_fn(|index| total.amounts[index].saturating_sub(before[index])))
    });
    taken.filter(|(_, amounts)| *amounts != [0; 3])
}
