//! Jobs from records made for the purpose.

use evidence::{BlockId, Fork, Lsn, RecordKind, Relation, RelationName, SECOND, Server};
use foldhash::HashMap;
use pg::wal::kinds::{self, BTREE, HEAP, HEAP2, heap, heap2};
use pg::wal::{Block, Record};

use super::*;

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

/// As a server writes them: each 64th is named before its first record, and a commit lists those not rolled back.
#[test]
fn any_number_of_subtransactions_make_one_job() {
    const COUNT: u32 = 64 * 1100;
    // With `wal_level = minimal`, none is named before the commit.
    for (every, rolled_back, stride) in
        [(1, false, 1), (1, true, 1), (1, false, 2), (COUNT, false, 1), (64, false, 1)]
    {
        let (mut script, xids) = (Script::default(), Vec::from_iter((0..COUNT).map(|it| 10 + it * stride)));
        for (at, batch) in (1..).zip(xids.chunks(64)) {
            for &xid in batch {
                if xid == batch[63] && at % every == 0 {
                    script.jobs.fold(1, batch);
                }
                script.write(xid, INSERT, ORDERS, 0..1);
                if rolled_back {
                    script.end(Ending { committed: false, ..commit(xid) });
                }
            }
            assert!(script.jobs.open.all().count() <= if every == 1 { 1 } else { MOST_OPEN + 300 });
        }
        script.end(Ending { subtransactions: if rolled_back { &[] } else { &xids }, ..commit(1) });
        assert_eq!(script.jobs(), [(Kind::Insert, ORDERS, Some(1), 1, COUNT.into())], "{every} {stride}");
        assert_eq!(script.jobs.ended, 1);
    }
}

const PLAIN: u32 = 30000;

/// Each file from `ORDERS` up to `PLAIN` is a partition.
fn subjects(script: &Script) -> Vec<String> {
    let jobs = script.jobs.costliest(usize::MAX);
    let name = |relation: Relation| RelationName {
        relation,
        database: None,
        schema: "s".into(),
        name: relation.filenumber.to_string(),
        owner: None,
        parent: (relation.filenumber < PLAIN).then(|| "s.orders".into()),
    };
    let names = HashMap::from_iter(jobs.iter().flat_map(Job::relations).map(|it| (it, name(it))));
    let say = |job: &Job| crate::explain::jobs::what(&job.subject(&Server::default(), |it| names.get(&it)));
    join_partitions(jobs, |it| names.get(&it)).iter().map(say).collect()
}

#[test]
fn a_job_on_many_relations_is_never_blamed_on_one() {
    for (count, rounds, blocks) in [2, 3, 8, 9, 500].into_iter().flat_map(|it| [(it, 1, 40), (it, 40, 1)]) {
        let subject = |first: u32, audit: u32| {
            let mut script = Script::default();
            script.write(1, INSERT, 40000, 0..audit);
            (0..rounds * count).for_each(|it| _ = script.write(1, UPDATE, first + it % count, 0..blocks));
            subjects(script.end(commit(1))).concat()
        };
        assert_eq!(subject(ORDERS, 0), "UPDATE s.orders", "{count} {rounds}");
        assert_eq!(subject(ORDERS, 20 * count + 1), "UPDATE s.orders and others", "{count} {rounds}");
        let plain = subject(PLAIN, 0);
        assert!(plain.starts_with("UPDATE s.30") && plain.ends_with(" and others"), "{plain}");
    }
}

#[test]
fn one_relation_is_named_if_it_had_nearly_all_the_work() {
    for (first, expected) in [(ORDERS, "UPDATE s.20000 (partition of s.orders)"), (PLAIN, "UPDATE s.30000")] {
        let mut script = Script::default();
        (1..50).for_each(|other| _ = script.write(1, UPDATE, first + other, 0..1));
        assert_eq!(subjects(script.write(1, UPDATE, first, 0..1000)), [expected]);
    }
}

#[test]
fn small_transactions_on_the_partitions_of_a_table_are_one_job() {
    let mut script = Script::default();
    (1..=900).for_each(|xid| _ = script.write(xid, UPDATE, ORDERS + xid % 300, 0..1).end(commit(xid)));
    assert_eq!(subjects(&script), ["UPDATE s.orders"]);
}
