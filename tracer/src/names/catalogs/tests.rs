//! Gives the parsers each state in which the files can be found.

use evidence::{Lsn, Relation, RelationName, Sizes};
use pg::catalog::Layout;
use proptest::prelude::*;

use super::sample::*;
use super::search::{ENCODING, RELTABLESPACE};
use super::{Catalogs, Files, Recent, Watched, heap, image, redo};

/// Transactions, by what `pg_xact` says of them.
const RUNNING: u32 = 4;
const COMMITTED: u32 = 5;
const ABORTED: u32 = 6;
const SUBCOMMITTED: u32 = 7;
const UNWRITTEN: u32 = 40_000;
const TRUNCATED: u32 = 2_000_000;
const COMMITTED_IN_SEGMENT_1A: u32 = (0x1A << 20) + 2;

fn table(name: impl AsRef<[u8]>) -> Version {
    Version::class(TABLE_OID, name, PUBLIC, TABLE.filenumber)
}

fn directory(classes: &[Version]) -> Directory {
    let mut directory = Directory::new(18, Sizes::default(), classes);
    directory.files.insert("pg_xact/0000".into(), vec![0, 0b11_10_01_00]);
    directory.files.insert("pg_xact/001A".into(), vec![0b01_00_00]);
    directory
}

fn names(mut directory: Directory, wanted: &[Relation]) -> anyhow::Result<Vec<RelationName>> {
    let server = directory.server.clone();
    Catalogs::open(&mut directory, &server, &mut Watched::default())?.names(wanted[0].database, wanted)
}

fn name(directory: Directory) -> Option<String> {
    names(directory, &[TABLE]).unwrap().pop().map(|name| name.name)
}

#[test]
fn a_version_names_its_file_unless_it_is_dead_or_may_long_have_been() {
    let cases = [
        ("frozen", TRUNCATED, 0, 0x0B00, true),
        ("hinted", TRUNCATED, 0, 0x0900, true),
        ("made at bootstrap", 1, 0, 0, true),
        ("committed", COMMITTED, 0, 0x0800, true),
        ("committed in a later segment", COMMITTED_IN_SEGMENT_1A, 0, 0x0800, true),
        ("hinted as aborted", COMMITTED, 0, 0x0A00, false),
        ("aborted", ABORTED, 0, 0x0800, false),
        ("running", RUNNING, 0, 0x0800, true),
        ("a subtransaction", SUBCOMMITTED, 0, 0x0800, true),
        ("past the end of pg_xact", UNWRITTEN, 0, 0x0800, true),
        ("before its start", TRUNCATED, 0, 0x0800, false),
        ("deleted", COMMITTED, COMMITTED, 0, false),
        ("hinted as deleted", COMMITTED, ABORTED, 0x0400, false),
        ("not deleted after all", COMMITTED, ABORTED, 0, true),
        ("hinted as not deleted", COMMITTED, TRUNCATED, 0x0800, true),
        ("being deleted", COMMITTED, RUNNING, 0, true),
        ("perhaps deleted long ago", COMMITTED, TRUNCATED, 0, false),
        ("locked", COMMITTED, COMMITTED, 0x0490, true),
        ("locked in the old way", COMMITTED, COMMITTED, 0x0040, true),
        ("locked by several", COMMITTED, COMMITTED, 0x1090, true),
        ("updated by one of several", COMMITTED, ABORTED, 0x1040, false),
    ];
    for (what, xmin, xmax, infomask, named) in cases {
        assert_eq!(name(directory(&[table("t").made(xmin, xmax, infomask)])).is_some(), named, "{what}");
    }
}

#[test]
fn an_update_with_no_outcome_gives_a_name_only_if_it_keeps_it() {
    let updated =
        |xid, to| name(directory(&[table("t").made(COMMITTED, xid, 0), table(to).made(xid, 0, 0x0800)]));
    assert_eq!(updated(COMMITTED, "new").as_deref(), Some("new"));
    assert_eq!(updated(ABORTED, "new").as_deref(), Some("t"));
    assert_eq!(updated(RUNNING, "new"), None);
    assert_eq!(updated(RUNNING, "t").as_deref(), Some("t"));
    // Only the page of the new version has been written.
    assert_eq!(name(directory(&[table("t"), table("new").made(COMMITTED, 0, 0x0800)])), None);
}

