//! An undamaged recording gives back what was written.

use evidence::recording::compress::DICTIONARY;
use proptest::prelude::*;

use super::*;
use crate::recorder::parse_size;

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![0..300u64, T0..T0 + 9 * SECOND, any::<u64>(), Just(u64::MAX)]
}

fn block() -> impl Strategy<Value = BlockId> {
    let any_relation = any::<[u32; 3]>().prop_map(|[tablespace, database, filenumber]| Relation {
        tablespace,
        database,
        filenumber,
    });
    (any::<u32>(), prop_oneof![(1..3u32).prop_map(relation), any_relation], prop_oneof![Just(0), 0..16u8])
        .prop_map(|(number, relation, fork)| BlockId { number, relation, fork: Fork(fork) })
}

fn call() -> impl Strategy<Value = Observation> {
    use Operation::*;
    let object = prop_oneof![
        block().prop_map(Object::Block),
        (any::<u32>(), number()).prop_map(|(timeline, lsn)| Object::Wal(WalPage { timeline, lsn: Lsn(lsn) })),
        number().prop_map(|offset| Object::Unknown { offset }),
        Just(Object::Other),
    ];
    let rest = prop_oneof![Just((17, 8192, Some(0), 0)), any::<(u16, i32, Option<u32>, u32)>()];
    (number(), number(), prop::sample::select(&[Prefetch, Read, Write, Sync, Other]), object, rest).prop_map(
        |(start, nanos, operation, object, (syscall, result, disk_bytes, wait_event))| {
            let (start, syscall, wait_event) = (Time(start), Syscall(syscall), WaitEvent(wait_event));
            Observation::Call(Call {
                start,
                nanos,
                syscall,
                operation,
                object,
                result,
                disk_bytes,
                splits: nanos as u8,
                wait_event,
            })
        },
    )
}

fn observation() -> impl Strategy<Value = Observation> {
    let reference = (number(), number(), any::<[u8; 3]>(), block());
    prop_oneof![
        4 => call(),
        3 => (number(), any::<[u32; 2]>(), any::<[bool; 3]>(), number(), 0..4usize).prop_map(|(lsn, [xid, other], [none, committed, drops], nanos, kind)| {
            let ends = XactEvent::Ends { bytes: other, committed, drops, time: Time(nanos / 1000 * 1000) };
            let what = [XactEvent::Writes, XactEvent::Owns(other), XactEvent::Listed, ends][kind];
            Observation::Xact(Xact { lsn: Lsn(lsn), xid: if none { 0 } else { xid }, what })
        }),
        4 => reference.prop_map(|(record, last_page, [rmgr, info, flags], block)| {
            let (kind, flags) = (RecordKind { rmgr, info }, ReferenceFlags(flags));
            Observation::Reference(Reference { record: Lsn(record), last_page: Lsn(last_page), kind, block, flags })
        }),
        1 => (number(), number(), any::<bool>()).prop_map(|(start, nanos, sync)| {
            Observation::ReceiverCall(ReceiverCall { start: Time(start), nanos, sync })
        }),
        1 => number().prop_map(|nanos| tick(Time(nanos))),
        1 => (number(), any::<u32>()).prop_map(|(nanos, concurrency)| settings(Time(nanos), concurrency)),
        1 => (1..4u32).prop_map(name),
        1 => (number(), any::<bool>()).prop_map(|(nanos, attached)| Fact::Probes { at: Time(nanos), attached }.into()),
        1 => number().prop_map(|calls| Fact::Predicted(Predicted { calls, ..Predicted::default() }).into()),
        1 => any::<Option<String>>().prop_map(|reason| Fact::Missing { evidence: Evidence::Wal, reason }.into()),
        1 => any::<u32>().prop_map(|tablespace| Fact::Storage(Storage { tablespace, ..Storage::default() }).into()),
        1 => number().prop_map(|events| Fact::Gap(Gap { at: at(1), events, prefetches: 0 }).into()),
    ]
}

proptest! {
    #![proptest_config(xtask::seeded(128))]

    #[test]
    fn any_traces_come_back_exactly(
        traces in prop::collection::vec((number(), prop::collection::vec(observation(), 0..80)), 1..4),
    ) {
        let mut stream = Vec::new();
        for (began, middle) in traces {
            stream.push(start("a", Time(began)));
            stream.extend(middle);
            stream.push(Fact::End { at: at(9000), reason: EndReason::TargetExit }.into());
        }
        prop_assert_eq!(read(&file(&pieces(&stream)), None).unwrap(), stream);
    }

    #[test]
    fn any_size_is_read_or_refused(text in "[0-9.]{0,25} ?[kMGTiBe-]{0,3}|\\PC{0,9}") {
        prop_assert!(parse_size(&text).is_err() || text.contains(|c: char| c.is_ascii_digit()));
    }
}

#[test]
fn a_busy_second_takes_several_chunks() {
    let stream = trace("a", 0..1, 20_000);
    let pieces = pieces(&stream);
    assert!(pieces.len() > 5);
    assert!(read(&file(&pieces), None).unwrap() == stream);
}

#[test]
fn no_chunk_waits_beyond_the_tick_after_a_second() {
    for Piece { header, .. } in pieces(&trace("a", 0..20, 0)) {
        assert!(header.last.since(header.first) <= SECOND * 5 / 4, "{header:?}");
    }
}

