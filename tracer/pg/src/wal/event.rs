//! What a record's main data says of transactions, files and time. No row data is read.

use super::kinds::{DATABASE, HEAP, HEAP2, OPERATION, STORAGE, TRANSACTION, XLOG, heap, heap2};
use super::record::{Block, Fields};
use crate::{Fork, Lsn, RecordKind, Relation, SECOND, Time, Version};

/// Bounds the memory for a commit record. It is enough for four million subtransactions.
const LONGEST_LIST_BYTES: usize = 16 << 20;
/// Enough for a checkpoint, which is the longest of the other events.
const EVENT_BYTES: usize = 256;
/// A heap record's flags lie within so many bytes. Row data may follow.
const HEAP_FLAGS_BYTES: usize = 8;

/// The microseconds from 1970 to 2000, where PostgreSQL's timestamps start.
const POSTGRES_EPOCH: u64 = 946_684_800_000_000;
/// How far from the end of `CheckPoint` its time lies, in every version.
const CHECKPOINT_TIME_FROM_END: usize = 24;

const XACT_HAS_INFO: u8 = 0x80;
const XINFO_DATABASE: u32 = 1 << 0;
const XINFO_SUBTRANSACTIONS: u32 = 1 << 1;
const XINFO_RELATIONS: u32 = 1 << 2;
const XINFO_INVALIDATIONS: u32 = 1 << 3;
const XINFO_TWO_PHASE: u32 = 1 << 4;
const XINFO_DROPPED_STATS: u32 = 1 << 8;
const INVALIDATION_BYTES: usize = 16;

/// What a record does besides changing its blocks. Times count from the Unix epoch, on the primary's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Event<'a> {
    #[default]
    None,
    /// A commit or an abort. `xid` is the record's own, or that of the prepared transaction which it ends.
    End {
        xid: u32,
        committed: bool,
        time: Time,
        subtransactions: &'a [u32],
        dropped: &'a [Relation],
    },
    /// These subtransactions belong to `top_xid`.
    Assignment {
        top_xid: u32,
        subtransactions: &'a [u32],
    },
    /// A new, empty file.
    Create {
        relation: Relation,
        fork: Fork,
    },
    /// The main fork is cut to so many blocks. `None` if only the maps are cut.
    Truncate {
        relation: Relation,
        blocks: Option<u32>,
    },
    /// A database is made by copying files, which the WAL does not hold.
    CopyDatabase {
        database: u32,
    },
    DropDatabase {
        database: u32,
    },
    /// `time` is when the checkpoint began, to the second. The WAL was then at `redo`.
    Checkpoint {
        redo: Lsn,
        time: Time,
        shutdown: bool,
        full_page_writes: bool,
    },
    /// A standby was promoted.
    EndOfRecovery {
        time: Time,
    },
    RestorePoint {
        time: Time,
    },
    /// The base backup that began at `start` is complete.
    BackupEnd {
        start: Lsn,
    },
    /// The primary was started with other values. A hot standby needs the first five to be at least as high.
    Parameters {
        /// In the order of [`crate::control::ControlFile::primary_limits`].
        limits: [u32; 5],
        /// 0 is `minimal`, 1 `replica` and 2 `logical`.
        wal_level: u32,
        wal_log_hints: bool,
    },
}

impl<'a> Event<'a> {
    /// Its subtransactions, and the files that it drops.
    pub fn lists(self) -> (&'a [u32], &'a [Relation]) {
        match self {
            Self::End { subtransactions, dropped, .. } => (subtransactions, dropped),
            Self::Assignment { subtransactions, .. } => (subtransactions, &[]),
            _ => (&[], &[]),
        }
    }

    pub(super) fn with_lists<'b>(self, subtransactions: &'b [u32], dropped: &'b [Relation]) -> Event<'b> {
        match self {
            Self::None => Event::None,
            Self::End { xid, committed, time, .. } => {
                Event::End { xid, committed, time, subtransactions, dropped }
            }
            Self::Assignment { top_xid, .. } => Event::Assignment { top_xid, subtransactions },
            Self::Create { relation, fork } => Event::Create { relation, fork },
            Self::Truncate { relation, blocks } => Event::Truncate { relation, blocks },
            Self::CopyDatabase { database } => Event::CopyDatabase { database },
            Self::DropDatabase { database } => Event::DropDatabase { database },
            Self::Checkpoint { redo, time, shutdown, full_page_writes } => {
                Event::Checkpoint { redo, time, shutdown, full_page_writes }
            }
            Self::EndOfRecovery { time } => Event::EndOfRecovery { time },
            Self::RestorePoint { time } => Event::RestorePoint { time },
            Self::BackupEnd { start } => Event::BackupEnd { start },
            Self::Parameters { limits, wal_level, wal_log_hints } => {
                Event::Parameters { limits, wal_level, wal_log_hints }
            }
        }
    }
}

impl Event<'_> {
    /// The primary's clock when the record was written. That of an online checkpoint is older, and is not given.
    #[inline]
    pub fn time(&self) -> Option<Time> {
        match *self {
            Self::End { time, .. }
            | Self::Checkpoint { time, shutdown: true, .. }
            | Self::EndOfRecovery { time }
            | Self::RestorePoint { time } => Some(time),
            _ => None,
        }
    }
}

/// How many bytes of main data are read at most, for a record of this kind.
pub fn wanted(kind: RecordKind) -> usize {
    match kind.rmgr {
        TRANSACTION => LONGEST_LIST_BYTES,
        XLOG | STORAGE | DATABASE => EVENT_BYTES,
        HEAP | HEAP2 => HEAP_FLAGS_BYTES,
        _ => 0,
    }
}

