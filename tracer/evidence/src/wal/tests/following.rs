//! The follower keeps step with every way in which the startup process moves through intact WAL.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{Trace, sizes};
use crate::Lsn;
use crate::wal::samples::{BOUNDARY, Entry, Files, SEGMENT, Writer, entries};

const PAGE: u64 = 8192;

fn page_sizes() -> impl Strategy<Value = u32> {
    select(&[1024, 1024, 8192, 65_536][..])
}

fn wal(start: u64, end: u64) -> Writer {
    Writer::new(start, PAGE as u32).until(end)
}

fn trace(look_back_pages: u64) -> Trace {
    Trace::new(sizes(PAGE as u32), (look_back_pages * PAGE) as u32)
}

proptest! {
    #![proptest_config(xtask::seeded(200))]

    #[test]
    fn references_are_complete_from_one_look_back_before_any_page(
        entries in entries(), page_bytes in page_sizes(), lead in 0..12u64, first: Index,
        look_back in 0..80_000u32,
    ) {
        let begin = BOUNDARY - lead * u64::from(page_bytes);
        let mut wal = Writer::new(begin, page_bytes).with(&entries);
        let first = first.get(&wal.records).1 - 1;
        let mut trace = Trace::new(sizes(page_bytes), look_back);
        trace.batch(&mut wal.files, 1, &[first]);
        trace.assert_complete(&wal.references, first);
        // What a switch skips does not count as WAL. An aborted record does, and is not in this sum.
        let ahead = wal.records.iter().rev().filter(|record| record.0 <= first).scan(0, |bytes, record| {
            *bytes += record.1 - record.0;
            (*bytes <= u64::from(look_back)).then_some(record.0)
        });
        let aborted = entries.iter().any(|entry| matches!(entry, Entry::Aborted(_)));
        prop_assert!(aborted || trace.starts[0].0 <= ahead.last().unwrap_or(first));

        let last = wal.records.last().unwrap().1 - 1;
        trace.span(&mut wal.files, 1, first, last);
        trace.assert_complete(&wal.references, last);
        prop_assert_eq!((trace.starts.len(), trace.missing), (1, vec![]));
    }

    #[test]
    fn a_growing_tail_gives_each_reference_once_and_in_time(
        entries in entries(), page_bytes in page_sizes(), lead in 0..12u64, recycled: bool,
        steps in vec((1..3000u64, any::<bool>()), 1..20), attach in 0..6usize,
    ) {
        let page = u64::from(page_bytes);
        let begin = BOUNDARY - lead * page;
        let mut wal = Writer::new(begin, page_bytes).with(&entries);
        // The worst that a recycled file can hold: valid records at the very same offsets.
        let old = Writer::new(begin - 2 * SEGMENT, page_bytes).with(entries.iter().filter(|_| recycled));
        let mut files = Files::default();
        for ((timeline, lsn), bytes) in old.files.segments {
            files.segments.insert((timeline, lsn + 2 * SEGMENT), bytes);
        }
        let mut trace = Trace::new(sizes(page_bytes), 1 << 20);
        let (mut flushed, end) = (begin, wal.records.last().unwrap().1);
        for (count, &(step, again)) in steps.iter().cycle().enumerate() {
            let before = flushed;
            let &(next_start, _) = wal.records.iter().find(|record| record.1 > before).unwrap();
            // The empty rest of a switched segment arrives at once, and so do a page's first two headers.
            flushed = before + step * (1 + count as u64 / 20);
            if next_start % SEGMENT == 40 {
                flushed = flushed.max(next_start);
            }
            flushed = flushed.max(flushed / page * page + 64).min(end);
            let mut copied = before;
            while copied < flushed {
                let bytes = (flushed - copied).min(SEGMENT - copied % SEGMENT) as usize;
                files.at(1, copied)[..bytes].copy_from_slice(&wal.files.at(1, copied)[..bytes]);
                copied += bytes as u64;
            }
            if count >= attach || flushed == end {
                let from = if again { before.min(next_start) } else { before };
                let written = |lsn: &u64| wal.files.at(1, *lsn)[0] != 0;
                let pages = (from / page * page..flushed).step_by(page as usize);
                let mut reads: Vec<_> = pages.filter(written).collect();
                if again && !trace.starts.is_empty() && from - from % SEGMENT >= begin {
                    reads.insert(0, from - from % SEGMENT);
                }
                if !reads.is_empty() {
                    trace.batch(&mut files, 1, &reads);
                    let whole = wal.records.iter().rfind(|record| record.1 <= flushed).map(|record| record.0);
                    let due = wal.references.partition_point(|reference| Some(reference.record.0) <= whole);
                    prop_assert!(wal.references.starts_with(&trace.references));
                    prop_assert!(trace.references.len() >= due);
                }
            }
            if flushed == end {
                break;
            }
        }
        prop_assert_eq!((trace.starts, trace.missing), (vec![Lsn(begin)], vec![]));
    }
}

