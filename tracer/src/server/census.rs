//! Tells which of the host's processes are postmasters and startup processes.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use evidence::Pid;

use super::files;
use super::memory::Memory;
use super::process::{self, Process};
use super::program::Program;
use super::root::Root;
use super::title::Role;

/// Whether each process, by pid and inode, is a startup process, once that can no longer change.
static SETTLED: Mutex<Option<HashMap<(Pid, u64), bool>>> = Mutex::new(None);

/// Whether we are in the initial pid namespace, whose inode the kernel fixes.
pub(crate) fn sees_every_pid() -> bool {
    rustix::fs::stat("/proc/self/ns/pid").is_ok_and(|it| it.st_ino == 0xEFFF_FFFC)
}

/// Every startup process on the host. A repeated call looks only at the processes that are new.
pub(crate) fn startup_processes() -> Vec<Pid> {
    let mut settled = SETTLED.lock().unwrap_or_else(PoisonError::into_inner);
    let before = settled.take().unwrap_or_default();
    let judge = |key: (Pid, u64)| {
        let judge_anew = || {
            let process = Process::open(key.0).ok()?;
            if has_postgres_name(&process)? { is_startup(&process) } else { Some(false) }
        };
        Some((key, before.get(&key).copied().or_else(judge_anew)?))
    };
    let now = settled.insert(process::pids().into_iter().filter_map(judge).collect());
    let mut pids: Vec<Pid> = now.iter().filter(|(_, startup)| **startup).map(|((pid, _), _)| *pid).collect();
    pids.sort_unstable();
    pids
}

/// `None` while it cannot be told: a new child has the postmaster's title, and a title can be caught half written.
pub(super) fn is_startup(process: &Process) -> Option<bool> {
    let cmdline = process.text("cmdline").ok()?;
    let role = Role::of(&cmdline)?;
    if !cmdline.contains("startup") {
        return Some(false);
    }
    postmaster_above(process)?;
    let exact = || {
        let major = files::major_version(&Root::of(process).ok()?);
        Memory::open(process, &Program::of(process).ok()?, major).ok()?.is_startup()
    };
    exact().or(matches!(role, Role::Startup { .. }).then_some(true))
}

/// The parent, if this is one of a postmaster's children.
pub(super) fn postmaster_above(process: &Process) -> Option<Process> {
    let parent = process.parent().ok()?;
    let same_program = parent.stat().ok()?.comm == process.stat().ok()?.comm;
    (same_program && has_title(process) && !has_title(&parent)).then_some(parent)
}

/// Every process with a child that PostgreSQL has given a title.
pub(super) fn postmasters() -> Vec<Process> {
    let children = process::all().filter(|process| has_postgres_name(process) == Some(true));
    // Each holds a descriptor, and a server can have more children than we may open files.
    let mut found = BTreeMap::new();
    for postmaster in children.filter_map(|child| postmaster_above(&child)) {
        found.insert(postmaster.pid, postmaster);
    }
    found.into_values().collect()
}

pub(super) fn has_title(process: &Process) -> bool {
    process.text("cmdline").is_ok_and(|cmdline| Role::of(&cmdline).is_some())
}

/// Checked before the title, because reading a title waits for a lock that a stuck process may hold.
pub(super) fn has_postgres_name(process: &Process) -> Option<bool> {
    process.text("comm").ok().map(|name| name.contains("postgres") || name.contains("postmaster"))
}
