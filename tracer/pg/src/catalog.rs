//! What differs between major versions in the files and the memory that names come from.

use crate::Version;

/// Offsets in a row count from the start of its data.
#[derive(Clone, Copy)]
pub struct Layout {
    /// How many pairs `pg_filenode.map` has room for. Its CRC follows them.
    pub map_slots: usize,
    /// The offset of `pg_class.relpersistence`.
    pub relpersistence: usize,
    /// The offset of `pg_class.relrewrite`.
    pub relrewrite: usize,
    /// The offset of `pg_database.dattablespace`.
    pub dattablespace: usize,
    /// The offset of `data_checksum_version` in `pg_control`.
    pub data_checksum_version: usize,
    pub outcomes: Slru,
}

/// The cache of `pg_xact` in shared memory.
#[derive(Clone, Copy)]
pub struct Slru {
    /// Its name in the index of shared memory.
    pub name: &'static str,
    /// The offset of `num_slots` in `SlruSharedData`. The pointers to its arrays follow.
    pub slots: u64,
    /// The size of an item of `page_number`.
    pub number_bytes: u64,
}

impl Layout {
    pub fn of(major: u32) -> Option<Self> {
        Version::of(major).map(|version| version.catalog)
    }
}
