//! The header of a WAL page, and where pages and segments begin.

use bytes::Buf;

use super::fault::Cause;
use crate::{Lsn, PREFETCH_SINCE, Sizes, Version};

const SHORT_HEADER_BYTES: usize = 24;
const LONG_HEADER_BYTES: usize = 40;

const FIRST_IS_CONTRECORD: u16 = 0x1;
const LONG_HEADER: u16 = 0x2;

/// What the first page of a segment says about its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// `None` for a version that this release does not know.
    pub major: Option<u32>,
    pub system_identifier: u64,
    pub wal_segment_bytes: u32,
    pub wal_page_bytes: u32,
}

/// The major version whose pages begin with `magic`.
pub fn major_of(magic: u16) -> Option<u32> {
    Version::of_magic(magic).map(|version| version.major)
}

/// Reads the long header at the start of a segment file, of which 40 bytes are enough.
pub fn identify(first_page: &[u8]) -> Option<Identity> {
    let mut rest = first_page.get(SHORT_HEADER_BYTES..LONG_HEADER_BYTES)?;
    let header = Header::parse(first_page);
    let (system_identifier, wal_segment_bytes, wal_page_bytes) =
        (rest.get_u64_ne(), rest.get_u32_ne(), rest.get_u32_ne());
    let sizes = Sizes { wal_page_bytes, wal_segment_bytes, ..Sizes::default() };
    (header.flags & LONG_HEADER != 0 && sizes.plausible() && Layout(sizes).starts_segment(header.address))
        .then(|| Identity { major: header.major(), system_identifier, wal_segment_bytes, wal_page_bytes })
}

impl Identity {
    /// Those of blocks are taken to be the usual ones.
    pub fn sizes(&self) -> Sizes {
        Sizes {
            wal_segment_bytes: self.wal_segment_bytes,
            wal_page_bytes: self.wal_page_bytes,
            ..Sizes::default()
        }
    }
}

impl Header {
    /// What the start of a page claims, unchecked. It takes 16 bytes, which reach to the end of the address.
    pub fn peek(page: &[u8]) -> Option<Self> {
        let (mut header, length) = ([0; SHORT_HEADER_BYTES], page.len().min(SHORT_HEADER_BYTES));
        header[..length].copy_from_slice(&page[..length]);
        (length >= 16).then(|| Self::parse(&header))
    }
}

/// PostgreSQL's `XLogPageHeaderData`.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub magic: u16,
    pub flags: u16,
    /// The timeline on which the page was begun: that in the file's name, or an earlier one.
    pub timeline: u32,
    pub address: Lsn,
    remaining: u32,
}

impl Header {
    fn parse(mut page: &[u8]) -> Self {
        Self {
            magic: page.get_u16_ne(),
            flags: page.get_u16_ne(),
            timeline: page.get_u32_ne(),
            address: Lsn(page.get_u64_ne()),
            remaining: page.get_u32_ne(),
        }
    }

    /// The header of a whole page, if it is the page at `lsn` and can be decoded.
    pub fn check(page: &[u8], lsn: Lsn, layout: Layout) -> Result<Self, Cause> {
        let header = Self::parse(page);
        let major = header.major();
        if header.address != lsn || header.magic == 0 {
            let later = header.address > lsn && major.is_some();
            return Err(if later { Cause::Recycled } else { Cause::Unwritten });
        }
        if major.is_none_or(|major| major < PREFETCH_SINCE) {
            return Err(Cause::OtherVersion { magic: header.magic, major });
        }
        let sizes = identify(page).map(|identity| (identity.wal_segment_bytes, identity.wal_page_bytes));
        let expected = (layout.0.wal_segment_bytes, layout.0.wal_page_bytes);
        if sizes != layout.starts_segment(lsn).then_some(expected) {
            return Err(Cause::OtherSizes);
        }
        Ok(header)
    }

    pub fn version(&self) -> Option<&'static Version> {
        Version::of_magic(self.magic)
    }

    pub fn major(&self) -> Option<u32> {
        major_of(self.magic)
    }

    /// The size of the header itself.
    pub fn bytes(&self) -> usize {
        if self.flags & LONG_HEADER != 0 { LONG_HEADER_BYTES } else { SHORT_HEADER_BYTES }
    }

    /// How many bytes of an earlier page's record are still to come, on this page and later ones.
    pub fn continued(&self) -> usize {
        if self.flags & FIRST_IS_CONTRECORD != 0 { self.remaining as usize } else { 0 }
    }

    /// Whether a crash lost the rest of the record before, and new records took its place.
    pub fn overwrites(&self) -> bool {
        Version::of_magic(self.magic).is_some_and(|version| self.flags & version.wal.overwrite_flag != 0)
    }
}

/// Arithmetic on positions, for sizes that are plausible.
#[derive(Clone, Copy, Debug)]
pub struct Layout(pub Sizes);

impl Layout {
    pub fn page_bytes(self) -> u64 {
        self.0.wal_page_bytes.into()
    }

    pub fn segment_bytes(self) -> u64 {
        self.0.wal_segment_bytes.into()
    }

    pub fn page_of(self, lsn: Lsn) -> Lsn {
        Lsn(lsn.0 & !(self.page_bytes() - 1))
    }

    pub fn segment_of(self, lsn: Lsn) -> Lsn {
        Lsn(lsn.0 & !(self.segment_bytes() - 1))
    }

    pub fn starts_segment(self, lsn: Lsn) -> bool {
        self.segment_of(lsn) == lsn
    }

    pub fn next_page(self, lsn: Lsn) -> Lsn {
        Lsn(self.page_of(lsn).0.saturating_add(self.page_bytes()))
    }

    pub fn next_segment(self, lsn: Lsn) -> Lsn {
        Lsn(self.segment_of(lsn).0.saturating_add(self.segment_bytes()))
    }
}