#[test]
fn an_open_transaction_names_a_file_only_if_no_other_row_may_have_it() {
    let created = || table("new").made(RUNNING, 0, 0x0800);
    let beside = |xmin, xmax| name(directory(&[table("old").made(xmin, xmax, 0), created()]));
    assert_eq!(beside(ABORTED, 0).as_deref(), Some("new"));
    assert_eq!(beside(COMMITTED, COMMITTED).as_deref(), Some("new"));
    assert_eq!([beside(RUNNING, 0), beside(TRUNCATED, 0), beside(COMMITTED, RUNNING)], [None, None, None]);
    let before_truncate = Version::class(TABLE_OID, "new", PUBLIC, 19_999).made(COMMITTED, RUNNING, 0);
    assert_eq!(name(directory(&[before_truncate, created()])).as_deref(), Some("new"));
}

#[test]
fn a_page_of_pg_xact_is_read_once() {
    struct Counted(Directory, usize);
    impl Files for Counted {
        fn read(&mut self, path: &str, offset: u64, buffer: &mut [u8]) -> std::io::Result<usize> {
            self.1 += usize::from(path.starts_with("pg_xact"));
            self.0.read(path, offset, buffer)
        }

        fn unwritten(&mut self, watched: &Watched) -> Option<Recent> {
            self.0.unwritten(watched)
        }
    }
    let versions = Vec::from_iter((0..50).map(|step| table("t").made(TRUNCATED + step, 8 + step, 0)));
    let mut files = Counted(directory(&versions), 0);
    let server = files.0.server.clone();
    Catalogs::open(&mut files, &server, &mut Watched::default())
        .unwrap()
        .names(TABLE.database, &[TABLE])
        .unwrap();
    assert_eq!(files.1, 2);
}

#[test]
fn a_page_has_at_most_as_many_line_pointers_as_rows_fit() {
    let mut page = directory(&[]).files["global/1262"].clone();
    for (pointers, sound) in [(291u16, true), (292, false)] {
        page[12..14].copy_from_slice(&(24 + 4 * pointers).to_le_bytes());
        assert_eq!(heap::rows(&page).is_some(), sound);
    }
}

#[test]
fn other_rows_with_the_same_file_number_are_passed_over() {
    let layout = Layout::of(18).unwrap();
    for other in [
        table("dropped").made(COMMITTED, COMMITTED, 0),
        table("elsewhere").with(RELTABLESPACE, 16_400),
        table("temporary").with(layout.relpersistence, b't'.into()),
        table("pg_temp_16384").with(layout.relrewrite, TABLE_OID),
    ] {
        assert_eq!(name(directory(std::slice::from_ref(&other))), None);
        assert_eq!(name(directory(&[other, table("t")])).as_deref(), Some("t"));
    }
}

#[test]
fn every_version_and_size_gives_toast_its_owner_and_shared_catalogs_no_database() {
    let wanted = [1, 2].map(|step| Relation { filenumber: TABLE.filenumber + step, ..TABLE });
    for (major, shift) in (14..=19).zip(10..=15) {
        let sizes = Sizes { block_bytes: 1 << shift, segment_blocks: major - 13, ..Sizes::default() };
        let directory = Directory::with_toast(major, sizes, table("t"));
        let found = names(directory.clone(), &wanted).unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.owner.as_deref())), [Some("public.t"); 2]);
        assert_eq!((found[0].database.as_deref(), &*found[0].schema), (Some("app"), "pg_toast"));
        let shared = Relation { tablespace: Relation::GLOBAL_TABLESPACE, database: 0, filenumber: 1262 };
        let found = names(directory, &[shared]).unwrap();
        assert_eq!((&found[0].database, &*found[0].name), (&None, "pg_database"));
        let ownerless = Directory::with_toast(major, sizes, table("t").made(RUNNING, 0, 0));
        assert_eq!(names(ownerless, &wanted).unwrap(), []);
    }
}

