//! Recognises a WAL page by the first bytes that strace shows of a read.

use pg::wal::major_of;

use super::entry::unescaped;
use crate::WalPage;

/// The smallest WAL segment.
const LEAST_SEGMENT_BYTES: u64 = 1 << 20;

/// The start of a read's buffer: up to the 32 bytes that strace shows by default.
pub(super) struct Shown {
    bytes: [u8; 32],
    length: usize,
}

impl Shown {
    /// `None` if too little is shown to tell a WAL page.
    pub(super) fn of(data: &[u8]) -> Option<Self> {
        let mut bytes = [0; 32];
        let length = bytes.iter_mut().zip(unescaped(data)).map(|(slot, byte)| *slot = byte).count();
        pg::wal::Header::peek(&bytes[..length]).map(|_| Self { bytes, length })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// The server's version, by a page's magic.
    pub(super) fn major(&self) -> Option<u32> {
        major_of(pg::wal::Header::peek(self.bytes())?.magic)
    }

    /// The page that this is the header of, if it is one and belongs at `offset` in a segment.
    pub(super) fn wal_page(&self, offset: u64) -> Option<WalPage> {
        let it = pg::wal::Header::peek(self.bytes())?;
        let in_place = it.address.0.checked_sub(offset)? % LEAST_SEGMENT_BYTES == 0;
        (it.magic >> 9 == 0xD000 >> 9 && it.flags < 16 && it.timeline > 0 && in_place)
            .then_some(WalPage { timeline: it.timeline, lsn: it.address })
    }
}
