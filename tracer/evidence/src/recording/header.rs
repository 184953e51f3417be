//! The fixed bytes that open a file and a chunk.

use bytes::{Buf, BufMut};

use crate::Time;

/// The format version that this release writes.
pub const VERSION: u16 = 1;

/// Opens a file that `--record` wrote.
pub const SIGNATURE: &[u8] = b"\x89fadvise-trace trace\0\r\n\x1a";
/// Opens a file that `watch` wrote, and may remove. It is as long as [`SIGNATURE`].
pub const WATCH_SIGNATURE: &[u8] = b"\x89fadvise-trace watch\0\r\n\x1a";

/// Opens each chunk, so that a reader finds its way back after damage.
pub const MARKER: [u8; 4] = *b"\xFAdv\xC1";

/// Bounds a chunk's payload, compressed or not, and so a reader's memory. Part of the format.
pub const MAX_PAYLOAD_BYTES: usize = 8 << 20;

/// What can be known of a chunk without decompressing it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub version: u16,
    pub flags: u16,
    /// The same in all chunks of one trace.
    pub trace: u64,
    /// Counts the trace's chunks. It wraps.
    pub sequence: u32,
    /// The latest time seen before the chunk.
    pub first: Time,
    /// The latest time seen by its end.
    pub last: Time,
    pub stored_bytes: u32,
    pub plain_bytes: u32,
    /// Of the stored payload.
    pub checksum: u32,
}

impl Header {
    pub const BYTES: usize = 52;

    /// The trace begins with this chunk.
    pub const BEGINS: u16 = 1;
    /// A name is among the chunk's observations.
    pub const NAMES: u16 = 2;
    /// Each incident of the trace has a bookmark,
    pub const BOOKMARKED: u16 = 4;
    /// and this chunk has one.
    pub const BOOKMARK: u16 = 8;

    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    /// Whether no chunk lies between `previous` and this one.
    pub fn follows(&self, previous: &Self) -> bool {
        self.trace == previous.trace && self.sequence == previous.sequence.wrapping_add(1)
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = MARKER.to_vec();
        bytes.put_u16_le(self.version);
        bytes.put_u16_le(self.flags);
        bytes.put_u64_le(self.trace);
        bytes.put_u32_le(self.sequence);
        bytes.put_u64_le(self.first.0);
        bytes.put_u64_le(self.last.0);
        bytes.put_u32_le(self.stored_bytes);
        bytes.put_u32_le(self.plain_bytes);
        bytes.put_u32_le(self.checksum);
        bytes.put_u32_le(crc_fast::crc32_iscsi(&bytes));
        bytes
    }

    /// The intact header that `bytes` start with, if they do.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (covered, mut checksum) = bytes.get(..Self::BYTES)?.split_at(Self::BYTES - 4);
        let mut fields = covered.strip_prefix(&MARKER)?;
        (crc_fast::crc32_iscsi(covered) == checksum.get_u32_le()).then(|| Self {
            version: fields.get_u16_le(),
            flags: fields.get_u16_le(),
            trace: fields.get_u64_le(),
            sequence: fields.get_u32_le(),
            first: Time(fields.get_u64_le()),
            last: Time(fields.get_u64_le()),
            stored_bytes: fields.get_u32_le(),
            plain_bytes: fields.get_u32_le(),
            checksum: fields.get_u32_le(),
        })
    }
}
