//! What differs between major versions: one row for each, which says what has changed since the one before.

use crate::catalog::{Layout, Slru};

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
    pub sessions: Sessions,
    pub catalog: Layout,
    /// A line for each: `wait_event_info` in hex, the class and the event. A test writes these files.
    pub(crate) wait_events: &'static str,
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
    /// and of `lastMsgSendTime`, which `lastMsgReceiptTime` and `latestWalEnd` follow.
    pub message: u64,
    pub recovery: Recovery,
    /// The offset of `recoveryWakeupLatch` in that structure,
    pub latch: u64,
    /// `SharedPromoteIsTriggered` there, where minor releases have not moved it.
    pub promoting: Option<u64>,
    /// of `lastReplayedEndRecPtr`, which its timeline follows,
    pub replayed: u64,
    /// and of `recoveryLastXTime`.
    pub last_commit: u64,
}

/// Of what a session is, and what it holds.
#[derive(Clone, Copy)]
pub struct Sessions {
    /// The offset of `pid` in `PGPROC`,
    pub pid: u64,
    /// of `xmin`,
    pub xmin: u64,
    /// of `lxid`,
    pub local_xid: u64,
    /// of `waitLock`,
    pub awaited_lock: u64,
    /// of `myProcLocks`,
    pub locks: u64,
    /// and of `fpLockBits`.
    pub fast_locks: u64,
    /// The offset of `startupBufferPinWaitBufId` in `PROC_HDR`.
    pub awaited_buffer: u64,
    /// The offset of `user_name` in `Port`.
    pub user: u64,
    /// The `ResourceOwnerDesc` of a buffer pin. Without one, a resource owner has an array only for its pins.
    pub pin_kind: Option<&'static str>,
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

/// Oldest first.
pub static VERSIONS: &[Version] = &[V14, V15, V16, V17, V18, V19];

const V14: Version = Version {
    major: 14,
    wal: Wal {
        magic: 0xD10D,
        overwrite_flag: 0x8,
        heap2: "REWRITE PRUNE VACUUM FREEZE_PAGE VISIBLE MULTI_INSERT LOCK_UPDATED NEW_CID",
        stats_item_bytes: 12,
    },
    buffers: Buffers { counts_found: false, lists_free: true },
    control: Control { wal_sizes: 16 },
    memory: Memory {
        startup_type: 7,
        walreceiver_pid: 0,
        walreceiver_streaming: 2,
        flushed: 48,
        message: 72,
        recovery: Recovery::Indexed("XLOG Ctl"),
        latch: 340,
        promoting: None,
        replayed: 464,
        last_commit: 496,
    },
    sessions: Sessions {
        pid: 64,
        xmin: 56,
        local_xid: 60,
        awaited_lock: 112,
        locks: 184,
        fast_locks: 760,
        awaited_buffer: 116,
        user: 336,
        pin_kind: None,
    },
    catalog: Layout {
        map_slots: 62,
        relpersistence: 114,
        relrewrite: 128,
        dattablespace: 224,
        data_checksum_version: 252,
        outcomes: Slru { name: "Xact", slots: 8, number_bytes: 4 },
    },
    wait_events: include_str!("waits/14.txt"),
};

const V15: Version = Version {
    major: 15,
    wal: Wal { magic: 0xD110, ..V14.wal },
    memory: Memory {
        recovery: Recovery::Indexed("XLOG Recovery Ctl"),
        latch: 4,
        promoting: Some(1),
        replayed: 32,
        last_commit: 64,
        ..V14.memory
    },
    sessions: Sessions { awaited_buffer: 100, ..V14.sessions },
    catalog: Layout { dattablespace: 92, ..V14.catalog },
    wait_events: include_str!("waits/15.txt"),
    ..V14
};

const V16: Version = Version {
    major: 16,
    wal: Wal { magic: 0xD113, ..V15.wal },
    memory: Memory { startup_type: 10, ..V15.memory },
    sessions: Sessions { awaited_buffer: 132, ..V15.sessions },
    catalog: Layout { map_slots: 64, ..V15.catalog },
    wait_events: include_str!("waits/16.txt"),
    ..V15
};

const V17: Version = Version {
    major: 17,
    wal: Wal {
        magic: 0xD116,
        heap2: "REWRITE PRUNE_ON_ACCESS PRUNE_VACUUM_SCAN PRUNE_VACUUM_CLEANUP VISIBLE MULTI_INSERT \
                LOCK_UPDATED NEW_CID",
        ..V16.wal
    },
    memory: Memory { startup_type: 11, ..V16.memory },
    sessions: Sessions {
        pid: 60,
        local_xid: 72,
        fast_locks: 768,
        user: 328,
        pin_kind: Some("buffer_pin_resowner_desc"),
        ..V16.sessions
    },
    catalog: Layout { outcomes: Slru { name: "transaction", slots: 0, number_bytes: 8 }, ..V16.catalog },
    wait_events: include_str!("waits/17.txt"),
    ..V16
};

const V18: Version = Version {
    major: 18,
    wal: Wal { magic: 0xD118, stats_item_bytes: 16, ..V17.wal },
    memory: Memory { startup_type: 13, walreceiver_pid: 4, ..V17.memory },
    sessions: Sessions { awaited_buffer: 124, user: 392, ..V17.sessions },
    catalog: Layout { relpersistence: 118, relrewrite: 132, ..V17.catalog },
    wait_events: include_str!("waits/18.txt"),
    ..V17
};

/// As of its first release candidate.
const V19: Version = Version {
    major: 19,
    wal: Wal { magic: 0xD122, overwrite_flag: 0x4, ..V18.wal },
    buffers: Buffers { counts_found: true, lists_free: false },
    control: Control { wal_sizes: 20 },
    memory: Memory { walreceiver_streaming: 3, recovery: Recovery::Exported, ..V18.memory },
    sessions: Sessions {
        pid: 24,
        xmin: 64,
        local_xid: 56,
        awaited_lock: 424,
        locks: 480,
        fast_locks: 752,
        pin_kind: Some("buffer_resowner_desc"),
        ..V18.sessions
    },
    catalog: Layout { data_checksum_version: 264, ..V18.catalog },
    wait_events: include_str!("waits/19.txt"),
};