#[test]
fn a_name_is_converted_from_its_databases_encoding() {
    let (latin1, layout) = (8, Layout::of(18).unwrap());
    let encoded = |encoding, text: &[u8]| {
        let mut directory = directory(&[table(text)]);
        let database = Version::new(5, "app").with(ENCODING, encoding).with(layout.dattablespace, 1663);
        directory.write("global/1262", &[database]);
        name(directory)
    };
    assert_eq!(encoded(6, "caffè".as_bytes()).as_deref(), Some("caffè"));
    assert_eq!(encoded(0, b"raw\xFF").as_deref(), Some("raw\u{FFFD}"));
    assert_eq!(encoded(latin1, b"plain").as_deref(), Some("plain"));
    assert_eq!(encoded(latin1, b"caff\xE8").as_deref(), Some("caffè"));
    assert_eq!(encoded(23, b"\xE4\xE0").as_deref(), Some("да"));
    assert_eq!(encoded(34, b"\xA7").as_deref(), Some("ї"));
    assert_eq!(encoded(4, b"\xC4\xA1"), None);
}

#[test]
fn what_cannot_be_read_is_named_in_the_error() {
    let error = |change: fn(&mut Directory)| {
        let mut directory = directory(&[table("t")]);
        change(&mut directory);
        format!("{:#}", names(directory, &[TABLE]).unwrap_err())
    };
    assert!(error(|it| it.server.major = Some(99)).contains("this version of PostgreSQL"));
    assert!(error(|it| drop(it.files.remove("base/5/1259"))).starts_with("base/5/1259: "));
    let flipped = error(|it| it.files.get_mut("base/5/pg_filenode.map").unwrap()[12] ^= 1);
    assert_eq!(flipped, "base/5/pg_filenode.map is damaged");
    let flipped = error(|it| it.files.get_mut("global/pg_control").unwrap()[252] ^= 1);
    assert_eq!(flipped, "global/pg_control is damaged");
}

proptest! {
    #![proptest_config(xtask::seeded(256))]

    #[test]
    fn any_image_gives_a_whole_page_or_none(
        stored in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..200), hole in 0..300usize, flags in 0..32u8,
    ) {
        prop_assert!(image::page(&stored, hole, flags, 1024).is_none_or(|page| page.len() == 1024));
    }

    #[test]
    fn any_logged_row_leaves_the_others_alone(
        logged in prop::collection::vec(prop_oneof![20..34u8, any::<u8>()], 0..60), shared in (0..300usize, 0..300usize),
    ) {
        let page = &directory(&[]).files["global/1262"];
        let changes = [(Lsn(1), redo::Change::Put { slot: 2, xmin: 9, logged, old: 1, shared })];
        let (after, before) = (redo::rows(page, &changes), heap::rows(page).unwrap());
        prop_assert_eq!(&after[&1], &before[&1]);
    }

    #[test]
    fn damage_causes_no_panic_and_with_checksums_no_wrong_name(
        checksums: bool,
        damage in prop::collection::vec((0..6usize, 0..5usize, prop_oneof![0..28usize, 768..920usize], 1..=255u8), 1..6),
    ) {
        let mut directory = Directory::new(18, Sizes { block_bytes: 1024, ..Sizes::default() }, &[table("t")]);
        for (file, page, at, bits) in damage {
            let file = directory.files.values_mut().filter(|file| !file.is_empty()).nth(file).unwrap();
            let at = (page * 1024 + at) % file.len();
            file[at] ^= bits;
        }
        directory.write_control(checksums);
        for name in names(directory, &[TABLE]).unwrap_or_default().iter().filter(|_| checksums) {
            prop_assert_eq!((name.database.as_deref(), &*name.schema, &*name.name), (Some("app"), "public", "t"));
        }
    }
}
