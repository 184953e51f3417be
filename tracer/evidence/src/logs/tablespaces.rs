//! Finds the oids of tablespaces, which the paths that the kernel has resolved lack.

use foldhash::HashMap;

use super::entry;
use crate::{File, Relation};

/// The folders that get a stand-in. Stand-ins count from 1, and stay below every real oid.
const MOST_FOLDERS: usize = 1000;
/// Linux's `PATH_MAX`.
const LONGEST_PATH: usize = 4096;
/// The relations outside the default tablespaces that are remembered from the WAL.
const MOST_RELATIONS: usize = 1 << 16;

/// The tablespaces that a log has shown.
#[derive(Default)]
pub(super) struct Tablespaces {
    /// By stand-in: the folder, and its oid once that is known.
    folders: Vec<(String, Option<u32>)>,
    /// By database and file number: the WAL's tablespace, or `None` if it has named several.
    referenced: HashMap<(u32, u32), Option<u32>>,
    /// The first stand-in that had to serve as an oid.
    unresolved: Option<usize>,
}

impl Tablespaces {
    /// The file at a path of the log. Its tablespace may be a stand-in.
    pub(super) fn file(&mut self, escaped: &[u8]) -> Option<File> {
        let path = entry::path(escaped);
        let stand_in = |folder: &str| {
            let known = self.folders.iter().position(|(known, _)| known == folder);
            if known.is_none() && self.folders.len() < MOST_FOLDERS && folder.len() <= LONGEST_PATH {
                self.folders.push((folder.to_owned(), None));
                return Some(self.folders.len() as u32);
            }
            Some(known? as u32 + 1)
        };
        File::at(&path, stand_in).filter(|_| !path.is_empty())
    }

    /// Learns from an `open` that shows both paths of one file.
    pub(super) fn opened(&mut self, asked: File, resolved: File) {
        if let (File::Relation { relation: asked, .. }, File::Relation { relation, .. }) = (asked, resolved)
            && let Some((_, oid)) = self.folders.get_mut((relation.tablespace as usize).wrapping_sub(1))
            && asked.tablespace as usize > MOST_FOLDERS
        {
            *oid = Some(asked.tablespace);
        }
    }

    /// Learns from a reference in the WAL.
    pub(super) fn referenced(&mut self, relation: Relation) {
        if relation.tablespace > Relation::GLOBAL_TABLESPACE && self.referenced.len() < MOST_RELATIONS {
            let oid = Some(relation.tablespace);
            let known = self.referenced.entry((relation.database, relation.filenumber)).or_insert(oid);
            *known = known.filter(|known| *known == relation.tablespace);
        }
    }

    /// `file` with its tablespace's oid in place of a stand-in, if the oid is known.
    pub(super) fn resolve(&mut self, mut file: File) -> File {
        if let File::Relation { relation, .. } = &mut file
            && let index = (relation.tablespace as usize).wrapping_sub(1)
            && let Some((_, oid)) = self.folders.get_mut(index)
        {
            *oid = oid.or_else(|| *self.referenced.get(&(relation.database, relation.filenumber))?);
            match oid {
                Some(oid) => relation.tablespace = *oid,
                None => self.unresolved = self.unresolved.or(Some(index)),
            }
        }
        file
    }

    /// What was learnt, for a second pass over the same calls.
    pub(super) fn rewound(self) -> Self {
        Self { unresolved: None, ..self }
    }

    /// Explains the stand-ins, if any was used.
    pub(super) fn shortfall(&self) -> Option<String> {
        let index = self.unresolved?;
        Some(format!(
            "the log lacks a tablespace's oid, so pg_tblspc/{} stands for {:?}; --wal-dir gives the oid",
            index + 1,
            self.folders[index].0
        ))
    }
}
