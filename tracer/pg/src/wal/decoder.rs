//! Cuts consecutive pages into records, checks them, and hands them to a sink.

use bytes::{BufMut, BytesMut};

use super::checksum::Checksum;
use super::page::Layout;
use super::reader::Page;
use super::record::{self, ALIGNMENT, Block, HEADER_BYTES, Header, Headers, MAX_HEADERS_BYTES};
use crate::Lsn;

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

/// A record that has passed every check.
pub struct Valid<'a> {
    pub start: Lsn,
    /// Where the next record may start.
    pub end: Lsn,
    pub last_page: Lsn,
    pub length: usize,
    pub header: Header<'a>,
    pub headers: Headers,
    pub blocks: &'a mut [Block],
    /// At least as much of its main data as the sink wants.
    pub main: &'a [u8],
}

/// Takes the valid records.
pub trait Sink {
    /// Whether [`Self::wants`] is ever more than 0.
    const READS_MAIN_DATA: bool = false;

    /// How many bytes of a record's main data it needs at most.
    fn wants(_: Header) -> usize {
        0
    }

    fn take(&mut self, record: Valid);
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
    /// As much of its main data as the sink wants.
    main: Vec<u8>,
    blocks: Vec<Block>,
}

impl Decoder {
    /// Starts with the first record that begins in or after `page`.
    pub fn new(page: Lsn, layout: Layout) -> Self {
        let head = BytesMut::with_capacity(MAX_HEADERS_BYTES);
        let (main, blocks) = (Vec::new(), Vec::new());
        Self { layout, position: Position::Seeking(page), previous: None, head, main, blocks }
    }

    /// The page that it needs next.
    pub fn page(&self) -> Lsn {
        let (Position::Seeking(lsn) | Position::Record(lsn) | Position::Inside(lsn, _)) = self.position;
        self.layout.page_of(lsn)
    }

    /// The page on which the first record that is not yet decoded starts.
    pub fn record_page(&self) -> Lsn {
        self.layout.page_of(self.record())
    }

    /// Where the first record that is not yet decoded starts, or the page that it starts on.
    pub fn record(&self) -> Lsn {
        match self.position {
            Position::Inside(_, partial) => partial.start,
            Position::Seeking(lsn) | Position::Record(lsn) => lsn,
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
    pub fn decode<S: Sink>(&mut self, page: &Page, growth: Growth, sink: &mut S) -> Result<(), Invalid> {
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
                    self.finish(partial, rest, after(first, continued), page.lsn, growth, sink)?;
                } else if growth == Growth::Finished {
                    self.hold::<S>(partial, body, page.lsn);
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
                    self.hold::<S>(
                        Partial { start, length, seen: 0, checksum: Checksum::default() },
                        rest,
                        page.lsn,
                    );
                }
                break;
            };
            let header = Header::of(whole).ok_or(Invalid)?;
            if !header.matches(Checksum::default(), &whole[HEADER_BYTES..]) {
                return Err(Invalid);
            }
            let headers = record::list_blocks(whole, length, &mut self.blocks).ok_or(Invalid)?;
            let (end, last_page) = (after(start, length), page.lsn);
            let main = whole.get(length - headers.main_bytes as usize..).unwrap_or_default();
            sink.take(Valid {
                start,
                end,
                last_page,
                length,
                header,
                headers,
                blocks: &mut self.blocks,
                main,
            });
            self.pass(header.kind() == record::SWITCH, start, end, last_page);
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
    fn hold<S: Sink>(&mut self, partial: Partial, piece: &[u8], page: Lsn) {
        self.position = Position::Inside(self.layout.next_page(page), self.absorb::<S>(partial, piece));
    }

    /// Takes in the last piece of a record.
    fn finish<S: Sink>(
        &mut self,
        partial: Partial,
        piece: &[u8],
        end: Lsn,
        last_page: Lsn,
        growth: Growth,
        sink: &mut S,
    ) -> Result<(), Invalid> {
        let Partial { start, length, checksum, .. } = self.absorb::<S>(partial, piece);
        let header = Header::of(&self.head).ok_or(Invalid)?;
        if !self.follows(header, start, growth) || !header.matches(checksum, &[]) {
            return Err(Invalid);
        }
        let headers = record::list_blocks(&self.head, length, &mut self.blocks).ok_or(Invalid)?;
        let (blocks, main) = (&mut self.blocks[..], &self.main[..]);
        sink.take(Valid { start, end, last_page, length, header, headers, blocks, main });
        self.pass(header.kind() == record::SWITCH, start, end, last_page);
        Ok(())
    }

    fn absorb<S: Sink>(&mut self, partial: Partial, piece: &[u8]) -> Partial {
        self.head.truncate(partial.seen);
        self.head.put_slice(&piece[..piece.len().min(MAX_HEADERS_BYTES - self.head.len())]);
        if S::READS_MAIN_DATA {
            self.keep_main_data(partial, piece, Header::of(&self.head).map_or(0, S::wants));
        }
        let past_header = piece.get(HEADER_BYTES.saturating_sub(partial.seen)..).unwrap_or_default();
        Partial { seen: partial.seen + piece.len(), checksum: partial.checksum.with(past_header), ..partial }
    }

    /// Keeps the part of `piece` that lies in the first `wanted` bytes of the main data, which ends the record.
    fn keep_main_data(&mut self, partial: Partial, piece: &[u8], wanted: usize) {
        // Until all the headers are there, none of the main data is.
        let headers = (wanted > 0).then(|| record::list_blocks(&self.head, partial.length, &mut self.blocks));
        let first = partial.length - headers.flatten().map_or(0, |headers| headers.main_bytes as usize);
        self.main.truncate(partial.seen.saturating_sub(first));
        let more = piece.get(first.saturating_sub(partial.seen)..).unwrap_or_default();
        self.main.extend_from_slice(&more[..more.len().min(wanted.saturating_sub(self.main.len()))]);
    }

    /// Moves on from a valid record to the next.
    #[inline]
    fn pass(&mut self, switch: bool, record: Lsn, end: Lsn, last_page: Lsn) {
        self.previous = Some(record);
        self.position = Position::Record(if switch { self.layout.next_segment(last_page) } else { end });
    }
}

/// Where the next record starts, after `length` bytes from `start` within one page.
fn after(start: Lsn, length: usize) -> Lsn {
    Lsn(start.0 + length.next_multiple_of(ALIGNMENT) as u64)
}
