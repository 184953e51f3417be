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
}

/// The blocks of one file in the page cache.
pub trait Pages {
    fn get(&mut self, number: u32) -> Page;
    /// Caches a block, or changes its mark.
    fn put(&mut self, number: u32, marked: bool);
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
        let mut marked = 1;
        match pages.get(at) {
            Page::Cached => return Fetched::default(),
            Page::Marked if !self.advance(unmark(pages, at), pages, most) => return Fetched::default(),
            Page::Marked if readahead.large_folios => marked = self.first_folio(pages),
            Page::Marked => self.order = 0,
            Page::Absent if at == 0 || previous.is_some_and(|previous| at.wrapping_sub(previous) <= 1) => {
                let size = if most >= 32 { 4 } else { most.min(2) };
                (self.start, self.size, self.mark, self.order) = (at, size, at.saturating_add(1), 0);
            }
            Page::Absent => {
                // A run of cached blocks is the trace of a scan, the more so if it starts the file.
                let run = cached_run(pages, (at.saturating_sub(most)..at).rev());
                if run <= 1 {
                    pages.put(at, false);
                    return Fetched { start: at, reads: 1, blocks: 1 };
                }
                let size = most.min(if run == at { 2 * run } else { run } + 1);
                (self.start, self.size, self.mark, self.order) = (at, size, at.saturating_add(size - 1), 0);
            }
        }
        let window = self.start..self.start.saturating_add(self.size);
        // A window that reaches the end of the file has no mark.
        let marks = self.mark..self.mark.saturating_add(if window.end < end { marked } else { 0 });
        fetch(pages, window.start..window.end.min(end), marks)
    }

    /// Moves the window on from a folio that was marked, and tells whether there is anything to read.
    fn advance(&mut self, folio: Range<u32>, pages: &mut impl Pages, most: u32) -> bool {
        let (start, size) = if folio.contains(&self.mark) {
            (self.start.saturating_add(self.size), self.size)
        } else {
            // Another scan has taken the window, so this one goes on where the cached blocks end.
            let ahead = cached_run(pages, folio.start..=folio.start.saturating_add(most));
            if ahead > most {
                return false;
            }
            (folio.start.saturating_add(ahead), ahead + 1)
        };
        let size = size.saturating_mul(if size < most / 16 { 4 } else { 2 }).min(most);
        self.order += 2;
        let overhang = start.wrapping_add(size) % folio_blocks(self.order.min(most.trailing_zeros() + 1));
        (self.start, self.size, self.mark) =
            (start, if overhang < size { size - overhang } else { size }, start);
        self.order = self.order.min(self.size.ilog2() + 1);
        true
    }

    /// The size of the window's first folio. If a part of it is cached, the kernel falls back on single pages.
    fn first_folio(&self, pages: &mut impl Pages) -> u32 {
        let blocks = folio_blocks(self.order).min(1 << self.start.trailing_zeros().min(31));
        let mut folio = self.start..self.start.saturating_add(blocks);
        if folio.all(|number| pages.get(number) == Page::Absent) { blocks } else { 1 }
    }
}

/// Caches a window, and counts its reads: blocks that are cached already split it.
fn fetch(pages: &mut impl Pages, window: Range<u32>, marks: Range<u32>) -> Fetched {
    let (mut fetched, mut run) = (Fetched { start: window.start, ..Fetched::default() }, 0);
    for number in window {
        if pages.get(number) == Page::Absent {
            pages.put(number, marks.contains(&number));
            fetched.reads += u32::from(run % REQUEST_BLOCKS == 0);
            fetched.blocks += 1;
            run += 1;
        } else {
            run = 0;
        }
    }
    fetched
}

/// Takes the mark off the folio that holds block `at`, and returns its blocks.
fn unmark(pages: &mut impl Pages, at: u32) -> Range<u32> {
    let mut take =
        |&number: &u32| (pages.get(number) == Page::Marked).then(|| pages.put(number, false)).is_some();
    let after = (at..u32::MAX).take_while(&mut take).count() as u32;
    at - (0..at).rev().take_while(take).count() as u32..at + after
}

/// How many of these blocks are cached, before the first that is not.
fn cached_run(pages: &mut impl Pages, blocks: impl Iterator<Item = u32>) -> u32 {
    blocks.take_while(|&number| pages.get(number) != Page::Absent).count() as u32
}

fn folio_blocks(order: u32) -> u32 {
    1 << order.saturating_sub(1)
}
