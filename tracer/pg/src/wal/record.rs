//! The header of a WAL record, and the block references that follow it.

use bytes::Buf;

use super::checksum::Checksum;
use crate::{BlockId, Fork, Lsn, RecordKind, ReferenceFlags, Relation};

pub const HEADER_BYTES: usize = 24;
/// Records start at multiples of this.
pub const ALIGNMENT: usize = 8;
/// The most that a record's headers take: its own, 27 bytes for each block, and three others.
pub const MAX_HEADERS_BYTES: usize = HEADER_BYTES + (MAX_BLOCK_ID as usize + 1) * 27 + 5 + 3 + 5;

/// Ends the segment early.
pub const SWITCH: RecordKind = RecordKind { rmgr: 0, info: 0x40 };

const MAX_BLOCK_ID: u8 = 32;
const ID_TOPLEVEL_XID: u8 = 252;
const ID_ORIGIN: u8 = 253;
const ID_DATA_LONG: u8 = 254;
const ID_DATA_SHORT: u8 = 255;

const BLOCK_FORK_MASK: u8 = 0x0F;
const BLOCK_HAS_IMAGE: u8 = 0x10;
const BLOCK_WILL_INIT: u8 = 0x40;
const BLOCK_SAME_REL: u8 = 0x80;

const IMAGE_HAS_HOLE: u8 = 0x01;
const IMAGE_APPLY: u8 = 0x02;
const IMAGE_PGLZ: u8 = 0x04;
const IMAGE_LZ4: u8 = 0x08;
const IMAGE_ZSTD: u8 = 0x10;

/// The values of `wal_compression`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Pglz,
    Lz4,
    Zstd,
}

/// One block that a record refers to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    pub block: BlockId,
    pub flags: ReferenceFlags,
    /// Its place in the record, from 0 to 32. Ids rise, and may have gaps.
    pub id: u8,
    /// Whether replay also clears the block's bits in the visibility map.
    pub clears_visible: bool,
    /// The size of its image as stored, or 0.
    pub image_bytes: u16,
    pub compression: Option<Compression>,
    /// The size of the data that goes with it.
    pub data_bytes: u16,
}

/// What a record holds for one of its blocks.
pub struct Contents<'a> {
    /// As stored, or empty.
    pub image: &'a [u8],
    /// Where the image leaves out the page's free space.
    pub hole: usize,
    pub image_flags: u8,
    pub data: &'a [u8],
    /// The main data, which all blocks share.
    pub main: &'a [u8],
}

impl Block {
    /// Finds the block's parts in the whole record that it is from.
    pub fn contents<'a>(&self, record: &'a [u8]) -> Option<Contents<'a>> {
        let mut blocks = Vec::new();
        let main_bytes = list_blocks(record, record.len(), &mut blocks)?.main_bytes as usize;
        let (payloads, main) = record.split_at(record.len() - main_bytes);
        let (before, rest) = blocks.split_at(blocks.iter().position(|it| it.id == self.id)?);
        let bytes =
            rest.iter().map(|it| usize::from(it.image_bytes) + usize::from(it.data_bytes)).sum::<usize>();
        let (image, data) = payloads[payloads.len() - bytes..].split_at_checked(self.image_bytes.into())?;
        // The headers of the blocks come first.
        let mut header = Fields(&record[HEADER_BYTES..]);
        let mut relation = None;
        for _ in before {
            block(header.u8()?, &mut header, &mut relation, &mut 0)?;
        }
        header.skip(6)?;
        let (hole, image_flags) = (header.u16()?.into(), header.u8()?);
        Some(Contents { image, hole, image_flags, data: data.get(..self.data_bytes.into())?, main })
    }
}

/// What a record's headers say, besides its blocks.
#[derive(Clone, Copy, Default)]
pub struct Headers {
    /// 0 if the record does not name one.
    pub top_xid: u32,
    /// Less than the record's length.
    pub main_bytes: u32,
}

/// PostgreSQL's `XLogRecord`.
#[derive(Clone, Copy)]
pub struct Header<'a>(&'a [u8; HEADER_BYTES]);

impl<'a> Header<'a> {
    /// The header at the start of `record`, if all of it is there.
    pub fn of(record: &'a [u8]) -> Option<Self> {
        record.first_chunk().map(Self)
    }

    /// Where the record before this one starts.
    pub fn previous(self) -> Lsn {
        Lsn((&self.0[8..]).get_u64_ne())
    }

    pub fn xid(self) -> u32 {
        (&self.0[4..]).get_u32_ne()
    }

    pub fn kind(self) -> RecordKind {
        RecordKind { rmgr: self.0[17], info: self.0[16] & 0xF0 }
    }

