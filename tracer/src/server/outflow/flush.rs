//! Finds the processes that wait for a primary to write its own WAL, by the wait events in their `PGPROC`s.

use evidence::{Flush, Lsn, WaitEvent};
use pg::wait_event::{self, Wait};

use super::shared::{Shared, half};
use crate::server::census;

pub(super) struct Flushers {
    /// That of `wait_event_info` in a `PGPROC`.
    offset: u64,
    /// As of the last sample.
    end: Option<Lsn>,
}

impl Flushers {
    /// The checkpointer shows where each process keeps its wait event.
    pub(super) fn new(shared: &Shared) -> Option<Self> {
        let memory = shared.memory.of_sibling(&census::checkpointer_of(&shared.postmaster)?)?;
        Some(Self { offset: memory.wait_event_address()?.checked_sub(memory.pointer("MyProc")?)?, end: None })
    }

    /// It looks only if the WAL has not been flushed beyond the last sample's `end`.
    pub(super) fn sample(&mut self, shared: &Shared, end: Option<Lsn>) -> Option<Flush> {
        (std::mem::replace(&mut self.end, end)? == end?).then_some(())?;
        let entries = Vec::from_iter(shared.entries()?);
        let (&first, size) = (entries.first()?, entries.get(1)? - entries[0]);
        let all = shared.bytes(first, size * entries.len() as u64).filter(|_| self.offset < size)?;
        let wait_of = |entry: u64| {
            let event = WaitEvent(half(&all, (entry - first + self.offset) as usize)?);
            Some(wait_event::name(event, Some(shared.version.major))?.wait())
        };
        let waits = Vec::from_iter(entries.iter().map(|&entry| wait_of(entry)));
        // Those of sessions come first.
        let of_sessions = waits.iter().take(shared.memory.integer("MaxConnections")? as usize).flatten();
        let sessions = of_sessions
            .filter(|it| matches!(it, Wait::WalWrite | Wait::WalInit | Wait::WalLock))
            .count() as u32;
        let find = |wait| waits.iter().position(|it| *it == Some(wait));
        // Segments are also made ahead of time, when nothing waits for them.
        (sessions > 0 || find(Wait::WalWrite).or(find(Wait::WalLock)).is_some()).then(|| {
            let writer = find(Wait::WalWrite).or(find(Wait::WalInit));
            Flush {
                sessions,
                writer: writer.and_then(|at| Some(shared.child(shared.pid_at(entries[at])?)?.pid)),
            }
        })
    }
}
