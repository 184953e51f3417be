//! The shared buffers, the page cache and the files of every variant, and the disk reads that they lead to.

use std::array;

use evidence::Turnover;

use super::buffers::Pool;
use super::files::{Doubt, End, FileId, Files, Unproven};
use super::page_cache::{PageCache, Segment};
use super::prediction::OnOff;
use super::standby::Standby;
use super::table::{Slot, Table};
use super::variants::{LARGER, MORE, OFF, ON, PATCHED, POOLS, SMALLER, VARIANTS, Variant, Variants, page};
use crate::prefetch::readahead::Readahead;

/// Bounds the work for one read. No disk reads more than this ahead.
const MOST_READAHEAD_BLOCKS: u32 = 1 << 13;
/// The files grow by at most so many blocks at a time, as far as the model follows it.
const MOST_GROWTH: u32 = 1024;
/// A backend extends a table by up to so many blocks. A longer leap past an assumed end proves little.
const BULK_GROWTH: u32 = 64;

/// A scan leaves up to two windows in each variant. More only repeat them, after a cache has dropped them.
const MOST_UNPROVEN: usize = 4 * VARIANTS;

/// What has been read from disk.
#[derive(Clone, Copy, Default)]
pub(super) struct Reads {
    pub count: [u64; VARIANTS],
    pub blocks: [u64; VARIANTS],
    /// What it would be with a page cache that keeps nothing.
    pub uncached: OnOff<u64>,
    /// That of the standby as it was given. It reads these from the page cache, if not from disk.
    pub turnover: Turnover,
}

pub(super) struct Storage {
    pub table: Table,
    pub files: Files,
    pub pools: [Pool; POOLS],
    pub caches: [PageCache; VARIANTS],
    pub reads: Reads,
    /// Whether the pools and the page caches may list blocks that they no longer hold.
    pub discarded: bool,
    readahead: Readahead,
    segment_blocks: u32,
}

/// The shared buffers of a variant, in blocks.
pub(super) fn buffers_of(variant: Variant, standby: &Standby) -> u64 {
    let buffers = u64::from(standby.shared_buffers);
    match variant {
        SMALLER => buffers - buffers / 20,
        LARGER => buffers + buffers / 20,
        // Few servers have room for four times a large setting.
        MORE => buffers * if buffers * u64::from(standby.sizes.block_bytes) <= 8 << 30 { 4 } else { 2 },
        _ => buffers,
    }
}

impl Storage {
    pub(super) fn new(standby: &Standby) -> Self {
        let &Standby { readahead_bytes: bytes, large_folios, sizes, .. } = standby;
        let blocks = (bytes / sizes.block_bytes).clamp(1, MOST_READAHEAD_BLOCKS);
        // Even the smallest cache keeps a block from when it is asked for until it is read.
        let least = u64::from(4 * blocks + 8 * standby.maintenance_io_concurrency.min(1000) + 32);
        let capacity = standby.page_cache_bytes.map(|bytes| least.max(bytes / u64::from(sizes.block_bytes)));
        Self {
            table: Table::new(),
            files: Files::new(),
            pools: array::from_fn(|variant| {
                Pool::new(variant, buffers_of(variant, standby), standby.buffers().lists_free)
            }),
            caches: array::from_fn(|variant| PageCache::new(variant, capacity)),
            reads: Reads::default(),
            discarded: false,
            readahead: Readahead { bytes, blocks, large_folios },
            segment_blocks: sizes.segment_blocks,
        }
    }

    #[inline]
    pub(super) fn slot(&mut self, file: FileId, number: u32) -> Slot {
        self.table
            .find(file.0, number)
            .unwrap_or_else(|| self.table.add(&mut self.files[file].groups, number))
    }

    /// Calls fadvise in some variants, and returns those in which that read from disk.
    pub(super) fn prefetch(&mut self, file: FileId, slot: Slot, variants: Variants) -> Variants {
        let mut fetched = Variants(0);
        for variant in variants {
            if self.table[slot].page(variant) == page::ABSENT {
                self.caches[variant].touch(&mut self.table, slot);
                self.count(file, variant, 1, 1);
                fetched.0 |= Variants::of(variant).0;
            }
        }
        fetched
    }

    /// Has redo take a block, and returns the pools that lacked it. It counts no use in those of `uncounted`.
    #[inline]
    pub(super) fn take(&mut self, slot: Slot, uncounted: Variants) -> Variants {
        let state = &mut self.table[slot];
        let resident = state.resident();
        state.count_use(resident.without(uncounted));
        let missing = Variants::POOLS.without(resident);
        if missing.0 != 0 {
            self.load(slot, missing);
        }
        missing
    }

