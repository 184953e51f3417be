//! Shared buffers, the page cache, and the room that they take.

use super::*;

fn with_caches(shared_buffers: u32, cached_blocks: u64) -> Script {
    Script::new(Standby { shared_buffers, page_cache_bytes: Some(cached_blocks * 8192), ..standby() })
}

/// Three rounds through the same blocks.
fn rounds(blocks: u32) -> impl Iterator<Item = u32> {
    scattered(blocks).cycle().take(3 * blocks as usize)
}

#[test]
fn blocks_that_leave_shared_buffers_are_read_again_only_if_the_page_cache_has_dropped_them() {
    let large = with_caches(100, 3000).change(rounds(2000)).predict();
    assert_eq!(
        (large.counters.prefetch, large.disk.reads.on, large.reads_without_cache.on),
        (6000, 2000, 6000)
    );
    assert_eq!(with_caches(100, 500).change(rounds(2000)).predict().disk.reads.on, 6000);
}

#[test]
fn data_that_only_just_fits_is_a_cliff() {
    let tight = with_caches(8000, 0).change(rounds(8000)).predict();
    assert_eq!((tight.cliff, tight.reads_nearby[1], tight.disk.reads.on), (true, 8000, 8000));
    let short = with_caches(1000, 0).change(rounds(2000)).predict();
    assert_eq!((short.cliff, short.disk.reads.on, short.what_if[1].reads), (false, 6000, 2000));
}

#[test]
fn the_warm_up_fills_the_caches_and_is_not_counted() {
    let mut script = Script::new(standby());
    script.warming = true;
    script.change(scattered(300)).commit(0).warming = false;
    let Prediction { wal, counters, disk, jobs, .. } = script.change(scattered(400)).commit(5).predict();
    assert_eq!((wal.records, wal.warm_up_bytes, counters.hit, disk.reads.on), (401, 301 * 64, 300, 100));
    assert_eq!((jobs.len(), jobs[0].began_after), (1, Some(Time(NOON))));
}

#[test]
fn a_dropped_relation_gives_up_its_buffers() {
    let hits = |dropped: &[Relation]| {
        let mut script = with_caches(200, 0);
        script.change(0..100);
        (0..100).for_each(|number| _ = script.touch(relation(30000), number, 0));
        script.end(Time(NOON), dropped).change(100..200).predict();
        script.change(0..100).predict().counters.hit
    };
    assert_eq!((hits(&[relation(30000)]), hits(&[])), (100, 0));
}

#[test]
fn readahead_ends_with_each_segment_file() {
    let sizes = Sizes { segment_blocks: 10, ..Sizes::default() };
    let bytes = Script::new(Standby::new(18, sizes)).change((0..10).chain([9005])).predict().disk.bytes.off;
    assert_eq!(bytes, 11 * 8192);
}

#[test]
fn memory_follows_the_caches_and_not_the_wal() {
    let mut script = with_caches(100, 500);
    let mut sizes = Vec::new();
    for round in 0..4 {
        for filenumber in 0..10_000 {
            let passing = relation(30000 + round * 10_000 + filenumber);
            script
                .touch(passing, 1, 0)
                .change([(round * 10_000 + filenumber) * 64])
                .end(Time(NOON), &[passing]);
        }
        sizes.push(
            script.predictor.then(|model, _| (model.storage.table.groups(), model.storage.files.count())),
        );
    }
    assert!(sizes.iter().all(|&(groups, files)| groups < 6000 && files < 6000), "{sizes:?}");
    let prediction = script.predict();
    assert_eq!(
        (prediction.forgot, prediction.relations[0].relation, prediction.relations[0].reads.on),
        (false, TABLE, 40_000)
    );
}

#[test]
fn a_full_model_forgets_and_says_so() {
    let mut script = Script::new(Standby { shared_buffers: 1 << 20, ..standby() });
    script.predictor.then(|model, _| model.memory.most_groups = 5000);
    assert!(script.change(scattered(20_000)).predict().forgot);
    assert!(script.predictor.then(|model, _| model.storage.table.groups()) <= 5100);
}
