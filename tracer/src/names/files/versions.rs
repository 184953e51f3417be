//! Decides what a row says, from those of its versions that are on disk.
//!
//! The server writes each page when it sees fit, `pg_xact` included. So a transaction with no outcome on disk may
//! have committed, and the version that it made may be missing.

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

/// Whether a transaction committed. `None` if it is running, or its outcome is not on disk, or no longer.
fn committed(xid: u32, files: &mut impl Files, block_bytes: u32) -> Option<bool> {
    // The invalid, the bootstrap and the frozen id.
    if xid < 3 {
        return Some(xid != 0);
    }
    let (index, segment_bytes) = (xid / TRANSACTIONS_IN_A_BYTE, block_bytes * PAGES_IN_A_SEGMENT);
    let (path, mut byte) = (format!("pg_xact/{:04X}", index / segment_bytes), [0]);
    files.read(&path, (index % segment_bytes).into(), &mut byte).ok()?;
    match byte[0] >> (xid % TRANSACTIONS_IN_A_BYTE * 2) & 3 {
        1 => Some(true),
        2 => Some(false),
        // 3 is a subtransaction whose parent has yet to commit.
        _ => None,
    }
}

/// What is known of a version that may be alive.
#[derive(Clone, Copy)]
pub struct Standing {
    /// The transaction that made it committed.
    committed: bool,
    /// No transaction that could commit has replaced or deleted it.
    last: bool,
}

impl Standing {
    /// `None` for a version that is certainly dead.
    pub fn of(row: &Row<'_>, files: &mut impl Files, block_bytes: u32) -> Option<Self> {
        let has = |bits| row.infomask & bits != 0;
        let only_locked = has(XMAX_LOCK_ONLY)
            || row.infomask & (XMAX_IS_MULTI | XMAX_EXCL_LOCK | XMAX_KEYSHR_LOCK) == XMAX_EXCL_LOCK;
        let deleted = if has(XMAX_INVALID) || only_locked {
            Some(false)
        } else if has(XMAX_IS_MULTI) {
            None
        } else if has(XMAX_COMMITTED) {
            Some(true)
        } else {
            committed(row.xmax, files, block_bytes)
        };
        if deleted == Some(true) {
            return None;
        }
        let made = if has(XMIN_COMMITTED | XMIN_INVALID) {
            Some(has(XMIN_COMMITTED))
        } else {
            committed(row.xmin, files, block_bytes)
        };
        (made != Some(false)).then_some(Self { committed: made.is_some(), last: deleted.is_some() })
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
    }

    /// What the row says whichever way the open transactions end.
    pub fn decided(self) -> Option<T> {
        self.value.filter(|_| self.standing.committed && self.standing.last)
    }
}
