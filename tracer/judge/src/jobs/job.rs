//! What is known of one job on the primary.

use evidence::{Lsn, Relation, Time};

use super::parts::Parts;
use super::step::Step;

/// One large transaction, one VACUUM of a relation, or many small transactions of one kind on one relation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job {
    pub kind: Kind,
    /// The table that it changed most, or the index if it changed no table. `None` if it changed no block.
    pub relation: Option<Relation>,
    pub(super) parts: Parts,
    /// The top-level transaction. `None` for work without one, such as VACUUM, and for several transactions.
    pub xid: Option<u32>,
    /// How many top-level transactions it stands for.
    pub transactions: u64,
    /// Where its first record starts.
    pub start: Lsn,
    /// Where its last record ends.
    pub end: Lsn,
    /// The latest time that the WAL showed before its first record. It began no earlier.
    pub began_after: Option<Time>,
    /// When its last transaction ended, on the primary's clock. For work without a transaction, the first time
    /// that the WAL showed after it. `None` if that is not in the WAL seen.
    pub ended: Option<Time>,
    /// Whether it was one transaction, and was rolled back.
    pub aborted: bool,
    pub wal_bytes: u64,
    pub cost: Cost,
}

impl Job {
    #[inline]
    pub(super) fn count(&mut self, step: &Step, cost: Cost) {
        self.end = step.end;
        self.wal_bytes += u64::from(step.length);
        self.cost.add(cost);
    }

    /// Makes it stand for another job too.
    #[inline]
    pub(super) fn merge(&mut self, other: &Self) {
        if other.start < self.start {
            (self.start, self.began_after) = (other.start, other.began_after);
        }
        if other.end > self.end {
            (self.end, self.ended) = (other.end, other.ended.or(self.ended));
        }
        (self.xid, self.aborted) = (None, false);
        self.transactions += other.transactions;
        self.wal_bytes += other.wal_bytes;
        self.cost.add(other.cost);
        self.parts.merge(&other.parts);
    }
}

/// What replaying some records costs the standby.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Of relations, with prefetch as it is set.
    pub disk_reads: u64,
    pub wasted_reads: u64,
    /// Only a prediction has these.
    pub reads_without_prefetch: u64,
    /// Only a trace has this.
    pub replay_nanos: u64,
}

impl Cost {
    pub const NOTHING: Self =
        Self { disk_reads: 0, wasted_reads: 0, reads_without_prefetch: 0, replay_nanos: 0 };

    #[inline]
    pub fn add(&mut self, other: Self) {
        self.disk_reads += other.disk_reads;
        self.wasted_reads += other.wasted_reads;
        self.reads_without_prefetch += other.reads_without_prefetch;
        self.replay_nanos = self.replay_nanos.saturating_add(other.replay_nanos);
    }

    /// Without a part of its reads.
    #[inline]
    pub fn less(self, part: Self) -> Self {
        Self {
            disk_reads: self.disk_reads - part.disk_reads,
            wasted_reads: self.wasted_reads - part.wasted_reads,
            reads_without_prefetch: self.reads_without_prefetch - part.reads_without_prefetch,
            ..self
        }
    }

    /// The reads that are wasted, or that there would not be without prefetch, whichever are more.
    pub fn needless(&self) -> u64 {
        self.wasted_reads.max(self.disk_reads.saturating_sub(self.reads_without_prefetch))
    }
}

/// What a job mostly did. Those before `Update` are in the order of how much they tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Other,
    /// Read rows, and so set hint bits or pruned pages.
    Read,
    /// Locked rows, as `SELECT FOR UPDATE` and the checks of foreign keys do.
    Lock,
    Update,
    Delete,
    Insert,
    Copy,
    Vacuum,
    IndexBuild,
    /// Wrote a table anew in whole pages, as `VACUUM FULL`, `CLUSTER` and `SET TABLESPACE` do.
    Rewrite,
}

impl Kind {
    /// Locks, hints and pruning come with every kind of change, so they name a job only if it makes none.
    #[inline]
    pub(super) fn tells(self) -> u8 {
        (self as u8).min(Self::Update as u8)
    }

    /// Its name in the JSON, which stays.
    pub fn word(self) -> &'static str {
        match self {
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Insert => "insert",
            Self::Copy => "copy",
            Self::Lock => "lock",
            Self::Vacuum => "vacuum",
            Self::IndexBuild => "index_build",
            Self::Rewrite => "rewrite",
            Self::Read => "read",
            Self::Other => "other",
        }
    }
}
