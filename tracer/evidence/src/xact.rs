//! What the WAL says of transactions, between its block references.

use crate::{Lsn, Time};

/// It comes before the references of the record that starts at `lsn`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Xact {
    pub lsn: Lsn,
    /// 0 for work outside a transaction.
    pub xid: u32,
    pub what: XactEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XactEvent {
    /// It wrote this record, and those up to the next [`Xact`].
    Writes,
    /// It has this subtransaction.
    Owns(u32),
    /// The record takes up `bytes`. `time` is the primary's, in whole microseconds. `drops` says that a file goes.
    Ends { bytes: u32, committed: bool, drops: bool, time: Time },
    /// The primary listed its running transactions, as it does every 15 seconds while it writes.
    Listed,
}
