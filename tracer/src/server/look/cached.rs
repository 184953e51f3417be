//! Tells which blocks the server would have to read from disk, without reading any.

use std::collections::{BTreeSet, HashMap};
use std::ffi::c_void;
use std::fs::File;
use std::sync::Arc;

use evidence::{BlockId, Object, Server};
use procfs_core::FromRead;
use procfs_core::process::Io;
use rustix::mm::{MapFlags, ProtFlags};

use crate::server::Buffers;
use crate::server::root::Root;

/// Bounds the files that are open at a time.
const MOST_FILES: usize = 16;
/// No file of a relation reaches this far.
const BEYOND: u64 = 1 << 40;

pub(super) struct Cached {
    root: Arc<Root>,
    server: Server,
    buffers: Option<Buffers>,
}

impl Cached {
    pub(super) fn new(root: Arc<Root>, server: Server, buffers: Option<Buffers>) -> Self {
        Self { root, server, buffers }
    }

    /// For each sample that is not empty, the share of its blocks that are neither in the page cache nor in shared buffers.
    pub(super) fn shares_on_disk(&self, samples: &[&[BlockId]]) -> Vec<Option<f64>> {
        let mut files = HashMap::new();
        let blocks = BTreeSet::from_iter(samples.concat());
        let absent =
            BTreeSet::from_iter(blocks.into_iter().filter(|block| self.is_on_disk(*block, &mut files)));
        let buffers = self.buffers.as_ref().filter(|_| !absent.is_empty());
        let (held, part) = buffers.and_then(|it| it.holding(&absent)).unwrap_or((BTreeSet::new(), 1.0));
        let share = |sample: &&[BlockId]| {
            let count =
                |among: &BTreeSet<BlockId>| sample.iter().filter(|it| among.contains(it)).count() as f64;
            (!sample.is_empty())
                .then(|| (count(&absent) - count(&held) / part).max(0.0) / sample.len() as f64)
        };
        samples.iter().map(share).collect()
    }

    /// One that its file does not have yet will be made by replay. One that cannot be told counts as on disk.
    fn is_on_disk(&self, block: BlockId, files: &mut HashMap<String, Option<(File, u64, bool)>>) -> bool {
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
            // To whoever may not write a file, the kernel says that all of it is cached.
            let (length, is_truthful) =
                (file.metadata().ok()?.len(), is_resident(&file, BEYOND) == Some(false));
            Some((file, length, is_truthful))
        });
        let offset = u64::from(block.number % sizes.segment_blocks) * u64::from(sizes.block_bytes);
        file.as_ref().is_some_and(|(file, length, is_truthful)| {
            offset < *length && !(*is_truthful && is_resident(file, offset) == Some(true))
        })
    }
}

#[expect(unsafe_code, reason = "the kernel answers this only for a mapping")]
fn is_resident(file: &File, offset: u64) -> Option<bool> {
    let (page, mut state) = (rustix::param::page_size(), 0u8);
    let offset = offset - offset % page as u64;
    // SAFETY: the mapping is new, is never read, and ends here. The kernel writes one byte for its one page.
    unsafe {
        let at: *mut c_void =
            rustix::mm::mmap(std::ptr::null_mut(), page, ProtFlags::empty(), MapFlags::SHARED, file, offset)
                .ok()?;
        let status = libc::mincore(at, page, &raw mut state);
        rustix::mm::munmap(at, page).ok()?;
        (status == 0).then_some(state & 1 == 1)
    }
}

/// Those that came from a disk.
pub(super) fn bytes_read_by_this_thread() -> Option<u64> {
    Io::from_file("/proc/thread-self/io").ok().map(|io| io.read_bytes)
}
