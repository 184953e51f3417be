//! The rows. Each says what has changed since the one before.

use super::catalog::{Layout, Slru};
use super::{Buffers, Control, Memory, Recovery, Version, Wal};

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
        message_receipt: 80,
        primary_wal_end: 88,
        recovery: Recovery::Indexed("XLOG Ctl"),
        latch: 340,
        replayed: 464,
        last_commit: 496,
        xmin: 56,
        local_xid: 60,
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
        replayed: 32,
        last_commit: 64,
        ..V14.memory
    },
    catalog: Layout { dattablespace: 92, ..V14.catalog },
    wait_events: include_str!("waits/15.txt"),
    ..V14
};

const V16: Version = Version {
    major: 16,
    wal: Wal { magic: 0xD113, ..V15.wal },
    memory: Memory { startup_type: 10, ..V15.memory },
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
    memory: Memory { startup_type: 11, local_xid: 72, ..V16.memory },
    catalog: Layout { outcomes: Slru { name: "transaction", slots: 0, number_bytes: 8 }, ..V16.catalog },
    wait_events: include_str!("waits/17.txt"),
    ..V16
};

const V18: Version = Version {
    major: 18,
    wal: Wal { magic: 0xD118, stats_item_bytes: 16, ..V17.wal },
    memory: Memory { startup_type: 13, walreceiver_pid: 4, ..V17.memory },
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
    memory: Memory {
        walreceiver_streaming: 3,
        xmin: 64,
        local_xid: 56,
        recovery: Recovery::Exported,
        ..V18.memory
    },
    catalog: Layout { data_checksum_version: 264, ..V18.catalog },
    wait_events: include_str!("waits/19.txt"),
};
