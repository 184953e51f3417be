//! Copies the pages that the server has changed and not yet written, from its shared memory. It takes no lock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use evidence::{BlockId, Fork, Relation, Server};
use pg::catalog::{Layout, Slru};

use super::files::field;
use super::memory::Memory;
use super::process::Process;

/// The size of `BufferDescPadded`. It begins with the tag: the tablespace, the database, the file, the fork and the
/// block. The buffer's number and its state follow.
pub(super) const DESCRIPTOR_BYTES: usize = 64;
pub(super) const TAG_BYTES: usize = 20;
pub(super) const STATE: usize = 24;
/// `BM_DIRTY` and `BM_VALID`. A page stays dirty until its write has ended.
const DIRTY_AND_VALID: u32 = 3 << 23;
const VALID: u32 = 2 << 23;
/// So many descriptors are read at a time.
const STEP: u32 = 4096;
/// Those of so many buffers, 8 GiB with pages of the usual size, are read at full speed.
const PROMPT_BUFFERS: u32 = 1 << 20;
/// The rest after each further step, which keeps the pace below 256 MiB a second.
const REST: Duration = Duration::from_millis(1);
/// How often to copy a page that keeps changing.
const TRIES: usize = 16;
/// `SLRU_MAX_ALLOWED_BUFFERS`, with the smallest pages.
const MOST_SLOTS: u32 = 1 << 20;
/// `SLRU_PAGE_WRITE_IN_PROGRESS`. Such a page no longer counts as dirty.
const BEING_WRITTEN: u32 = 3;

/// The shared buffers, and the cache of `pg_xact`.
pub(crate) struct Buffers {
    memory: Memory,
    block_bytes: usize,
    slru: Slru,
    /// The addresses of that cache, and of the queue of invalidation messages.
    outcomes: u64,
    invalidations: Option<u64>,
    /// That of the state of recovery, with the pid that the startup process knows itself by.
    recovery: Option<(u64, u32)>,
    is_primary: bool,
}

/// What a search of the shared buffers found.
pub(super) struct Holding {
    pub blocks: BTreeSet<BlockId>,
    /// How many buffers there are, the part of them that was searched, and the share of those that hold a clean page.
    pub buffers: u32,
    pub searched: f64,
    pub clean: f64,
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    field(bytes, at).map(u32::from_ne_bytes)
}

fn tag(descriptor: &[u8]) -> BlockId {
    let [tablespace, database, filenumber, fork, number] =
        std::array::from_fn(|at| word(descriptor, 4 * at).unwrap_or(0));
    BlockId { relation: Relation { tablespace, database, filenumber }, fork: Fork(fork as u8), number }
}

impl Buffers {
    pub(super) fn of(
        process: &Process,
        memory: &Memory,
        server: &Server,
        recovery: Option<(u64, u32)>,
    ) -> Option<Self> {
        let memory = memory.of_sibling(process)?;
        let slru = Layout::of(server.major?)?.outcomes;
        // The index follows the locks, or else opens the mapping that has them.
        let locks = memory.pointer("MainLWLockArray")?;
        let maps = process.text("maps").unwrap_or_default();
        let starts = maps.lines().filter_map(|line| u64::from_str_radix(line.split_once('-')?.0, 16).ok());
        let places = [locks, starts.filter(|start| *start <= locks).max().unwrap_or(locks)];
        // Its first array follows it. That tells it from a structure whose name only ends alike.
        let is_slru = |address: u64| {
            let array = memory.u64_at(address, slru.slots + 8);
            array.is_some_and(|array| array.wrapping_sub(address) < 1024)
        };
        Some(Self {
            outcomes: places.iter().find_map(|from| memory.find_shared(*from, slru.name, is_slru))?,
            invalidations: places
                .iter()
                .find_map(|from| memory.find_shared(*from, "shmInvalBuffer", |_| true)),
            block_bytes: server.sizes.block_bytes as usize,
            recovery,
            is_primary: server.primary,
            slru,
            memory,
        })
    }

    /// A number that moves whenever a change to the catalogs is committed. A primary or a hot standby tells its
    /// backends of each, and counts the messages. On another server, only the position of replay is left.
    pub(crate) fn version(&self) -> Option<u64> {
        match self.invalidations.filter(|_| self.is_primary || self.memory.integer("standbyState") > Some(0))
        {
            Some(queue) => self.memory.u32_at(queue, 4).map(u64::from),
            None => self.recovery.and_then(|(at, pid)| Some(self.memory.position(at, pid)?.replayed?.lsn.0)),
        }
    }

