//! Holds the changes to the catalogs that their files may lack.

use std::collections::{BTreeMap, BTreeSet};

use evidence::{Lsn, Relation};

use super::redo::Change;
use super::search::READ;

/// Bounds the memory for the changes.
const MOST_BYTES: usize = 256 << 20;

/// The files whose changes are collected: those that the catalogs start with, and any that they were found in.
#[derive(Default)]
pub(crate) struct Watched(pub(super) BTreeSet<Relation>);

impl Watched {
    pub(crate) fn contains(&self, relation: Relation) -> bool {
        READ.contains(&relation.filenumber) || self.0.contains(&relation)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Recent {
    /// By file and block, oldest first. Each has the end of its record.
    pub(super) changes: BTreeMap<(Relation, u32), Vec<(Lsn, Change)>>,
    /// The new contents of `pg_filenode.map`, by folder.
    pub(super) maps: BTreeMap<Relation, Vec<u8>>,
    /// The files that the WAL makes.
    pub(super) created: BTreeSet<Relation>,
    /// Pages of `pg_xact`, by number. Where one has no outcome, its file may.
    pub outcomes: BTreeMap<u32, Vec<u8>>,
    bytes: usize,
}

impl Recent {
    /// Adds a whole page, which takes the place of the one on disk.
    pub(crate) fn replace(&mut self, relation: Relation, block: u32, page: Vec<u8>) {
        self.add(relation, block, Lsn(u64::MAX), Change::Image(page));
    }

    pub(super) fn add(&mut self, relation: Relation, block: u32, lsn: Lsn, change: Change) {
        let changes = self.changes.entry((relation, block)).or_default();
        if matches!(change, Change::Image(_)) {
            self.bytes -= changes.drain(..).map(|(_, it)| it.bytes()).sum::<usize>();
        }
        self.bytes += change.bytes();
        changes.push((lsn, change));
    }

    pub(crate) fn is_too_large(&self) -> bool {
        self.bytes > MOST_BYTES
    }
}
