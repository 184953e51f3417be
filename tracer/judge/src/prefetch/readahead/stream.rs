//! What Linux reads from disk when one block of an open file is read. A block counts as two pages.

use std::ops::Range;

/// A longer run of blocks takes several requests. This is 4 MiB.
const REQUEST_BLOCKS: u32 = 512;

/// How a file system reads.
#[derive(Clone, Copy)]
pub struct Readahead {
    pub bytes: u32,
    /// At least 1.
    pub blocks: u32,
    pub large_folios: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Page {
    Absent,
    Cached,
    /// Reading it starts the next readahead. Marked neighbours are one folio.
    Marked,
    /// The same, with the mark on the block's second page.
    MarkedLate,
}

/// The blocks of one file in the page cache.
pub trait Pages {
    fn get(&mut self, number: u32) -> Page;
    /// Caches a block, or changes its mark.
    fn put(&mut self, number: u32, page: Page);
}

/// What one read took from disk.
#[derive(Clone, Copy, Default)]
pub struct Fetched {
    /// Where that starts.
    pub start: u32,
    pub reads: u32,
    pub blocks: u32,
}

/// The readahead state of one open file, in blocks.
#[derive(Clone, Copy, Default)]
pub struct Stream {
    previous: Option<u32>,
    start: u32,
    size: u32,
    /// Where the window's mark belongs.
    mark: u32,
    /// The size of the window's folios, as a power of two in pages.
    order: u32,
}

impl Stream {
    /// Notes a read that found its block cached and unmarked.
    #[inline]
    pub fn pass(&mut self, at: u32) {
        self.previous = Some(at);
    }

    /// Reads block `at` of a file that has `end` blocks.
    pub fn read(&mut self, at: u32, end: u32, pages: &mut impl Pages, readahead: Readahead) -> Fetched {
        let (previous, most) = (self.previous.replace(at), readahead.blocks);
        let mut mark = Page::Marked;
        match pages.get(at) {
            Page::Cached => return Fetched::default(),
            found @ (Page::Marked | Page::MarkedLate) => {
                let folio = unmark(pages, at, found);
                let asked = if found == Page::MarkedLate { 0 } else { at - folio.start + 1 };
                if !self.advance(folio, asked, pages, most) {
                    return Fetched::default();
                }
                if !readahead.large_folios {
                    self.order = 0;
                }
            }
            Page::Absent if at == 0 || previous.is_some_and(|previous| at.wrapping_sub(previous) <= 1) => {
                let size = if most >= 32 { 4 } else { most.min(2) };
                (self.start, self.size, self.mark, self.order) = (at, size, at.saturating_add(1), 0);
            }
            Page::Absent => {
                // A run of cached blocks is the trace of a scan, the more so if it starts the file.
                let run = cached_run(pages, (at.saturating_sub(most)..at).rev());
                if run <= 1 {
                    pages.put(at, Page::Cached);
                    return Fetched { start: at, reads: 1, blocks: 1 };
                }
                let size = most.min(if run == at { 2 * run } else { run } + 1);
                (self.start, self.size, self.mark, self.order) = (at, size, at.saturating_add(size - 1), 0);
                mark = Page::MarkedLate;
            }
        }
        self.fetch(pages, end, mark)
    }

    /// Moves the window on from a folio that was marked, and tells whether there is anything to read. `asked` is
    /// the whole blocks from the mark to the end of the read.
    fn advance(&mut self, folio: Range<u32>, asked: u32, pages: &mut impl Pages, most: u32) -> bool {
        let (start, page_count) = if folio.contains(&self.mark) {
            (self.start.saturating_add(self.size), 2 * self.size)
        } else {
            // Another scan has taken the window, so this one goes on where the cached blocks end.
            let ahead = cached_run(pages, folio.start..=folio.start.saturating_add(most));
            if ahead > most {
                return false;
            }
            (folio.start.saturating_add(ahead), 2 * (ahead + asked))
        };
        let size = if page_count < most / 8 { 2 * page_count } else { page_count }.min(most).max(1);
        self.order += 2;
        let overhang = start.wrapping_add(size) % folio_blocks(self.order.min(most.trailing_zeros() + 1));
        (self.start, self.size, self.mark) =
            (start, if overhang < size { size - overhang } else { size }, start);
        self.order = self.order.min(self.size.ilog2() + 1);
        true
    }

    /// Caches the window, and counts its reads: blocks that are cached already split it.
    fn fetch(&self, pages: &mut impl Pages, end: u32, mark: Page) -> Fetched {
        let stop = self.start.saturating_add(self.size).min(end);
        let (mut fetched, mut run) = (Fetched { start: self.start, ..Fetched::default() }, 0);
        let (mut first, mut largest) = (self.start, folio_blocks(self.order));
        while first < stop {
            let blocks = 1 << first.trailing_zeros().min(largest.min(stop - first).ilog2());
            let mut folio = first..first + blocks;
            if folio.all(|number| pages.get(number) == Page::Absent) {
                // A window that reaches the end of the file has no mark.
                let page = if first == self.mark && stop < end { mark } else { Page::Cached };
                (first..first + blocks).for_each(|number| pages.put(number, page));
                fetched.reads += (run + blocks).div_ceil(REQUEST_BLOCKS) - u32::div_ceil(run, REQUEST_BLOCKS);
                (fetched.blocks, run, first) = (fetched.blocks + blocks, run + blocks, first + blocks);
            } else {
                // The kernel submits what it has, and goes on with single pages.
                (run, largest, first) = (0, 1, first + u32::from(blocks == 1));
            }
        }
        fetched
    }
}

/// Takes the mark off the folio that holds block `at`, and returns its blocks.
fn unmark(pages: &mut impl Pages, at: u32, mark: Page) -> Range<u32> {
    pages.put(at, Page::Cached);
    let mut take = |&number: &u32| {
        (mark == Page::Marked && pages.get(number) == mark).then(|| pages.put(number, Page::Cached)).is_some()
    };
    let after = (at..u32::MAX).skip(1).take_while(&mut take).count() as u32;
    at - (0..at).rev().take_while(take).count() as u32..at.saturating_add(after + 1)
}

/// How many of these blocks are cached, before the first that is not.
fn cached_run(pages: &mut impl Pages, blocks: impl Iterator<Item = u32>) -> u32 {
    blocks.take_while(|&number| pages.get(number) != Page::Absent).count() as u32
}

fn folio_blocks(order: u32) -> u32 {
    1 << order.saturating_sub(1)
}
