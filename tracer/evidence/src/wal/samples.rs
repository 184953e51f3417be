//! Writes synthetic WAL, and knows what it holds.

use std::collections::HashMap;
use std::io;

use bytes::BufMut;
use pg::wal::Segments;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{BlockId, Fork, Lsn, RecordKind, Reference, ReferenceFlags, Relation, WalPage};

pub const SEGMENT: u64 = 1 << 20;
/// Where the second segment of a test's WAL starts: the low half of the LSN wraps here.
pub const BOUNDARY: u64 = 7 << 32;

const UPDATE: RecordKind = RecordKind { rmgr: 10, info: 0x20 };

#[derive(Clone, Debug)]
pub struct Block {
    id: BlockId,
    will_init: bool,
    /// The stored length and the flags.
    image: Option<(u16, u8)>,
    data: u16,
}

#[derive(Clone, Debug)]
pub enum Entry {
    Record {
        blocks: Vec<Block>,
        main_data: usize,
        origin_and_xid: bool,
    },
    Switch,
    /// A record that a crash cut off after this many further pages.
    Aborted(u64),
}

impl Entry {
    /// A record that changes one block.
    pub fn change(number: u32, main_data: usize) -> Self {
        let block =
            Block { id: BlockId { number, ..BlockId::default() }, will_init: false, image: None, data: 9 };
        Self::Record { blocks: vec![block], main_data, origin_and_xid: false }
    }
}

pub fn entries() -> impl Strategy<Value = Vec<Entry>> {
    let image = proptest::option::weighted(0.1, (1..8192u16, 0..32u8));
    let block = (any::<u32>(), 1..3u32, 0..4u8, any::<bool>(), image, 0..40u16)
        .prop_map(|(number, filenumber, fork, will_init, image, data)| {
            let relation = Relation { tablespace: 1663, database: 5, filenumber };
            Block { id: BlockId { number, relation, fork: Fork(fork) }, will_init, image, data }
        })
        .boxed();
    let blocks = prop_oneof![40 => vec(block.clone(), 0..4), 1 => vec(block, 33)];
    let main_data = prop_oneof![5 => Just(0), 30 => 1..300usize, 1 => 0..40_000usize];
    let record = (blocks, main_data, any::<bool>())
        .prop_map(|(blocks, main_data, origin_and_xid)| Entry::Record { blocks, main_data, origin_and_xid });
    vec(prop_oneof![100 => record, 1 => Just(Entry::Switch), 2 => (0..3u64).prop_map(Entry::Aborted)], 1..80)
}

pub struct Writer {
    pub files: Files,
    pub references: Vec<Reference>,
    /// Where each complete record starts and ends.
    pub records: Vec<(u64, u64)>,
    pub position: u64,
    pub timeline: u32,
    pub magic: u16,
    page_bytes: u64,
    overwrites: bool,
}

impl Writer {
    /// `start` is that of a page.
    pub fn new(start: u64, page_bytes: u32) -> Self {
        Self {
            files: Files::default(),
            references: Vec::new(),
            records: Vec::new(),
            position: start,
            timeline: 1,
            magic: 0xD118,
            page_bytes: page_bytes.into(),
            overwrites: false,
        }
    }

