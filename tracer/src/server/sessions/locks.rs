//! Reads the lock table, which has a `PROCLOCK` for each lock and each process that holds or awaits it.

use super::Backend;
use crate::server::files::field;

/// The offset of the type in a `LOCK`'s tag, which is 0 for a relation,
const LOCK_TYPE: u64 = 14;
/// and of the list of its `PROCLOCK`s.
const LOCK_CLAIMS: u64 = 24;
/// The offsets of the links in a `PROCLOCK`, for its lock's list and for its process's.
const LOCK_LINK: u64 = 32;
const PROCESS_LINK: u64 = 48;
/// A link has the address of the one before, and then of the next.
const LINK_BYTES: u64 = 16;
const NEXT: u64 = 8;
/// `NUM_LOCK_PARTITIONS`. A process has a list for each.
const PARTITIONS: u64 = 16;
/// `FP_LOCK_GROUPS_PER_BACKEND_MAX`.
const MOST_GROUPS: u32 = 1024;
/// Bounds a walk along a list, which a change under it can lead astray.
const LONGEST_LIST: usize = 20_000;
/// How often to walk a list that keeps changing.
const TRIES: usize = 4;

/// A `PROCLOCK`.
struct Claim {
    lock: u64,
    /// The address of the `PGPROC`.
    entry: u64,
    is_granted: bool,
}

impl Backend<'_> {
    /// The address of the `LOCK` that it waits for.
    pub(in crate::server) fn awaited_lock(&self) -> Option<u64> {
        self.memory.u64_at(self.entry, self.layout.awaited_lock).filter(|&lock| lock != 0)
    }

    /// The `PGPROC`s that hold the lock which the startup process awaits. Replay takes only exclusive locks, so each
    /// is in its way, and its request has moved them all from the fast path to the table.
    pub(in crate::server) fn holders(&self, lock: u64) -> Option<Vec<u64>> {
        let walk = |_| self.claims(lock.checked_add(LOCK_CLAIMS)?, LOCK_LINK, |claim| claim.lock == lock);
        let claims = (0..TRIES).find_map(walk)?;
        let still_waits = claims.iter().any(|it| it.entry == self.entry) && self.awaited_lock() == Some(lock);
        still_waits.then(|| claims.iter().filter(|it| it.is_granted).map(|it| it.entry).collect())
    }

    pub(in crate::server) fn locks_a_relation(&self) -> Option<bool> {
        let bits = self.entry.checked_add(self.layout.fast_locks)?;
        let fast = match self.memory.integer("FastPathLockGroupsPerBackend") {
            Some(groups) => {
                self.memory.bytes(self.memory.u64_at(bits, 0)?, 8 * groups.min(MOST_GROUPS) as usize)?
            }
            None => self.memory.bytes(bits, 8)?,
        };
        let mut found = fast.iter().any(|&modes| modes != 0);
        for partition in 0..PARTITIONS {
            let head = self.entry.checked_add(self.layout.locks + partition * LINK_BYTES)?;
            let is_held = |it: &Claim| it.is_granted && self.memory.read(it.lock, LOCK_TYPE) == Some([0]);
            found =
                found || self.claims(head, PROCESS_LINK, |it| it.entry == self.entry)?.iter().any(is_held);
        }
        Some(found)
    }

    /// `None` unless the list leads back to its head, through claims that all belong in it.
    fn claims(&self, head: u64, link: u64, belongs: impl Fn(&Claim) -> bool) -> Option<Vec<Claim>> {
        let (mut claims, mut at) = (Vec::new(), self.memory.u64_at(head, NEXT)?);
        while at != head {
            let bytes: [u8; 64] = self.memory.read(at.checked_sub(link)?, 0)?;
            let word = |offset| field(&bytes, offset as usize).map(u64::from_ne_bytes);
            let claim = Claim { lock: word(0)?, entry: word(8)?, is_granted: field(&bytes, 24)? != [0; 4] };
            claims.push(Some(claim).filter(|claim| belongs(claim) && claims.len() < LONGEST_LIST)?);
            at = word(link + NEXT)?;
        }
        Some(claims)
    }
}
