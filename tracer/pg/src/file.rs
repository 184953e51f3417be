//! Tells from a path which of a server's files it is.

use serde::{Deserialize, Serialize};

use crate::{BlockId, Fork, Lsn, Relation, Sizes, WalPage};

/// The place in a file that a call is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Object {
    /// A relation's block. For a call without an offset, the first block of the file.
    Block(BlockId),
    /// A page of a WAL segment.
    Wal(WalPage),
    /// Some other file, or none.
    Other,
    /// A descriptor whose file is not known.
    Unknown { offset: u64 },
}

/// One of a server's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum File {
    /// One segment file of a relation's fork.
    Relation {
        relation: Relation,
        fork: Fork,
        segment: u32,
    },
    /// A WAL segment, by the three numbers in its name.
    Wal {
        timeline: u32,
        high: u32,
        low: u32,
    },
    Other,
}

impl File {
    /// Looks only at the end of the path, so it may be absolute or relative to the data directory.
    ///
    /// A path that the kernel has resolved lacks the oid of its tablespace. `tablespace_at` is then asked for
    /// it, with the tablespace's folder.
    pub fn at(path: &str, tablespace_at: impl FnOnce(&str) -> Option<u32>) -> Option<Self> {
        let path = path.strip_suffix(" (deleted)").unwrap_or(path);
        let (folder, name) = split(path);
        if let Some(segment) = Self::wal(name) {
            return Some(segment);
        }
        let Some((filenumber, fork, segment)) = relation_file(name) else { return Some(Self::Other) };
        let (above, parent) = split(folder);
        let (location, grandparent) = split(above);
        let (tablespace, database) = match (grandparent, number(parent)) {
            _ if parent == "global" => (Relation::GLOBAL_TABLESPACE, 0),
            ("base", Some(database)) => (Relation::DEFAULT_TABLESPACE, database),
            (version, Some(database)) if version.starts_with("PG_") => {
                let (links, oid) = split(location);
                let linked = number(oid).filter(|_| split(links).1 == "pg_tblspc");
                (linked.or_else(|| tablespace_at(location))?, database)
            }
            _ => return Some(Self::Other),
        };
        Some(Self::Relation { relation: Relation { tablespace, database, filenumber }, fork, segment })
    }

    fn wal(name: &str) -> Option<Self> {
        if name.len() != 24 || !name.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F')) {
            return None;
        }
        let field = |at: usize| u32::from_str_radix(&name[at..at + 8], 16).ok();
        Some(Self::Wal { timeline: field(0)?, high: field(8)?, low: field(16)? })
    }

    /// What lies at `offset` in this file.
    pub fn object(self, offset: u64, sizes: &Sizes) -> Object {
        match self {
            Self::Relation { relation, fork, segment } => {
                let first = u64::from(segment) * u64::from(sizes.segment_blocks);
                u32::try_from(first.saturating_add(offset >> sizes.block_bytes.trailing_zeros()))
                    .map_or(Object::Other, |number| Object::Block(BlockId { number, relation, fork }))
            }
            Self::Wal { timeline, high, low } => {
                let within = u64::from(low) * u64::from(sizes.wal_segment_bytes);
                if offset >= u64::from(sizes.wal_segment_bytes) || within >> 32 != 0 {
                    return Object::Other;
                }
                let page = offset & !(u64::from(sizes.wal_page_bytes) - 1);
                Object::Wal(WalPage { timeline, lsn: Lsn((u64::from(high) << 32) + within + page) })
            }
            Self::Other => Object::Other,
        }
    }
}

impl WalPage {
    /// The name of the segment file that holds this page.
    pub fn file_name(self, sizes: &Sizes) -> String {
        let low = self.lsn.0 as u32 / sizes.wal_segment_bytes;
        format!("{:08X}{:08X}{low:08X}", self.timeline, self.lsn.0 >> 32)
    }
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn number(digits: &str) -> Option<u32> {
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?
}

/// Splits a name such as `16396_vm.2`.
fn relation_file(name: &str) -> Option<(u32, Fork, u32)> {
    let (stem, segment) = name.split_once('.').unwrap_or((name, "0"));
    let (filenumber, suffix) = stem.split_at(stem.find('_').unwrap_or(stem.len()));
    let fork = Fork::SUFFIXES.iter().position(|known| *known == suffix)?;
    Some((number(filenumber)?, Fork(fork as u8), number(segment)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::*;

    #[test]
    fn a_resolved_tablespace_path_needs_its_oid() {
        let path = "/mnt/fast/PG_18_202506291/5/16396_fsm.2 (deleted)";
        let relation = Relation { tablespace: 16400, database: 5, filenumber: 16396 };
        assert_eq!(
            File::at(path, |folder| (folder == "/mnt/fast").then_some(16400)),
            Some(File::Relation { relation, fork: Fork(1), segment: 2 })
        );
        assert_eq!(File::at(path, |_| None), None);
    }

    #[test]
    fn other_files_are_not_relations() {
        for path in ["pg_xact/0000", "pg_multixact/offsets/0001", "base/5/t3_16396", "base/5/PG_VERSION", "1"]
        {
            assert_eq!(File::at(path, |_| None), Some(File::Other), "{path}");
        }
    }

    proptest! {
        #![proptest_config(xtask::seeded(256))]

        #[test]
        fn a_segment_name_leads_back_to_its_page(timeline: u32, lsn: u64, shift in 20..=30u32) {
            let sizes = Sizes { wal_segment_bytes: 1 << shift, ..Sizes::default() };
            let page = WalPage { timeline, lsn: Lsn(lsn & !8191) };
            let file = File::at(&format!("pg_wal/{}", page.file_name(&sizes)), |_| None).unwrap();
            prop_assert_eq!(file.object(lsn % (1 << shift), &sizes), Object::Wal(page));
        }

        #[test]
        fn any_path_at_any_offset_is_some_object(path in "(base|PG_1|[0-9A-F]{1,24}|[/._é]){0,9}", offset: u64) {
            let object = File::at(&path, |_| Some(1)).unwrap().object(offset, &Sizes::default());
            prop_assert_ne!(object, Object::Unknown { offset });
        }
    }
}
