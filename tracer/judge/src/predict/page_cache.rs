//! The kernel's page cache. When it is full, it drops what has gone unused for a whole round.

use std::collections::VecDeque;

use super::table::{Groups, Slot, Table};
use super::variants::{State, Variant, Variants, page};
use crate::prefetch::readahead::{Page, Pages};

pub(super) struct PageCache {
    variant: Variant,
    /// In blocks.
    capacity: Option<u64>,
    held: u64,
    /// With a capacity: the groups in which it holds blocks, oldest first.
    queue: VecDeque<u32>,
}

impl PageCache {
    pub(super) fn new(variant: Variant, capacity: Option<u64>) -> Self {
        Self { variant, capacity, held: 0, queue: VecDeque::new() }
    }

    /// Puts a block there, or counts a use of it. Tells whether it was absent.
    #[inline]
    pub(super) fn touch(&mut self, table: &mut Table, slot: Slot) -> bool {
        let before = table[slot].page(self.variant);
        if before < page::RECENT {
            self.set(table, slot, page::RECENT);
        }
        before == page::ABSENT
    }

    #[inline]
    fn set(&mut self, table: &mut Table, slot: Slot, value: u32) {
        if table[slot].page(self.variant) == page::ABSENT {
            self.held += 1;
            if let Some(capacity) = self.capacity {
                self.evict(table, slot.group(), capacity);
            }
        }
        table[slot].set_page(self.variant, value);
    }

    fn evict(&mut self, table: &mut Table, newcomer: u32, capacity: u64) {
        while self.held > capacity
            && let Some(group) = self.queue.pop_front()
        {
            let mut left = false;
            for slot in Slot::all_in(group) {
                let before = table[slot].page(self.variant);
                table[slot].set_page(self.variant, if before > page::OLD { page::OLD } else { page::ABSENT });
                self.held -= u64::from(before == page::OLD);
                left |= before > page::OLD;
            }
            table.queued(group).0 &= !Variants::of(self.variant).0;
            if left {
                self.enqueue(table, group);
            }
        }
        self.enqueue(table, newcomer);
    }

    fn enqueue(&mut self, table: &mut Table, group: u32) {
        let queued = table.queued(group);
        if !queued.has(self.variant) {
            queued.0 |= Variants::of(self.variant).0;
            if self.queue.len() == self.queue.capacity() {
                self.queue.reserve_exact(self.queue.len() / 4 + 16);
            }
            self.queue.push_back(group);
        }
    }

    /// Drops a block that no longer exists.
    pub(super) fn discard(&mut self, state: &mut State) {
        self.held -= u64::from(state.page(self.variant) != page::ABSENT);
        state.set_page(self.variant, page::ABSENT);
    }

    /// Takes the groups whose blocks were all discarded off the queue.
    pub(super) fn purge(&mut self, table: &mut Table) {
        self.queue.retain(|&group| {
            let held = Slot::all_in(group).any(|slot| table[slot].page(self.variant) != page::ABSENT);
            table.queued(group).0 &= !Variants::only_if(!held, self.variant).0;
            held
        });
    }
}

/// One segment file in one page cache, as readahead sees it.
pub(super) struct Segment<'a> {
    pub cache: &'a mut PageCache,
    pub table: &'a mut Table,
    pub groups: &'a mut Groups,
    /// The number of its first block in the fork.
    pub first: u32,
}

impl Pages for Segment<'_> {
    #[inline]
    fn get(&mut self, number: u32) -> Page {
        let slot = self.table.find(self.groups.file, self.first.saturating_add(number));
        let state = slot.map(|slot| self.table[slot]).unwrap_or_default();
        match state.page(self.cache.variant) {
            page::ABSENT => Page::Absent,
            page::MARKED if state.has_late_mark() => Page::MarkedLate,
            page::MARKED => Page::Marked,
            _ => Page::Cached,
        }
    }

    #[inline]
    fn put(&mut self, number: u32, page: Page) {
        let slot = self.table.slot(self.groups, self.first.saturating_add(number));
        self.cache.set(self.table, slot, if page == Page::Cached { page::RECENT } else { page::MARKED });
        if page != Page::Cached {
            self.table[slot].set_late_mark(page == Page::MarkedLate);
        }
    }
}
