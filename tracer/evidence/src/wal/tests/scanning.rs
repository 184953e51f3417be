//! The scan of whole records, on synthetic WAL.

use bytes::BufMut;
use pg::wal::{Event, Record, Scanner, Stop, Why};
use proptest::prelude::*;

use super::sizes;
use crate::wal::samples::{BOUNDARY, Entry, SEGMENT, Writer, entries};
use crate::{Lsn, RecordKind, Relation, Time};

/// Feeds the WAL from `start` in runs of so many pages, until the scan stops.
fn scan(writer: &mut Writer, page: u32, start: u64, pages: u64, mut each: impl FnMut(&Record)) -> Stop {
    let (mut scanner, mut at) = (Scanner::new(sizes(page)), start);
    loop {
        let rest = writer.files.at(1, at);
        let run = &rest[..rest.len().min((pages * u64::from(page)) as usize)];
        if let Err(stop) = scanner.feed(Lsn(at), run, &mut each) {
            return stop;
        }
        at += run.len() as u64;
    }
}

proptest! {
    #![proptest_config(xtask::seeded(48))]

    #[test]
    fn every_record_is_given_however_the_pages_are_fed(entries in entries(), shift in 10..14u32, pages in 1..200u64) {
        let (page, start) = (1 << shift, BOUNDARY - (16 << 10));
        let mut writer = Writer::new(start, page).with(&entries);
        let (mut records, mut blocks) = (Vec::new(), Vec::new());
        let stop = scan(&mut writer, page, start, pages, |record| {
            records.push((record.start.0, record.end.0));
            blocks.extend(record.blocks.iter().map(|block| (record.start, block.block, block.flags)));
            assert!(record.xid == 735 && [0, u32::from_ne_bytes([1, 2, 3, 4])].contains(&record.top_xid));
        });
        prop_assert!(writer.records.iter().map(|&(start, end)| (start, end.next_multiple_of(8))).eq(records));
        prop_assert!(writer.references.iter().map(|it| (it.record, it.block, it.flags)).eq(blocks));
        prop_assert_eq!((stop.why, stop.lsn.0), (Why::Zeros, writer.position));
    }

    #[test]
    fn a_commit_is_read_wherever_the_pages_cut_it(before in 1..2000usize, count in 0..900u32) {
        let subtransactions: Vec<u32> = (1000..1000 + count).collect();
        let mut main = Vec::new();
        main.put_u64_ne(1_000_000);
        // A database, subtransactions, one relation, one statistic of 16 bytes, and a prepared xid.
        let parts = [&[0x117, 5, 1663, count], &subtransactions[..], &[1, 1663, 5, 77, 1, 0, 0, 0, 0, 999]];
        parts.concat().into_iter().for_each(|word| main.put_u32_ne(word));
        let mut writer = Writer::new(BOUNDARY, 1024).with([&Entry::change(1, before)]);
        writer.with_main_data(RecordKind { rmgr: 1, info: 0xB0 }, &main);
        let dropped = &[Relation { tablespace: 1663, database: 5, filenumber: 77 }];
        let time = Time(946_684_801_000_000_000);
        let commit = Event::End { xid: 999, committed: true, time, subtransactions: &subtransactions, dropped };
        let mut seen = 0;
        scan(&mut writer, 1024, BOUNDARY, 1, |record| seen += usize::from(record.event == commit));
        prop_assert_eq!(seen, 1);
    }

    #[test]
    fn any_main_data_is_some_record(rmgr in 0..11u8, info: u8, main in prop::collection::vec(any::<u8>(), 1..99)) {
        let mut writer = Writer::new(BOUNDARY, 1024);
        writer.with_main_data(RecordKind { rmgr, info: info & 0xF0 }, &main);
        let mut lengths = Vec::new();
        scan(&mut writer, 1024, BOUNDARY, 4, |record| lengths.push(record.main_bytes as usize));
        prop_assert_eq!(lengths, [main.len()]);
    }
}

#[test]
fn a_scan_says_why_it_stopped_and_can_go_on_behind_the_fault() {
    let page = BOUNDARY + 3 * 8192;
    let moved = |by: u64| page.wrapping_add(by).to_ne_bytes().to_vec();
    for (offset, bytes, why) in [
        (4000, vec![0xFF; 64], Why::Damaged),
        (0, vec![0; 8192], Why::Zeros),
        (8, moved(SEGMENT.wrapping_neg()), Why::OldPage),
        (8, moved(SEGMENT), Why::LaterPage),
        (0, vec![1, 1], Why::OtherVersion { magic: 0x101, major: None }),
    ] {
        let mut writer = Writer::new(BOUNDARY, 8192).until(page + 3 * 8192);
        writer.files.at(1, page + offset).put_slice(&bytes);
        let mut starts = Vec::new();
        let stop = scan(&mut writer, 8192, BOUNDARY, 128, |record| starts.push(record.start.0));
        assert_eq!((stop.why, stop.page.0, stop.lsn.0), (why, page, writer.records[starts.len()].0));
        scan(&mut writer, 8192, stop.resume.0, 128, |record| starts.push(record.start.0));
        let whole = writer.records.iter().map(|record| record.0);
        assert!(whole.filter(|start| !(stop.lsn.0..stop.resume.0).contains(start)).eq(starts));
    }
}

#[test]
fn half_a_page_is_cut_short() {
    let mut writer = Writer::new(BOUNDARY, 8192).until(BOUNDARY + 20_000);
    let stop =
        Scanner::new(sizes(8192)).feed(Lsn(BOUNDARY), &writer.files.at(1, BOUNDARY)[..12_000], &mut |_| ());
    assert_eq!(stop.map_err(|stop| (stop.why, stop.page.0)), Err((Why::CutShort, BOUNDARY + 8192)));
}
