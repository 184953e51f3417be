//! The same WAL, as each archiver keeps it.

use std::io::Write;

use evidence::WalPage;
use pg::wal::Segments;
use proptest::prelude::*;

use super::*;
use crate::archive::name::{Form, Name};

type Packer = fn(&[u8]) -> Vec<u8>;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn lz4(bytes: &[u8]) -> Vec<u8> {
    let mut packer = lz4_flex::frame::FrameEncoder::new(Vec::new());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut packer = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

#[test]
fn every_layout_gives_the_same_records_whatever_its_suffixes_say() {
    let writer = wal(5);
    let packers: [Packer; 5] = [gzip, lz4, |it| zstd::encode_all(it, 1).unwrap(), |it| it.to_vec(), bzip2];
    let packed = Vec::from_iter((0..).zip(packers).map(|(number, pack)| pack(&bytes(&writer, 1, number))));
    let layouts: [fn(&str) -> String; 4] = [
        |it| format!("{it}.gz"),
        |it| format!("archive/main/18-1/{}/{it}-{}.zst", &it[..16], "ab".repeat(20)),
        |it| format!("db/wals/{}/{it}", &it[..16]),
        |it| format!("wal_005/{it}.lz4"),
    ];
    for layout in layouts {
        let folder = tempfile::tempdir().unwrap();
        (0..).zip(&packed).for_each(|(number, it)| put(folder.path(), &layout(&name(1, number)), it));
        for bystander in [format!("{}.00000028.backup", name(1, 6)), format!("{}.pgbackrest.tmp", name(1, 7))]
        {
            put(folder.path(), &layout(&bystander), "text");
        }
        Seen::of(&mut cluster(folder.path())).is_all_of(&writer);
        let (mut single, mut page) = (crate::archive::Pages::open(folder.path()).unwrap(), [0; 8192]);
        for (number, offset) in (0..5).flat_map(|number| [(number, 16384), (number, 8192)]) {
            let lsn = Lsn(START + number * SEGMENT + offset as u64);
            assert_eq!(single.read(WalPage { timeline: 1, lsn }, &mut page).unwrap(), page.len());
            assert_eq!(page, bytes(&writer, 1, number)[offset..][..page.len()]);
        }
    }
}

#[test]
fn what_a_star_finds_beside_the_wal_is_no_cluster() {
    let (writer, top) = (wal(1), tempfile::tempdir().unwrap());
    let segment = format!("{}/{}", &name(1, 0)[..16], name(1, 0));
    for (star, wal, others) in [
        ("a", "", &["xlog.db", "db-xlog.db", "0000000100000777/.keep"][..]),
        (
            "b",
            "wals/",
            &["identity.json", "base/1/backup.info", "errors/x", "incoming/.keep", "streaming/.keep"],
        ),
        ("c", "18-1/", &["archive.info", "archive.info.copy"]),
        ("d", "archive/db/18-1/", &["backup/db/backup.info"]),
    ] {
        let folder = top.path().join(star);
        put(&folder, &format!("{wal}{segment}"), bytes(&writer, 1, 0));
        others.iter().for_each(|name| put(&folder, name, "text"));
        let paths = Vec::from_iter(folder.read_dir().unwrap().map(|it| it.unwrap().path()));
        assert!(matches!(Vec::from_iter(Cluster::in_paths(&paths, None))[..], [Ok(_)]), "{others:?}");
    }
}

#[test]
fn recycled_and_empty_files_at_the_end_of_pg_wal_are_no_gaps() {
    let writer = wal(3);
    let (folder, mut last) = (archive(&writer), bytes(&writer, 1, 2));
    let written = (writer.position % SEGMENT) as usize;
    last[written..].copy_from_slice(&bytes(&writer, 1, 0)[written..]);
    put(folder.path(), &name(1, 2), last);
    put(folder.path(), &name(1, 3), bytes(&writer, 1, 0));
    put(folder.path(), &name(1, 4), vec![0; SEGMENT as usize]);
    put(folder.path(), &format!("archive_status/{}.ready", name(1, 9)), "");
    Seen::of(&mut cluster(folder.path())).is_all_of(&writer);
}

#[test]
fn a_partial_segment_ends_where_its_writer_has_come_to() {
    let writer = wal(2);
    let (folder, written) = (archive(&writer), (writer.position % SEGMENT) as usize);
    fs::remove_file(folder.path().join(name(1, 1))).unwrap();
    let mut unfinished = gzip(&bytes(&writer, 1, 1)[..written]);
    unfinished.truncate(unfinished.len() - 8);
    put(folder.path(), &format!("{}.gz.partial", name(1, 1)), unfinished);
    Seen::of(&mut cluster(folder.path())).is_all_of(&writer);
}

#[test]
fn folders_join_only_if_they_hold_one_servers_wal() {
    let (writer, top) = (wal(3), tempfile::tempdir().unwrap());
    let clone = write_until(wal(1).with(&[Entry::change(1, 1)]), START + 2 * SEGMENT);
    for number in 0..2 {
        put(top.path(), &format!("old/{}", name(1, number)), bytes(&writer, 1, number));
        put(top.path(), &format!("new/{}", name(1, number + 1)), bytes(&writer, 1, number + 1));
        put(top.path(), &format!("other/{}", name(1, number)), foreign(bytes(&writer, 1, number)));
        put(top.path(), &format!("clone/{}", name(1, number)), bytes(&clone, 1, number));
    }
    let of = |names: &[&str]| {
        let paths = Vec::from_iter(names.iter().map(|name| top.path().join(name)));
        clusters(&Vec::from_iter(paths.iter().map(PathBuf::as_path)))
    };
    let files = [0, 1].map(|number| format!("old/{}", name(1, number)));
    for names in [&["old", "new"][..], &["new", "old", "old"], &[&files[0], &files[1], "new"]] {
        let mut all = of(names);
        assert_eq!(all.len(), 1, "{names:?}");
        Seen::of(all[0].as_mut().unwrap()).is_all_of(&writer);
    }
    assert_eq!([&["old", "other"][..], &["old", "clone"], &["."]].map(|it| of(it).len()), [2, 2, 3]);
}

#[test]
fn what_cannot_be_assessed_is_named() {
    let of_version = |magic: u16| {
        let mut writer = Writer::new(START, 8192);
        writer.magic = magic;
        bytes(&write_until(writer, START + 1), 1, 0)
    };
    for (content, cause) in [
        (b"Salted__0123456789abcdef0123456789abcdef".to_vec(), "is encrypted. Use --restore-command"),
        (gzip(b"age-encryption.org/v1\n"), "is encrypted"),
        (b"\xfd7zXZ\0\0\0".to_vec(), "packed with xz"),
        (b"<html>Access denied</html>".to_vec(), "is not WAL"),
        (Vec::new(), "cut short"),
        (of_version(0xD10D), "PostgreSQL 14, which has no recovery prefetch"),
        (of_version(0xD1FF), "look for a later release"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        assert!(failure(folder.path()).contains("holds no WAL segments"));
        put(folder.path(), &name(1, 0), content);
        assert!(failure(folder.path()).contains(cause), "{}", failure(folder.path()));
    }
}

proptest! {
    #![proptest_config(xtask::seeded(256))]

    #[test]
    fn a_segments_name_reads_back(timeline in 1u32.., lsn in 0..u64::MAX >> 1, shift in 20..=30u32, suffix in "(\\.gz|\\.lz4)?") {
        let segment = Segment::at(timeline, Lsn(lsn), 1 << shift);
        prop_assert_eq!(segment.start(1 << shift), Some(Lsn(lsn >> shift << shift)));
        prop_assert_eq!(Name::parse(&format!("{segment}{suffix}")), Some(Name::Segment(segment, Form::Whole)));
        prop_assert_eq!(Name::parse(&format!("{segment}.partial{suffix}")), Some(Name::Segment(segment, Form::Partial)));
        prop_assert_eq!(Name::parse(&format!("{segment}.00000028.backup{suffix}")), None);
        prop_assert_eq!(Name::parse(&format!("{segment}_delta{suffix}")), None);
    }
}
