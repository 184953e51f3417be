//! An archive that only a command can read.

use proptest::prelude::*;

use super::*;
use crate::archive::Bound;
use crate::archive::restore::fill;

fn fetched(command: &str, from: Option<Bound>, warm: bool) -> anyhow::Result<Cluster> {
    Cluster::by_command(command, [from, None], None, warm)
}

#[test]
fn both_ends_are_found_across_holes_from_any_position() {
    let writer = wal(9);
    let folder = archive(&writer);
    let command = format!("cp {0}/%f \"%p\" && dirname %p >{0}/place", folder.path().display());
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
    assert_eq!(place.read_dir().unwrap().count(), 0);
    drop(cluster);
    assert!(!place.exists());
    assert_eq!(fetched(&command, Some(fifth), false).unwrap().span.start, Lsn(START + 4 * SEGMENT));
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
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn each_placeholder_is_filled_once(parts in prop::collection::vec(0..7usize, 0..8)) {
        const PARTS: [(&str, &str); 7] =
            [("%f", "%p"), ("%p", "/x"), ("%%", "%"), ("%é", "%é"), ("f", "f"), ("p", "p"), ("%r", "000000000000000000000000")];
        let (command, expected): (String, String) = parts.into_iter().map(|at| PARTS[at]).unzip();
        prop_assert_eq!(fill(&command, "%p", "/x"), expected);
    }
}