    /// Gives `each` the dirty pages of the main forks that are `wanted`, and returns how many bytes were read.
    /// `None` if some may be lacking, or once `each` returns false.
    pub(crate) fn dirty_pages(
        &self,
        wanted: impl Fn(Relation) -> bool,
        mut each: impl FnMut(Relation, u32, Vec<u8>) -> bool,
    ) -> Option<u64> {
        let (descriptors, pages) =
            (self.memory.pointer("BufferDescriptors")?, self.memory.pointer("BufferBlocks")?);
        let item = |array: u64, index: u32, bytes: usize| array.wrapping_add(u64::from(index) * bytes as u64);
        let (count, mut read) = (self.memory.integer("NBuffers")?, 0);
        for first in (0..count).step_by(STEP as usize) {
            if first >= PROMPT_BUFFERS {
                std::thread::sleep(REST);
            }
            let length = STEP.min(count - first) as usize * DESCRIPTOR_BYTES;
            let step = self.memory.bytes(item(descriptors, first, DESCRIPTOR_BYTES), length)?;
            read += length;
            for (index, descriptor) in (first..).zip(step.as_chunks::<DESCRIPTOR_BYTES>().0) {
                if word(descriptor, STATE)? & DIRTY_AND_VALID != DIRTY_AND_VALID {
                    continue;
                }
                let BlockId { relation, fork, number: block } = tag(descriptor);
                // Otherwise the layout is not the known one.
                (word(descriptor, TAG_BYTES)? == index).then_some(())?;
                if fork != Fork::MAIN || !wanted(relation) {
                    continue;
                }
                let page = self.page(item(pages, index, self.block_bytes))?;
                read += 2 * page.len();
                // If the buffer has gone to another page meanwhile, the file has this one.
                let tag: [u8; TAG_BYTES] = self.memory.read(item(descriptors, index, DESCRIPTOR_BYTES), 0)?;
                if descriptor.starts_with(&tag) {
                    each(relation, block, page).then_some(())?;
                }
            }
        }
        Some(read as u64)
    }

    /// Finds those of some blocks that have a buffer.
    pub(super) fn holding(&self, blocks: &BTreeSet<BlockId>) -> Option<Holding> {
        let (descriptors, count) =
            (self.memory.pointer("BufferDescriptors")?, self.memory.integer("NBuffers")?);
        let (searched, mut held, mut clean) = (count.min(PROMPT_BUFFERS), BTreeSet::new(), 0);
        for first in (0..searched).step_by(STEP as usize) {
            let address = descriptors.wrapping_add(u64::from(first) * DESCRIPTOR_BYTES as u64);
            let step = self.memory.bytes(address, STEP.min(searched - first) as usize * DESCRIPTOR_BYTES)?;
            for descriptor in step.as_chunks::<DESCRIPTOR_BYTES>().0 {
                held.extend(blocks.get(&tag(descriptor)));
                clean += u32::from(word(descriptor, STATE)? & DIRTY_AND_VALID == VALID);
            }
        }
        let searched = f64::from(searched.max(1));
        let (searched, clean) = (searched / f64::from(count.max(1)), f64::from(clean) / searched);
        Some(Holding { blocks: held, buffers: count, searched, clean })
    }

    /// The pages of `pg_xact` that are newer than their files, by number.
    pub(crate) fn dirty_outcomes(&self) -> Option<BTreeMap<u32, Vec<u8>>> {
        let slots = self.memory.u32_at(self.outcomes, self.slru.slots)?;
        (slots <= MOST_SLOTS).then_some(())?;
        let array = |place: u64| self.memory.u64_at(self.outcomes, self.slru.slots + 8 * place);
        let (pages, numbers) = (array(1)?, array(4)?);
        // A write sets the state before it clears the flag, so they are read the other way round.
        let dirty = self.memory.bytes(array(3)?, slots as usize)?;
        let states = self.memory.bytes(array(2)?, 4 * slots as usize)?;
        let mut found = BTreeMap::new();
        for slot in
            (0..dirty.len()).filter(|&at| dirty[at] != 0 || word(&states, 4 * at) == Some(BEING_WRITTEN))
        {
            let number =
                || self.memory.read(numbers, slot as u64 * self.slru.number_bytes).map(u32::from_le_bytes);
            let (before, address) = (number()?, self.memory.u64_at(pages, 8 * slot as u64)?);
            // An outcome only ever appears, so a page that changes under the copy is still true.
            let page = self.memory.bytes(address, self.block_bytes)?;
            found.extend((number()? == before).then_some((before, page)));
        }
        Some(found)
    }

    /// A copy that meets a change can give half of each version, so it counts only when the next is the same.
    fn page(&self, address: u64) -> Option<Vec<u8>> {
        let copy = || self.memory.bytes(address, self.block_bytes);
        (0..TRIES).find_map(|_| copy().filter(|page| copy().as_ref() == Some(page)))
    }
}
