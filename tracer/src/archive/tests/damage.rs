//! Whatever is lost shows as a gap, and all else is read.

use proptest::prelude::*;

use super::*;

#[test]
fn each_gap_has_its_cause_and_its_segments() {
    let writer = wal(12);
    let folder = archive(&writer);
    for number in [1, 2] {
        fs::remove_file(folder.path().join(name(1, number))).unwrap();
    }
    put(folder.path(), &name(1, 4), foreign(bytes(&writer, 1, 4)));
    put(folder.path(), &name(1, 6), [b"Salted__", &[7; 20_000][..]].concat());
    put(folder.path(), &name(1, 8), bytes(&writer, 1, 0));
    fs::remove_file(folder.path().join(name(1, 9))).unwrap();
    fs::create_dir(folder.path().join(name(1, 9))).unwrap();
    put(folder.path(), &name(1, 11), &bytes(&writer, 1, 11)[..100_000]);
    let seen = Seen::of(&mut cluster(folder.path()));
    let expected = [
        ("missing", 1, 2),
        ("other_cluster", 4, 4),
        ("encrypted", 6, 6),
        ("damaged", 8, 8),
        ("unreadable", 9, 9),
        ("truncated", 11, 11),
    ];
    assert_eq!(seen.causes(), expected);
    assert!(seen.gaps[0].reason().starts_with(&format!(
        "Segments {} to {} are missing",
        name(1, 1),
        name(1, 2)
    )));
}

#[test]
fn the_end_of_a_switched_segment_may_be_anything() {
    let writer = write_until(wal(1).with(&[Entry::Switch]), START + SEGMENT + 1);
    let folder = archive(&writer);
    put(folder.path(), &name(1, 0), &bytes(&writer, 1, 0)[..700_000]);
    Seen::of(&mut cluster(folder.path())).is_all_of(&writer);
}

proptest! {
    #![proptest_config(xtask::seeded(48))]

    #[test]
    fn a_record_is_lost_only_to_a_gap_near_the_damage(
        number in 0..3u64,
        at in prop_oneof![0..64usize, 0..450_000usize],
        length in prop_oneof![1..9usize, 1..40_000usize],
        filler in prop::option::of(prop_oneof![Just(0), any::<u8>()]),
    ) {
        let writer = wal(3);
        let (folder, mut content) = (archive(&writer), bytes(&writer, 1, number));
        match filler {
            Some(byte) => content[at..at + length].fill(byte),
            None => content.truncate(at),
        }
        put(folder.path(), &name(1, number), &content);
        let seen = Seen::of(&mut cluster(folder.path()));
        let start = START + number * SEGMENT;
        // A header that names another cluster costs the whole segment.
        let end = if filler.is_some() && at >= 40 { start + (at + length) as u64 + 3 * 8192 } else { start + SEGMENT };
        let near = (start + at as u64).saturating_sub(8192)..end;
        for &(first, last) in writer.records.iter().filter(|it| seen.starts.binary_search(&it.0).is_err()) {
            prop_assert!(first < near.end && last > near.start, "{first:X} is lost");
            prop_assert!(seen.gaps.iter().any(|gap| first <= gap.range.end.0 && last >= gap.range.start.0));
        }
        prop_assert!(seen.gaps.len() <= 1, "{:?}", seen.gaps);
    }
}
