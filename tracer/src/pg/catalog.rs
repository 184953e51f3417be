//! What differs between major versions in the files that names come from.

use super::Version;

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
}

impl Layout {
    pub fn of(major: u32) -> Option<Self> {
        Version::of(major).map(|version| version.catalog)
    }
}
