//! Finds who pins a buffer. Shared memory only counts the pins, but each backend's resource owners list its own.

use super::Backend;
use crate::server::buffers::{DESCRIPTOR_BYTES, STATE, TAG_BYTES};

/// `BM_PIN_COUNT_WAITER`.
const HAS_WAITER: u32 = 1 << 29;
/// The offsets in `ResourceOwnerData` of the links of the tree, and of the name.
const PARENT: u64 = 0;
const FIRST_CHILD: u64 = 8;
const NEXT_SIBLING: u64 = 16;
const NAME: u64 = 24;
/// Where pins have an array of their own, the offsets of its address, its capacity and its count.
const PINS: [u64; 3] = [32, 48, 52];
/// `RESARRAY_MAX_ARRAY`. A larger one is a hash table.
const LONGEST_ARRAY: u32 = 64;
/// Where all resources are together, the offsets of `narr` and `arr`,
const RECENT: [u64; 2] = [35, 40];
/// and of `hash` and its capacity. Each item is a value and a kind.
const OLDER: [u64; 2] = [552, 560];
/// Bounds the owners of one backend, and the items of each.
const MOST_OWNERS: usize = 10_000;
const MOST_ITEMS: u32 = 1 << 16;

impl Backend<'_> {
    /// The buffer that the startup process wants for itself, counted from 1 as backends do.
    pub(in crate::server) fn awaited_buffer(&self) -> Option<u64> {
        let index = self.memory.u32_at(self.memory.pointer("ProcGlobal")?, self.layout.awaited_buffer)?;
        (index < self.memory.integer("NBuffers")?).then_some(())?;
        let descriptors = self.memory.pointer("BufferDescriptors")?;
        let field = |at: usize| {
            self.memory.u32_at(descriptors, u64::from(index) * DESCRIPTOR_BYTES as u64 + at as u64)
        };
        (field(TAG_BYTES)? == index && field(STATE)? & HAS_WAITER != 0).then_some(u64::from(index) + 1)
    }

    /// The owners of its subtransactions and its cursors all descend from that of its transaction.
    pub(in crate::server) fn pins(&self, buffer: u64) -> Option<bool> {
        let Some(top) = self.memory.pointer("TopTransactionResourceOwner") else { return Some(false) };
        (self.memory.name_at(self.memory.u64_at(top, NAME)?)? == "TopTransaction").then_some(())?;
        let mut unseen = vec![(top, 0)];
        for _ in 0..MOST_OWNERS {
            let Some((owner, parent)) = unseen.pop() else { return Some(false) };
            let link = |offset| self.memory.u64_at(owner, offset);
            (link(PARENT)? == parent).then_some(())?;
            if self.owns(owner, buffer)? {
                return Some(true);
            }
            let relatives = [(link(FIRST_CHILD)?, owner), (link(NEXT_SIBLING)?, parent)];
            unseen.extend(relatives.into_iter().filter(|&(relative, _)| relative != 0));
        }
        None
    }

    fn owns(&self, owner: u64, buffer: u64) -> Option<bool> {
        let (address, count) = (|at| self.memory.u64_at(owner, at), |at| self.memory.u32_at(owner, at));
        let Some(kind) = self.layout.pin_kind else {
            let capacity = count(PINS[1])?;
            let used = if capacity > LONGEST_ARRAY { capacity } else { count(PINS[2])? };
            return self.has_item(address(PINS[0])?, used, &buffer.to_ne_bytes());
        };
        let item = [buffer, self.memory.address(kind)?].map(u64::to_ne_bytes).concat();
        let [recent] = self.memory.read(owner, RECENT[0])?;
        Some(
            self.has_item(owner.checked_add(RECENT[1])?, recent.into(), &item)?
                || self.has_item(address(OLDER[0])?, count(OLDER[1])?, &item)?,
        )
    }

    fn has_item(&self, array: u64, count: u32, item: &[u8]) -> Option<bool> {
        (count <= MOST_ITEMS).then_some(())?;
        Some(self.memory.bytes(array, count as usize * item.len())?.chunks(item.len()).any(|it| it == item))
    }
}
