//! What differs between major versions in the structures through which WAL leaves a server.

/// One major version. Offsets are in bytes, on a 64-bit machine.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The offset of the flushed position in `XLogCtlData`.
    pub flushed: u64,
    /// The size of a `WalSnd`,
    pub sender_bytes: u64,
    /// and the offset of `replyTime` in it.
    pub replied: usize,
    /// Whether the list of free `PGPROC`s leads back to its head. Otherwise it ends with a null pointer.
    pub free_list_is_ring: bool,
    /// The offset of `xid` in `PGPROC`.
    pub xid: u64,
    /// Whether a slot says why it was invalidated, which is for good. Otherwise it says where it was then.
    pub slot_has_cause: bool,
    /// Whether a slot names its consumer by the number of its `PGPROC`. Otherwise it has the pid.
    pub slot_has_number: bool,
    /// The offset of the archiver's `last_failed_wal` in `PgStat_ShmemControl`, where statistics are shared.
    pub last_failed: Option<u64>,
}

impl Layout {
    pub fn of(major: u32) -> Option<Self> {
        match major {
            14 => Some(V14),
            15 => Some(V15),
            16 | 17 => Some(V16),
            18 => Some(V18),
            19 => Some(V19),
            _ => None,
        }
    }
}

const V14: Layout = Layout {
    flushed: 288,
    sender_bytes: 96,
    replied: 88,
    free_list_is_ring: false,
    xid: 52,
    slot_has_cause: false,
    slot_has_number: false,
    last_failed: None,
};
const V15: Layout = Layout { flushed: 280, last_failed: Some(128), ..V14 };
const V16: Layout = Layout { sender_bytes: 104, free_list_is_ring: true, slot_has_cause: true, ..V15 };
const V18: Layout = Layout { sender_bytes: 96, replied: 80, ..V16 };
const V19: Layout = Layout { flushed: 272, xid: 60, slot_has_number: true, last_failed: Some(384), ..V18 };
