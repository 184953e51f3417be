//! Reads the replication slots in shared memory.

use std::collections::HashMap;

use evidence::{Pid, Slot};

use super::shared::{Shared, half, lsn, steady, text};

/// The size of a spinlock, with which a `ReplicationSlot` begins. `in_use` follows it, and then the consumer.
const IN_USE: usize = if cfg!(target_arch = "x86_64") { 1 } else { 4 };
const CONSUMER: usize = (IN_USE + 1).next_multiple_of(4);
/// The offsets of what is also in the slot's file. Minor releases keep these, and add to the end.
const NAME: usize = 24;
const DATABASE: usize = 88;
const RESTART: usize = 104;
const INVALIDATED: usize = 112;
const CONFIRMED: usize = 120;
const WANTED: usize = 128;
/// Where the name is in that file.
const NAME_IN_FILE: usize = 16;

#[derive(Default)]
pub(super) struct Slots {
    /// Whether a slot in memory has been seen to agree with its file.
    is_checked: bool,
    /// By the pid that the server knows.
    consumers: HashMap<u32, Pid>,
}

impl Slots {
    /// It may wait for a disk.
    pub(super) fn read(&mut self, shared: &Shared) -> Option<Vec<Slot>> {
        let (earlier, mut slots) = (std::mem::take(&mut self.consumers), Vec::new());
        for address in used(shared)? {
            let row: [u8; WANTED] = steady(|| shared.memory.read(address, 0))?;
            if row[IN_USE] == 0 {
                continue;
            }
            let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
            let name =
                text(&row[NAME..DATABASE]).filter(|name| !name.is_empty() && name.bytes().all(is_allowed))?;
            self.is_checked = self.is_checked || {
                let file = shared.root.bytes(format!("pg_replslot/{name}/state")).unwrap_or_default();
                file.get(NAME_IN_FILE..).is_some_and(|data| data.starts_with(&row[NAME..DATABASE + 4]))
            };
            let consumer = consumer(shared, half(&row, CONSUMER)?).and_then(|inner| {
                let pid = earlier.get(&inner).copied().or_else(|| Some(shared.child(inner)?.pid))?;
                self.consumers.insert(inner, pid);
                Some(pid)
            });
            let invalidated = if shared.layout.slot_has_cause {
                half(&row, INVALIDATED)? != 0
            } else {
                lsn(&row, INVALIDATED).is_some() && lsn(&row, RESTART).is_none()
            };
            let logical = half(&row, DATABASE)? != 0;
            slots.push(Slot {
                name: name.to_owned(),
                restart: lsn(&row, RESTART).filter(|_| !invalidated),
                confirmed: lsn(&row, CONFIRMED).filter(|_| logical),
                logical,
                consumer,
                invalidated,
            });
        }
        (self.is_checked || slots.is_empty()).then_some(slots)
    }
}

/// Its pid, as the server knows it.
fn consumer(shared: &Shared, value: u32) -> Option<u32> {
    if shared.layout.slot_has_number {
        shared.pid_at(shared.entries()?.nth(usize::try_from(value.cast_signed()).ok()?)?)
    } else {
        (value != 0).then_some(value)
    }
}

pub(super) fn any(shared: &Shared) -> bool {
    used(shared).is_some_and(|slots| !slots.is_empty())
}

/// The address of each slot that is in use. The size of one follows from the size of all.
fn used(shared: &Shared) -> Option<Vec<u64>> {
    let for_repack = shared.memory.integer("max_repack_replication_slots").unwrap_or(0);
    let count = u64::from(shared.memory.integer("max_replication_slots")?) + u64::from(for_repack);
    if count == 0 {
        return Some(Vec::new());
    }
    let (first, length) = (shared.address(shared.slots)?, shared.slots?.bytes);
    let stride = (length / count) as usize;
    (length.is_multiple_of(8 * count) && stride >= WANTED).then_some(())?;
    let bytes = shared.bytes(first, length)?;
    let rows = || (first..).step_by(stride).zip(bytes.chunks(stride).map(|row| row[IN_USE]));
    rows()
        .all(|(_, flag)| flag <= 1)
        .then(|| rows().filter(|(_, flag)| *flag == 1).map(|(at, _)| at).collect())
}
