//! A model of the kernel's readahead, to estimate the disk reads that replay would make without prefetch.
//!
//! Only blocks that prefetch read from disk are modelled. Every other read costs what it was seen to cost.

mod stream;

pub use self::stream::{Page, Pages, Readahead, Stream};
use evidence::{BlockId, Relation};

/// Bounds the model's memory, at about 1.5 MiB for 16 GiB of blocks. What it forgets, it takes for uncached.
const GROUPS: usize = 1 << 15;

/// 64 neighbouring blocks, with a bit for each.
#[derive(Clone, Copy, Default)]
struct Group {
    relation: Relation,
    number: u32,
    /// Prefetch has read it from disk.
    fetched: u64,
    /// It is in the real page cache only because of that.
    cold: u64,
    /// It would be in the page cache without prefetch.
    cached: u64,
    /// Reading it starts the next readahead.
    marked: u64,
}

#[derive(Default)]
pub struct PageCache {
    groups: Vec<Group>,
}

impl PageCache {
    /// Prefetch read `block` from disk.
    pub fn fetch(&mut self, block: BlockId) {
        let (group, bit) = self.entry(block);
        if group.fetched & bit != 0 {
            // The real cache has dropped it since, so the modelled one would have too.
            group.cached &= !bit;
        }
        group.fetched |= bit;
        group.cold |= bit;
    }

    /// Replay made `block` from the WAL. It gets into the page cache by being written.
    pub fn rebuild(&mut self, block: BlockId) {
        let (group, bit) = self.entry(block);
        group.cold &= !bit;
    }

    /// How many disk reads replay's read of `block` would take, beyond those that it took.
    pub fn read(&mut self, block: BlockId, stream: &mut Stream, readahead: Readahead) -> u64 {
        let (group, bit) = self.entry(block);
        let cold = group.cold & bit != 0;
        group.cold &= !bit;
        if !cold {
            group.cached |= bit;
            stream.pass(block.number);
            return 0;
        }
        stream.read(block.number, u32::MAX, &mut File { cache: self, block }, readahead).reads.into()
    }

    fn entry(&mut self, block: BlockId) -> (&mut Group, u64) {
        if self.groups.is_empty() {
            self.groups = vec![Group::default(); GROUPS];
        }
        let number = block.number / u64::BITS;
        let group = &mut self.groups[BlockId { number, ..block }.scatter() % GROUPS];
        if (group.number, group.relation) != (number, block.relation) {
            *group = Group { relation: block.relation, number, ..Group::default() };
        }
        (group, 1 << (block.number % u64::BITS))
    }
}

/// The fork that `block` lies in.
struct File<'a> {
    cache: &'a mut PageCache,
    block: BlockId,
}

impl Pages for File<'_> {
    fn get(&mut self, number: u32) -> Page {
        match self.cache.entry(BlockId { number, ..self.block }) {
            (group, bit) if group.cached & bit == 0 => Page::Absent,
            (group, bit) if group.marked & bit == 0 => Page::Cached,
            _ => Page::Marked,
        }
    }

    fn put(&mut self, number: u32, page: Page) {
        let (group, bit) = self.cache.entry(BlockId { number, ..self.block });
        group.cached |= bit;
        group.marked = if page == Page::Cached { group.marked & !bit } else { group.marked | bit };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(blocks: impl IntoIterator<Item = u32>, from_disk: bool) -> u64 {
        let (mut cache, mut stream) = (PageCache::default(), Stream::default());
        let read = |number| {
            let block = BlockId { number, ..BlockId::default() };
            if from_disk {
                cache.fetch(block);
            }
            cache.read(block, &mut stream, Readahead { bytes: 64 << 13, blocks: 64, large_folios: true })
        };
        blocks.into_iter().map(read).sum()
    }

    #[test]
    fn a_scan_takes_about_one_read_for_each_readahead() {
        assert!((100..=110).contains(&estimate(1000..7400, true)));
    }

    #[test]
    fn strided_and_descending_reads_take_one_each() {
        assert_eq!(estimate((1..=500).map(|n| n * 3), true), 500);
        assert_eq!(estimate((1..=500).rev(), true), 500);
    }

    #[test]
    fn blocks_that_were_cached_anyway_take_none() {
        assert_eq!(estimate(0..500, false), 0);
    }
}
