//! Logs without paths, with and without a listing.

use evidence::logs::listing;
use evidence::{File, Sizes};

use super::*;

const WAL: &str = "/srv/data/pg_wal/000000010000000000000008";
const NEXT_WAL: &str = "pg_wal/000000010000000000000009";
const TABLE: &str = "/srv/data/base/5/100";
const PREFETCH: &str = "fadvise64(8, 0, 8192, POSIX_FADV_WILLNEED) = 0\n";
const UNKNOWN: Object = Object::Unknown { offset: 0 };

fn object(path: &str, offset: u64) -> Object {
    File::at(path, |_| None).unwrap().object(offset, &Sizes::default())
}

fn read_of(offset: u64) -> String {
    format!("pread64(5, \"\"..., 8192, {offset}) = 8192\n")
}

fn reopen(descriptor: u32, path: &str) -> String {
    format!("close({descriptor}) = 0\nopenat(AT_FDCWD, \"{path}\", O_RDWR) = {descriptor}\n")
}

fn listed(log: &str, listing: &str, options: Options) -> Seen {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, listing).unwrap();
    observe(log, &Options { fds: Some(file.path().into()), ..options }).unwrap()
}

/// A real log from the middle of its first segment on.
fn attached_late(name: &str) -> String {
    let log = capture(name);
    log[log[..log.find("fadvise64").unwrap()].rfind('\n').unwrap()..].to_owned()
}

#[test]
fn a_page_header_identifies_wal_and_a_listing_the_rest() {
    let (log, whole) = (attached_late("strace.txt"), seen(capture("strace.txt")));
    let alone = seen(&log);
    assert_eq!(alone.objects(Operation::Read)[..6], whole.objects(Operation::Read)[2..8]);
    assert_eq!(alone.objects(Operation::Prefetch)[0], Object::Unknown { offset: 8192 });
    assert!(alone.missing(Evidence::Descriptors).contains("add --fds"));

    let completed = listed(&log, &capture("fds-after.txt"), with_archive());
    assert_eq!(completed.objects(Operation::Prefetch), whole.objects(Operation::Prefetch));
    assert_eq!(completed.missing(Evidence::Descriptors), "");
    assert_eq!(completed.start().server.data_directory.as_deref(), Some("/srv/standby"));
}

#[test]
fn a_listing_holds_until_a_close_unless_it_was_made_after_it() {
    let log = [PREFETCH, &reopen(8, "base/5/200"), PREFETCH, "close(8) = 0\n", PREFETCH].concat();
    let prefetched =
        |path| listed(&log, &format!("8 -> {path}"), Options::default()).objects(Operation::Prefetch);
    assert_eq!(prefetched(TABLE), [object(TABLE, 0), object("base/5/200", 0), UNKNOWN]);
    assert_eq!(prefetched("/srv/data/base/5/200"), [UNKNOWN, object("base/5/200", 0), UNKNOWN]);
}

#[test]
fn the_listed_segment_counts_only_if_the_log_goes_on_to_the_next() {
    let log = [read_of(0), reopen(5, NEXT_WAL), read_of(0)].concat();
    for (digits, first) in [("08", object(WAL, 0)), ("07", UNKNOWN), ("09", UNKNOWN), ("0A", UNKNOWN)] {
        let seen = listed(&log, &format!("5 -> {}", WAL.replace("08", digits)), Options::default());
        assert_eq!(seen.objects(Operation::Read), [first, object(NEXT_WAL, 0)], "{digits}");
    }
}

#[test]
fn a_segment_that_changed_unseen_is_unknown() {
    let seen = listed(&[8192, 0, 16384].map(read_of).concat(), &format!("5 -> {WAL}"), Options::default());
    assert_eq!(
        seen.objects(Operation::Read),
        [object(WAL, 8192), UNKNOWN, Object::Unknown { offset: 16384 }]
    );
    assert!(seen.missing(Evidence::Descriptors).contains("off by whole segments"));
}

