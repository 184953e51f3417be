//! Finds the list of the transactions that replay waits for, in a conflict with snapshots or over a tablespace.
//!
//! Replay makes that list once, and then waits for each to end. So the snapshots of the moment do not tell who is in
//! it: one that has given up its snapshot still is, and one that took an equally old snapshot later is not.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use super::{Session, Transaction};
use crate::server::memory::Memory;
use crate::server::process::Process;

/// It ends the list.
const END: Transaction = Transaction { backend: u32::MAX, local: 0 };
/// `MAX_BACKENDS`.
const MOST_BACKENDS: u32 = (1 << 18) - 1;
/// Bounds the addresses that one search tries. A server has about a thousand.
const MOST_ADDRESSES: usize = 20_000;
/// `MCTX_ASET_ID`, in the lowest bits of the word before what `palloc` gives.
const FROM_PALLOC: u64 = 3;

/// `GetConflictingVirtualXIDs` allocates the list once, and keeps its address in a variable that is not exported.
#[derive(Default)]
pub(in crate::server) struct Waitlist {
    address: Option<u64>,
}

impl Waitlist {
    /// Those that have ended are still in it.
    pub(in crate::server) fn read(
        &mut self,
        startup: &Process,
        memory: &Memory,
        sessions: &[Session],
    ) -> Option<HashSet<Transaction>> {
        self.address = self.address.or_else(|| search(startup, memory, sessions));
        list_at(memory, self.address?)
    }
}

/// The only address in any variable that leads to a well-formed list with a running transaction in it.
fn search(startup: &Process, memory: &Memory, sessions: &[Session]) -> Option<u64> {
    let variables =
        memory.bytes(memory.zeroed.start, memory.zeroed.end.checked_sub(memory.zeroed.start)? as usize)?;
    let heaps = Vec::from_iter(startup.text("maps").ok()?.lines().filter_map(heap));
    let words = variables.get(memory.zeroed.start.wrapping_neg() as usize % 8..)?.as_chunks().0;
    let addresses = words.iter().map(|word| u64::from_ne_bytes(*word));
    let addresses = BTreeSet::from_iter(addresses.filter(|at| heaps.iter().any(|heap| heap.contains(at))));
    // `GetLockConflicts` keeps a list of the same form, but takes it from `palloc`, and not from `malloc`.
    let is_for_locks = |address: u64| {
        let header = memory.u64_at(address.wrapping_sub(8), 0);
        header.is_some_and(|header| header & 7 == FROM_PALLOC) || header == memory.pointer("TopMemoryContext")
    };
    let mut found = addresses.into_iter().take(MOST_ADDRESSES).filter(|&address| {
        list_at(memory, address).is_some_and(|list| sessions.iter().any(|it| list.contains(&it.transaction)))
            && !is_for_locks(address)
    });
    found.next().filter(|_| found.next().is_none())
}

/// A line of `maps`, if it is of private memory that no file backs.
fn heap(line: &str) -> Option<Range<u64>> {
    let [range, "rw-p", _, _, "0", ..] = Vec::from_iter(line.split_whitespace())[..] else { return None };
    let (start, end) = range.split_once('-')?;
    Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
}

fn list_at(memory: &Memory, address: u64) -> Option<HashSet<Transaction>> {
    let mut list = HashSet::new();
    loop {
        let item: [u8; 8] = memory.read(address, 8 * list.len() as u64)?;
        let [backend, local] = std::array::from_fn(|at| u32::from_ne_bytes(item.as_chunks().0[at]));
        let transaction = Transaction { backend, local };
        if transaction == END {
            return Some(list);
        }
        let is_valid = backend <= MOST_BACKENDS && local != 0 && list.len() < MOST_BACKENDS as usize;
        (is_valid && list.insert(transaction)).then_some(())?;
    }
}