    /// Whether the record is intact, given the checksum of the first bytes after the header, and the rest of them.
    #[inline]
    pub fn matches(self, seen: Checksum, rest: &[u8]) -> bool {
        let [checked @ .., a, b, c, d] = self.0;
        seen.finish(rest, checked) == u32::from_ne_bytes([*a, *b, *c, *d])
    }
}

/// The length of the record that `bytes` starts with, header included, if it can be one.
pub fn length(mut bytes: &[u8]) -> Option<usize> {
    bytes.try_get_u32_ne().ok().map(|length| length as usize).filter(|&length| length >= HEADER_BYTES)
}

/// Replaces `blocks` with the references of a record of `length` bytes, of which `head` holds at least the
/// headers. `None` if they are malformed.
#[inline(always)]
pub fn list_blocks(head: &[u8], length: usize, blocks: &mut Vec<Block>) -> Option<Headers> {
    blocks.clear();
    let mut headers = Headers::default();
    let mut rest = Fields(head.get(HEADER_BYTES..)?);
    let beyond_head = length.checked_sub(head.len())?;
    let mut payload = 0;
    let (mut lowest_id, mut relation) = (0, None);
    while rest.0.len() + beyond_head > payload {
        let id = rest.u8()?;
        if id <= MAX_BLOCK_ID {
            (id >= lowest_id).then_some(())?;
            lowest_id = id + 1;
            blocks.push(block(id, &mut rest, &mut relation, &mut payload)?);
        } else if id >= ID_DATA_LONG {
            headers.main_bytes = if id == ID_DATA_SHORT { rest.u8()?.into() } else { rest.u32()? };
            break;
        } else if id == ID_TOPLEVEL_XID {
            headers.top_xid = rest.u32()?;
        } else {
            rest.u16().filter(|_| id == ID_ORIGIN)?;
        }
    }
    (rest.0.len() + beyond_head == payload + headers.main_bytes as usize).then_some(headers)
}

/// Reads one block header, and adds the image and the data that it announces to `payload`. `before` is the
/// last relation that was spelt out.
#[inline]
fn block<'a>(
    id: u8,
    rest: &mut Fields<'a>,
    before: &mut Option<&'a [u8; 12]>,
    payload: &mut usize,
) -> Option<Block> {
    let (fork_flags, data_bytes) = (rest.u8()?, rest.u16()?);
    let (mut image_bytes, mut compression) = (0, None);
    *payload += usize::from(data_bytes);
    let mut flags = if fork_flags & BLOCK_WILL_INIT != 0 { ReferenceFlags::WILL_INIT } else { 0 };
    if fork_flags & BLOCK_HAS_IMAGE != 0 {
        let (stored, _hole_offset, image_flags) = (rest.u16()?, rest.u16()?, rest.u8()?);
        *payload += usize::from(stored);
        let methods =
            [(IMAGE_PGLZ, Compression::Pglz), (IMAGE_LZ4, Compression::Lz4), (IMAGE_ZSTD, Compression::Zstd)];
        (image_bytes, compression) =
            (stored, methods.into_iter().find(|it| image_flags & it.0 != 0).map(|it| it.1));
        flags |= ReferenceFlags::IMAGE;
        if image_flags & IMAGE_APPLY != 0 {
            flags |= ReferenceFlags::APPLY;
        }
        if image_flags & IMAGE_HAS_HOLE != 0 && compression.is_some() {
            let _hole_length = rest.u16()?;
        }
    }
    if fork_flags & BLOCK_SAME_REL == 0 {
        *before = Some(rest.chunk()?);
    }
    let relation = Fields((*before)?).relation()?;
    let fork = Fork(fork_flags & BLOCK_FORK_MASK);
    let block = BlockId { number: rest.u32()?, relation, fork };
    Some(Block {
        block,
        flags: ReferenceFlags(flags),
        id,
        clears_visible: false,
        image_bytes,
        compression,
        data_bytes,
    })
}

/// Unaligned integers in the machine's byte order.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    fn chunk<const N: usize>(&mut self) -> Option<&'a [u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(field)
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.chunk().copied()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.take().map(u8::from_ne_bytes)
    }

    fn u16(&mut self) -> Option<u16> {
        self.take().map(u16::from_ne_bytes)
    }

    pub fn skip(&mut self, bytes: usize) -> Option<()> {
        self.0.split_off(..bytes).map(drop)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_ne_bytes)
    }

    #[inline]
    pub fn relation(&mut self) -> Option<Relation> {
        Some(Relation { tablespace: self.u32()?, database: self.u32()?, filenumber: self.u32()? })
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_ne_bytes)
    }
}