/// Sets [`Block::clears_visible`] by a heap record's flags.
#[inline]
pub fn mark_cleared(kind: RecordKind, main: &[u8], blocks: &mut [Block]) {
    let flag = |offset: usize, bit: u8| main.get(offset).is_some_and(|flags| flags & bit != 0);
    let [first, others @ ..] = blocks else { return };
    first.clears_visible = match (kind.rmgr, kind.info & OPERATION) {
        (HEAP, heap::INSERT) => flag(2, 1),
        (HEAP2, heap2::MULTI_INSERT) => flag(0, 1),
        (HEAP, heap::DELETE | heap::LOCK) | (HEAP2, heap2::LOCK_UPDATED) => flag(7, 1),
        (HEAP, heap::UPDATE | heap::HOT_UPDATE) => match others.first_mut() {
            Some(old) if old.block.fork == Fork::MAIN => {
                old.clears_visible = flag(7, 1);
                flag(7, 2)
            }
            _ => flag(7, 1 | 2),
        },
        _ => false,
    };
}

/// Holds the lists of the latest event.
#[derive(Default)]
pub struct Lists {
    subtransactions: Vec<u32>,
    dropped: Vec<Relation>,
}

impl Lists {
    /// `None` for most kinds of record, and for main data that is too short.
    pub fn event(&mut self, kind: RecordKind, xid: u32, main: &[u8], version: &Version) -> Option<Event<'_>> {
        let mut rest = Fields(main);
        Some(match (kind.rmgr, kind.info) {
            (TRANSACTION, _) => return self.transaction(kind.info, xid, rest, version),
            (XLOG, 0x00 | 0x10) => {
                let seconds = Fields(main.get(main.len().checked_sub(CHECKPOINT_TIME_FROM_END)?..)?).u64()?;
                let (time, full_page_writes) = (Time(seconds.checked_mul(SECOND)?), *main.get(16)? != 0);
                Event::Checkpoint { redo: Lsn(rest.u64()?), time, shutdown: kind.info == 0, full_page_writes }
            }
            (XLOG, 0x50) => Event::BackupEnd { start: Lsn(rest.u64()?) },
            (XLOG, 0x60) => Event::Parameters {
                limits: [rest.u32()?, rest.u32()?, rest.u32()?, rest.u32()?, rest.u32()?],
                wal_level: rest.u32()?,
                wal_log_hints: rest.u8()? != 0,
            },
            (XLOG, 0x70) => Event::RestorePoint { time: timestamp(&mut rest)? },
            (XLOG, 0x90) => Event::EndOfRecovery { time: timestamp(&mut rest)? },
            (STORAGE, 0x10) => {
                Event::Create { relation: rest.relation()?, fork: Fork(rest.u32()?.try_into().ok()?) }
            }
            (STORAGE, 0x20) => {
                let (blocks, relation, forks) = (rest.u32()?, rest.relation()?, rest.u32()?);
                Event::Truncate { relation, blocks: (forks & 1 != 0).then_some(blocks) }
            }
            (DATABASE, 0x00) => Event::CopyDatabase { database: rest.u32()? },
            (DATABASE, 0x20) => Event::DropDatabase { database: rest.u32()? },
            _ => return None,
        })
    }

    fn transaction(&mut self, info: u8, xid: u32, mut rest: Fields, version: &Version) -> Option<Event<'_>> {
        let committed = match info & OPERATION {
            0x00 | 0x30 => true,
            0x20 | 0x40 => false,
            0x50 => {
                let top_xid = rest.u32()?;
                list(&mut self.subtransactions, &mut rest, true, Fields::u32);
                return Some(Event::Assignment { top_xid, subtransactions: &self.subtransactions });
            }
            _ => return None,
        };
        let time = timestamp(&mut rest)?;
        let parts = if info & XACT_HAS_INFO != 0 { rest.u32()? } else { 0 };
        let has = |part: u32| parts & part != 0;
        rest.skip(if has(XINFO_DATABASE) { 8 } else { 0 })?;
        list(&mut self.subtransactions, &mut rest, has(XINFO_SUBTRANSACTIONS), Fields::u32);
        list(&mut self.dropped, &mut rest, has(XINFO_RELATIONS), Fields::relation);
        let mut prepared = || {
            let between = [
                (XINFO_DROPPED_STATS, version.wal.stats_item_bytes),
                (XINFO_INVALIDATIONS, INVALIDATION_BYTES),
            ];
            for (_, bytes) in between.into_iter().filter(|&(part, _)| has(part)) {
                let count = rest.u32()?;
                rest.skip(count as usize * bytes)?;
            }
            rest.u32()
        };
        let xid = if has(XINFO_TWO_PHASE) { prepared().unwrap_or(xid) } else { xid };
        Some(Event::End {
            xid,
            committed,
            time,
            subtransactions: &self.subtransactions,
            dropped: &self.dropped,
        })
    }
}

/// Replaces `items` with a counted list, as far as it is there.
fn list<'a, T>(
    items: &mut Vec<T>,
    rest: &mut Fields<'a>,
    present: bool,
    item: fn(&mut Fields<'a>) -> Option<T>,
) {
    items.clear();
    if present && let Some(count) = rest.u32() {
        items.extend((0..count).map_while(|_| item(rest)));
    }
}

fn timestamp(rest: &mut Fields) -> Option<Time> {
    Some(Time(rest.u64()?.wrapping_add(POSTGRES_EPOCH).saturating_mul(1000)))
}
