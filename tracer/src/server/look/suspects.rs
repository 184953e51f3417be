//! Finds the processes that replay may be waiting for, from their own memory.

use evidence::{Pid, Suspect};
use pg::wait_event;

use super::Occasion;
use crate::server::memory::Memory;
use crate::server::process::Process;

/// Bounds the processes that one look goes through,
const MOST_PROCESSES: usize = 10_000;
/// and those that it names.
const MOST_SUSPECTS: usize = 4;
/// PostgreSQL asks a process to acknowledge a barrier with `SIGUSR1`.
const BARRIER_SIGNAL: u64 = 1 << (libc::SIGUSR1 - 1);

pub(super) struct Suspects {
    startup: Pid,
    postmaster: Process,
    /// The startup process's.
    memory: Memory,
    major: Option<u32>,
    /// The processes that were in the way at the last look, each with its transaction.
    earlier: Vec<(Pid, u32)>,
}

/// Why replay waits.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Snapshot,
    /// A lock, a buffer pin or temporary files.
    Conflict,
    Barrier,
    Checkpointer,
}

struct Candidate {
    process: Process,
    memory: Memory,
    transaction: u32,
    xmin: u32,
}

impl Suspects {
    pub(super) fn new(startup: &Process, memory: &Memory, major: Option<u32>) -> Option<Self> {
        let (postmaster, memory) = (startup.parent().ok()?, memory.of_sibling(startup)?);
        Some(Self { startup: startup.pid, postmaster, memory, major, earlier: Vec::new() })
    }

    /// `database` is that of the record that replay is at. A process counts once two looks have found it in the way.
    pub(super) fn find(&mut self, occasion: Occasion, database: Option<u32>) -> Vec<Suspect> {
        let earlier = std::mem::take(&mut self.earlier);
        let wait = match occasion.waits_in.map(|name| (name.class, name.event, name.is_buffer_pin())) {
            Some((_, "RecoveryConflictSnapshot", _)) => Wait::Snapshot,
            Some(("Lock", ..) | (_, "RecoveryConflictTablespace", _) | (.., true)) => Wait::Conflict,
            Some((_, "ProcSignalBarrier", _)) => Wait::Barrier,
            Some((_, "RegisterSyncRequest" | "CheckpointStart" | "CheckpointDone", _)) => Wait::Checkpointer,
            _ if occasion.conflict => Wait::Conflict,
            _ => return Vec::new(),
        };
        let others =
            self.postmaster.children().filter(|child| child.pid != self.startup).take(MOST_PROCESSES);
        let mut found = Vec::from_iter(others.filter_map(|process| self.candidate(process, wait, database)));
        self.earlier = found.iter().map(|it| (it.process.pid, it.transaction)).collect();
        found.retain(|it| wait == Wait::Checkpointer || earlier.contains(&(it.process.pid, it.transaction)));
        // Transaction ids wrap around.
        let some_xmin = found.iter().map(|it| it.xmin).max().unwrap_or(0);
        found.sort_by_key(|it| (it.xmin == 0, it.xmin.wrapping_sub(some_xmin).cast_signed(), it.process.pid));
        // If any snapshot in the record's database is too old, then the oldest is.
        let first_is_certain = found.len() == 1 || wait == Wait::Snapshot && database.is_some();
        let certain = |index| wait == Wait::Barrier || index == 0 && first_is_certain;
        found
            .iter()
            .take(MOST_SUSPECTS)
            .enumerate()
            .filter_map(|(index, it)| it.describe(certain(index)))
            .collect()
    }

    fn candidate(&self, process: Process, wait: Wait, database: Option<u32>) -> Option<Candidate> {
        let memory = self.memory.of_sibling(&process)?;
        let (transaction, xmin) = memory.transaction().unwrap_or_default();
        // 0 is the database of the shared catalogs, which every backend uses.
        let same_database =
            database.is_none_or(|oid| oid == 0 || memory.integer("MyDatabaseId") == Some(oid));
        let waits_for_lock = || {
            memory
                .wait_event()
                .and_then(|it| wait_event::name(it, self.major))
                .is_some_and(|it| it.class == "Lock")
        };
        let in_the_way = match wait {
            Wait::Snapshot => xmin != 0 && same_database,
            Wait::Conflict => transaction != 0 && same_database && !waits_for_lock(),
            Wait::Barrier => {
                memory.integer("ProcSignalBarrierPending") == Some(1) || ignores_signal(&process)
            }
            Wait::Checkpointer => title(&process)?.split(": ").last()?.starts_with("checkpointer"),
        };
        in_the_way.then_some(Candidate { process, memory, transaction, xmin })
    }
}

impl Candidate {
    fn describe(&self, certain: bool) -> Option<Suspect> {
        Some(Suspect {
            application: None,
            user: None,
            began: None,
            transaction_began: None,
            pid: self.process.pid,
            inner_pid: self.process.identity().ok()?.inner_pid,
            title: title(&self.process)?,
            state: self.process.stat().ok()?.state,
            wait_event: self.memory.wait_event().unwrap_or_default(),
            certain,
        })
    }
}

/// It has the user, the database, the client and the kind of statement, and nothing of the statement's text.
fn title(process: &Process) -> Option<String> {
    Some(process.text("cmdline").ok()?.split('\0').next()?.trim().chars().take(200).collect())
}

/// Whether the signal has not even reached its handler, as in a process that is stopped or waits for a disk.
fn ignores_signal(process: &Process) -> bool {
    let status = process.text("status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & BARRIER_SIGNAL != 0)
}
