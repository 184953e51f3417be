//! What differs between major versions in the files that names come from.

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
        let (map_slots, relpersistence, relrewrite, dattablespace, data_checksum_version) = match major {
            14 => (62, 114, 128, 224, 252),
            15 => (62, 114, 128, 92, 252),
            16 | 17 => (64, 114, 128, 92, 252),
            18 => (64, 118, 132, 92, 252),
            19 => (64, 118, 132, 92, 264),
            _ => return None,
        };
        Some(Self { map_slots, relpersistence, relrewrite, dattablespace, data_checksum_version })
    }
}
