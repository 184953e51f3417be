//! An archive that only a command can read.

use proptest::prelude::*;

use super::*;
use crate::archive::restore::fill;

fn fetched(command: &str, from: Option<Bound>, warm: bool) -> anyhow::Result<Cluster> {
    Cluster::by_command(command, [from, None], None, warm)
}

#[test]
fn both_ends_are_found_across_holes_from_any_position() {
    let writer = wal(9);
    let folder = archive(&writer);
    let command = copying(folder.path()) + " && dirname %p >place";
    let fifth = Bound::Segment(Segment::parse(&name(1, 4)).unwrap());
    for from in [Bound::Lsn(Lsn(START + 4 * SEGMENT + 77)), fifth] {
        Seen::of(&mut fetched(&command, Some(from), true).unwrap()).is_all_of(&writer);
    }
    for number in [2, 5, 6] {
        fs::remove_file(folder.path().join(name(1, number))).unwrap();
    }
    let mut cluster = fetched(&command, Some(fifth), true).unwrap();
    assert_eq!(Seen::of(&mut cluster).causes(), [("missing", 2, 2), ("missing", 5, 6)]);
    let place = PathBuf::from(fs::read_to_string(folder.path().join("place")).unwrap().trim());
    let place = place.ancestors().nth(2).unwrap();
    assert_eq!(place.read_dir().unwrap().count(), 0);
    drop(cluster);
    assert!(!place.exists());
    assert_eq!(fetched(&command, Some(fifth), false).unwrap().span.start, Lsn(START + 4 * SEGMENT));
}

const FIRST: Option<Bound> = Some(Bound::Lsn(Lsn(START)));

/// Only the first page of each of these segments.
fn sparse(numbers: impl IntoIterator<Item = u64>) -> TempDir {
    let (folder, mut page) = (tempfile::tempdir().unwrap(), bytes(&wal(1), 1, 0)[..8192].to_vec());
    for number in numbers {
        page[8..16].copy_from_slice(&(START + number * SEGMENT).to_ne_bytes());
        put(folder.path(), &name(1, number), &page);
    }
    folder
}

fn last(cluster: &Cluster) -> u64 {
    (cluster.span.end.0 - 1 - START) / SEGMENT
}

#[test]
fn a_long_hole_is_not_the_end() {
    for numbers in [vec![0, 1, 18], vec![0, 128], Vec::from_iter((0..2).chain(900..1020))] {
        let folder = sparse(numbers.clone());
        let cluster = fetched(&copying(folder.path()), FIRST, false).unwrap();
        assert_eq!((last(&cluster), lacks(&cluster)), (numbers[numbers.len() - 1], vec![]));
    }
}

#[test]
fn an_outage_is_not_the_end() {
    let folder = sparse(0..6);
    // It begins with the first call for the segment `from`, and lasts for so many calls.
    for (from, calls, failure) in
        [(1, 14, "exit 1"), (3, 14, "exit 103"), (5, 14, "exit 7"), (3, 999, "exit 1")]
    {
        put(folder.path(), "calls", "");
        let command = format!(
            "cd {}; if test %f = {} -o -s calls; then echo >>calls; test $(wc -l <calls) -gt {calls} || {failure}; \
             fi; test -f %f && cp %f %p",
            folder.path().display(),
            name(1, from)
        );
        let cluster = fetched(&command, FIRST, false).unwrap();
        assert!(if calls == 14 {
            last(&cluster) == 5
        } else {
            lacks(&cluster).contains(&Lack::CommandFailed)
        });
    }
}

#[test]
fn an_error_is_not_the_end() {
    let folder = sparse(0..3);
    for (failure, told) in [
        ("echo 'ERROR: [103]: s3cr'; exit 103", "pgBackRest error 103"),
        ("echo 's3cr: Permission denied' >&2; exit 1", "Permission denied"),
        ("echo s3cr >&2; exit 1", "status 1"),
        ("echo s3cr >%p; exit", "is not WAL"),
    ] {
        let (path, last) = (folder.path().display(), name(1, 2));
        let command = format!("if test %f = {last}; then {failure}; fi; cp {path}/%f %p");
        let cluster = fetched(&command, FIRST, false).unwrap();
        let reason = &cluster.wal.unread()[0].reason;
        assert!(reason.contains(&last) && reason.contains(told) && !reason.contains("s3cr"), "{reason}");
    }
}

#[test]
fn a_failure_says_what_is_needed_and_not_what_the_command_is() {
    for (command, remedy) in [
        ("cp s3cr/%f /dev/null", "needs %f"),
        ("cp s3cr/%f %p", "give --from the name of a segment"),
        ("s3cr %f %p", "cannot find or run"),
        ("true s3cr %f %p", "writes nothing"),
        ("case %f in *.history) false;; *) echo Salted__s3cr >%p;; esac", "decrypt"),
        ("exit 200 # s3cr %f %p", "broke off"),
    ] {
        let said = format!("{:#}", fetched(command, None, true).err().unwrap());
        assert!(said.contains(remedy) && !said.contains("s3cr"), "{command}: {said}");
    }
}

proptest! {
    #![proptest_config(xtask::seeded(256))]

    #[test]
    fn each_placeholder_is_filled_once(parts in prop::collection::vec(0..7usize, 0..8)) {
        const PARTS: [(&str, &str); 7] =
            [("%f", "%p"), ("%p", "/x"), ("%%", "%"), ("%é", "%é"), ("f", "f"), ("p", "p"), ("%r", "000000000000000000000000")];
        let (command, expected): (String, String) = parts.into_iter().map(|at| PARTS[at]).unzip();
        prop_assert_eq!(fill(&command, "%p", "/x"), expected);
    }
}
