//! Reads the segment files in the server's `pg_wal`.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use evidence::{Lsn, Sizes, WalPage};
use pg::wal::Header;
use rustix::fs::Advice;

use super::background::Background;
use super::root::Root;

/// Bounds how many later timelines are tried for each page, in the search for the end of the WAL.
const LATER_TIMELINES: u32 = 8;
/// The most that is read at a time. Replay reads the same pages.
const PIECE_BYTES: u64 = 1 << 20;
/// Bounds how often `pg_wal` is searched for its end, which may read from disk.
const SEARCH_EVERY: Duration = Duration::from_secs(5);

/// The server's WAL, with at most one file open.
pub(crate) struct Segments {
    root: Arc<Root>,
    sizes: Sizes,
    open: Option<(String, File)>,
}

impl Segments {
    pub(super) fn new(root: Arc<Root>, sizes: Sizes) -> Self {
        Self { root, sizes, open: None }
    }

    /// The timeline after this one, if it has a history file.
    pub(super) fn later_timeline(&self, timeline: u32) -> Option<u32> {
        later_timelines(&self.root, timeline).next()
    }

    /// Closes the open file, so that its space is freed when the server removes it.
    pub(crate) fn release(&mut self) {
        self.open = None;
    }

    /// Some whole pages from `first` on, and where they end. None of them begins at `end` or later.
    pub(crate) fn piece(&mut self, first: WalPage, end: Lsn) -> (Vec<u8>, Lsn) {
        let page_bytes = u64::from(self.sizes.wal_page_bytes);
        let wanted = end.since(first.lsn).min(PIECE_BYTES).next_multiple_of(page_bytes);
        let (mut pages, mut filled) = (vec![0; wanted as usize], 0);
        let at = |filled: usize| Lsn(first.lsn.0.saturating_add(filled as u64));
        while filled < pages.len()
            && let Ok(more @ 1..) =
                pg::wal::Segments::read(self, WalPage { lsn: at(filled), ..first }, &mut pages[filled..])
        {
            filled += more;
        }
        self.release();
        pages.truncate(filled - filled % page_bytes as usize);
        let next = at(pages.len());
        (pages, next)
    }

    /// Drops the pages from `first` to `end` from the page cache.
    pub(super) fn uncache(&self, mut first: WalPage, end: Lsn) {
        let segment = u64::from(self.sizes.wal_segment_bytes);
        while let offset = first.lsn.0 % segment
            && let Some(length) = NonZeroU64::new(end.since(first.lsn).min(segment - offset))
            && let Ok(file) = self.root.file(format!("pg_wal/{}", first.file_name(&self.sizes)))
        {
            _ = rustix::fs::fadvise(&file, offset, Some(length), Advice::DontNeed);
            first.lsn.0 += length.get();
        }
    }

    /// The start of the last page in the unbroken run of WAL from `from` on, or `from` if that is later. It is
    /// found by the addresses in the page headers, with about 30 small reads.
    pub(super) fn end(&mut self, from: WalPage) -> Option<Lsn> {
        let timelines: Vec<u32> = later_timelines(&self.root, from.timeline).chain([from.timeline]).collect();
        let (segment, page) = (u64::from(self.sizes.wal_segment_bytes), u64::from(self.sizes.wal_page_bytes));
        let mut holds =
            |lsn| timelines.iter().any(|&timeline| self.holds(WalPage { timeline, lsn: Lsn(lsn) }));
        // A switch leaves the rest of a segment empty, so the last segment is found first.
        let first = from.lsn.0.checked_sub(1)? / segment * segment;
        if !holds(first) {
            return None;
        }
        let last_segment = last_of_run(first, segment, &mut holds);
        let last_page = last_of_run(last_segment, page, |lsn| lsn - last_segment < segment && holds(lsn));
        Some(Lsn(last_page).max(from.lsn))
    }

    /// `page`, unless replay rests at the start of a segment: a switch leaves the pages before that empty, and
    /// the segment itself may not have come yet. Then it is the last page that was written.
    pub(crate) fn last_written(&mut self, page: WalPage) -> WalPage {
        let (segment, bytes) =
            (u64::from(self.sizes.wal_segment_bytes), u64::from(self.sizes.wal_page_bytes));
        let at = |lsn| WalPage { lsn: Lsn(lsn), ..page };
        let boundary = page.lsn.0.saturating_add(1) / segment * segment;
        match boundary.checked_sub(segment) {
            Some(first) if page.lsn.0 <= boundary && !self.holds(at(page.lsn.0 / bytes * bytes)) => {
                at(last_of_run(first, bytes, |lsn| lsn < boundary && self.holds(at(lsn))))
            }
            _ => page,
        }
    }

    fn holds(&mut self, page: WalPage) -> bool {
        let mut header = [0; 16];
        pg::wal::Segments::read(self, page, &mut header).is_ok() && is_at(&header, page)
    }
}

impl pg::wal::Segments for Segments {
    fn read(&mut self, page: WalPage, buffer: &mut [u8]) -> io::Result<usize> {
        let name = page.file_name(&self.sizes);
        let file = if let Some((_, file)) = self.open.take().filter(|(open, _)| *open == name) {
            file
        } else {
            let file = self.root.file(format!("pg_wal/{name}"))?;
            rustix::fs::fadvise(&file, 0, None, Advice::Random)?;
            file
        };
        let length = file.read_at(buffer, page.lsn.0 % u64::from(self.sizes.wal_segment_bytes))?;
        // A file restored from the archive takes the place of a recycled one, so that one is not kept.
        if is_at(&buffer[..length], page) {
            self.open = Some((name, file));
        }
        Ok(length)
    }
}

fn is_at(bytes: &[u8], page: WalPage) -> bool {
    Header::peek(bytes).is_some_and(|header| header.address == page.lsn)
}

/// The end of the WAL that is already in `pg_wal`, for when no walreceiver says.
#[derive(Default)]
pub(super) struct LocalEnd {
    search: Background<Option<Lsn>>,
    /// Where replay was when the last search began.
    from: Option<Lsn>,
    found: Option<Lsn>,
}

impl LocalEnd {
    /// `None` until a search has ended, and once replay has passed what it found by more than the last page.
    pub(super) fn sample(&mut self, replayed: WalPage, mut segments: Segments) -> Option<Lsn> {
        self.found = self.search.finished().unwrap_or(self.found);
        let end = self.found.filter(|&end| replayed.lsn.since(end) <= segments.sizes.wal_page_bytes.into());
        if end.is_none() && self.from != Some(replayed.lsn) && self.search.is_due(SEARCH_EVERY) {
            self.from = Some(replayed.lsn);
            self.search.start(move || segments.end(replayed));
        }
        end.map(|end| end.max(replayed.lsn))
    }
}

/// The timelines after `first` that have a history file, the oldest first.
pub(super) fn later_timelines(root: &Root, first: u32) -> impl Iterator<Item = u32> {
    let later = (1..=LATER_TIMELINES).map_while(move |step| first.checked_add(step));
    later.filter(|timeline| root.handle(format!("pg_wal/{timeline:08X}.history")).is_ok())
}

/// The last of `first`, `first + step` and so on that `holds`, given that those that do come first.
pub(super) fn last_of_run(first: u64, step: u64, mut holds: impl FnMut(u64) -> bool) -> u64 {
    let (mut last, mut stride, mut growing) = (first, step, true);
    while stride >= step {
        let next = last.checked_add(stride).filter(|&next| holds(next));
        last = next.unwrap_or(last);
        growing &= next.is_some() && stride <= u64::MAX / 2;
        stride = if growing { stride * 2 } else { stride / 2 };
    }
    last
}
