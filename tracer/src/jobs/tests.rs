//! Jobs from records made for the purpose.

use super::*;
use crate::model::{BlockId, Fork, Lsn, RecordKind};
use crate::wal::kinds::{self, BTREE, HEAP, HEAP2, heap, heap2};
use crate::wal::{Block, Record};

const UPDATE: RecordKind = RecordKind { rmgr: HEAP, info: heap::UPDATE };
const INSERT: RecordKind = RecordKind { rmgr: HEAP, info: heap::INSERT };
const LOCK: RecordKind = RecordKind { rmgr: HEAP, info: heap::LOCK };
const LEAF: RecordKind = RecordKind { rmgr: BTREE, info: 0 };
const FREEZE: RecordKind = RecordKind { rmgr: HEAP2, info: heap2::FREEZE_PAGE };
const ORDERS: u32 = 20000;
const INDEX: u32 = 20001;
const PG_CLASS: u32 = 1259;

#[derive(Default)]
struct Script {
    jobs: Jobs,
    lsn: u64,
}

impl Script {
    fn step(&mut self, xid: u32, kind: RecordKind, blocks: &[Block], wasted_reads: u64) -> Step {
        self.lsn += 100;
        let (start, end) = (Lsn(self.lsn - 100), Lsn(self.lsn));
        let step = Step::of(&Record { start, end, length: 100, kind, xid, blocks, ..Record::default() });
        self.jobs.add(&step, Cost { disk_reads: wasted_reads, wasted_reads, ..Cost::default() });
        step
    }

    /// A record for each of these blocks, and each wastes a read.
    fn write(
        &mut self,
        xid: u32,
        kind: RecordKind,
        filenumber: u32,
        numbers: std::ops::Range<u32>,
    ) -> &mut Self {
        for number in numbers {
            let block = BlockId {
                number,
                relation: Relation { filenumber, ..Relation::default() },
                fork: Fork::MAIN,
            };
            self.step(xid, kind, &[Block { block, ..Block::default() }], 1);
        }
        self
    }

    fn end(&mut self, ending: Ending) -> &mut Self {
        let step = self.step(ending.xid, RecordKind { rmgr: kinds::TRANSACTION, info: 0 }, &[], 0);
        self.jobs.end(&step, ending);
        self.jobs.stamp(ending.time);
        self
    }

    /// The kind, the relation, the xid, the transactions and the wasted reads of each job.
    fn jobs(&self) -> Vec<(Kind, u32, Option<u32>, u64, u64)> {
        let brief = |job: &Job| {
            (job.kind, job.relation.unwrap().filenumber, job.xid, job.transactions, job.cost.wasted_reads)
        };
        self.jobs.costliest(9).iter().map(brief).collect()
    }
}

/// So many seconds after the epoch as its xid.
fn commit(xid: u32) -> Ending<'static> {
    Ending { xid, committed: true, time: Time(u64::from(xid) * SECOND), subtransactions: &[], drops: false }
}

#[test]
fn a_batch_stands_out_of_the_traffic_around_it() {
    let mut script = Script::default();
    for xid in 1000..1600 {
        script.write(xid, UPDATE, ORDERS, 0..1).write(xid, INSERT, 30000, 0..2).end(commit(xid));
        script.write(999, LOCK, ORDERS, 0..2).write(999, UPDATE, ORDERS, 0..1).write(999, LEAF, INDEX, 0..4);
    }
    script.end(Ending { time: Time(7777 * SECOND), ..commit(999) });
    let batch = script.jobs.costliest(1)[0];
    assert_eq!((batch.start, batch.end, batch.wal_bytes), (Lsn(400), Lsn(script.lsn), 420_100));
    assert_eq!((batch.began_after, batch.ended), (Some(Time(1000 * SECOND)), Some(Time(7777 * SECOND))));
    let jobs = script.jobs();
    assert_eq!((jobs[0], jobs[1].3, jobs.len()), ((Kind::Update, ORDERS, Some(999), 1, 4200), 600, 2));
}

#[test]
fn subtransactions_are_their_parents_even_if_rolled_back() {
    let mut script = Script::default();
    script.write(2, UPDATE, ORDERS, 0..50).end(Ending { committed: false, ..commit(2) });
    script.write(3, UPDATE, ORDERS, 0..50).jobs.fold(1, &[2, 3]);
    script.write(3, UPDATE, ORDERS, 0..1).write(4, UPDATE, ORDERS, 0..9);
    script.end(Ending { subtransactions: &[3, 4], ..commit(1) });
    assert_eq!(script.jobs(), [(Kind::Update, ORDERS, Some(1), 1, 110)]);
    assert_eq!(script.jobs.costliest(1).first().map(|job| (job.start, job.aborted)), Some((Lsn(0), false)));
}

#[test]
fn work_without_an_xid_goes_by_relation_and_record_type() {
    let mut script = Script::default();
    script.write(0, kinds::FPI_FOR_HINT, 30000, 0..70);
    for block in 0..200 {
        script.write(0, FREEZE, ORDERS, block..block + 1).write(
            0,
            kinds::FPI_FOR_HINT,
            ORDERS,
            block..block + 1,
        );
    }
    script.end(commit(10)).end(commit(900)).write(0, FREEZE, ORDERS, 0..100);
    let expected = [
        (Kind::Vacuum, ORDERS, None, 0, 400),
        (Kind::Vacuum, ORDERS, None, 0, 100),
        (Kind::Read, 30000, None, 0, 70),
    ];
    assert_eq!(script.jobs(), expected);
    assert_eq!(
        script.jobs.costliest(2).iter().map(|job| job.ended).collect::<Vec<_>>(),
        [Some(Time(10 * SECOND)), None]
    );
}

#[test]
fn whole_pages_are_an_index_unless_they_replace_a_table() {
    let kind = |first: u32, drops| {
        let mut script = Script::default();
        script.write(5, INSERT, PG_CLASS, 0..200).write(5, kinds::FPI, INDEX, first..20);
        script.end(Ending { drops, ..commit(5) }).jobs()[0].0
    };
    assert_eq!(
        [kind(0, false), kind(1, true), kind(0, true)],
        [Kind::IndexBuild, Kind::IndexBuild, Kind::Rewrite]
    );
}

#[test]
fn a_flood_of_transactions_that_never_end_is_summed_and_the_large_one_kept() {
    let mut script = Script::default();
    script.write(1, UPDATE, ORDERS, 0..9000);
    (2..40_002).for_each(|xid| _ = script.write(xid, INSERT, 30000, 0..1));
    assert!(script.jobs.open.all().count() <= MOST_OPEN + 300);
    script.write(1, UPDATE, ORDERS, 0..1).end(commit(1));
    assert_eq!(
        script.jobs(),
        [(Kind::Insert, 30000, None, 40_000, 40_000), (Kind::Update, ORDERS, Some(1), 1, 9001)]
    );
}