#[test]
fn wal_is_missing_while_the_log_does_not_say_which_page_was_read() {
    let log = attached_late("perf.txt").replace("</srv/standby/pg_wal/000000010000000000000008>", "");
    let seen = observe(&log, &with_archive()).unwrap();
    let missing = seen.facts().filter_map(|fact| match fact {
        Fact::Missing { evidence: Evidence::Wal, reason } => Some(reason.is_some()),
        _ => None,
    });
    assert_eq!(missing.collect::<Vec<_>>(), [true, false]);
    assert_eq!(listed(&log, &format!("5 -> {WAL}"), with_archive()).missing(Evidence::Descriptors), "");
}

#[test]
fn a_segment_without_a_name_is_told_by_where_replay_left_the_last() {
    const END: u64 = (16 << 20) - 8192;
    let reads = |left: u64, flags: &str, offsets: [u64; 2]| {
        let read = |offset| format!("pread64(fd: 5, buf: 0x1, count: 8192, pos: {offset}) = 8192");
        let open = format!("openat(dfd: CWD, filename: 0x1{flags}) = 5");
        let calls = [read(left), "close(fd: 5) = 0".into(), open, read(offsets[0]), read(offsets[1])];
        let log = calls.map(|call| format!("1.0 ( 0.001 ms): {call}\n")).concat();
        listed(&log, &format!("5 -> {WAL}"), Options::default()).objects(Operation::Read)[1..].to_vec()
    };
    assert_eq!(reads(END, "", [0, 8192]), [object(NEXT_WAL, 0), object(NEXT_WAL, 8192)]);
    assert_eq!(reads(65536, "", [0, 8192]), [UNKNOWN, object(NEXT_WAL, 8192)]);
    assert_eq!(reads(65536, "", [0, 65536]), [UNKNOWN, object(WAL, 65536)]);
    let unknown = [UNKNOWN, Object::Unknown { offset: 8192 }];
    assert_eq!(reads(8192, "", [0, 8192]), unknown);
    assert_eq!(reads(END, ", flags: RDWR", [0, 8192]), unknown);
}

#[test]
fn a_duplicate_is_the_same_file_and_lost_events_end_all_knowledge() {
    let log = "1.0 ( 0.001 ms): dup(fildes: 3) = 8\n\
               2.0 ( 0.001 ms): fadvise64(fd: 8, len: 8192, advice: 3) = 0\n\
               LOST 10 events!\n\
               3.0 ( 0.001 ms): pread64(fd: 8, buf: 0x1, count: 8192) = 8192\n";
    let seen = listed(log, &format!("3 -> {TABLE}"), Options::default());
    assert_eq!(seen.objects(Operation::Prefetch), [object(TABLE, 0)]);
    assert_eq!((seen.objects(Operation::Read), seen.gaps()), (vec![UNKNOWN], vec![5]));
}

#[test]
fn a_listing_reads_the_same_in_any_style() {
    for text in [
        "total 0\nlrwx------ 1 postgres postgres 64 Dec 25 04:32 8 -> /srv/my data/base/5/1\n",
        "\u{FEFF}Failover 1 -> 2\r\n```\r\n\
         lrwx------. 1 26 26 64 25. Dez 2026  8 -> '/srv/my data/base/5/1'\r\n```",
        "lrwx------ 1 u g 64 2026-12-25 04:32:01.5 +0100 /proc/7/fd/8 -> /srv/my data/base/5/1",
        "lrwx------ 1 u g 64 12月 25 04:32 \x1b[01;36m8\x1b[0m -> \x1b[00m/srv/my data/base/5/1\x1b[0m",
    ] {
        assert_eq!(
            listing::parse(text.as_bytes()).unwrap(),
            [(8, "/srv/my data/base/5/1".into())].into(),
            "{text}"
        );
    }
    for (text, cause) in [("0 1 2", "no line like"), ("8 -> /a\n8 -> /b", "line 2"), ("\0", "not text")] {
        assert!(listing::parse(text.as_bytes()).unwrap_err().to_string().contains(cause), "{text}");
    }
}