#[test]
fn an_idle_day_is_small() {
    let mut stream = vec![start("/srv/postgresql/orders", at(0)), settings(at(0), 10)];
    stream.extend((1..=240).map(|quarter| {
        let cpu = CpuTimes { user: 81_230_000_000, running: 90_357_912_345 + quarter, ..CpuTimes::default() };
        let sample = Sample { cpu: Some(cpu), replayed: Some(Lsn(98_765_432_104)), ..Sample::default() };
        let at = at(quarter * 250).plus(quarter.pow(5) % 999_983);
        Fact::Tick(Tick { at, call: None, sample: Some(sample) }).into()
    }));
    assert!(file(&pieces(&stream)).len() * 24 * 60 < 30_000_000);
}

#[test]
fn joined_files_are_one_recording() {
    let traces = [trace("a", 0..3, 2), trace("b", 9..11, 2)];
    let joined = traces.each_ref().map(|stream| file(&pieces(stream))).concat();
    assert_eq!(read(&joined, None).unwrap(), traces.concat());
}

#[test]
fn the_consumer_can_stop_at_any_observation() {
    let mut pieces = pieces(&trace("a", 0..4, 1));
    pieces.remove(2);
    let bytes = file(&pieces);
    for limit in 1..=read(&bytes, None).unwrap().len() {
        let mut seen = 0;
        let mut count = |_: &Observation| {
            seen += 1;
            if seen < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        recording::read(&bytes[..], None, &mut count).unwrap();
        assert_eq!(seen, limit);
    }
}

#[test]
fn from_skips_ahead_and_keeps_the_start_the_settings_and_all_names() {
    let mut second = trace("a", 10..60, 1);
    second.insert(50, settings(at(13_750), 64));
    second.insert(90, name(3));
    let off = Observation::from(Fact::Probes { at: at(20_000), attached: false });
    second.insert(130, off.clone());
    let bytes = file(&pieces(&[trace("a", 0..9, 1), second.clone()].concat()));
    let got = read(&bytes, Some(at(40_000))).unwrap();

    assert_eq!((count_traces(&got), &got[0], note(&got)), (1, &second[0], None));
    for wanted in [settings(at(13_750), 64), off, name(1), name(2), name(3)] {
        assert!(got.contains(&wanted), "{wanted:?}");
    }
    assert!(events(&second).ends_with(&events(&got)));
    assert!(got.contains(&tick(at(36_000))) && !got.contains(&tick(at(33_000))));
    assert!(facts(&got).any(|fact| matches!(fact, Fact::WalStart { .. })));
    assert!(!facts(&got).any(|fact| matches!(fact, Fact::Gap(_))));

    let beyond = read(&bytes, Some(at(900_000))).unwrap();
    assert_eq!((beyond.first(), beyond.last(), note(&beyond)), (second.first(), second.last(), None));
}

#[test]
fn the_names_of_many_relations_take_turns() {
    let mut stream = vec![start("a", at(0))];
    stream.extend((0..300).map(name));
    for second in 1..=4 {
        let block = |filenumber| BlockId { relation: relation(filenumber), ..BlockId::default() };
        stream.extend((0..300).map(|filenumber| prefetch(at(second * 2000 - 2000), 0, block(filenumber))));
        stream.push(tick(at(second * 2000)));
    }
    let got = read(&file(&pieces(&stream)[2..]), None).unwrap();
    assert!((0..300).all(|filenumber| got.contains(&name(filenumber))));
}

#[test]
fn what_a_later_release_adds_is_ignored() {
    let stream = [start("a", at(0)), tick(at(1)), tick(at(2)), tick(at(3000))];
    let mut chunks = sealed(&stream);
    let later = format!(
        "{{\"weather\":{{}}}}\n{{\"tick\":{{\"at\":{},\"mood\":1}}}}\n{{\"tick\":{{\"at\":{}}}}}\n",
        at(2).0,
        at(3000).0
    );
    chunks[1].0.columns.facts = later.into_bytes();
    chunks[1].0.header.flags |= 0x8000;
    assert_eq!(events(&read(&file(&pack(chunks)), None).unwrap()), events(&stream[2..]));
}

#[test]
fn a_newer_version_asks_for_a_newer_release() {
    let mut chunks = sealed(&trace("a", 0..1, 1));
    chunks[0].0.header.version += 1;
    let message = read(&file(&pack(chunks)), None).unwrap_err().to_string();
    assert!(message.contains("format version 2") && message.contains("newer fadvise-trace"), "{message}");
}

#[test]
fn the_dictionary_never_changes() {
    assert_eq!((DICTIONARY.len(), crc32c::crc32c(DICTIONARY)), (1626, 0x9CDA_DEE0));
}

#[test]
fn sizes_are_read_as_people_write_them() {
    let sizes =
        [("500MB", 500_000_000), ("2GiB", 2 << 30), ("1.5G", 1_500_000_000), (" 64 kb", 64_000), ("7", 7)];
    for (text, bytes) in sizes {
        assert_eq!(parse_size(text), Ok(bytes));
    }
    for text in ["", "MB", "-1G", "1.2.3M", "5 parsecs", "1iB", "1e9", "99999999999T"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}