#[test]
fn a_batch_takes_few_reads() {
    let mut wal = wal(BOUNDARY, BOUNDARY + 2 * SEGMENT);
    let mut trace = trace(0);
    trace.span(&mut wal.files, 1, BOUNDARY, wal.position);
    trace.assert_complete(&wal.references, wal.position);
    assert!(wal.files.reads <= 20, "{} reads", wal.files.reads);
}

#[test]
fn the_first_page_of_a_segment_rewinds_nothing_but_an_earlier_redo_point_does() {
    let mut wal = wal(BOUNDARY, BOUNDARY + 100 * PAGE);
    let mut trace = trace(4);
    trace.batch(
        &mut wal.files,
        1,
        &[BOUNDARY + 90 * PAGE, BOUNDARY, BOUNDARY + 88 * PAGE, BOUNDARY + 91 * PAGE],
    );
    assert_eq!(trace.starts, [Lsn(BOUNDARY + 86 * PAGE)]);
    trace.assert_complete(&wal.references, BOUNDARY + 91 * PAGE);

    trace.batch(&mut wal.files, 1, &[BOUNDARY + 20 * PAGE]);
    assert_eq!(trace.starts[1..], [Lsn(BOUNDARY + 16 * PAGE)]);
    trace.assert_complete(&wal.references, BOUNDARY + 20 * PAGE);
}

#[test]
fn a_short_jump_is_decoded_and_a_long_one_starts_anew() {
    let mut wal = wal(BOUNDARY, BOUNDARY + 7 * SEGMENT);
    let mut trace = trace(4);
    trace.batch(&mut wal.files, 1, &[BOUNDARY, BOUNDARY + SEGMENT + PAGE]);
    assert_eq!(trace.starts, [Lsn(BOUNDARY)]);
    trace.assert_complete(&wal.references, BOUNDARY + SEGMENT + PAGE);

    trace.batch(&mut wal.files, 1, &[BOUNDARY + 6 * SEGMENT]);
    assert_eq!(trace.starts[1..], [Lsn(BOUNDARY + 6 * SEGMENT - 4 * PAGE)]);
    trace.assert_complete(&wal.references, BOUNDARY + 6 * SEGMENT);
    assert_eq!(trace.missing, []);
}

#[test]
fn a_look_back_inside_a_long_record_finds_its_start_within_a_limit() {
    let entries = [Entry::change(1, 9), Entry::change(2, 7 << 20), Entry::change(3, 9)];
    let mut wal = Writer::new(BOUNDARY, PAGE as u32).with(&entries);
    for (first, blocks) in [(BOUNDARY + 2 * SEGMENT, &[1, 2, 3][..]), (BOUNDARY + 6 * SEGMENT, &[3])] {
        let mut trace = trace(8);
        trace.span(&mut wal.files, 1, first, wal.position);
        trace.batch(&mut wal.files, 1, &[wal.position + PAGE]);
        trace.assert_complete(&wal.references, wal.position);
        assert_eq!(
            trace.references.iter().map(|reference| reference.block.number).collect::<Vec<_>>(),
            blocks
        );
    }
}

#[test]
fn a_timeline_switch_replaces_what_lay_past_it() {
    let fork = BOUNDARY + 3 * PAGE + 2000;
    let mut old = wal(BOUNDARY - 20 * PAGE, fork + 3000);
    let mut new = wal(BOUNDARY - 20 * PAGE, fork);
    new.promote(3);
    let mut new = new.until(fork + 3 * PAGE);
    let mut trace = trace(8);
    trace.span(&mut old.files, 1, BOUNDARY, fork);
    trace.assert_complete(&old.references, fork);

    trace.batch(&mut new.files, 3, &[BOUNDARY]);
    assert_eq!(trace.starts.len(), 1);
    trace.span(&mut new.files, 3, fork, new.position);
    assert_eq!(trace.starts[1..], [Lsn(BOUNDARY - 5 * PAGE)]);
    trace.assert_complete(&new.references, new.position);
    assert_eq!(trace.missing, []);
}

#[test]
fn a_record_with_a_hole_is_decoded_once_it_has_been_streamed_again() {
    let mut wal = Writer::new(BOUNDARY, PAGE as u32).with(&[Entry::change(1, 9), Entry::change(2, 30_000)]);
    let mut trace = trace(8);
    wal.files.at(1, BOUNDARY + PAGE + 512)[0] ^= 1;
    trace.span(&mut wal.files, 1, BOUNDARY, wal.position);
    assert_eq!(trace.references, wal.references[..1]);

    wal.files.at(1, BOUNDARY + PAGE + 512)[0] ^= 1;
    trace.span(&mut wal.files, 1, BOUNDARY, wal.position);
    assert_eq!((trace.references, trace.starts.len(), trace.missing), (wal.references, 1, vec![]));
}
