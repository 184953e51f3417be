//! The column of transactions. They are not in `order`, so that a release which does not know them reads the rest.

use super::column::{put, put_step, take, take_step};
use crate::{Lsn, Time, Xact, XactEvent};

const WRITES: u8 = 0;
const OWNS: u8 = 1;
const LISTED: u8 = 2;
const ENDS: u8 = 4;
const COMMITTED: u8 = 1;
const DROPS: u8 = 2;

/// What the next entry is counted from. All are 0 at the start of a chunk.
#[derive(Default)]
pub(super) struct Cursor {
    /// How many observations of `order` came before the last entry.
    place: u64,
    lsn: u64,
    xid: u64,
    micros: u64,
}

impl Cursor {
    /// `place` is how many observations `order` has by now.
    pub(super) fn put(&mut self, column: &mut Vec<u8>, place: u64, xact: &Xact) {
        put(column, place - std::mem::replace(&mut self.place, place));
        column.push(match xact.what {
            XactEvent::Writes => WRITES,
            XactEvent::Owns(_) => OWNS,
            XactEvent::Listed => LISTED,
            XactEvent::Ends { committed, drops, .. } => {
                ENDS | if committed { COMMITTED } else { 0 } | if drops { DROPS } else { 0 }
            }
        });
        put_step(column, &mut self.lsn, xact.lsn.0);
        // Work outside a transaction would otherwise cost two long steps.
        match xact.xid {
            0 => column.push(0),
            xid => {
                let step = xid.wrapping_sub(std::mem::replace(&mut self.xid, xid.into()) as u32) as i32;
                put(column, u64::from((step << 1 ^ step >> 31) as u32) + 1);
            }
        }
        match xact.what {
            XactEvent::Owns(child) => put(column, child.wrapping_sub(xact.xid).into()),
            XactEvent::Ends { bytes, time, .. } => {
                put(column, bytes.into());
                put_step(column, &mut self.micros, time.0 / 1000);
            }
            XactEvent::Writes | XactEvent::Listed => {}
        }
    }

    /// The next entry, and how many observations of `order` come before it.
    pub(super) fn take(&mut self, column: &mut &[u8]) -> Option<(u64, Xact)> {
        self.place = self.place.checked_add(take(column)?)?;
        let tag = *column.split_off_first()?;
        self.lsn = take_step(column, self.lsn)?;
        let xid = take(column)?.checked_sub(1).map_or(0, |zigzag| {
            self.xid = self.xid.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg());
            self.xid as u32
        });
        let what = match tag {
            WRITES => XactEvent::Writes,
            OWNS => XactEvent::Owns(xid.wrapping_add(take(column)? as u32)),
            LISTED => XactEvent::Listed,
            _ if tag & !(COMMITTED | DROPS) == ENDS => {
                let bytes = take(column)? as u32;
                self.micros = take_step(column, self.micros)?;
                let time = Time(self.micros.saturating_mul(1000));
                XactEvent::Ends { bytes, committed: tag & COMMITTED != 0, drops: tag & DROPS != 0, time }
            }
            _ => return None,
        };
        Some((self.place, Xact { lsn: Lsn(self.lsn), xid, what }))
    }
}
