//! The prefetcher's checks, its limits, and the classes of its calls.

use super::*;
use crate::findings::{Finding, Harm};
use crate::jobs::Kind;
use crate::predict::{Change, Counters};

#[test]
fn a_change_behind_its_image_wastes_a_read_which_the_patch_saves() {
    let prediction = Script::new(standby()).waste(0..1000).commit(0).predict();
    assert_eq!(prediction.counters, Counters { prefetch: 1000, skip_fpw: 1000, ..Counters::default() });
    assert_eq!((prediction.classes.fpi_covered, prediction.disk.wasted_reads), (1000, 1000));
    assert_eq!(prediction.finding, Finding::Harm(Harm { waste: true, conversion: false, cpu: false }));
    let what_if: Vec<_> = prediction.what_if.iter().map(|what_if| (what_if.change, what_if.reads)).collect();
    assert_eq!(
        what_if,
        [(Change::PrefetchOff, 0), (Change::SharedBuffers(65536), 1000), (Change::UpstreamPatch, 0)]
    );
    let [job] = prediction.jobs[..] else { panic!("{:?}", prediction.jobs) };
    assert_eq!(
        (job.xid, job.kind, job.relation, job.cost.wasted_reads),
        (Some(700), Kind::Delete, Some(TABLE), 1000)
    );
}

#[test]
fn a_scan_is_converted_and_scattered_reads_are_helped() {
    let scan = Script::new(standby()).change(0..1600).predict();
    assert_eq!(scan.finding, Finding::Harm(Harm { waste: false, conversion: true, cpu: false }));
    assert!(scan.disk.reads.on == 1600 && (100..110).contains(&scan.disk.reads.off), "{:?}", scan.disk);
    let random = Script::new(standby()).change(scattered(1600)).predict();
    assert_eq!((random.finding, random.disk.reads.on, random.disk.reads.off), (Finding::Helpful, 1600, 1600));
}

#[test]
fn with_nothing_to_fetch_there_is_no_harm() {
    let mut script = Script::new(standby());
    assert_eq!(script.predict().finding, Finding::TooShort);
    assert_eq!(script.touch(TABLE, 1, IMAGE).predict().finding, Finding::Idle);
    let none = Script::new(Standby { maintenance_io_concurrency: 0, ..standby() }).waste(0..99).predict();
    assert_eq!(
        (none.finding, none.counters, none.disk.reads.on),
        (Finding::NoConcurrency, Counters::default(), 0)
    );
}

#[test]
fn the_ring_remembers_four_blocks() {
    let round = |blocks| Script::new(standby()).change((0..blocks).chain(0..blocks)).predict();
    assert_eq!((round(4).counters.skip_rep, round(4).classes.repeat), (4, 0));
    assert_eq!((round(5).counters.skip_rep, round(5).classes.repeat), (0, 5));
}

#[test]
fn an_image_covers_only_what_is_within_the_look_ahead() {
    let covered = |standby, between: u32| {
        let mut script = Script::new(standby);
        (0..=between).for_each(|number| _ = script.touch(TABLE, number, IMAGE));
        script.change([0]).predict().classes.fpi_covered
    };
    let near = Standby { maintenance_io_concurrency: 2, ..standby() };
    assert_eq!([6, 7].map(|between| covered(near, between)), [1, 0]);
    let small = Standby { wal_decode_buffer_size: 64 << 10, ..standby() };
    assert_eq!([6, 7].map(|between| covered(small, between)), [1, 0]);
}

#[test]
fn nothing_is_examined_past_a_shutdown_checkpoint() {
    let shutdown =
        Event::Checkpoint { redo: Lsn(0), time: Time(NOON), shutdown: true, full_page_writes: true };
    let prediction = Script::new(standby()).touch(TABLE, 7, IMAGE).event(shutdown).change([7]).predict();
    assert_eq!((prediction.counters.hit, prediction.counters.prefetch), (1, 0));
}

#[test]
fn new_blocks_and_files_and_databases_are_skipped() {
    let new = |script: &mut Script| script.predict().counters.skip_new;
    assert_eq!(new(Script::new(standby()).touch(TABLE, 9, INIT).change([9, 9, 3])), 2);
    let create = Event::Create { relation: TABLE, fork: Fork::MAIN };
    assert_eq!(new(Script::new(standby()).event(create).touch(TABLE, 0, IMAGE).change([0])), 1);
    let truncate = Event::Truncate { relation: TABLE, blocks: Some(5) };
    assert_eq!(
        new(Script::new(standby()).change([9]).event(truncate).touch(TABLE, 5, INIT).change([5, 4])),
        1
    );
    assert_eq!(new(Script::new(standby()).event(Event::CopyDatabase { database: 5 }).change([1, 2])), 2);
}

#[test]
fn free_pages_that_were_taken_for_new_are_counted_again_once_the_file_proves_longer() {
    let refill = |script: &mut Script| {
        (10..60).for_each(|block| _ = script.touch(TABLE, block, INIT).change([block; 3]));
    };
    let (mut before, mut after) = (Script::new(standby()), Script::new(standby()));
    refill(before.change([900]));
    refill(&mut after);
    let (before, after) = (before.predict(), after.change([900]).predict());
    assert_eq!(
        (after.counters, after.classes, after.disk.wasted_reads),
        (before.counters, before.classes, 50)
    );
}

#[test]
fn a_hint_without_an_image_is_fetched_and_not_read() {
    let mut script = Script::new(standby());
    for number in scattered(100) {
        script.record(
            kinds::FPI_FOR_HINT,
            &[(BlockId { number, relation: TABLE, fork: Fork::MAIN }, 0)],
            Event::None,
        );
    }
    let Prediction { classes, disk, .. } = script.change(scattered(100).last()).predict();
    assert_eq!((classes.unused, classes.used, disk.wasted_reads, disk.reads.off), (99, 1, 99, 1));
}
