//! Reads who the server's sessions are and what they hold, from its memory. It takes no lock, and reads no query.
//!
//! Each structure is checked against something that must be in it. A check that fails gives `None`.

mod locks;
mod logins;
mod pins;
mod waitlist;

use evidence::{Pid, Suspect};

use super::memory::{Memory, timestamp};
use super::process::Process;

pub(super) use logins::Shutdown;
pub(super) use waitlist::Waitlist;

/// The offset of `st_procpid` in `PgBackendStatus`,
const STATUS_PID: u64 = 4;
/// of `st_proc_start_timestamp`,
const STATUS_BEGAN: u64 = 16;
/// and of `st_xact_start_timestamp`.
const STATUS_TRANSACTION_BEGAN: u64 = 24;

/// A `VirtualTransactionId`. No two transactions have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Transaction {
    /// The number of the backend.
    pub backend: u32,
    pub local: u32,
}

/// A backend in a transaction. Any other holds nothing that replay waits for.
#[derive(Clone, Copy)]
pub(super) struct Session {
    pub pid: Pid,
    pub transaction: Transaction,
    /// For a parallel worker, the number of the backend that it works for.
    pub leader: Option<u32>,
    pub database: u32,
    /// The address of its `PGPROC`.
    pub entry: u64,
}

/// The memory of a process that has a `PGPROC`.
pub(super) struct Backend<'a> {
    memory: &'a Memory,
    layout: &'static pg::Sessions,
    entry: u64,
}

impl<'a> Backend<'a> {
    pub(super) fn of(memory: &'a Memory, major: Option<u32>) -> Option<Self> {
        let (layout, entry) = (&pg::Version::of(major?)?.sessions, memory.pointer("MyProc")?);
        (memory.u32_at(entry, layout.pid)? == memory.integer("MyProcPid")?).then_some(Self {
            memory,
            layout,
            entry,
        })
    }

    pub(super) fn session(&self, pid: Pid) -> Option<Session> {
        let number = |name, earlier| self.memory.integer(name).or_else(|| self.memory.integer(earlier));
        let local = self.memory.u32_at(self.entry, self.layout.local_xid).filter(|&local| local != 0)?;
        Some(Session {
            pid,
            transaction: Transaction { backend: number("MyProcNumber", "MyBackendId")?, local },
            leader: number("ParallelLeaderProcNumber", "ParallelLeaderBackendId")
                .filter(|it| it.cast_signed() >= 0),
            database: self.memory.integer("MyDatabaseId")?,
            entry: self.entry,
        })
    }

    pub(super) fn has_snapshot(&self) -> bool {
        self.memory.u32_at(self.entry, self.layout.xmin).is_some_and(|xmin| xmin != 0)
    }

    /// Each title of a session has the user.
    fn user(&self, title: &str) -> Option<String> {
        let name = self.memory.u64_at(self.memory.pointer("MyProcPort")?, self.layout.user)?;
        self.memory.name_at(name).filter(|user| title.contains(&format!(" {user} ")))
    }
}

pub(super) fn describe(
    process: &Process,
    memory: &Memory,
    major: Option<u32>,
    certain: bool,
) -> Option<Suspect> {
    let (inner_pid, title) = (process.identity().ok()?.inner_pid, &title(process)?);
    let began = memory.variable("MyStartTimestamp").map(u64::from_ne_bytes);
    let status = memory.pointer("MyBEEntry").filter(|&status| {
        memory.u32_at(status, STATUS_PID) == Some(inner_pid) && memory.u64_at(status, STATUS_BEGAN) == began
    });
    let time = |offset| memory.u64_at(status?, offset).filter(|&micros| micros != 0).map(timestamp);
    Some(Suspect {
        application: memory.name("application_name"),
        user: Backend::of(memory, major).and_then(|backend| backend.user(title)),
        began: time(STATUS_BEGAN),
        transaction_began: time(STATUS_TRANSACTION_BEGAN),
        pid: process.pid,
        inner_pid,
        title: title.trim().chars().take(200).collect(),
        state: process.stat().ok()?.state,
        wait_event: memory.wait_event().unwrap_or_default(),
        certain,
    })
}

pub(super) fn title(process: &Process) -> Option<String> {
    Some(pg::title::whole(&process.text("cmdline").ok()?).to_owned())
}
