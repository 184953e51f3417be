//! Shared buffers, replaced by PostgreSQL's clock sweep.

use super::table::{Slot, Table};
use super::variants::{State, Variant, buffer};

/// Finding the discarded buffers takes a pass over all, so it waits until they are one in so many.
const DISCARDED_PART: usize = 64;

pub(super) struct Pool {
    variant: Variant,
    buffers: usize,
    /// The block in each buffer that has ever had one.
    clock: Vec<Slot>,
    hand: usize,
    /// How many of those blocks are [`buffer::STALE`].
    discarded: usize,
    /// The empty buffers, if the version keeps a list of them. Otherwise the hand comes upon them.
    free: Option<Vec<u32>>,
}

impl Pool {
    pub(super) fn new(variant: Variant, buffers: u64, lists_free: bool) -> Self {
        let (buffers, free) = (buffers.max(1) as usize, lists_free.then(Vec::new));
        Self { variant, buffers, clock: Vec::new(), hand: 0, discarded: 0, free }
    }

    /// Gives a buffer to a block that has none, and returns the block that had to leave.
    #[inline]
    pub(super) fn load(&mut self, table: &mut Table, slot: Slot) -> Option<Slot> {
        let mut evicted = None;
        if table[slot].buffer(self.variant) == buffer::STALE {
            self.discarded -= 1;
        } else if let Some(free) = self.free.as_mut().and_then(Vec::pop) {
            self.clock[free as usize] = slot;
        } else if self.clock.len() < self.buffers {
            self.clock.push(slot);
        } else {
            evicted = self.sweep(table, slot);
        }
        table[slot].set_buffer(self.variant, buffer::NEW);
        evicted
    }

    #[inline]
    fn sweep(&mut self, table: &mut Table, newcomer: Slot) -> Option<Slot> {
        let (variant, mut hand) = (self.variant, self.hand);
        let held = loop {
            if hand >= self.clock.len() {
                hand = 0;
            }
            let held = self.clock[hand];
            if held == Slot::NONE || matches!(table[held].buffer(variant), buffer::UNUSED | buffer::STALE) {
                break held;
            }
            table[held].lower(variant);
            hand += 1;
        };
        (self.clock[hand], self.hand) = (newcomer, hand + 1);
        let state = &mut table[Some(held).filter(|it| *it != Slot::NONE)?];
        let was_discarded = state.buffer(variant) == buffer::STALE;
        state.set_buffer(variant, buffer::ABSENT);
        self.discarded -= usize::from(was_discarded);
        (!was_discarded).then_some(held)
    }

    /// Frees the buffer of a block that no longer exists.
    pub(super) fn discard(&mut self, state: &mut State) {
        if state.resident().has(self.variant) {
            state.set_buffer(self.variant, buffer::STALE);
            self.discarded += 1;
        }
    }

    pub(super) fn purge_if_due(&mut self, table: &mut Table) {
        if self.discarded * DISCARDED_PART >= self.clock.len() {
            self.empty_discarded(table, true);
        }
    }

    /// Leaves the buffers for the hand to find, because a list of them could take as much memory as the clock.
    pub(super) fn purge(&mut self, table: &mut Table) {
        self.empty_discarded(table, false);
    }

    fn empty_discarded(&mut self, table: &mut Table, listed: bool) {
        if std::mem::take(&mut self.discarded) == 0 {
            return;
        }
        for (place, held) in (0..).zip(&mut self.clock) {
            if *held != Slot::NONE && table[*held].buffer(self.variant) == buffer::STALE {
                table[std::mem::replace(held, Slot::NONE)].set_buffer(self.variant, buffer::ABSENT);
                self.free.iter_mut().filter(|_| listed).for_each(|free| free.push(place));
            }
        }
    }
}