    #[inline(never)]
    fn load(&mut self, slot: Slot, pools: Variants) {
        self.reads.turnover.displacing += u64::from(pools.has(ON));
        for pool in pools {
            // Redo changes every block that it takes, so the one that leaves is written.
            if let Some(evicted) = self.pools[pool].load(&mut self.table, slot) {
                self.caches[pool].touch(&mut self.table, evicted);
                if pool == ON {
                    self.caches[PATCHED].touch(&mut self.table, evicted);
                }
            }
        }
    }

    /// Reads a block for the pools that lacked it.
    pub(super) fn read(&mut self, id: FileId, number: u32, slot: Slot, pools: Variants) {
        let (segment, at) = (number / self.segment_blocks, number % self.segment_blocks);
        let (file, first) = (&mut self.files[id], number - at);
        let (size, sure) = (file.size, file.end != End::Unknown);
        let end =
            self.segment_blocks.min(if sure { size.max(number.saturating_add(1)) } else { u32::MAX } - first);
        self.reads.turnover.read += u64::from(pools.has(ON));
        if pools.has(OFF) {
            let follows = std::mem::replace(&mut file.last_read, number).wrapping_add(1) == number;
            self.reads.uncached.off += u64::from(!follows || at % self.readahead.blocks == 0);
        }
        for variant in pools.and_patched() {
            let (streams, groups) = self.files[id].open(segment);
            let (cache, table) = (&mut self.caches[variant], &mut self.table);
            if matches!(table[slot].page(variant), page::OLD | page::RECENT) {
                table[slot].set_page(variant, page::RECENT);
                streams[variant].pass(at);
                continue;
            }
            let fetched =
                streams[variant].read(at, end, &mut Segment { cache, table, groups, first }, self.readahead);
            let (start, reads, blocks) = (first.saturating_add(fetched.start), fetched.reads, fetched.blocks);
            if start < size {
                self.count(id, variant, reads.into(), blocks.into());
            } else if reads > 0 && self.files[id].unproven.len() < MOST_UNPROVEN {
                self.files[id].unproven.push(Unproven { variant, start, reads, blocks });
            }
        }
    }

    #[inline]
    pub(super) fn count(&mut self, file: FileId, variant: Variant, reads: u64, blocks: u64) {
        self.reads.count[variant] += reads;
        self.reads.blocks[variant] += blocks;
        match variant {
            ON => self.files[file].figures.reads.on += reads,
            OFF => self.files[file].figures.reads.off += reads,
            _ => {}
        }
    }

    /// The file has turned out to have had so many blocks all along, and perhaps more.
    #[inline]
    pub(super) fn reveal(&mut self, id: FileId, size: u32) {
        self.files[id].size = size;
        while let Some(place) = self.files[id].unproven.iter().position(|unproven| unproven.start < size) {
            let Unproven { variant, reads, blocks, .. } = self.files[id].unproven.swap_remove(place);
            self.count(id, variant, reads.into(), blocks.into());
        }
    }

    /// Grows a file until it has block `number`. Zeros are written, and the blocks before it get buffers too.
    #[cold]
    pub(super) fn extend(&mut self, id: FileId, number: u32) {
        let file = &mut self.files[id];
        let most = if file.end == End::Known { MOST_GROWTH } else { BULK_GROWTH };
        let first = if number - file.size > most { number } else { file.size };
        file.size = number.saturating_add(1);
        file.unproven.clear();
        for added in first..=number {
            self.reads.turnover.added += 1;
            let slot = self.slot(id, added);
            Variants::ALL.for_each(|variant| _ = self.caches[variant].touch(&mut self.table, slot));
            if added < number {
                self.take(slot, Variants(0));
            }
        }
    }

    /// Cuts a file to so many blocks.
    pub(super) fn truncate(&mut self, id: FileId, blocks: u32) {
        self.reveal(id, blocks);
        self.discarded = true;
        let Self { table, files, pools, caches, .. } = self;
        let file = &mut files[id];
        (file.end, file.doubt, file.last_in_map) = (End::Known, Doubt::default(), None);
        file.unproven.clear();
        table.each_from(file.groups, blocks, |state| {
            pools.iter_mut().for_each(|pool| pool.discard(state));
            caches.iter_mut().for_each(|cache| cache.discard(state));
        });
        pools.iter_mut().for_each(|pool| pool.purge_if_due(table));
    }
}
