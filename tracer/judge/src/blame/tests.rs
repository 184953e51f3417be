//! Costs reach the job that caused them, however the records are interleaved.

use evidence::{BlockId, Clock, RecordKind, ReferenceFlags, RelationName, SECOND, Server, Source, Start};
use pg::wal::kinds::{HEAP, heap};

use super::*;
use crate::jobs::Kind;
use crate::{Analyzer, Options};

const PAGE: u64 = 8192;

fn update(blame: &mut Blame, lsn: u64, xid: u32, filenumber: u32) {
    let block =
        BlockId { relation: Relation { tablespace: 1663, database: 5, filenumber }, ..BlockId::default() };
    let (kind, flags) = (RecordKind { rmgr: HEAP, info: heap::UPDATE }, ReferenceFlags(0));
    blame.xact(&Xact { lsn: Lsn(lsn), xid, what: XactEvent::Writes });
    blame.reference(&Reference { record: Lsn(lsn), last_page: Lsn(lsn / PAGE * PAGE), kind, block, flags });
}

fn commit(blame: &mut Blame, lsn: u64, xid: u32, second: u64) {
    let what = XactEvent::Ends { bytes: 40, committed: true, drops: false, time: Time(second * SECOND) };
    blame.xact(&Xact { lsn: Lsn(lsn), xid, what });
}

#[test]
fn a_batch_with_subtransactions_stands_out_from_small_transactions_and_from_the_look_back() {
    let mut blame = Blame::default();
    update(&mut blame, 100, 7, 30_000);
    commit(&mut blame, 200, 7, 1);
    for number in 1..=20_000 {
        let (page, small) = (number * PAGE, 1000 + number as u32);
        update(&mut blame, page + 100, small, 20_000);
        commit(&mut blame, page + 200, small, 1 + number / 100);
        update(&mut blame, page + 240, 10 + number as u32 % 3, 20_000);
        // Nothing is ever settled, so only the bound empties the queue.
        blame.read_page(Lsn(page), Lsn(0));
        blame.charge(Lsn(page + 240), Cost { disk_reads: 1, wasted_reads: 1, ..Cost::default() });
        // The small transactions wait longer, behind the batch's reads.
        blame.charge(Lsn(page + 100), Cost { replay_nanos: SECOND / 2000, ..Cost::default() });
        assert!(blame.queue.len() <= MOST_WAITING);
    }
    let end = 20_001 * PAGE;
    for child in [11, 12] {
        blame.xact(&Xact { lsn: Lsn(end), xid: 10, what: XactEvent::Owns(child) });
    }
    commit(&mut blame, end, 10, 300);
    blame.break_off();
    let [batch, small] = blame.costs.ranked(None, |_| None)[..] else { panic!("not two jobs") };
    assert_eq!((batch.xid, batch.kind, batch.cost.wasted_reads), (Some(10), Kind::Update, 20_000));
    assert_eq!(
        (batch.start, batch.end, batch.ended),
        (Lsn(PAGE + 240), Lsn(end + 40), Some(Time(300 * SECOND)))
    );
    assert_eq!((small.xid, small.transactions, small.wal_bytes), (None, 20_000, 20_000 * 140));
    assert_eq!((small.cost.wasted_reads, small.cost.replay_nanos), (0, 10 * SECOND));
}

#[test]
fn partitions_go_by_their_table_even_if_the_names_come_last() {
    let start = Start {
        at: Time(0),
        clock: Clock::Utc,
        source: Source::Ebpf,
        timed: true,
        server: Server::default(),
    };
    let mut analyzer = Analyzer::new(&start, Options { interval: None, from: None, to: None });
    let blame = &mut analyzer.state.blame;
    for page in 1..=900 {
        update(blame, page * PAGE + 100, 7, 20_000 + page as u32 / 3);
        blame.read_page(Lsn(page * PAGE), Lsn(page * PAGE));
    }
    commit(blame, 901 * PAGE, 7, 1);
    blame.break_off();
    let subject = |analyzer: &Analyzer| analyzer.findings().unwrap().summary.jobs.remove(0).subject;
    assert!(subject(&analyzer).with_others);

    let (wanted, known) = (analyzer.unnamed(0).unwrap(), &mut analyzer.state.known);
    for &relation in &wanted {
        let (schema, name, parent) = ("s".into(), relation.filenumber.to_string(), Some("s.orders".into()));
        known.name(&RelationName { relation, database: None, schema, name, owner: None, parent });
    }
    assert_eq!(known.name_of(wanted[0]), "s.orders");
    let (one, plain) = (wanted[0], Relation { filenumber: 30_000, ..wanted[0] });
    let other = *wanted.iter().find(|it| **it != one).unwrap();
    assert_eq!(
        known.by_table([(2, other), (4, plain), (3, one)].into_iter()).into_iter().max(),
        Some((5, one))
    );
    assert_eq!(crate::explain::jobs::what(&subject(&analyzer)), "UPDATE s.orders");
}
