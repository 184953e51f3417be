//! Goes through WAL that is in memory, record by record.

use super::decoder::{Decoder, Growth, Sink, Valid};
use super::event::{self, Event, Lists};
use super::fault::Cause;
use super::kinds::{DATABASE, HEAP, HEAP2};
use super::page::{Header, Layout};
use super::reader::Page;
use super::record::{self, Block};
use crate::{Lsn, RecordKind, Relation, Sizes, Version};

/// One valid record, without its row data. A source that cannot see a field leaves it at its default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub start: Lsn,
    /// Just past its last byte, rounded up to 8.
    pub end: Lsn,
    /// With its header and its images, and without the headers of pages.
    pub length: u32,
    /// The size of its main data.
    pub main_bytes: u32,
    pub kind: RecordKind,
    /// 0 if it has none.
    pub xid: u32,
    /// The top-level transaction, which a subtransaction's first record names at `wal_level = logical`. Else 0.
    pub top_xid: u32,
    pub blocks: &'a [Block],
    pub event: Event<'a>,
}

impl Record<'_> {
    /// The same with other lists: its blocks, and the subtransactions and the dropped files of its event.
    #[must_use]
    pub fn with_lists<'a>(
        &self,
        blocks: &'a [Block],
        xids: &'a [u32],
        dropped: &'a [Relation],
    ) -> Record<'a> {
        let Self { start, end, length, main_bytes, kind, xid, top_xid, .. } = *self;
        Record {
            start,
            end,
            length,
            main_bytes,
            kind,
            xid,
            top_xid,
            blocks,
            event: self.event.with_lists(xids, dropped),
        }
    }
}

/// Where and why a scan could not go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stop {
    /// Where the first record that was not given starts, or the page that it would start on.
    pub lsn: Lsn,
    /// The page that is at fault.
    pub page: Lsn,
    /// The page after it. Feed from there to look for more records: if there are some, this was no end.
    pub resume: Lsn,
    pub why: Why,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    /// Zeros, where a record or a page should start. The WAL ends so.
    Zeros,
    /// The page is one of earlier WAL. The WAL ends so in a recycled file.
    OldPage,
    /// The page is one of later WAL: the file has been reused, or has the wrong name.
    LaterPage,
    /// A record or a page header fails a check. On a standby the WAL can also end so, in a recycled file.
    Damaged,
    /// The bytes end within a page.
    CutShort,
    /// The WAL has segments or pages of other sizes.
    OtherSizes,
    /// The page's magic is not that of a version that is decoded.
    OtherVersion { magic: u16, major: Option<u32> },
}

/// One pass through the WAL. Every record's CRC and link are checked.
pub struct Scanner {
    layout: Layout,
    decoder: Option<Decoder>,
    /// Where the bytes that were last fed end.
    fed: Lsn,
    lists: Lists,
}

impl Scanner {
    /// `sizes` must be plausible.
    pub fn new(sizes: Sizes) -> Self {
        Self { layout: Layout(sizes), decoder: None, fed: Lsn(0), lists: Lists::default() }
    }

    /// Gives each record that ends in `pages`, which are whole pages from the one at `at` on.
    ///
    /// If they follow those fed before, a record may span both. If not, or after a [`Stop`], the scan begins anew
    /// with the first record that starts in them. The rest of a segment that was switched is not looked at.
    pub fn feed(&mut self, at: Lsn, pages: &[u8], each: &mut impl FnMut(&Record)) -> Result<(), Stop> {
        let layout = self.layout;
        let mut decoder = match self.decoder.take() {
            Some(decoder) if (self.fed..=decoder.page()).contains(&at) => decoder,
            _ => Decoder::new(at, layout),
        };
        self.fed = Lsn(at.0.saturating_add(pages.len() as u64));
        while let lsn = decoder.page()
            && let Some(rest @ [_, ..]) = pages.get(lsn.since(at) as usize..)
        {
            let resume = layout.next_page(lsn);
            let stop = |decoder: &Decoder, why| Stop { lsn: decoder.record(), page: lsn, resume, why };
            let bytes = rest.get(..layout.page_bytes() as usize).filter(|_| resume.0 < u64::MAX);
            let bytes = bytes.ok_or_else(|| stop(&decoder, Why::CutShort))?;
            let header =
                Header::check(bytes, lsn, layout).map_err(|cause| stop(&decoder, why(&cause, bytes)))?;
            let version = header.version().ok_or_else(|| stop(&decoder, Why::Damaged))?;
            let mut sink = Records { version, lists: &mut self.lists, each };
            if decoder.decode(&Page { lsn, header, bytes }, Growth::Finished, &mut sink).is_err() {
                let rest = bytes.get(decoder.record().since(lsn) as usize..).unwrap_or_default();
                return Err(stop(&decoder, if is_zeros(rest) { Why::Zeros } else { Why::Damaged }));
            }
        }
        self.decoder = Some(decoder);
        Ok(())
    }

    /// Where the next record starts, or the page that it starts on. `None` at first, and after a [`Stop`].
    pub fn position(&self) -> Option<Lsn> {
        self.decoder.as_ref().map(Decoder::record)
    }
}

/// What is wrong with a page whose header was refused.
fn why(cause: &Cause, page: &[u8]) -> Why {
    match *cause {
        Cause::Recycled => Why::LaterPage,
        Cause::OtherSizes => Why::OtherSizes,
        Cause::OtherVersion { magic, major } => Why::OtherVersion { magic, major },
        _ if is_zeros(page) => Why::Zeros,
        _ if Version::of_magic(u16::from_ne_bytes([page[0], page[1]])).is_some() => Why::OldPage,
        _ => Why::Damaged,
    }
}

fn is_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

struct Records<'a, F> {
    version: &'static Version,
    lists: &'a mut Lists,
    each: &'a mut F,
}

impl<F: FnMut(&Record)> Sink for Records<'_, F> {
    const READS_MAIN_DATA: bool = true;

    fn wants(header: record::Header) -> usize {
        event::wanted(header.kind())
    }

    #[inline(always)]
    fn take(&mut self, Valid { start, end, length, header, headers, blocks, main, .. }: Valid) {
        let (kind, xid, length) = (header.kind(), header.xid(), length as u32);
        if matches!(kind.rmgr, HEAP | HEAP2) {
            event::mark_cleared(kind, main, blocks);
        }
        let record::Headers { top_xid, main_bytes } = headers;
        let mut record =
            Record { start, end, length, main_bytes, kind, xid, top_xid, blocks, event: Event::None };
        if kind.rmgr <= DATABASE
            && let Some(event) = self.lists.event(kind, xid, main, self.version)
        {
            record.event = event;
        }
        (self.each)(&record);
    }
}
