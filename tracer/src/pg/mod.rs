//! What differs between PostgreSQL's major versions. `versions` has one row for each.

pub mod catalog;
pub mod command_line;
pub mod phrases;
#[cfg(test)]
mod tests;
mod versions;
pub mod wait_event;

pub use versions::VERSIONS;

/// The first major version with `recovery_prefetch`. The block headers in its WAL differ from those before.
pub const PREFETCH_SINCE: u32 = 15;
/// The first with `debug_io_direct`.
pub const DIRECT_IO_SINCE: u32 = 16;

/// One major version. Offsets are in bytes, on a 64-bit machine.
#[derive(Clone, Copy)]
pub struct Version {
    pub major: u32,
    pub wal: Wal,
    pub buffers: Buffers,
    pub control: Control,
    pub memory: Memory,
    pub catalog: catalog::Layout,
    /// A line for each: `wait_event_info` in hex, the class and the event. A test writes these files.
    wait_events: &'static str,
}

#[derive(Clone, Copy)]
pub struct Wal {
    /// `XLOG_PAGE_MAGIC`.
    pub magic: u16,
    /// `XLP_FIRST_IS_OVERWRITE_CONTRECORD`.
    pub overwrite_flag: u16,
    /// The record types of Heap2, by the high nibble of the info. `-` is no type. No other resource manager has
    /// yet given a number a new meaning.
    pub heap2: &'static str,
    /// The size of `xl_xact_stats_item`.
    pub stats_item_bytes: usize,
}

/// How shared buffers are replaced.
#[derive(Clone, Copy)]
pub struct Buffers {
    /// Whether `ReadRecentBuffer` raises the usage count of a buffer that the prefetcher found.
    pub counts_found: bool,
    /// Whether there is a `StrategyFreeBuffer`, which lists a dropped buffer to be used first.
    pub lists_free: bool,
}

/// Of `ControlFileData`.
#[derive(Clone, Copy)]
pub struct Control {
    /// How far `xlog_blcksz` lies behind `floatFormat`. `xlog_seg_size` follows it.
    pub wal_sizes: usize,
}

/// Of the server's variables and shared memory.
#[derive(Clone, Copy)]
pub struct Memory {
    /// `B_STARTUP`.
    pub startup_type: u32,
    /// The offset of `pid` in `WalRcvData`. The state follows it.
    pub walreceiver_pid: u64,
    /// `WALRCV_STREAMING`. Where there is no state for connecting, a walreceiver enters this one first.
    pub walreceiver_streaming: u32,
    /// The offset of `flushedUpto` in `WalRcvData`,
    pub flushed: u64,
    /// of `lastMsgReceiptTime`,
    pub message_receipt: u64,
    /// and of `latestWalEnd`.
    pub primary_wal_end: u64,
    pub recovery: Recovery,
    /// The offset of `recoveryWakeupLatch` in that structure,
    pub latch: u64,
    /// of `lastReplayedEndRecPtr`, which its timeline follows,
    pub replayed: u64,
    /// and of `recoveryLastXTime`.
    pub last_commit: u64,
    /// The offset of `xmin` in `PGPROC`,
    pub xmin: u64,
    /// and of `lxid`.
    pub local_xid: u64,
}

/// The way to the structure with the state of recovery.
#[derive(Clone, Copy)]
pub enum Recovery {
    /// Only the index of shared memory leads to it, under this name.
    Indexed(&'static str),
    /// `XLogRecoveryCtl` points to it.
    Exported,
}

impl Version {
    pub fn of(major: u32) -> Option<&'static Self> {
        VERSIONS.iter().find(|version| version.major == major)
    }

    /// The version whose pages of WAL begin with `magic`.
    #[inline]
    pub fn of_magic(magic: u16) -> Option<&'static Self> {
        VERSIONS.iter().find(|version| version.wal.magic == magic)
    }
}
