//! Reads a row of segments as records, and says where some are lacking.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::Result;
use evidence::archive::Unread;
use evidence::archive::gap::{Cause, Gap};
use evidence::{Lsn, Sizes};
use pg::wal::{Identity, Record, Scanner, Stop, Why, identify};

use super::ahead::{self, Job, MOST_RECORDS};
use super::head::{Buffer, LONG_HEADER_BYTES, address, fill};
use super::name::Segment;
use super::unpack::{Content, stranger};
use super::{Sink, Wal};
use pg::timeline::Lineage;

/// Bounds the segments that are unpacked or decoded side by side, each into 16 MiB at most.
const MOST_AHEAD: usize = 4;

/// Where segments come from.
pub(super) trait Store: Send {
    /// An outer error ends the reading.
    fn open(&mut self, segment: Segment) -> Result<Result<Content, Cause>>;

    /// Whether it costs nothing to open a segment twice.
    fn has_files(&self) -> bool {
        false
    }

    /// Where the first segment that there may be begins, from the one at `start` on.
    fn next(&self, start: Lsn) -> Lsn {
        start
    }
}

pub(super) struct Segments {
    pub store: Box<dyn Store>,
    pub identity: Identity,
    pub lineage: Lineage,
    /// It ends with the last page that was written.
    pub span: Range<Lsn>,
    pub unread: Vec<Unread>,
}

impl Segments {
    pub(super) fn sizes(&self) -> Sizes {
        let Identity { wal_segment_bytes, wal_page_bytes, .. } = self.identity;
        Sizes { wal_segment_bytes, wal_page_bytes, ..Sizes::default() }
    }

    fn name(&self, lsn: Lsn) -> Segment {
        Segment::on(&self.lineage, lsn, self.identity.wal_segment_bytes)
    }

    fn gap(&self, range: Range<Lsn>, cause: Cause) -> Gap {
        let last = Lsn(range.end.0.saturating_sub(1)).max(range.start);
        let segments = Some((self.name(range.start).to_string(), self.name(last).to_string()));
        Gap { range, cause, segments }
    }
}

impl Wal for Segments {
    fn unread(&self) -> &[Unread] {
        &self.unread
    }

    fn read(&mut self, range: Range<Lsn>, sink: &mut dyn Sink) -> Result<()> {
        let (size, end) = (u64::from(self.identity.wal_segment_bytes), range.end.min(self.span.end));
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_AHEAD);
        let mut next = Lsn(range.start.max(self.span.start).0 / size * size);
        let mut pass = Pass {
            scanner: Scanner::new(self.sizes()),
            out: Outlet { range, sink, records: 0 },
            broken: None,
        };
        // Until one segment has shown otherwise, the records are taken to be large.
        let mut is_sparse = pass.out.sink.takes_all() && self.store.has_files() && end.since(next) > size;
        let (mut buffer, mut opened, mut ahead) =
            (Buffer::new(), VecDeque::new(), if is_sparse { workers } else { 1 });
        let first = next;
        while !pass.out.sink.has_enough() {
            while opened.len() < ahead && next < end {
                let start = next;
                next = self.store.next(start).min(end);
                let content = if next > start {
                    Err(Cause::Missing)
                } else {
                    next = Lsn(start.0 + size);
                    let content = self.store.open(self.name(start))?;
                    content.and_then(|it| if it.packed && ahead > 1 { Ok(it.ahead()?) } else { Ok(it) })
                };
                // This thread takes its turn with the others.
                let is_shared = is_sparse
                    && !(start.since(first) / size).is_multiple_of(workers as u64)
                    && start.0 + size <= end.0;
                let twin = match &content {
                    Ok(it) if is_shared && !it.packed => self.store.open(self.name(start))?.ok(),
                    _ => None,
                };
                opened.push_back((
                    start..next,
                    content,
                    twin.and_then(|it| ahead::decode(it, start..next, self.sizes())),
                ));
            }
            let Some((extent, content, job)) = opened.pop_front() else { break };
            let is_packed = content.as_ref().is_ok_and(|it| it.packed);
            if let Err(cause) =
                content.and_then(|it| pass.segment(self, extent.start, (it, job), buffer.bytes()))
            {
                pass.broken.get_or_insert((extent.start, cause));
            }
            // A search that needs only a few records never gets this far.
            is_sparse = std::mem::take(&mut pass.out.records) < MOST_RECORDS && self.store.has_files();
            ahead = if is_packed || is_sparse { workers + 1 } else { 1 };
            if let Some((from, cause)) = pass.broken.take() {
                pass.out.sink.gap(self.gap(from.max(extent.start)..extent.end.min(self.span.end), cause));
            }
        }
        Ok(())
    }
}

struct Pass<'a> {
    scanner: Scanner,
    out: Outlet<'a>,
    /// Where the records broke off, and why.
    broken: Option<(Lsn, Cause)>,
}

