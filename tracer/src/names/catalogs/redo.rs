//! Repeats on a page's rows what a WAL record did to them.
//!
//! Only what can change a name is repeated. A row that is pruned stays, and is dead by its transactions.

use std::borrow::Cow;

use evidence::Lsn;
use pg::wal::kinds::{HEAP, HEAP2, OPERATION, heap as kind, heap2};
use pg::wal::{Block, Record};

use super::heap::{self, ROW_HEADER_BYTES, Rows};
use super::versions::{XMAX_BITS, XMAX_INVALID, XMAX_IS_MULTI};
use super::{half_word, image, word};

/// In a record's info: the page starts out empty.
const INIT_PAGE: u8 = 0x80;
/// In an update's flags: the new version begins, or ends, with bytes of the old one.
const PREFIX_FROM_OLD: u8 = 0x20;
const SUFFIX_FROM_OLD: u8 = 0x40;
/// In a record's `infobits_set`.
const ENDED_BY_MULTI: u8 = 0x01;
/// The last bytes of a row's header, which are all that a record has of it.
const LOGGED_HEADER_BYTES: usize = 5;

#[derive(Clone)]
pub(super) enum Change {
    Image(Vec<u8>),
    Clear,
    /// A new version, which shares a prefix and a suffix of these lengths with the one in the slot `old`.
    Put {
        slot: u16,
        xmin: u32,
        logged: Vec<u8>,
        old: u16,
        shared: (usize, usize),
    },
    /// A version is deleted or replaced.
    End {
        slot: u16,
        xmax: u32,
        multi: bool,
    },
}

impl Change {
    /// The memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        let held =
            if let Self::Image(bytes) | Self::Put { logged: bytes, .. } = self { bytes.len() } else { 0 };
        size_of::<Self>() + held
    }

    fn apply<'a>(&'a self, rows: &mut Rows<'a>) -> Option<()> {
        match *self {
            Self::Image(ref page) => *rows = heap::rows(page).unwrap_or_default(),
            Self::Clear => rows.clear(),
            Self::Put { slot, xmin, ref logged, old, shared: (prefix, suffix) } => {
                rows.remove(&slot);
                let (header, data) =
                    logged.split_at_checked(usize::from(*logged.get(4)?).checked_sub(18)?)?;
                let old =
                    rows.get(&old).and_then(|old| heap::Row::parse(old)).map_or(&[][..], |old| old.data);
                let (prefix, suffix) = (old.get(..prefix)?, old.get(old.len().checked_sub(suffix)?..)?);
                let unlogged = [0; ROW_HEADER_BYTES - LOGGED_HEADER_BYTES - size_of::<u32>()];
                let mut row = [&xmin.to_le_bytes()[..], &unlogged, header, prefix, data, suffix].concat();
                set_xmax(&mut row, 0, XMAX_INVALID)?;
                rows.insert(slot, Cow::Owned(row));
            }
            Self::End { slot, xmax, multi } => {
                set_xmax(rows.get_mut(&slot)?.to_mut(), xmax, if multi { XMAX_IS_MULTI } else { 0 })?;
            }
        }
        Some(())
    }
}

fn set_xmax(row: &mut [u8], xmax: u32, bits: u16) -> Option<()> {
    let infomask = half_word(row, 20)? & !XMAX_BITS | bits;
    row[4..8].copy_from_slice(&xmax.to_le_bytes());
    row[20..22].copy_from_slice(&infomask.to_le_bytes());
    Some(())
}

/// The rows of a page from disk, after those of the changes that it lacks.
pub(super) fn rows<'a>(page: &'a [u8], changes: &'a [(Lsn, Change)]) -> Rows<'a> {
    let mut rows = heap::rows(page).unwrap_or_default();
    let has = match changes.first() {
        Some((_, Change::Image(_) | Change::Clear)) => None,
        _ => word(page, 0).zip(word(page, 4)).map(|(high, low)| Lsn(u64::from(high) << 32 | u64::from(low))),
    };
    for (_, change) in changes.iter().filter(|(lsn, _)| Some(*lsn) > has) {
        change.apply(&mut rows);
    }
    rows
}

/// What a record, whose bytes are `whole`, does to one of its blocks. `None` if it is malformed.
pub(super) fn changes(
    record: &Record,
    whole: &[u8],
    block: &Block,
    block_bytes: usize,
) -> Option<Vec<Change>> {
    let contents = block.contents(whole)?;
    if block.image_bytes > 0 {
        let page = image::page(contents.image, contents.hole, contents.image_flags, block_bytes)?;
        return Some(vec![Change::Image(page)]);
    }
    let (main, mut data) = (contents.main, contents.data);
    let is_new = record.kind.info & INIT_PAGE != 0 && block.id == 0;
    let mut changes = Vec::from_iter(is_new.then_some(Change::Clear));
    let put = |slot, logged: &[u8], old, shared| Change::Put {
        slot,
        xmin: record.xid,
        logged: logged.to_vec(),
        old,
        shared,
    };
    let end = || {
        let multi = main.get(6)? & ENDED_BY_MULTI != 0;
        Some(Change::End { slot: half_word(main, 4)?, xmax: word(main, 0)?, multi })
    };
    match (record.kind.rmgr, record.kind.info & OPERATION) {
        (HEAP, kind::INSERT) => changes.push(put(half_word(main, 0)?, data, 0, (0, 0))),
        (HEAP, kind::DELETE) => changes.push(end()?),
        (HEAP, kind::UPDATE | kind::HOT_UPDATE) => {
            // Block 1 has the old version, if that is on another page.
            if block.id == 1 || record.blocks.iter().all(|other| other.id != 1) {
                changes.push(end()?);
            }
            if block.id == 0 {
                let mut length = |flag| match main.get(7)? & flag {
                    0 => Some(0),
                    _ => half_word(data.split_off(..2)?, 0).map(usize::from),
                };
                let shared = (length(PREFIX_FROM_OLD)?, length(SUFFIX_FROM_OLD)?);
                changes.push(put(half_word(main, 12)?, data, half_word(main, 4)?, shared));
            }
        }
        (HEAP2, heap2::MULTI_INSERT) => {
            let mut at = 0;
            for index in 0..half_word(main, 2)? {
                let slot = if is_new { index + 1 } else { half_word(main, 4 + 2 * usize::from(index))? };
                let end = at + 2 + LOGGED_HEADER_BYTES + usize::from(half_word(data, at)?);
                changes.push(put(slot, data.get(at + 2..end)?, 0, (0, 0)));
                at = end.next_multiple_of(2);
            }
        }
        _ => return Some(Vec::new()),
    }
    Some(changes)
}
