//! Finds the processes that replay waits for, and in a pause those that resuming may cancel.

use std::collections::{BTreeMap, HashSet};

use evidence::{Pid, Suspect};

use super::Occasion;
use crate::server::memory::Memory;
use crate::server::process::Process;
use crate::server::sessions::{Backend, Session, Waitlist, describe};

/// Bounds the processes that one look goes through,
const MOST_PROCESSES: usize = 10_000;
/// and those that it names.
const MOST_SUSPECTS: usize = 64;
/// PostgreSQL asks a process to acknowledge a barrier with `SIGUSR1`.
const BARRIER_SIGNAL: u64 = 1 << (libc::SIGUSR1 - 1);

pub(super) struct Suspects {
    startup: Process,
    postmaster: Process,
    /// The startup process's.
    memory: Memory,
    major: Option<u32>,
    waitlist: Waitlist,
    /// What the last look found.
    earlier: HashSet<Found>,
}

/// A process that is in the way, or may be.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Found {
    pid: Pid,
    /// The local id of its transaction, where that is what is in the way.
    transaction: Option<u32>,
    certain: bool,
    /// Whether any process can be so for a moment. Then it counts only once two looks have found it.
    may_pass: bool,
}

impl Suspects {
    pub(super) fn new(startup: &Process, memory: &Memory, major: Option<u32>) -> Option<Self> {
        Some(Self {
            postmaster: startup.parent().ok()?,
            memory: memory.of_sibling(startup)?,
            startup: startup.try_clone().ok()?,
            major,
            waitlist: Waitlist::default(),
            earlier: HashSet::new(),
        })
    }

    /// `database` is that of the record that replay is at. The oldest transaction comes first.
    pub(super) fn find(&mut self, occasion: Occasion, database: Option<u32>) -> Vec<Suspect> {
        let found = match occasion.waits_in.map(|name| (name.class, name.event, name.is_buffer_pin())) {
            Some(
                ("Lock", ..) | (_, "RecoveryConflictSnapshot" | "RecoveryConflictTablespace", _) | (.., true),
            ) => self.in_conflict(database),
            Some((_, "RecoveryPause", _)) => self.at_risk(),
            Some((_, "ProcSignalBarrier", _)) => self.processes(true, |process, memory| {
                memory.integer("ProcSignalBarrierPending") == Some(1) || ignores_signal(process)
            }),
            Some((_, "RegisterSyncRequest" | "CheckpointStart" | "CheckpointDone", _)) => self
                .processes(false, |process, _| {
                    process.text("cmdline").is_ok_and(|it| pg::title::is_checkpointer(&it))
                }),
            _ if occasion.conflict => self.in_conflict(database),
            _ => Vec::new(),
        };
        let earlier = std::mem::replace(&mut self.earlier, found.iter().copied().collect());
        let lasting = found.into_iter().filter(|it| !it.may_pass || earlier.contains(it));
        let mut suspects = Vec::from_iter(lasting.filter_map(|it| self.describe(it)));
        if suspects.iter().any(|it| it.certain) {
            suspects.retain(|it| it.certain);
        }
        suspects.sort_by_key(|it| (it.transaction_began.is_none(), it.transaction_began, it.pid));
        suspects.truncate(MOST_SUSPECTS);
        suspects
    }

    fn in_conflict(&mut self, database: Option<u32>) -> Vec<Found> {
        let Some(startup) = Backend::of(&self.memory, self.major) else { return Vec::new() };
        let sessions = self.sessions();
        let (holds, may_pass): (Vec<_>, _) = if let Some(lock) = startup.awaited_lock() {
            let holders = startup.holders(lock);
            (sessions.iter().map(|it| Some(holders.as_ref()?.contains(&it.entry))).collect(), false)
        } else if let Some(buffer) = startup.awaited_buffer() {
            (sessions.iter().map(|it| self.ask(it, |backend| backend.pins(buffer))).collect(), true)
        } else {
            let list = self.waitlist.read(&self.startup, &self.memory, &sessions);
            (sessions.iter().map(|it| Some(list.as_ref()?.contains(&it.transaction))).collect(), false)
        };
        // 0 is the database of the shared catalogs, which every backend uses.
        let may_hold = |it: &Session| database.is_none_or(|oid| oid == 0 || oid == it.database);
        let found = sessions.iter().zip(holds).filter(|(it, holds)| holds.unwrap_or_else(|| may_hold(it)));
        leaders(&sessions, found.map(|(it, holds)| (it, holds.is_some())), |certain| may_pass || !certain)
    }

    fn at_risk(&self) -> Vec<Found> {
        let sessions = self.sessions();
        let holds = |backend: &Backend| Some(backend.has_snapshot() || backend.locks_a_relation()?);
        let found = sessions.iter().filter(|it| self.ask(it, holds) != Some(false));
        leaders(&sessions, found.map(|it| (it, false)), |_| false)
    }

    fn processes(&self, may_pass: bool, is_it: impl Fn(&Process, &Memory) -> bool) -> Vec<Found> {
        let found = self.others().filter(|(process, memory)| is_it(process, memory));
        found
            .map(|(process, _)| Found { pid: process.pid, transaction: None, certain: true, may_pass })
            .collect()
    }

    fn others(&self) -> impl Iterator<Item = (Process, Memory)> {
        let children = self.postmaster.children().filter(|child| child.pid != self.startup.pid);
        children
            .take(MOST_PROCESSES)
            .filter_map(|child| self.memory.of_sibling(&child).map(|memory| (child, memory)))
    }

    /// There may be more of them than files can be open, so none is kept open.
    fn sessions(&self) -> Vec<Session> {
        self.others()
            .filter_map(|(process, memory)| Backend::of(&memory, self.major)?.session(process.pid))
            .collect()
    }

    fn ask(&self, session: &Session, question: impl Fn(&Backend) -> Option<bool>) -> Option<bool> {
        let memory = self.memory.of_sibling(&Process::open(session.pid).ok()?)?;
        question(&Backend::of(&memory, self.major)?)
    }

    /// `None` if its transaction has ended meanwhile.
    fn describe(&self, found: Found) -> Option<Suspect> {
        let process = Process::open(found.pid).ok()?;
        let memory = self.memory.of_sibling(&process)?;
        let transaction = || Some(Backend::of(&memory, self.major)?.session(found.pid)?.transaction.local);
        describe(&process, &memory, self.major, found.certain)
            .filter(|_| found.transaction.is_none() || found.transaction == transaction())
    }
}

/// Names each session once, for itself and its parallel workers. Each of `found` says whether it is certain.
fn leaders<'a>(
    sessions: &'a [Session],
    found: impl Iterator<Item = (&'a Session, bool)>,
    may_pass: impl Fn(bool) -> bool,
) -> Vec<Found> {
    let mut leaders = BTreeMap::new();
    for (session, certain) in found {
        let leader =
            session.leader.and_then(|number| sessions.iter().find(|it| it.transaction.backend == number));
        let Session { pid, transaction, .. } = leader.unwrap_or(session);
        *leaders.entry((*pid, Some(transaction.local))).or_default() |= certain;
    }
    let found =
        |((pid, transaction), certain)| Found { pid, transaction, certain, may_pass: may_pass(certain) };
    leaders.into_iter().map(found).collect()
}

/// Whether the signal has not even reached its handler, as in a process that is stopped or waits for a disk.
fn ignores_signal(process: &Process) -> bool {
    let status = process.text("status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & BARRIER_SIGNAL != 0)
}
