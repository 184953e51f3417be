//! Cuts consecutive pages into records, checks them, and emits their block references.

use bytes::{BufMut, BytesMut};

use super::checksum::Checksum;
use super::page::Layout;
use super::reader::Page;
use super::record::{self, ALIGNMENT, HEADER_BYTES, Header, MAX_HEADERS_BYTES};
use crate::model::{BlockId, Lsn, Observation, RecordKind, Reference, ReferenceFlags};

/// The bytes at the decoder's position are no valid record.
pub struct Invalid;

/// How far a page can be trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Growth {
    /// The startup process has gone past it, so all of it is written.
    Finished,
    /// Its end may be zeros, or what the file held before.
    Growing,
}

/// Where the decoder stands.
#[derive(Clone, Copy)]
enum Position {
    /// Before this page, looking for a first record to start.
    Seeking(Lsn),
    /// At a record, or at the page that a record will start on.
    Record(Lsn),
    /// Before this page, inside a record that began on an earlier one.
    Inside(Lsn, Partial),
}

/// A record of which the first pages have been seen.
#[derive(Clone, Copy)]
struct Partial {
    start: Lsn,
    length: usize,
    seen: usize,
    checksum: Checksum,
}

/// One unbroken pass through the WAL.
pub struct Decoder {
    layout: Layout,
    position: Position,
    /// Where the last valid record starts.
    previous: Option<Lsn>,
    /// As much of the start of a partial record as its headers can take, however long the record is.
    head: BytesMut,
    blocks: Vec<(BlockId, ReferenceFlags)>,
}

impl Decoder {
    /// Starts with the first record that begins in or after `page`.
    pub fn new(page: Lsn, layout: Layout) -> Self {
        let head = BytesMut::with_capacity(MAX_HEADERS_BYTES);
        Self { layout, position: Position::Seeking(page), previous: None, head, blocks: Vec::new() }
    }

    /// The page that it needs next.
    pub fn page(&self) -> Lsn {
        let (Position::Seeking(lsn) | Position::Record(lsn) | Position::Inside(lsn, _)) = self.position;
        self.layout.page_of(lsn)
    }

    /// The page on which the first record that is not yet decoded starts.
    pub fn record_page(&self) -> Lsn {
        match self.position {
            Position::Inside(_, partial) => self.layout.page_of(partial.start),
            _ => self.page(),
        }
    }

    /// Goes back to the start of a partial record, and tells whether there was one.
    pub fn rewind(&mut self) -> bool {
        let Position::Inside(_, partial) = self.position else { return false };
        self.position = Position::Record(partial.start);
        true
    }

    /// Decodes the records that end in `page`, which is the one that [`Self::page`] names. A record that runs
    /// past the end of a growing page is left for later.
    pub fn decode(
        &mut self,
        page: &Page,
        growth: Growth,
        emit: &mut impl FnMut(Observation),
    ) -> Result<(), Invalid> {
        let body = &page.bytes[page.header.bytes()..];
        let continued = page.header.continued();
        let first = Lsn(page.lsn.0 + page.header.bytes() as u64);
        match self.position {
            Position::Seeking(_) if continued >= body.len() => {
                self.position = Position::Seeking(self.layout.next_page(page.lsn));
            }
            Position::Seeking(_) => self.position = Position::Record(after(first, continued)),
            Position::Record(lsn) if lsn > page.lsn => {}
            Position::Record(_) if continued == 0 => self.position = Position::Record(first),
            Position::Inside(..) if page.header.overwrites() => self.position = Position::Record(first),
            Position::Inside(_, partial) if continued == partial.length - partial.seen => {
                if let Some(rest) = body.get(..continued) {
                    self.finish(partial, rest, after(first, continued), page.lsn, growth, emit)?;
                } else if growth == Growth::Finished {
                    self.hold(partial, body, page.lsn);
                }
            }
            Position::Record(_) | Position::Inside(..) => return Err(Invalid),
        }
        while let Position::Record(start) = self.position
            && let Some(rest @ [_, ..]) = page.bytes.get(start.since(page.lsn) as usize..)
        {
            let length = record::length(rest).ok_or(Invalid)?;
            // The link first: it is the cheapest check, and stops a wild length from being followed.
            if Header::of(rest).is_some_and(|header| !self.follows(header, start, growth)) {
                return Err(Invalid);
            }
            let Some(whole) = rest.get(..length) else {
                if growth == Growth::Finished {
                    self.hold(
                        Partial { start, length, seen: 0, checksum: Checksum::default() },
                        rest,
                        page.lsn,
                    );
                }
                break;
            };
            let header = Header::of(whole).ok_or(Invalid)?;
            if !header.matches(Checksum::default().with(&whole[HEADER_BYTES..])) {
                return Err(Invalid);
            }
            record::list_blocks(whole, length, &mut self.blocks).ok_or(Invalid)?;
            self.accept(header.kind(), start, after(start, length), page.lsn, emit);
        }
        Ok(())
    }

    /// Whether the record at `start` links to the one before it.
    fn follows(&self, header: Header, start: Lsn, growth: Growth) -> bool {
        let link = header.previous();
        match self.previous {
            Some(previous) => link == previous,
            // What a recycled file still holds has valid CRCs, but links to more than two segments back.
            None => {
                link < start
                    && (growth == Growth::Finished || start.since(link) <= 2 * self.layout.segment_bytes())
            }
        }
    }

    /// Takes in a piece of a record that goes on after `page`.
    fn hold(&mut self, partial: Partial, piece: &[u8], page: Lsn) {
        self.position = Position::Inside(self.layout.next_page(page), self.absorb(partial, piece));
    }

    /// Takes in the last piece of a record.
    fn finish(
        &mut self,
        partial: Partial,
        piece: &[u8],
        end: Lsn,
        page: Lsn,
        growth: Growth,
        emit: &mut impl FnMut(Observation),
    ) -> Result<(), Invalid> {
        let Partial { start, length, checksum, .. } = self.absorb(partial, piece);
        let header = Header::of(&self.head).ok_or(Invalid)?;
        if !self.follows(header, start, growth) || !header.matches(checksum) {
            return Err(Invalid);
        }
        record::list_blocks(&self.head, length, &mut self.blocks).ok_or(Invalid)?;
        self.accept(header.kind(), start, end, page, emit);
        Ok(())
    }

    fn absorb(&mut self, partial: Partial, piece: &[u8]) -> Partial {
        self.head.truncate(partial.seen);
        self.head.put_slice(&piece[..piece.len().min(MAX_HEADERS_BYTES - self.head.len())]);
        let past_header = piece.get(HEADER_BYTES.saturating_sub(partial.seen)..).unwrap_or_default();
        Partial { seen: partial.seen + piece.len(), checksum: partial.checksum.with(past_header), ..partial }
    }

    /// Emits the blocks of a valid record, and moves on to the next.
    #[inline]
    fn accept(
        &mut self,
        kind: RecordKind,
        record: Lsn,
        end: Lsn,
        last_page: Lsn,
        emit: &mut impl FnMut(Observation),
    ) {
        for &(block, flags) in &self.blocks {
            emit(Observation::Reference(Reference { record, last_page, kind, block, flags }));
        }
        self.previous = Some(record);
        self.position =
            Position::Record(if kind == record::SWITCH { self.layout.next_segment(last_page) } else { end });
    }
}

/// Where the next record starts, after `length` bytes from `start` within one page.
fn after(start: Lsn, length: usize) -> Lsn {
    Lsn(start.0 + length.next_multiple_of(ALIGNMENT) as u64)
}
