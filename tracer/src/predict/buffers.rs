//! Shared buffers, replaced by PostgreSQL's clock sweep.

use std::collections::VecDeque;

use super::lanes::{Lane, State, buffer};
use super::table::{Slot, Table};

pub struct Pool {
    lane: Lane,
    /// The buffers that hold no block.
    free: u64,
    /// The buffers, from the hand on.
    clock: VecDeque<Slot>,
}

impl Pool {
    pub fn new(lane: Lane, buffers: u64) -> Self {
        Self { lane, free: buffers.max(1), clock: VecDeque::new() }
    }

    /// Gives a buffer to a block that has none, and returns the block that had to leave.
    #[inline]
    pub fn load(&mut self, table: &mut Table, slot: Slot) -> Option<Slot> {
        let evicted = if self.free == 0 { self.sweep(table) } else { None };
        self.free = self.free.saturating_sub(1);
        if table[slot].buffer(self.lane) != buffer::STALE {
            if self.clock.len() == self.clock.capacity() {
                // Doubling would take up to twice what the pool needs.
                self.clock
                    .reserve_exact(self.clock.len().min(self.free as usize) + self.clock.len() / 64 + 16);
            }
            self.clock.push_back(slot);
        }
        table[slot].set_buffer(self.lane, buffer::NEW);
        evicted
    }

    #[inline]
    fn sweep(&mut self, table: &mut Table) -> Option<Slot> {
        loop {
            let slot = self.clock.pop_front()?;
            let (state, lane) = (&mut table[slot], self.lane);
            let value = state.buffer(lane);
            state.set_buffer(lane, if value == buffer::STALE { buffer::ABSENT } else { value - 1 });
            match value {
                buffer::UNUSED => return Some(slot),
                buffer::STALE => {}
                _ => self.clock.push_back(slot),
            }
        }
    }

    /// Frees the buffer of a block that no longer exists.
    pub fn discard(&mut self, state: &mut State) {
        if state.resident().has(self.lane) {
            state.set_buffer(self.lane, buffer::STALE);
            self.free += 1;
        }
    }

    /// Takes the discarded buffers off the clock.
    pub fn purge(&mut self, table: &mut Table) {
        self.clock.retain(|&slot| {
            let stale = table[slot].buffer(self.lane) == buffer::STALE;
            if stale {
                table[slot].set_buffer(self.lane, buffer::ABSENT);
            }
            !stale
        });
    }
}
