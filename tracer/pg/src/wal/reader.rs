//! Fetches WAL pages, several in a read, and checks their headers.

use std::io;

use super::fault::{Cause, Fault};
use super::page::{Header, Layout};
use crate::{Lsn, WalPage};

/// The most that one read asks for. Larger reads save few calls, and leave the processor's cache before they
/// are decoded. A multiple of every page size.
const READ_BYTES: usize = 128 << 10;

/// The segment files of one server.
pub trait Segments {
    /// Fills `buffer` from the segment file of `page`, starting at that page (never past the segment's end);
    /// returns the bytes read.
    fn read(&mut self, page: WalPage, buffer: &mut [u8]) -> io::Result<usize>;
}

/// A whole page with a valid header.
pub struct Page<'a> {
    pub lsn: Lsn,
    pub header: Header,
    pub bytes: &'a [u8],
}

/// Some processors copy several times slower to just past the start of a page, where `malloc` puts a large buffer.
#[repr(align(4096))]
struct Aligned([u8; READ_BYTES]);

/// Holds the pages of the last read.
pub struct Reader {
    layout: Layout,
    buffer: Box<Aligned>,
    first: WalPage,
    filled: usize,
}

impl Reader {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            buffer: Box::new(Aligned([0; READ_BYTES])),
            first: WalPage { timeline: 0, lsn: Lsn(0) },
            filled: 0,
        }
    }

    /// Drops the pages held: the files may have changed.
    pub fn forget(&mut self) {
        self.filled = 0;
    }

    /// Gives `page`. If that takes a read, the pages up to `last` may come with it.
    pub fn page(
        &mut self,
        page: WalPage,
        last: Lsn,
        segments: &mut impl Segments,
    ) -> Result<Page<'_>, Fault> {
        let fault = |cause| Fault { page, cause };
        let page_bytes = self.layout.page_bytes() as usize;
        let held = page.timeline == self.first.timeline
            && page.lsn >= self.first.lsn
            && page.lsn.since(self.first.lsn) < self.filled as u64;
        if !held {
            let end = self.layout.next_page(last).min(self.layout.next_segment(page.lsn));
            let wanted = end.since(page.lsn).clamp(page_bytes as u64, READ_BYTES as u64) as usize;
            (self.first, self.filled) = (page, 0);
            let read = segments.read(page, &mut self.buffer.0[..wanted]);
            self.filled = read.map_err(|error| fault(Cause::Unreadable(error)))?.min(wanted);
        }
        let offset = page.lsn.since(self.first.lsn) as usize;
        let bytes = self.buffer.0[..self.filled].get(offset..offset + page_bytes);
        let bytes = bytes.ok_or_else(|| fault(Cause::Truncated))?;
        let header = Header::check(bytes, page.lsn, self.layout).map_err(fault)?;
        Ok(Page { lsn: page.lsn, header, bytes })
    }
}
