//! Tells which of the host's processes are postmasters, startup processes and walwriters.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use evidence::Pid;

use super::files;
use super::memory::Memory;
use super::process::{self, Process};
use super::program::Program;
use super::root::Root;
use super::title::{self, Role};

/// What each process, by pid and inode, is a marker of, once that can no longer change.
static SETTLED: Mutex<Option<Markers>> = Mutex::new(None);

type Markers = HashMap<(Pid, u64), Option<Marker>>;

/// A process that a server has in only one role.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Marker {
    Startup,
    /// It begins once recovery has ended.
    Walwriter,
}

/// Whether we are in the initial pid namespace, whose inode the kernel fixes.
pub(crate) fn sees_every_pid() -> bool {
    rustix::fs::stat("/proc/self/ns/pid").is_ok_and(|it| it.st_ino == 0xEFFF_FFFC)
}

/// Every marker on the host. A repeated call looks only at the processes that are new.
pub(crate) fn markers() -> BTreeMap<Pid, Marker> {
    let mut settled = SETTLED.lock().unwrap_or_else(PoisonError::into_inner);
    let before = settled.take().unwrap_or_default();
    let judge = |key: (Pid, u64)| {
        let judge_anew = || {
            let process = Process::open(key.0).ok()?;
            Some(match () {
                () if !has_postgres_name(&process)? => None,
                () if is_startup(&process)? => Some(Marker::Startup),
                () if is_walwriter(&process.text("cmdline").ok()?) => {
                    postmaster_above(&process).map(|_| Marker::Walwriter)
                }
                () => None,
            })
        };
        Some((key, before.get(&key).copied().or_else(judge_anew)?))
    };
    let now = settled.insert(process::pids().into_iter().filter_map(judge).collect());
    now.iter().filter_map(|((pid, _), marker)| Some((*pid, (*marker)?))).collect()
}

pub(super) fn startup_processes() -> Vec<Pid> {
    markers().into_iter().filter(|(_, marker)| *marker == Marker::Startup).map(|(pid, _)| pid).collect()
}

/// A session's title has its client after the names that a user can choose.
fn is_walwriter(cmdline: &str) -> bool {
    title::whole(cmdline).trim_end().ends_with(": walwriter")
}

pub(super) fn checkpointer_of(postmaster: &Process) -> Option<Process> {
    postmaster.titled(title::is_checkpointer)
}

pub(super) fn walwriter_of(postmaster: &Process) -> Option<Process> {
    postmaster.titled(is_walwriter)
}

/// Whether it runs as a primary. Just after a crash its files still say so, but these two processes are gone.
pub(super) fn serves(postmaster: &Process) -> bool {
    checkpointer_of(postmaster).is_some() && walwriter_of(postmaster).is_some()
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
