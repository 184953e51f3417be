//! Damaged, absent and foreign WAL is reported, and never gives a wrong reference.

use pg::wal::{Identity, identify, record, record_name};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::{Trace, sizes};
use crate::wal::Follower;
use crate::wal::samples::{BOUNDARY, Files, SEGMENT, Writer, entries};
use crate::{Lsn, RecordKind, Sizes, WalPage};

const PAGE: u64 = 1024;

fn start(begin: u64, end: u64) -> (Writer, Trace) {
    (Writer::new(begin, PAGE as u32).until(end), Trace::new(sizes(PAGE as u32), 8 * PAGE as u32))
}

proptest! {
    #![proptest_config(xtask::seeded(300))]

    #[test]
    fn after_any_damage_and_any_reads_the_references_are_those_written(
        entries in entries(), lead in 0..12u64, look_back in 0..40_000u32,
        damage in vec((any::<Index>(), 0..60u64, any::<bool>(), vec(any::<u8>(), 1..9)), 0..6),
        cut in proptest::option::weighted(0.2, 0..20_000usize),
        reads in vec((any::<Index>(), 0..30u64), 1..8),
    ) {
        let mut wal = Writer::new(BOUNDARY - lead * PAGE, PAGE as u32).with(&entries);
        for (record, offset, in_page_header, bytes) in damage {
            let start = record.get(&wal.records).0;
            let lsn = if in_page_header { start - start % PAGE + offset % 24 } else { start + offset };
            wal.files.at(1, lsn).iter_mut().zip(bytes).for_each(|(byte, flip)| *byte ^= flip);
        }
        if let Some((file, length)) = wal.files.segments.get_mut(&(1, BOUNDARY)).zip(cut) {
            file.truncate(length);
        }
        let mut trace = Trace::new(sizes(PAGE as u32), look_back);
        for (record, pages) in reads {
            let first = record.get(&wal.records).0;
            trace.span(&mut wal.files, 1, first, first + pages * PAGE);
            if let Some(reference) = trace.references.first() {
                let from = wal.references.iter().position(|known| known == reference);
                prop_assert!(from.is_some_and(|from| wal.references[from..].starts_with(&trace.references)));
            }
        }
    }

    #[test]
    fn any_block_headers_are_refused_or_few(
        head in vec(prop_oneof![0..4u8, 250..=255u8, any::<u8>()], 0..200), beyond in 0..70_000usize,
    ) {
        let mut blocks = Vec::new();
        record::list_blocks(&head, head.len() + beyond, &mut blocks);
        prop_assert!(blocks.len() * 8 <= head.len());
    }

    #[test]
    fn any_page_of_any_size_that_has_no_file_is_missing(
        timeline: u32, lsn in prop_oneof![any::<u64>(), Just(0), Just(u64::MAX)],
        wal_page_bytes in prop_oneof![Just(8192), Just(0), any::<u32>()],
    ) {
        let mut emitted = 0;
        let page = WalPage { timeline, lsn: Lsn(lsn) };
        Follower::new(sizes(wal_page_bytes)).follow(page, &mut Files::default(), &mut |_| emitted += 1);
        prop_assert_eq!(emitted, 1);
    }
}

#[test]
fn a_removed_segment_is_reported_once_and_tried_once_a_batch() {
    let (mut wal, mut trace) = start(BOUNDARY - 9 * PAGE, BOUNDARY + SEGMENT + 9 * PAGE);
    wal.files.segments.remove(&(1, BOUNDARY));
    trace.batch(&mut wal.files, 1, &[BOUNDARY - PAGE, BOUNDARY]);
    trace.assert_missing("000000010000000700000000 is missing");

    wal.files.reads = 0;
    trace.span(&mut wal.files, 1, BOUNDARY, BOUNDARY + SEGMENT - 1);
    assert_eq!(wal.files.reads, 1);

    trace.span(&mut wal.files, 1, BOUNDARY + SEGMENT, wal.position);
    assert_eq!((&trace.missing[1..], &trace.starts[1..]), (&[None][..], &[Lsn(BOUNDARY + SEGMENT)][..]));
    trace.assert_complete(&wal.references, wal.position);
}

