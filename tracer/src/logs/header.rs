//! Recognises a WAL page by the first bytes that strace shows of a read.

use super::entry::unescaped;
use crate::model::{Lsn, WalPage};

/// The smallest WAL segment.
const LEAST_SEGMENT_BYTES: u64 = 1 << 20;

/// The start of a read's buffer: up to the 32 bytes that strace shows by default.
pub struct Shown {
    bytes: [u8; 32],
    length: usize,
}

impl Shown {
    /// `None` if too little is shown to tell a WAL page.
    pub fn of(data: &[u8]) -> Option<Self> {
        let mut bytes = [0; 32];
        let length = bytes.iter_mut().zip(unescaped(data)).map(|(slot, byte)| *slot = byte).count();
        (length >= 16).then_some(Self { bytes, length })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// The server's version, by a page's magic.
    pub fn major(&self) -> Option<u32> {
        crate::wal::major_of(self.field(0, 2) as u16)
    }

    /// The page that this is the header of, if it is one and belongs at `offset` in a segment.
    pub fn wal_page(&self, offset: u64) -> Option<WalPage> {
        let (flags, timeline, address) = (self.field(2, 2), self.field(4, 4) as u32, self.field(8, 8));
        let in_place = address.checked_sub(offset)? % LEAST_SEGMENT_BYTES == 0;
        (self.field(0, 2) >> 9 == 0xD000 >> 9 && flags < 16 && timeline > 0 && in_place)
            .then_some(WalPage { timeline, lsn: Lsn(address) })
    }

    fn field(&self, at: usize, length: usize) -> u64 {
        self.bytes[at..at + length].iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
    }
}