/// Gives a sink the records that lie in a range.
struct Outlet<'a> {
    range: Range<Lsn>,
    sink: &'a mut dyn Sink,
    /// Of this segment, in the range or not.
    records: usize,
}

impl Outlet<'_> {
    #[inline]
    fn give(&mut self, record: &Record) {
        self.records += 1;
        if record.start >= self.range.start && record.end <= self.range.end {
            self.sink.record(record);
        }
    }

    /// The records go on at `end`. What lacked of earlier segments has been told.
    #[cold]
    fn resume(&mut self, all: &Segments, at: Lsn, broken: Option<(Lsn, Cause)>, end: Lsn) {
        let segment = Lsn(at.0 - at.0 % u64::from(all.identity.wal_segment_bytes));
        broken.into_iter().for_each(|(lsn, cause)| self.sink.gap(all.gap(lsn.max(segment)..end, cause)));
    }
}

impl Pass<'_> {
    /// An error is for a segment of which nothing can be used.
    fn segment(
        &mut self,
        all: &Segments,
        start: Lsn,
        (mut content, mut job): (Content, Option<Job>),
        buffer: &mut [u8],
    ) -> Result<(), Cause> {
        let page_bytes = all.identity.wal_page_bytes as usize;
        let end = Lsn(start.0 + u64::from(all.identity.wal_segment_bytes)).min(all.span.end);
        let mut at = start;
        // After a switch, the next record is in the next segment.
        while at < end.min(self.out.range.end)
            && self.scanner.position() < Some(end)
            && !self.out.sink.has_enough()
        {
            // The record that came from the segment before has to be finished here.
            if let Some(job) = job.take_if(|_| self.out.records > 1 && self.broken.is_none())
                && let Ok(Some(decoded)) = job.join()
                && decoded.take_over(&mut self.scanner, |record| self.out.give(record))
            {
                break;
            }
            let wanted = buffer.len().min(end.since(at) as usize);
            let (filled, error) = fill(&mut content, &mut buffer[..wanted]);
            let short = (filled < wanted).then(|| error.map_or(Cause::Cut, Cause::from));
            if at == start {
                check(&buffer[..filled], start, &all.identity).map_err(|cause| match &short {
                    Some(short) if (filled as u64) < LONG_HEADER_BYTES => short.clone(),
                    _ => cause,
                })?;
            }
            let pages = filled.next_multiple_of(page_bytes);
            buffer[filled..pages].fill(0);
            let cut = short.map(|cause| (Lsn(at.0 + (filled - filled % page_bytes) as u64), cause));
            self.pages(all, at, &buffer[..pages], cut.as_ref());
            at = Lsn(at.0 + pages as u64);
            if let Some((_, cause)) = cut {
                if at < end && self.scanner.position() < Some(end) {
                    self.broken.get_or_insert((self.scanner.position().unwrap_or(at), cause));
                }
                break;
            }
        }
        Ok(())
    }

    /// `cut` is the page in which the file ends too soon, and why it does.
    fn pages(&mut self, all: &Segments, at: Lsn, pages: &[u8], cut: Option<&(Lsn, Cause)>) {
        let page_bytes = u64::from(all.identity.wal_page_bytes);
        let mut from = at.max(Lsn(self.out.range.start.0 / page_bytes * page_bytes));
        while let Some(rest @ [_, ..]) = pages.get(from.since(at) as usize..) {
            let Self { scanner, out, broken } = self;
            let mut each = |record: &Record| {
                if broken.is_some() {
                    out.resume(all, at, broken.take(), record.start);
                }
                out.give(record);
            };
            let Err(Stop { lsn, page, resume, why }) = scanner.feed(from, rest, &mut each) else { return };
            let is_the_end = resume >= all.span.end
                && address(&pages[page.since(at) as usize..]) == Some(page)
                && matches!(why, Why::Zeros | Why::Damaged);
            let cause = match (cut, why) {
                _ if is_the_end => return,
                (Some((last, cause)), _) if page >= *last => cause.clone(),
                (_, Why::Zeros | Why::OldPage) => Cause::Unwritten,
                (_, Why::LaterPage) => Cause::Recycled,
                _ => Cause::Damaged,
            };
            broken.get_or_insert((lsn, cause));
            from = resume;
        }
    }
}

/// Whether a file that begins with these pages is the segment at `start`, if only a damaged one.
fn check(pages: &[u8], start: Lsn, ours: &Identity) -> Result<(), Cause> {
    let step = ours.wal_page_bytes as usize;
    let mut addresses = pages.chunks(step).map(address).zip((start.0..).step_by(step).map(Lsn));
    match identify(pages) {
        Some(theirs) if theirs.system_identifier != ours.system_identifier => {
            Err(Cause::OtherCluster(theirs.system_identifier))
        }
        _ if addresses.any(|(found, expected)| found == Some(expected)) => Ok(()),
        Some(_) if address(pages) > Some(start) => Err(Cause::Recycled),
        Some(_) => Err(Cause::Unwritten),
        None => Err(stranger(pages)),
    }
}
