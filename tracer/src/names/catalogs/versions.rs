//! Decides what a row says, from its versions.
//!
//! The pages are not read at one instant, and a damaged one is passed over. So a transaction with no outcome may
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
pub(super) const XMAX_INVALID: u16 = 0x0800;
pub(super) const XMAX_IS_MULTI: u16 = 0x1000;
pub(super) const XMAX_BITS: u16 =
    XMAX_KEYSHR_LOCK | XMAX_EXCL_LOCK | XMAX_LOCK_ONLY | XMAX_COMMITTED | XMAX_INVALID | XMAX_IS_MULTI;

const TRANSACTIONS_IN_A_BYTE: u32 = 4;
const PAGES_IN_A_SEGMENT: u32 = 32;
/// Bounds the reads of `pg_xact` in one reading, and their memory: 32 MiB with pages of the usual size.
const MOST_PAGES: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Committed,
    Aborted,
    /// It is running, or a crash has ended it.
    Open,
    /// It cannot be looked up, and may have ended long ago.
    Unknown,
}

/// The pages of `pg_xact` that one reading has needed.
pub(super) struct Transactions {
    block_bytes: u32,
    /// `None` where the file cannot be read.
    pages: BTreeMap<u32, Option<Vec<u8>>>,
    /// Those that are newer than their files.
    recent: BTreeMap<u32, Vec<u8>>,
}

/// Where `pg_xact` has a transaction's two bits: the page, the byte in it, and the shift.
fn place(xid: u32, block_bytes: u32) -> (u32, usize, u32) {
    let index = xid / TRANSACTIONS_IN_A_BYTE;
    (index / block_bytes, (index % block_bytes) as usize, xid % TRANSACTIONS_IN_A_BYTE * 2)
}

pub(super) fn set_outcome(pages: &mut BTreeMap<u32, Vec<u8>>, xid: u32, committed: bool, block_bytes: u32) {
    let (number, byte, shift) = place(xid, block_bytes);
    pages.entry(number).or_insert_with(|| vec![0; block_bytes as usize])[byte] |=
        (2 - u8::from(committed)) << shift;
}

impl Transactions {
    pub(super) fn new(block_bytes: u32) -> Self {
        Self { block_bytes, pages: BTreeMap::new(), recent: BTreeMap::new() }
    }

    pub(super) fn start_over(&mut self, recent: BTreeMap<u32, Vec<u8>>) {
        (self.pages, self.recent) = (BTreeMap::new(), recent);
    }

    fn outcome(&mut self, xid: u32, files: &mut impl Files) -> Outcome {
        // The invalid, the bootstrap and the frozen id.
        if xid < 3 {
            return if xid == 0 { Outcome::Aborted } else { Outcome::Committed };
        }
        let block_bytes = self.block_bytes;
        let (number, byte, shift) = place(xid, block_bytes);
        let outcome = |page: &Vec<u8>| match page[byte] >> shift & 3 {
            1 => Outcome::Committed,
            2 => Outcome::Aborted,
            // 3 is a subtransaction whose parent has yet to commit.
            _ => Outcome::Open,
        };
        let recent = self.recent.get(&number).map(outcome);
        if let Some(ended @ (Outcome::Committed | Outcome::Aborted)) = recent {
            return ended;
        }
        if self.pages.len() >= MOST_PAGES && !self.pages.contains_key(&number) {
            return Outcome::Unknown;
        }
        let page = self.pages.entry(number).or_insert_with(|| {
            let path = format!("pg_xact/{:04X}", number / PAGES_IN_A_SEGMENT);
            let mut page = vec![0; block_bytes as usize];
            files.read(&path, (number % PAGES_IN_A_SEGMENT * block_bytes).into(), &mut page).ok()?;
            Some(page)
        });
        page.as_ref().map(outcome).or(recent).unwrap_or(Outcome::Unknown)
    }
}

/// What is known of a version that may be alive.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    /// The transaction that made it committed.
    committed: bool,
    /// No transaction that could commit has replaced or deleted it.
    last: bool,
    /// It is alive, or only an open transaction leaves that in doubt.
    current: bool,
}

impl Standing {
    /// `None` for a version that is certainly dead.
    pub(super) fn of(row: &Row<'_>, transactions: &mut Transactions, files: &mut impl Files) -> Option<Self> {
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
pub(super) struct Versions<T> {
    /// What all of them say, if they agree.
    value: Option<T>,
    /// The best of any.
    standing: Standing,
}

impl<T: PartialEq> Versions<T> {
    pub(super) fn new(value: T, standing: Standing) -> Self {
        Self { value: Some(value), standing }
    }

    pub(super) fn add(&mut self, value: &T, standing: Standing) {
        self.value.take_if(|agreed| agreed != value);
        self.standing.committed |= standing.committed;
        self.standing.last |= standing.last;
        self.standing.current |= standing.current;
    }

    /// What the row says if it is there at all. A file belongs to its relation while that is created or dropped.
    /// A version that may have died long ago does not count, since its file's number may have been used again.
    pub(super) fn agreed(self) -> Option<T> {
        if self.standing.current { self.value } else { self.decided() }
    }

    /// What the row says whichever way the open transactions end.
    pub(super) fn decided(self) -> Option<T> {
        self.value.filter(|_| self.standing.committed && self.standing.last)
    }
}
