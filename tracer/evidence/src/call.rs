//! The frequent observations: system calls and the WAL's block references.

use crate::{Object, ReferenceFlags};
use serde::{Deserialize, Serialize};

use crate::{BlockId, Lsn, RecordKind, Syscall, Time, WaitEvent};

/// What a system call does to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// `fadvise64` with `POSIX_FADV_WILLNEED`.
    Prefetch,
    /// `pread64`, `preadv` or `preadv2`.
    Read,
    /// `pwrite64`, `pwritev` or `pwritev2`.
    Write,
    /// `fsync`, `fdatasync`, `sync_file_range` or `syncfs`.
    Sync,
    /// Any other call.
    Other,
}

impl Operation {
    /// What a call does, given that a `fadvise64` advises `WILLNEED`.
    pub fn of(syscall: Syscall) -> Self {
        match syscall.name() {
            "fadvise64" => Self::Prefetch,
            "pread64" | "preadv" | "preadv2" => Self::Read,
            "pwrite64" | "pwritev" | "pwritev2" => Self::Write,
            "fsync" | "fdatasync" | "sync_file_range" | "syncfs" => Self::Sync,
            _ => Self::Other,
        }
    }
}

/// One finished system call of the startup process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub start: Time,
    /// 0 where the source has no durations: see [`crate::Start::timed`].
    pub nanos: u64,
    pub syscall: Syscall,
    pub operation: Operation,
    /// Always [`Object::Other`] for [`Operation::Other`].
    pub object: Object,
    /// The negated `errno` of a failure. Otherwise the bytes read or written, and 0 for other operations.
    pub result: i32,
    /// The bytes that a prefetch or a read asked of storage, where that can be seen.
    pub disk_bytes: Option<u32>,
    /// In how many more pieces than one a read was seen to ask for them.
    pub splits: u8,
    /// What PostgreSQL said it was waiting for.
    pub wait_event: WaitEvent,
}

impl Call {
    pub fn end(&self) -> Time {
        self.start.plus(self.nanos)
    }
}

/// One finished write or sync of the walreceiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiverCall {
    pub start: Time,
    pub nanos: u64,
    /// A sync; otherwise a write.
    pub sync: bool,
}

/// One block reference of a WAL record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    /// Where the record starts.
    pub record: Lsn,
    /// Where the page that holds the record's last byte starts.
    pub last_page: Lsn,
    pub kind: RecordKind,
    pub block: BlockId,
    pub flags: ReferenceFlags,
}
