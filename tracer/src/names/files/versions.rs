//! Decides what a row says, from those of its versions that are on disk.
//!
//! The server writes each page when it sees fit, `pg_xact` included. So a transaction with no outcome on disk may
//! have committed, and the version that it made may be missing.

use std::collections::BTreeMap;

use super::Files;
use super::heap::Row;

const XMAX_KEYSHR_LOCK: u16 = 0x0010;
const XMAX_EXCL_LOCK: u16 = 0x0040;
const XMAX_LOCK_ONLY: u16 = 0x0080;
/// Also set in a frozen row, together with the next.
const XMIN_COMMITTED: u16 = 0x0100;
const XMIN_INVALID: u16 = 0x0200;
const XMAX_COMMITTED: u16 = 0x0400;
const XMAX_INVALID: u16 = 0x0800;
const XMAX_IS_MULTI: u16 = 0x1000;

const TRANSACTIONS_IN_A_BYTE: u32 = 4;
const PAGES_IN_A_SEGMENT: u32 = 32;
/// Bounds the reads of `pg_xact` in one reading, and their memory: 32 MiB with pages of the usual size.
const MOST_PAGES: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Committed,
    Aborted,
    /// It is running, or its outcome is not on disk yet.
    Open,
    /// It cannot be looked up, and may have ended long ago.
    Unknown,
}

/// The pages of `pg_xact` that one reading has needed.
pub struct Transactions {
    block_bytes: u32,
    /// `None` where the file cannot be read.
    pages: BTreeMap<u32, Option<Vec<u8>>>,
}

impl Transactions {
    pub fn new(block_bytes: u32) -> Self {
        Self { block_bytes, pages: BTreeMap::new() }
    }

    fn outcome(&mut self, xid: u32, files: &mut impl Files) -> Outcome {
        // The invalid, the bootstrap and the frozen id.
        if xid < 3 {
            return if xid == 0 { Outcome::Aborted } else { Outcome::Committed };
        }
        let (index, block_bytes) = (xid / TRANSACTIONS_IN_A_BYTE, self.block_bytes);
        let number = index / block_bytes;
        if self.pages.len() >= MOST_PAGES && !self.pages.contains_key(&number) {
            return Outcome::Unknown;
        }
        let page = self.pages.entry(number).or_insert_with(|| {
            let path = format!("pg_xact/{:04X}", number / PAGES_IN_A_SEGMENT);
            let mut page = vec![0; block_bytes as usize];
            files.read(&path, (number % PAGES_IN_A_SEGMENT * block_bytes).into(), &mut page).ok()?;
            Some(page)
        });
        let Some(page) = page else { return Outcome::Unknown };
        match page[(index % block_bytes) as usize] >> (xid % TRANSACTIONS_IN_A_BYTE * 2) & 3 {
            1 => Outcome::Committed,
            2 => Outcome::Aborted,
            // 3 is a subtransaction whose parent has yet to commit.
            _ => Outcome::Open,
        }
    }
}

/// What is known of a version that may be alive.
#[derive(Clone, Copy)]
pub struct Standing {
    /// The transaction that made it committed.
    committed: bool,
    /// No transaction that could commit has replaced or deleted it.
    last: bool,
    /// It is alive, or only an open transaction leaves that in doubt.
    current: bool,
}

impl Standing {
    /// `None` for a version that is certainly dead.
    pub fn of(row: &Row<'_>, transactions: &mut Transactions, files: &mut impl Files) -> Option<Self> {
        let has = |bits| row.infomask & bits != 0;
        let only_locked = has(XMAX_LOCK_ONLY)
            || row.infomask & (XMAX_IS_MULTI | XMAX_EXCL_LOCK | XMAX_KEYSHR_LOCK) == XMAX_EXCL_LOCK;
        let deleted = if has(XMAX_INVALID) || only_locked {
            Outcome::Aborted
        } else if has(XMAX_IS_MULTI) {
            Outcome::Unknown
        } else if has(XMAX_COMMITTED) {
            Outcome::Committed
        } else {
            transactions.outcome(row.xmax, files)
        };
        if deleted == Outcome::Committed {
            return None;
        }
        let made = if has(XMIN_COMMITTED) {
            Outcome::Committed
        } else if has(XMIN_INVALID) {
            Outcome::Aborted
        } else {
            transactions.outcome(row.xmin, files)
        };
        (made != Outcome::Aborted).then_some(Self {
            committed: made == Outcome::Committed,
            last: deleted == Outcome::Aborted,
            current: made != Outcome::Unknown && deleted != Outcome::Unknown,
        })
    }
}

/// The versions of a row that may be alive.
pub struct Versions<T> {
    /// What all of them say, if they agree.
    value: Option<T>,
    /// The best of any.
    standing: Standing,
}

impl<T: PartialEq> Versions<T> {
    pub fn new(value: T, standing: Standing) -> Self {
        Self { value: Some(value), standing }
    }

    pub fn add(&mut self, value: &T, standing: Standing) {
        self.value.take_if(|agreed| agreed != value);
        self.standing.committed |= standing.committed;
        self.standing.last |= standing.last;
        self.standing.current |= standing.current;
    }

    /// What the row says if it is there at all. A file belongs to its relation while that is created or dropped.
    /// A version that may have died long ago does not count, since its file's number may have been used again.
    pub fn agreed(self) -> Option<T> {
        if self.standing.current { self.value } else { self.decided() }
    }

    /// What the row says whichever way the open transactions end.
    pub fn decided(self) -> Option<T> {
        self.value.filter(|_| self.standing.committed && self.standing.last)
    }
}
