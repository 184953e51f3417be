//! What a prediction must be told about the standby, because the WAL does not show it.

use evidence::{Settings, Sizes};
use pg::{Buffers, VERSIONS, Version};

/// The standby that would replay the WAL. It is taken to have a backlog, and to run no queries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standby {
    pub major: u32,
    /// Must be plausible.
    pub sizes: Sizes,
    /// In blocks, from 16 to [`Self::MOST_BUFFERS`].
    pub shared_buffers: u32,
    /// Up to 1000. With 0 nothing is prefetched, so give the value that prefetch would run with.
    pub maintenance_io_concurrency: u32,
    /// In bytes.
    pub wal_decode_buffer_size: u32,
    /// The file system's readahead size. 0 is none.
    pub readahead_bytes: u32,
    /// Whether the kernel caches files in pieces larger than a page: XFS from Linux 5.18, and ext4 from 6.16.
    pub large_folios: bool,
    /// What the page cache can hold of the relations. `None` is no limit.
    pub page_cache_bytes: Option<u64>,
    /// The reads a second that the disk allows. With it, the backlog is predicted.
    pub iops: Option<u32>,
}

impl Standby {
    /// PostgreSQL's own limit on `shared_buffers`, in blocks.
    pub const MOST_BUFFERS: u32 = i32::MAX as u32 / 2;

    /// With the defaults of that version and of Linux, and no limit on the page cache.
    pub fn new(major: u32, sizes: Sizes) -> Self {
        Self {
            major,
            sizes,
            shared_buffers: (128 << 20) / sizes.block_bytes,
            maintenance_io_concurrency: if major >= 18 { 16 } else { 10 },
            wal_decode_buffer_size: Settings::DEFAULT_DECODE_BUFFER,
            readahead_bytes: 128 << 10,
            large_folios: false,
            page_cache_bytes: None,
            iops: None,
        }
    }

    pub(super) fn buffers(&self) -> Buffers {
        Version::of(self.major).unwrap_or(&VERSIONS[VERSIONS.len() - 1]).buffers
    }
}
