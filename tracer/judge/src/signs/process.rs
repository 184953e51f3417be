//! What the processes on the WAL's way do, and whom they wait for.

use evidence::units::seconds;
use evidence::{Ending, FileKind, Killed, Lsn, Neighbour, Pid, ProcessState, Role, Suspect, Time};

/// A call that has not returned for so many seconds is blocked.
const BLOCKED: f64 = 1.9;
/// So is a run of `archive_cleanup_command` of so many, which may have many files to remove.
const CLEANUP_HANGS: f64 = 10.0;
/// Where the kernel waits for a frozen file system, or for one that a process or another host serves.
const NO_DISK: [&str; 5] = ["percpu_rwsem", "sb_start_write", "request_wait_answer", "rpc_wait", "fanotify"];

/// Where the time of one process goes.
#[derive(Clone, Debug, PartialEq)]
pub struct Activity {
    pub role: Role,
    pub pid: Pid,
    pub last: ProcessState,
    pub wait_event: Option<&'static str>,
    /// How long it has not run.
    pub still: f64,
    /// The shares of its time on a CPU, in the queue for one, and in a sleep that no signal ends.
    pub running: f64,
    pub queued: f64,
    pub on_disk: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    Stopped,
    Debugged,
    Frozen,
}

impl Activity {
    pub(crate) fn halt(&self) -> Option<Halt> {
        match self.last.state {
            _ if self.last.frozen => Some(Halt::Frozen),
            'T' => Some(Halt::Stopped),
            // strace stops it at each call, for an instant.
            't' if self.still > 0.0 => Some(Halt::Debugged),
            _ => None,
        }
    }

    /// Whether it is in a call that neither only sleeps nor has a disk working for it.
    pub(crate) fn waits_off_disk(&self) -> bool {
        let last = &self.last;
        let is_stream = last.file.as_ref().is_some_and(|file| file.kind != FileKind::Regular);
        let is_remote =
            last.wchan.as_ref().is_some_and(|wchan| NO_DISK.iter().any(|part| wchan.contains(part)));
        let has_stood = self.still >= BLOCKED && (last.state == 'S' || is_remote);
        last.syscall.is_some_and(|call| !call.only_waits())
            && self.halt().is_none()
            && (is_stream && last.state == 'S' || has_stood)
    }

    pub(crate) fn is_blocked(&self) -> bool {
        self.waits_off_disk() && self.still >= BLOCKED
            || self.last.command.as_ref().is_some_and(|run| seconds(run.nanos) >= CLEANUP_HANGS)
    }
}

/// What one process takes of a resource.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    pub process: Neighbour,
    pub share: f64,
    /// In a second.
    pub rate: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NamedSuspect {
    pub process: Suspect,
    pub wait_event: Option<&'static str>,
    pub transaction_seconds: Option<f64>,
}

impl NamedSuspect {
    pub(crate) fn of(process: &Suspect, at: Time, major: Option<u32>) -> Self {
        Self {
            wait_event: pg::wait_event::name(process.wait_event, major).map(|name| name.event),
            transaction_seconds: process.transaction_began.map(|began| seconds(at.since(began))),
            process: process.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ExitSigns {
    pub ending: Option<Ending>,
    /// Whether it was a primary's postmaster that ended, and no startup process.
    pub of_primary: bool,
    pub killed: Option<Killed>,
    pub error: Option<String>,
    /// How far replay had come.
    pub position: Option<Lsn>,
    /// How often it has failed during the trace.
    pub failures: u64,
}