    pub fn with<'a>(mut self, entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        entries.into_iter().for_each(|entry| self.write(entry));
        self
    }

    /// Writes small records up to `end`.
    pub fn until(mut self, end: u64) -> Self {
        while self.position < end {
            self.write(&Entry::change(self.timeline << 20 | self.records.len() as u32, 700));
        }
        self
    }

    /// Writes a record without blocks.
    pub fn with_main_data(&mut self, kind: RecordKind, main: &[u8]) {
        let mut bytes = body(&[], main.len(), false);
        bytes.splice(bytes.len() - main.len().., main.iter().copied());
        self.record(kind, &bytes);
    }

    /// Goes on in a new timeline, whose first segment starts as a copy of the old one.
    pub fn promote(&mut self, timeline: u32) {
        let segment = self.position - self.position % SEGMENT;
        let copy = self.files.at(self.timeline, segment).to_vec();
        self.files.segments.insert((timeline, segment), copy);
        self.timeline = timeline;
    }

    fn write(&mut self, entry: &Entry) {
        match entry {
            Entry::Record { blocks, main_data, origin_and_xid } => {
                let record = self.record(UPDATE, &body(blocks, *main_data, *origin_and_xid));
                let last_page = Lsn((self.position - 1) / self.page_bytes * self.page_bytes);
                self.references.extend(blocks.iter().map(|block| {
                    let image = block.image.map_or(0, |(_, flags)| ReferenceFlags::IMAGE | flags & 2);
                    let flags =
                        ReferenceFlags(image | (u8::from(block.will_init) * ReferenceFlags::WILL_INIT));
                    Reference { record, last_page, kind: UPDATE, block: block.id, flags }
                }));
            }
            Entry::Switch => {
                self.record(RecordKind { rmgr: 0, info: 0x40 }, &[]);
                self.position = self.position.next_multiple_of(SEGMENT);
            }
            Entry::Aborted(pages) => {
                self.begin_page(0);
                let end = self.position.next_multiple_of(self.page_bytes) + pages * self.page_bytes;
                let bytes = self.assemble(UPDATE, &body(&[], 5 * self.page_bytes as usize, false));
                self.copy(&bytes, end);
                self.overwrites = true;
                self.record(RecordKind { rmgr: 0, info: 0xD0 }, &body(&[], 16, false));
            }
        }
    }

    fn record(&mut self, kind: RecordKind, body: &[u8]) -> Lsn {
        self.begin_page(0);
        let start = self.position;
        self.copy(&self.assemble(kind, body), u64::MAX);
        self.records.push((start, self.position));
        self.position = self.position.next_multiple_of(8);
        Lsn(start)
    }

    fn assemble(&self, kind: RecordKind, body: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_u32_ne(24 + body.len() as u32);
        bytes.put_u32_ne(735);
        bytes.put_u64_ne(self.records.last().map_or(self.position - 128, |record| record.0));
        bytes.put_slice(&[kind.info | 0x02, kind.rmgr, 0, 0]);
        bytes.put_u32_ne(crc32c::crc32c_append(crc32c::crc32c(body), &bytes));
        bytes.put_slice(body);
        bytes
    }

    fn copy(&mut self, mut bytes: &[u8], end: u64) {
        while !bytes.is_empty() && self.position < end {
            self.begin_page(bytes.len() as u32);
            let room = self.page_bytes - self.position % self.page_bytes;
            self.put(bytes.split_off(..bytes.len().min(room as usize)).unwrap());
        }
    }

    /// Writes a page header, if one is due.
    fn begin_page(&mut self, remaining: u32) {
        if !self.position.is_multiple_of(self.page_bytes) {
            return;
        }
        let long = self.position.is_multiple_of(SEGMENT);
        let overwrites = std::mem::take(&mut self.overwrites);
        let mut header = Vec::new();
        header.put_u16_ne(self.magic);
        header.put_u16_ne(u16::from(remaining > 0) | u16::from(long) << 1 | 0x4 | u16::from(overwrites) << 3);
        header.put_u32_ne(self.timeline);
        header.put_u64_ne(self.position);
        header.put_u32_ne(remaining);
        header.put_u32_ne(0);
        if long {
            header.put_u64_ne(42);
            header.put_u32_ne(SEGMENT as u32);
            header.put_u32_ne(self.page_bytes as u32);
        }
        self.put(&header);
    }

    fn put(&mut self, bytes: &[u8]) {
        self.files.at(self.timeline, self.position).put_slice(bytes);
        self.position += bytes.len() as u64;
    }
}

/// All of a record after its header.
fn body(blocks: &[Block], main_data: usize, origin_and_xid: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut payload = main_data;
    let mut before = None;
    for (id, Block { id: BlockId { number, relation, fork }, will_init, image, data }) in (0..).zip(blocks) {
        let same = before.replace(relation) == Some(relation);
        let flags = [image.is_some(), *data > 0, *will_init, same].map(u8::from);
        bytes.put_slice(&[id, fork.0 | flags[0] << 4 | flags[1] << 5 | flags[2] << 6 | flags[3] << 7]);
        bytes.put_u16_ne(*data);
        payload += usize::from(*data);
        if let Some((stored, flags)) = *image {
            bytes.put_u16_ne(stored);
            bytes.put_u16_ne(24);
            bytes.put_u8(flags);
            if flags & 1 != 0 && flags >= 4 {
                bytes.put_u16_ne(100);
            }
            payload += usize::from(stored);
        }
        if !same {
            for oid in [relation.tablespace, relation.database, relation.filenumber] {
                bytes.put_u32_ne(oid);
            }
        }
        bytes.put_u32_ne(*number);
    }
    if origin_and_xid {
        bytes.put_slice(&[253, 1, 0, 252, 1, 2, 3, 4]);
    }
    match u8::try_from(main_data) {
        Ok(0) => {}
        Ok(short) => bytes.put_slice(&[255, short]),
        Err(_) => {
            bytes.put_u8(254);
            bytes.put_u32_ne(main_data as u32);
        }
    }
    bytes.put_bytes(0x5A, payload);
    bytes
}

/// Segment files by timeline and first LSN.
#[derive(Default)]
pub struct Files {
    pub segments: HashMap<(u32, u64), Vec<u8>>,
    pub reads: usize,
    /// The end of the furthest read.
    pub reach: u64,
}

impl Files {
    /// The rest of the segment from `lsn` on. A new file holds zeros.
    pub fn at(&mut self, timeline: u32, lsn: u64) -> &mut [u8] {
        let segment = self.segments.entry((timeline, lsn - lsn % SEGMENT));
        &mut segment.or_insert_with(|| vec![0; SEGMENT as usize])[(lsn % SEGMENT) as usize..]
    }
}

impl Segments for Files {
    fn read(&mut self, page: WalPage, buffer: &mut [u8]) -> io::Result<usize> {
        let offset = page.lsn.0 % SEGMENT;
        assert!(offset + buffer.len() as u64 <= SEGMENT, "a read passes the end of its segment");
        self.reads += 1;
        self.reach = self.reach.max(page.lsn.0 + buffer.len() as u64);
        let file = self.segments.get(&(page.timeline, page.lsn.0 - offset)).ok_or(io::ErrorKind::NotFound)?;
        io::Read::read(&mut file.get(offset as usize..).unwrap_or_default(), buffer)
    }
}
