//! The numbers of the resource managers and of the record types that are told apart.

use crate::RecordKind;

pub const XLOG: u8 = 0;
pub const TRANSACTION: u8 = 1;
pub const STORAGE: u8 = 2;
pub const DATABASE: u8 = 4;
pub const RELMAP: u8 = 7;
pub const STANDBY: u8 = 8;
pub const HEAP2: u8 = 9;
pub const HEAP: u8 = 10;
pub const BTREE: u8 = 11;
pub const HASH: u8 = 12;
pub const GIN: u8 = 13;
pub const GIST: u8 = 14;
pub const SEQUENCE: u8 = 15;
pub const SPGIST: u8 = 16;
pub const BRIN: u8 = 17;
pub const GENERIC: u8 = 20;

/// The part of the info that is the type, for Transaction, Heap, Heap2 and BRIN.
pub const OPERATION: u8 = 0x70;

pub const FPI_FOR_HINT: RecordKind = RecordKind { rmgr: XLOG, info: 0xA0 };
pub const FPI: RecordKind = RecordKind { rmgr: XLOG, info: 0xB0 };
pub const RUNNING_XACTS: RecordKind = RecordKind { rmgr: STANDBY, info: 0x10 };

/// The types of Heap.
pub mod heap {
    pub const INSERT: u8 = 0x00;
    pub const DELETE: u8 = 0x10;
    pub const UPDATE: u8 = 0x20;
    pub const HOT_UPDATE: u8 = 0x40;
    pub const LOCK: u8 = 0x60;
}

/// The types of Heap2.
pub mod heap2 {
    /// Before 17 VACUUM writes it too, and not only a query that passes by.
    pub const PRUNE: u8 = 0x10;
    /// This one and the next have other names from 17 on, and are still VACUUM's alone.
    pub const VACUUM: u8 = 0x20;
    pub const FREEZE_PAGE: u8 = 0x30;
    pub const VISIBLE: u8 = 0x40;
    pub const MULTI_INSERT: u8 = 0x50;
    pub const LOCK_UPDATED: u8 = 0x60;
}
