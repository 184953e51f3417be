//! What one record shows of the job that wrote it.

use evidence::{Fork, Lsn, RecordKind, Reference, Relation};
use pg::wal::Record;
use pg::wal::kinds::{
    self, BRIN, BTREE, GENERIC, GIN, GIST, HASH, HEAP, HEAP2, OPERATION, SPGIST, heap, heap2,
};

use super::job::Kind;

/// One record, small enough to keep until its cost is known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    pub start: Lsn,
    pub end: Lsn,
    pub length: u32,
    /// That of the top-level transaction, if the record names it. 0 if it has none.
    pub xid: u32,
    /// That of its first block.
    pub(super) relation: Relation,
    pub(super) fork: Fork,
    pub(super) kind: RecordKind,
    pub(super) blocks: u8,
    /// Whether its first block is the first of the relation.
    pub(super) starts_file: bool,
}

/// What a record does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// It tells the kind of the job.
    Tells(Kind),
    /// It changes an index, for the sake of a table.
    Index,
}

impl Step {
    #[inline]
    pub fn of(record: &Record) -> Self {
        let &Record { start, end, length, kind, xid, top_xid, blocks, .. } = record;
        let first = blocks.first().map(|first| first.block).unwrap_or_default();
        let xid = if top_xid == 0 { xid } else { top_xid };
        let (relation, blocks, starts_file) = (first.relation, blocks.len() as u8, first.number == 0);
        Self { start, end, length, xid, relation, fork: first.fork, kind, blocks, starts_file }
    }

    /// A record of which no block and no end is known yet.
    #[inline]
    pub fn bare(start: Lsn, xid: u32) -> Self {
        Self { start, end: start, xid, ..Self::default() }
    }

    #[inline]
    pub fn extend_to(&mut self, end: Lsn) {
        (self.end, self.length) = (end, end.since(self.start).try_into().unwrap_or(0));
    }

    #[inline]
    pub fn blocks(&self) -> u64 {
        self.blocks.into()
    }

    pub fn relation(&self) -> Option<Relation> {
        (self.blocks > 0).then_some(self.relation)
    }

    /// Takes in a block of its record, or of a later one of the same transaction that tells nothing new.
    #[inline]
    pub fn take_in(&mut self, &Reference { record, kind, block, .. }: &Reference) -> bool {
        let alike =
            || kind == self.kind && block.relation == self.relation || kind.rmgr == BTREE && self.xid != 0;
        match self.blocks {
            0 if record == self.start => {
                (self.relation, self.fork, self.kind) = (block.relation, block.fork, kind);
                self.starts_file = block.number == 0;
            }
            1..=254 if record == self.start || alike() => {}
            _ => return false,
        }
        self.blocks += 1;
        true
    }

    /// For a record that has a block.
    #[inline(always)]
    pub(super) fn action(&self) -> Action {
        Action::Tells(match (self.kind.rmgr, self.kind.info & OPERATION) {
            (HEAP, heap::INSERT) => Kind::Insert,
            (HEAP, heap::DELETE) => Kind::Delete,
            (HEAP, heap::UPDATE | heap::HOT_UPDATE) => Kind::Update,
            (HEAP, heap::LOCK) | (HEAP2, heap2::LOCK_UPDATED) => Kind::Lock,
            (HEAP2, heap2::MULTI_INSERT) => Kind::Copy,
            (HEAP2, heap2::PRUNE) => Kind::Read,
            // In a transaction, it is `COPY FREEZE` that marks pages visible.
            (HEAP2, heap2::VACUUM | heap2::FREEZE_PAGE | heap2::VISIBLE) if self.xid == 0 => Kind::Vacuum,
            // These two write their metapage first, and then log each entry.
            (HASH | BRIN, _) if self.kind.info == 0 => Kind::IndexBuild,
            (BTREE | HASH | GIN | GIST | SPGIST | BRIN | GENERIC, _) => return Action::Index,
            _ if self.kind == kinds::FPI_FOR_HINT => Kind::Read,
            // Truncating a table logs the last page of its maps.
            _ if self.kind == kinds::FPI && self.fork != Fork::MAIN => Kind::Other,
            // A B-tree's first page is written last.
            _ if self.kind == kinds::FPI && self.starts_file => Kind::Rewrite,
            _ if self.kind == kinds::FPI => Kind::IndexBuild,
            _ => Kind::Other,
        })
    }
}
