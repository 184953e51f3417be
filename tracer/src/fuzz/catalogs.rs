//! Reads names from catalog files. An input is a byte for the version, then a part for each file.

use evidence::{Relation, Sizes};

use super::{PART, Target, split};
use crate::names::catalogs::sample::{Directory, PUBLIC, TABLE, TABLE_OID, Version};
use crate::names::catalogs::{Catalogs, Watched};

pub(super) const TARGET: Target = Target { name: "catalogs", run, seeds };

const MAJORS: [u32; 6] = [14, 15, 16, 17, 18, 19];

/// Small pages, since short inputs run faster, and a `pg_class` of two files.
fn directory(choice: u8) -> Directory {
    let sizes = Sizes { block_bytes: 1024, segment_blocks: 3, ..Sizes::default() };
    let table = Version::class(TABLE_OID, "t", PUBLIC, TABLE.filenumber).made(4, 5, 0);
    let mut directory = Directory::with_toast(MAJORS[usize::from(choice) % MAJORS.len()], sizes, table);
    directory.files.insert("pg_xact/0000".into(), vec![0, 0b1001]);
    directory
}

fn run(input: &[u8]) -> Option<()> {
    let mut directory = directory(*input.first()?);
    for (file, part) in directory.files.values_mut().zip(split(&input[1..], PART)) {
        *file = part.to_vec();
    }
    let server = directory.server.clone();
    let mut watched = Watched::default();
    let mut catalogs = Catalogs::open(&mut directory, &server, &mut watched).ok()?;
    let shared = catalogs.pg_database().ok()?;
    catalogs.names(0, &[shared]).ok()?;
    let wanted = [0, 1, 2].map(|step| Relation { filenumber: TABLE.filenumber + step, ..TABLE });
    let names = catalogs.names(TABLE.database, &wanted).ok()?;
    assert!(names.iter().all(|name| wanted.contains(&name.relation) && !name.name.is_empty()), "{names:?}");
    (names.len() == wanted.len()).then_some(())
}

fn seeds() -> Vec<Vec<u8>> {
    let seed =
        |choice| [vec![choice], Vec::from_iter(directory(choice).files.into_values()).join(PART)].concat();
    (0..MAJORS.len() as u8).map(seed).collect()
}
