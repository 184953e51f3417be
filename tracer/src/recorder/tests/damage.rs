//! A damaged recording gives all that is intact, and says what is missing.

use evidence::recording::is_recording;
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

/// Two traces, the second after a restart.
fn restarted() -> Vec<Piece> {
    pieces(&[trace("a", 0..5, 2), trace("a", 7..10, 2)].concat())
}

/// Checks what is read from `bytes` against the chunks that are still whole in them.
fn check(pieces: &[Piece], bytes: &[u8]) -> Vec<Observation> {
    let is_intact = |piece: &&Piece| bytes.windows(piece.bytes.len()).any(|window| window == piece.bytes);
    let intact: Vec<_> = pieces.iter().filter(is_intact).collect();
    let Ok(got) = read(bytes, None) else {
        assert!(intact.is_empty());
        return Vec::new();
    };
    assert!(is_recording(bytes) && count_traces(&got) > 0);
    assert_eq!(events(&got), events(intact.iter().flat_map(|piece| &piece.holds)));
    got
}

proptest! {
    #![proptest_config(xtask::seeded(256))]

    #[test]
    fn any_truncation_keeps_the_whole_chunks(cut: Index) {
        let pieces = pieces(&trace("a", 0..6, 2));
        let bytes = file(&pieces);
        let got = check(&pieces, &bytes[..cut.index(bytes.len())]);
        prop_assert!(got.is_empty() || note(&got).unwrap().contains("anything after"));
    }

    #[test]
    fn any_changed_byte_costs_one_chunk_and_is_told(place: Index, change in 1..=255u8) {
        let pieces = restarted();
        let mut bytes = file(&pieces);
        let place = place.index(bytes.len());
        bytes[place] ^= change;
        let got = check(&pieces, &bytes);
        prop_assert_eq!(count_traces(&got), 2);
        prop_assert_eq!(note(&got).is_some(), place >= SIGNATURE.len());
    }

    #[test]
    fn any_splices_keep_the_whole_chunks(
        splices in prop::collection::vec((any::<Index>(), 0..900usize, any::<Vec<u8>>()), 1..4),
    ) {
        let pieces = restarted();
        let mut bytes = file(&pieces);
        for (place, removed, inserted) in splices {
            let place = place.index(bytes.len() + 1);
            bytes.splice(place..bytes.len().min(place + removed), inserted);
        }
        check(&pieces, &bytes);
    }

    #[test]
    fn any_columns_under_good_checksums_give_whole_traces(
        changes in prop::collection::vec((any::<[Index; 3]>(), 0..3usize, any::<Option<u8>>()), 1..6),
        from in prop::option::of(0..20_000u64),
    ) {
        let mut chunks = sealed(&trace("a", 0..9, 2));
        for ([chunk, column, place], removed, inserted) in changes {
            let mut columns = chunk.get_mut(&mut chunks).0.columns.all();
            let column = column.get_mut(&mut columns);
            let place = place.index(column.len() + 1);
            column.splice(place..column.len().min(place + removed), inserted);
        }
        if let Ok(got) = read(&file(&pack(chunks)), from.map(at)) {
            prop_assert_eq!(count_traces(&got), 1);
        }
    }

    #[test]
    fn chunks_in_any_order_give_whole_traces(
        order in prop::collection::vec(any::<Index>(), 1..12),
        from in prop::option::of(0..20_000u64),
    ) {
        let pieces = restarted();
        let got = read(&file(order.iter().map(|index| index.get(&pieces))), from.map(at)).unwrap();
        prop_assert!(count_traces(&got) > 0);
    }
}

