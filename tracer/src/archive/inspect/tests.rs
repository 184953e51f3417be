//! Rows as PostgreSQL 15 and 18 write them. A live test compares whole runs with the files.

use evidence::{Fork, ReferenceFlags, Relation, Time};
use pg::wal::Event;
use proptest::prelude::*;

use super::Parser;

fn cells<'a>(name: &'a str, blocks: &'a str, description: &'a str) -> [&'a str; 9] {
    ["0/1000028", "0/1002100", "735", "8300", "14", "8000", name, blocks, description]
}

#[test]
fn blocks_get_the_flags_that_the_words_and_the_type_give() {
    let blocks = "blkref #0: rel 1663/5/1255 fork main blk 33 blkref #1: rel 1663/5/1255 fork main blk 18 (FPW); \
                  hole: offset: 188, length: 364 blkref #2: rel 1663/5/1255 fork vm blk 0 (FPW for WAL verification)";
    let mut parser = Parser::new(18);
    for description in ["off 4 xmax 735 flags 0x02 ; new off 2", "old_infobits: [], flags: 0x02, new_xmax: 0"]
    {
        let record = parser.record(cells("Heap/UPDATE+INIT", blocks, description)).unwrap();
        let told =
            record.blocks.iter().map(|it| (it.block.number, it.block.fork, it.flags.0, it.clears_visible));
        let expected = [
            (33, Fork::MAIN, ReferenceFlags::WILL_INIT, true),
            (18, Fork::MAIN, ReferenceFlags::IMAGE | ReferenceFlags::APPLY, false),
            (0, Fork(2), ReferenceFlags::IMAGE, false),
        ];
        assert_eq!(Vec::from_iter(told), expected);
    }
}

#[test]
fn descriptions_give_the_events() {
    let relation = Relation { tablespace: 1663, database: 5, filenumber: 16416 };
    let (time, dropped) = (Time(86_400_500_000_000), &[relation][..]);
    let mut parser = Parser::new(15);
    for (name, description, event) in [
        (
            "Transaction/COMMIT",
            "1970-01-02 00:00:00.5+00; rels: base/5/16416; subxacts: 7 8; dropped stats: 2/5/16416",
            Event::End { xid: 735, committed: true, time, subtransactions: &[7, 8], dropped },
        ),
        (
            "Transaction/ABORT_PREPARED",
            "9: 1970-01-02 00:00:00.5+00",
            Event::End { xid: 9, committed: false, time, subtransactions: &[], dropped: &[] },
        ),
        (
            "Transaction/ASSIGNMENT",
            "xtop 7: subxacts: 8",
            Event::Assignment { top_xid: 7, subtransactions: &[8] },
        ),
        ("Storage/CREATE", "base/5/16416_init", Event::Create { relation, fork: Fork(3) }),
        (
            "Storage/TRUNCATE",
            "base/5/16416 to 3 blocks flags 7",
            Event::Truncate { relation, blocks: Some(3) },
        ),
        ("Database/CREATE_FILE_COPY", "copy dir 1663/1 to 1663/9", Event::CopyDatabase { database: 9 }),
        ("Database/DROP", "dir 1663/9", Event::DropDatabase { database: 9 }),
        ("neon/ANYTHING", "dir 1663/9", Event::None),
    ] {
        assert_eq!(parser.record(cells(name, "", description)).unwrap().event, event);
    }
}

proptest! {
    #![proptest_config(xtask::seeded(256))]

    #[test]
    fn any_row_is_refused_or_has_all_of_its_blocks(
        blocks in "(blkref #[0-9]{1,2}: rel 1/2/[0-9é]{1,11} fork (main|vm|x) blk [0-9]{1,11}( \\(FPW\\))? ){0,3}",
        name in "Heap/INSERT|Transaction/COMMIT|Storage/TRUNCATE|Gist/PAGE_SPLIT",
        description in "(flags: 0x|; rels:|[0-9é:/ ;]){0,9}",
    ) {
        let mut parser = Parser::new(18);
        let record = parser.record(cells(&name, &blocks, &description));
        prop_assert!(record.is_none_or(|it| it.blocks.len() == blocks.matches('#').count()));
    }
}
