//! Finds the WAL before a page that the startup process may have decoded and not yet replayed.

use pg::wal::page::Layout;
use pg::wal::reader::{Reader, Segments};
use pg::wal::record;

use crate::{Lsn, WalPage};

/// How much further to go back for the start of a long record. One with block references is shorter than
/// this.
const LONG_RECORD_BYTES: u64 = 4 << 20;
/// Bounds the files opened where nearly empty segments follow each other, as with `archive_timeout`. The
/// longest look-back fits, even in the smallest segments.
const MAX_SEGMENTS: usize = 80;
/// How many timelines are tried for the segment before. Each costs a failed open.
const TIMELINES_TRIED: usize = 16;

/// The pages from `first` to `last`, of one segment file.
pub(super) struct Stretch {
    pub timeline: u32,
    pub first: Lsn,
    pub last: Lsn,
}

/// The stretches that hold `bytes` of WAL before `page`, or as much as can be read, oldest first. The last
/// one ends with `page`.
pub(super) fn stretches(
    page: WalPage,
    bytes: u64,
    layout: Layout,
    reader: &mut Reader,
    segments: &mut impl Segments,
) -> Vec<Stretch> {
    let mut stretches = Vec::new();
    let mut current = Stretch { timeline: page.timeline, first: page.lsn, last: page.lsn };
    let mut left = bytes.next_multiple_of(layout.page_bytes());
    let mut spare = LONG_RECORD_BYTES;
    loop {
        let step = left.min(current.first.since(layout.segment_of(current.first)));
        current.first.0 -= step;
        left -= step;
        let first = WalPage { timeline: current.timeline, lsn: current.first };
        if left == 0 && spare > 0 && continues_past(first, reader, segments) {
            left = layout.page_bytes();
            spare -= left;
        }
        if left == 0 || stretches.len() == MAX_SEGMENTS {
            break;
        }
        if layout.starts_segment(first.lsn) {
            let Some(before) = end_of_segment_before(first, layout, reader, segments) else { break };
            // The page of a switch may be nearly empty, so it does not count.
            if layout.next_page(before.first) == first.lsn {
                left -= layout.page_bytes();
            }
            stretches.push(std::mem::replace(&mut current, before));
        }
    }
    stretches.push(current);
    stretches.reverse();
    stretches
}

/// Whether a record from an earlier page runs through all of `page`.
fn continues_past(page: WalPage, reader: &mut Reader, segments: &mut impl Segments) -> bool {
    reader
        .page(page, page.lsn, segments)
        .is_ok_and(|page| page.header.bytes() + page.header.continued() > page.bytes.len())
}

/// Where the records end in the segment before the one that starts with `page`.
fn end_of_segment_before(
    page: WalPage,
    layout: Layout,
    reader: &mut Reader,
    segments: &mut impl Segments,
) -> Option<Stretch> {
    let last_page = Lsn(page.lsn.0.checked_sub(layout.page_bytes())?);
    let (timeline, link) = reader.page(page, page.lsn, segments).map_or((page.timeline, None), |first| {
        let record = record::Header::of(&first.bytes[first.header.bytes()..]);
        let link = record.filter(|_| first.header.continued() == 0).map(record::Header::previous);
        (first.header.timeline.min(page.timeline), link)
    });
    // After a switch the rest of the segment is empty, and the next record links to the switch.
    let switch = link.map(|link| layout.page_of(link).clamp(layout.segment_of(last_page), last_page));
    (1..=timeline).rev().take(TIMELINES_TRIED).find_map(|timeline| {
        let mut candidates = [Some(last_page), switch].into_iter().flatten();
        let first = candidates.find(|&lsn| reader.page(WalPage { timeline, lsn }, lsn, segments).is_ok())?;
        Some(Stretch { timeline, first, last: layout.next_page(first).min(last_page) })
    })
}