#[test]
fn damage_is_the_end_of_the_wal_until_the_server_reads_on() {
    let (mut wal, mut trace) = start(BOUNDARY, BOUNDARY + 40 * PAGE);
    wal.files.at(1, BOUNDARY + 20 * PAGE)[..PAGE as usize].fill(0);
    trace.span(&mut wal.files, 1, BOUNDARY, BOUNDARY + 20 * PAGE);
    assert_eq!(trace.missing, []);
    trace.assert_complete(&wal.references, BOUNDARY + 19 * PAGE);

    trace.span(&mut wal.files, 1, BOUNDARY + 21 * PAGE, wal.position);
    assert!(matches!(&trace.missing[..], [Some(reason), None] if reason.contains("at 7/5000")));
    assert_eq!(trace.starts[1..], [Lsn(BOUNDARY + 21 * PAGE)]);
    trace.assert_complete(&wal.references, wal.position);
}

#[test]
fn damage_in_the_look_back_only_shortens_it() {
    let (mut wal, mut trace) = start(BOUNDARY, BOUNDARY + 40 * PAGE);
    wal.files.at(1, BOUNDARY + 20 * PAGE)[..24].fill(0);
    trace.batch(&mut wal.files, 1, &[BOUNDARY + 24 * PAGE]);
    assert_eq!((trace.starts.last(), trace.missing.len()), (Some(&Lsn(BOUNDARY + 21 * PAGE)), 0));
    trace.assert_complete(&wal.references, BOUNDARY + 24 * PAGE);
}

#[test]
fn a_file_with_other_wal_is_reported() {
    for (held, words) in [(BOUNDARY + 5 * SEGMENT, "was recycled"), (BOUNDARY - 5 * SEGMENT, "does not hold")]
    {
        let (mut wal, mut trace) = start(held, held + 9 * PAGE);
        let file = wal.files.segments.remove(&(1, held)).unwrap();
        wal.files.segments.insert((1, BOUNDARY), file);
        trace.span(&mut wal.files, 1, BOUNDARY, BOUNDARY + 5 * PAGE);
        trace.assert_missing(words);
        assert_eq!(trace.starts, []);
    }
}

#[test]
fn wal_of_other_sizes_is_reported() {
    let mut wal = Writer::new(BOUNDARY, 8192).until(BOUNDARY + 1);
    let mut trace = Trace::new(Sizes { wal_segment_bytes: 2 << 20, ..Sizes::default() }, 0);
    trace.batch(&mut wal.files, 1, &[BOUNDARY]);
    trace.assert_missing("segments of 2097152 bytes");
}

#[test]
fn other_versions_are_named_and_not_decoded() {
    for (magic, major, words) in [(0xD10D, Some(14), "PostgreSQL 14"), (0xD121, None, "magic 0xD121")] {
        let (mut wal, mut trace) = start(BOUNDARY, BOUNDARY);
        wal.magic = magic;
        let mut wal = wal.until(BOUNDARY + 9 * PAGE);
        trace.span(&mut wal.files, 1, BOUNDARY, wal.position);
        trace.assert_missing(words);
        trace.assert_missing("still reported");
        assert_eq!(trace.starts, []);

        let identity =
            Identity { major, system_identifier: 42, wal_segment_bytes: 1 << 20, wal_page_bytes: 1024 };
        assert_eq!(identify(&wal.files.at(1, BOUNDARY)[..40]), Some(identity));
        assert_eq!(identify(&wal.files.at(1, BOUNDARY)[..39]), None);
        assert_eq!(identify(wal.files.at(1, BOUNDARY + PAGE)), None);
    }
}

#[test]
fn a_record_type_that_is_not_known_gets_its_number() {
    let name = |rmgr, info| record_name(RecordKind { rmgr, info }, None);
    assert_eq!(name(9, 0xD0), "Heap2/MULTI_INSERT+INIT");
    assert_eq!(name(9, 0x10), "Heap2/UNKNOWN (10)");
    assert_eq!(name(14, 0x40), "Gist/UNKNOWN (40)");
    assert_eq!(name(130, 0xF0), "custom130/UNKNOWN (f0)");
}
