//! Reads which standbys commits must wait for, and the commits that do.

use std::time::{Duration, Instant};

use evidence::{CommitQueue, Commits, Lsn, Quorum, Step};

use super::shared::{MOST_BACKENDS, Shared, half, steady, word};
use crate::server::memory::Memory;

/// In the order of the queues, which begin `WalSndCtlData`. How far each is released follows them.
const STEPS: [Step; 3] = [Step::Write, Step::Flush, Step::Replay];
/// A link has the address of the one before, and then of the next.
const LINK_BYTES: u64 = 16;
/// `waitLSN` and `syncRepState` come just before the link in a `PGPROC`.
const BEFORE_LINK: u64 = 16;
/// `SYNC_REP_WAITING`.
const WAITING: u32 = 1;
/// How often to walk a queue that keeps changing.
const TRIES: usize = 4;
/// Bounds how often the connections are counted.
const COUNT_EVERY: Duration = Duration::from_secs(1);
/// `SYNCHRONOUS_COMMIT_REMOTE_WRITE`. The two higher levels follow it.
const REMOTE_WRITE: u32 = 2;
/// The offsets in `SyncRepConfigData`, which begins with its size.
const NEEDED: usize = 4;
const METHOD: usize = 8;
const MEMBERS: usize = 12;
const NAMES: usize = 16;
/// Bounds that size.
const CONFIG_BYTES: u32 = 1 << 16;

/// `None` unless the names fill the structure exactly.
pub(super) fn quorum(memory: &Memory) -> Option<Quorum> {
    let level = memory.integer("synchronous_commit")?.checked_sub(REMOTE_WRITE);
    let step = level.and_then(|level| STEPS.get(level as usize).copied());
    let config = steady(|| match u64::from_ne_bytes(memory.variable("SyncRepConfig")?) {
        0 => Some(None),
        at => memory.bytes(at, memory.u32_at(at, 0).filter(|&size| size <= CONFIG_BYTES)? as usize).map(Some),
    });
    let Some(config) = config? else { return Some(Quorum { step, ..Quorum::default() }) };
    let names = config.get(NAMES..)?.strip_suffix(&[0])?.split(|&byte| byte == 0);
    let names = Vec::from_iter(names.map(|name| String::from_utf8_lossy(name).into_owned()));
    (names.len() == half(&config, MEMBERS)? as usize && config[METHOD] <= 1).then_some(Quorum {
        needed: half(&config, NEEDED)?,
        any: config[METHOD] == 1,
        names,
        step,
    })
}

#[derive(Default)]
pub(super) struct Waiters {
    /// As of the last sample.
    queues: Vec<CommitQueue>,
    counted: Option<(Instant, Option<(u32, u32)>)>,
}

impl Waiters {
    pub(super) fn sample(&mut self, shared: &Shared) -> Option<Commits> {
        let (memory, mut queues) = (&shared.memory, Vec::new());
        let control = memory.pointer("WalSndCtl")?;
        for (index, step) in (0..).zip(STEPS) {
            let (head, released) = (control.checked_add(index * LINK_BYTES)?, 3 * LINK_BYTES + 8 * index);
            let waits = (0..TRIES).find_map(|_| walk(memory, head, || memory.u64_at(control, released)))?;
            if let (Some(&last), Some(&first)) = (waits.first(), waits.last()) {
                queues.push(CommitQueue {
                    step,
                    waiting: waits.len() as u32,
                    first: Lsn(first),
                    last: Lsn(last),
                });
            }
        }
        // On a busy server, some commit waits at any moment.
        let lasts =
            |now: &CommitQueue| self.queues.iter().any(|it| it.step == now.step && now.first <= it.last);
        let counted = self.counted.filter(|(at, _)| at.elapsed() < COUNT_EVERY);
        self.counted = queues
            .iter()
            .any(lasts)
            .then(|| counted.unwrap_or_else(|| (Instant::now(), connections(shared))));
        self.queues.clone_from(&queues);
        Some(Commits { queues, connections: self.counted.and_then(|(_, count)| count) })
    }
}

/// The positions that a queue's commits wait for, the highest first. `None` if a change has led the walk astray.
///
/// Commits are released from the front, so a walk from the back has seen all that still wait when it meets the release.
fn walk(memory: &Memory, head: u64, released: impl Fn() -> Option<u64>) -> Option<Vec<u64>> {
    let (mut waits, mut at) = (Vec::new(), memory.u64_at(head, 0)?);
    let before = if at == head { None } else { released() };
    while at != head {
        let entry = at.checked_sub(BEFORE_LINK).and_then(|entry| memory.read::<24>(entry, 0));
        let waiter =
            entry.filter(|it| half(it, 8) == Some(WAITING)).and_then(|it| word(&it, 0).zip(word(&it, 16)));
        let in_order = |&(lsn, _): &(u64, u64)| lsn != 0 && waits.last().is_none_or(|&later| lsn <= later);
        let Some((lsn, earlier)) = waiter.filter(in_order) else {
            let now = released().filter(|&now| Some(now) != before)?;
            waits.retain(|&lsn| lsn > now);
            return (!waits.is_empty()).then_some(waits);
        };
        (waits.len() < MOST_BACKENDS as usize).then_some(())?;
        waits.push(lsn);
        at = earlier;
    }
    Some(waits)
}

/// Those in use, and `max_connections`.
fn connections(shared: &Shared) -> Option<(u32, u32)> {
    let memory = &shared.memory;
    let most = memory.integer("MaxConnections").filter(|&most| most <= MOST_BACKENDS)?;
    Some((most - steady(|| memory.free_connections(&shared.layout, most))?, most))
}
