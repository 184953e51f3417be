//! Tells which blocks are in shared buffers, in the page cache or only on disk, without reading any.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::sync::Arc;

use evidence::{BlockId, Object, Server};

use super::page_cache::{has_page, is_truthful};
use crate::server::buffers::{Buffers, Holding};
use crate::server::root::Root;

/// Bounds the files that are open at a time.
const MOST_FILES: usize = 16;
/// Of the blocks that are offered to a sample, so many are kept.
const SAMPLED: usize = 32;

pub(super) struct Cached {
    root: Arc<Root>,
    server: Server,
    buffers: Option<Buffers>,
}

/// Some blocks that stand for many. The first would be a poor choice, because replay may have prefetched just those.
#[derive(Default)]
pub(super) struct Sample {
    pub count: u32,
    pub blocks: Vec<BlockId>,
    ranks: Vec<u32>,
}

impl Sample {
    pub(super) fn offer(&mut self, block: BlockId) {
        self.count += 1;
        // The golden ratio spreads the lowest ranks evenly, however many blocks come.
        let rank = self.count.wrapping_mul(0x9E37_79B9);
        let at = self.ranks.partition_point(|it| *it < rank);
        self.ranks.insert(at, rank);
        self.blocks.insert(at, block);
        self.ranks.truncate(SAMPLED);
        self.blocks.truncate(SAMPLED);
    }
}

/// Where some blocks are.
pub(super) struct Whereabouts {
    /// For those that are in a file, whether they are in the page cache.
    in_cache: HashMap<BlockId, bool>,
    pub held: Option<Holding>,
}

impl Whereabouts {
    /// The share of a sample that is neither in the page cache nor in shared buffers. `None` if it is empty.
    pub(super) fn on_disk(&self, sample: &[BlockId]) -> Option<f64> {
        let uncached =
            Vec::from_iter(sample.iter().copied().filter(|it| self.in_cache.get(it) == Some(&false)));
        (!sample.is_empty()).then(|| self.count_unheld(&uncached) / sample.len() as f64)
    }

    /// The share that is in the page cache.
    pub(super) fn cached(&self, sample: &[BlockId]) -> f64 {
        let count = sample.iter().filter(|it| self.in_cache.get(it) == Some(&true)).count();
        count as f64 / sample.len().max(1) as f64
    }

    /// The share that is not in shared buffers. `None` if the sample is empty.
    pub(super) fn unheld(&self, sample: &[BlockId]) -> Option<f64> {
        (!sample.is_empty()).then(|| self.count_unheld(sample) / sample.len() as f64)
    }

    fn count_unheld(&self, blocks: &[BlockId]) -> f64 {
        let count = |held: &Holding| {
            blocks.iter().filter(|it| held.blocks.contains(it)).count() as f64 / held.searched
        };
        (blocks.len() as f64 - self.held.as_ref().map_or(0.0, count)).max(0.0)
    }
}

impl Cached {
    pub(super) fn new(root: Arc<Root>, server: Server, buffers: Option<Buffers>) -> Self {
        Self { root, server, buffers }
    }

    /// Only `blocks` are looked for in the page cache. Shared buffers are searched for the `others` too.
    pub(super) fn find(
        &self,
        mut blocks: BTreeSet<BlockId>,
        others: impl Iterator<Item = BlockId>,
    ) -> Whereabouts {
        let mut files = HashMap::new();
        let in_cache = blocks.iter().filter_map(|it| Some((*it, self.is_cached(*it, &mut files)?))).collect();
        blocks.extend(others);
        let held = self.buffers.as_ref().filter(|_| !blocks.is_empty()).and_then(|it| it.holding(&blocks));
        Whereabouts { in_cache, held }
    }

    /// `None` if its file does not have it yet, so that replay will make it. One that cannot be told counts as on disk.
    fn is_cached(
        &self,
        block: BlockId,
        files: &mut HashMap<String, Option<(File, u64, bool)>>,
    ) -> Option<bool> {
        let sizes = self.server.sizes;
        let mut path = self.server.path_of_object(Object::Block(block)).unwrap_or_default();
        path.extend(
            Some(block.number / sizes.segment_blocks).filter(|it| *it > 0).map(|it| format!(".{it}")),
        );
        if files.len() == MOST_FILES {
            files.clear();
        }
        let file = files.entry(path).or_insert_with_key(|path| {
            let file = self.root.file(path).ok()?;
            let (length, is_truthful) = (file.metadata().ok()?.len(), is_truthful(&file));
            Some((file, length, is_truthful))
        });
        let offset = u64::from(block.number % sizes.segment_blocks) * u64::from(sizes.block_bytes);
        let (file, length, is_truthful) = file.as_ref()?;
        (offset < *length).then(|| *is_truthful && has_page(file, offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_quarter_and_each_of_four_interleaved_scans_has_its_share_of_the_sample() {
        for count in [32, 100, 256, 5000] {
            let mut sample = Sample::default();
            (0..count).for_each(|number| sample.offer(BlockId { number, ..BlockId::default() }));
            for part in 0..4 {
                let quarter = sample.blocks.iter().filter(|it| it.number * 4 / count == part).count();
                let scan = sample.blocks.iter().filter(|it| it.number % 4 == part).count();
                assert!(
                    quarter.abs_diff(SAMPLED / 4).max(scan.abs_diff(SAMPLED / 4)) <= 2,
                    "{count}: {quarter} {scan}"
                );
            }
        }
    }
}