#[test]
fn a_hole_is_measured_and_the_context_is_restored() {
    let mut stream = trace("a", 0..5, 2);
    stream.insert(40, settings(at(1750), 64));
    let mut pieces = pieces(&stream);
    let lost = pieces.remove(2).holds;
    assert!(lost.contains(&settings(at(1750), 64)));
    let calls = lost.iter().filter(|observation| matches!(observation, Observation::Call(_))).count() as u64;
    let Some(Observation::Reference(reference)) =
        lost.iter().rfind(|it| matches!(it, Observation::Reference(_)))
    else {
        panic!("no reference is lost")
    };
    let got = read(&file(&pieces), None).unwrap();

    let resumed = pieces[0].holds.len() + pieces[1].holds.len();
    assert_eq!(got[..resumed], stream[..resumed]);
    let reason =
        "the recording lacks what happened from 2026-10-20T04:32:25.000Z to 2026-10-20T04:32:26.000Z";
    let expected = [
        Fact::Missing { evidence: Evidence::Input, reason: Some(reason.into()) }.into(),
        Fact::Gap(Gap { at: pieces[2].header.first, events: calls, prefetches: calls }).into(),
        Fact::WalStart { lsn: Lsn(reference.record.0 + 1) }.into(),
        settings(at(1750), 64),
        name(1),
    ];
    assert_eq!(got[resumed..][..expected.len()], expected);
    assert_eq!(got.last(), stream.last());
}

#[test]
fn each_chunk_can_be_read_alone() {
    for piece in &pieces(&trace("a", 0..5, 2))[2..] {
        let got = read(&piece.bytes, None).unwrap();
        assert_eq!(got[0], start("a", piece.header.first));
        assert!(got.contains(&settings(piece.header.first, 10)) && got.contains(&name(1)));
        assert_eq!(events(&got), events(&piece.holds));
    }
}

#[test]
fn many_holes_make_a_few_notes_that_do_not_repeat_each_other() {
    let got = read(&file(pieces(&trace("a", 0..200, 1))[..100].iter().step_by(2)), None).unwrap();
    let notes: Vec<_> = got.chunks(1).filter_map(note).collect();
    let [holes @ .., end] = &notes[..] else { panic!("no note") };
    assert!(holes.iter().all(|hole| hole.matches("what happened from").count() == 1), "{notes:?}");
    assert!(holes.len() == 5 && holes[4].ends_with("not listed"), "{notes:?}");
    assert!(end.starts_with("the recording lacks anything after"), "{end}");
}

#[test]
fn a_bom_or_a_title_before_a_recording_is_no_damage() {
    let bytes = file(&restarted());
    for before in ["\u{FEFF}", "INC-1234: the standby lags again\r\n\r\n"] {
        let titled = [before.as_bytes(), &bytes].concat();
        assert!(is_recording(&titled));
        assert_eq!(read(&titled, None).unwrap(), read(&bytes, None).unwrap());
    }
}

#[test]
fn implausible_sizes_are_not_passed_on() {
    let mut stream = trace("a", 0..2, 1);
    if let Observation::Fact(fact) = &mut stream[0]
        && let Fact::Start(start) = &mut **fact
    {
        start.server.sizes.wal_segment_bytes = 0;
    }
    assert!(read(&file(&pieces(&stream)), None).unwrap_err().to_string().contains("damaged"));
}

#[test]
fn headers_that_claim_much_cost_little() {
    let good = pieces(&trace("a", 0..1, 1));
    for stored_bytes in [u32::MAX, 1 << 20] {
        let claim = Header { stored_bytes, plain_bytes: u32::MAX, ..good[0].header }.to_bytes();
        let bytes = [file(&good), claim.repeat(60_000)].concat();
        assert!(note(&check(&good, &bytes)).unwrap().contains("unreadable bytes"));
    }
}

#[test]
fn other_files_are_not_recordings() {
    for bytes in
        [&b""[..], b"\x89PNG\r\n", b"fadvise64(7, 8192, 8192, POSIX_FADV_WILLNEED) = 0\n", &[0xFA; 999]]
    {
        assert!(!is_recording(bytes) && read(bytes, None).is_err());
    }
}
