//! Whatever the records and the settings, the figures add up.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

type Reference = (u32, u8, u32, u8);

fn references() -> impl Strategy<Value = Vec<Reference>> {
    let number = prop_oneof![9 => 0..120u32, 1 => any::<u32>(), 1 => u32::MAX - 3..];
    let flags = prop_oneof![4 => Just(0), 2 => 0..8u8];
    let reference = (20000..20003u32, prop_oneof![9 => Just(0), 1 => 0..16u8], number, flags);
    prop_oneof![30 => vec(reference.clone(), 0..3), 1 => vec(reference, 33)]
}

fn standbys() -> impl Strategy<Value = Standby> {
    let concurrency = prop_oneof![0..20u32, Just(1000)];
    let cache = proptest::option::of(0..1u64 << 21);
    (15..21u32, 16..200u32, concurrency, 0..1u32 << 20, any::<bool>(), cache, 1..300u32).prop_map(
        |(
            major,
            shared_buffers,
            maintenance_io_concurrency,
            readahead_bytes,
            large_folios,
            page_cache_bytes,
            iops,
        )| Standby {
            shared_buffers,
            maintenance_io_concurrency,
            wal_decode_buffer_size: 64 << 10,
            readahead_bytes,
            large_folios,
            page_cache_bytes,
            iops: Some(iops),
            ..Standby::new(major, Sizes::default())
        },
    )
}

proptest! {
    #![proptest_config(xtask::seeded(96))]

    #[test]
    fn the_parts_make_the_whole(
        standby in standbys(),
        records in vec((0..40u8, 0..13u8, 0..16u8, references(), any::<u64>(), 0..64u32), 0..400),
    ) {
        let mut script = Script::new(standby);
        for (choice, rmgr, info, references, random, shift) in records {
            let (relation, time) = (relation(20000 + u32::from(info % 3)), Time(random >> shift));
            match choice {
                0 | 1 => _ = script.end(time, &[relation][..choice.into()]),
                2 => _ = script.event(Event::Create { relation, fork: Fork(rmgr / 8) }),
                3 => _ = script.event(Event::Truncate { relation, blocks: Some(random as u32 >> (shift / 2)) }),
                4 if shift < 9 => _ = script.event(Event::DropDatabase { database: 5 }),
                5 if shift < 9 => script.predictor.gap(),
                6 => script.predictor.then(|model, _| model.tidy()),
                _ => {
                    let block = |&(filenumber, fork, number, flags): &Reference| {
                        (BlockId { number, relation: super::relation(filenumber), fork: Fork(fork) }, flags)
                    };
                    let blocks: Vec<_> = references.iter().map(block).collect();
                    script.record(RecordKind { rmgr, info: info << 4 }, &blocks, Event::None);
                }
            }
        }
        let Prediction { wal, counters, classes, disk, reads_without_cache, relations, pace, .. } = script.predict();
        let parts = classes.used + classes.fpi_covered + classes.init_covered + classes.repeat + classes.unused;
        prop_assert_eq!([classes.total, parts], [counters.prefetch; 2]);
        prop_assert!(disk.wasted_reads + disk.used_reads <= disk.reads.on && disk.reads.on <= reads_without_cache.on);
        let whole = [disk.reads.on, disk.reads.off, disk.wasted_reads];
        let sum = |parts: Vec<[u64; 3]>| [0, 1, 2].map(|column| parts.iter().map(|part| part[column]).sum::<u64>());
        prop_assert_eq!(sum(relations.iter().map(|it| [it.reads.on, it.reads.off, it.wasted_reads]).collect()), whole);
        let jobs = script.predictor.then(|_, jobs| jobs.costliest(usize::MAX));
        let costs = jobs.iter().map(|job| [job.cost.disk_reads, job.cost.reads_without_prefetch, job.cost.wasted_reads]);
        prop_assert!(sum(costs.collect()).iter().zip(whole).all(|(jobs, whole)| *jobs <= whole));
        if let Some(pace) = pace {
            prop_assert!(pace.series.len() <= 240);
            prop_assert_eq!(sum(pace.series.iter().map(|it| [it.reads.on, it.reads.off, it.wasted_reads]).collect()), whole);
            prop_assert_eq!(pace.series.iter().map(|span| span.wal_bytes).sum::<u64>(), wal.bytes);
        }
    }
}
