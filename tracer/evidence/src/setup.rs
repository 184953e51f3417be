//! The settings that decide where WAL comes from, and where recovery ends.

use serde::{Deserialize, Serialize};

use crate::{Lsn, Time};

/// The settings that decide where WAL comes from, and when replay may apply it. Times are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// Whether `primary_conninfo` is set.
    pub has_primary: Option<bool>,
    pub primary_slot_name: Option<String>,
    pub wal_receiver_timeout: Option<u32>,
    pub wal_retrieve_retry_interval: Option<u32>,
    pub recovery_min_apply_delay: Option<u32>,
    /// -1 waits for ever.
    pub max_standby_streaming_delay: Option<i32>,
    pub max_standby_archive_delay: Option<i32>,
    /// Whether `recovery_target_timeline` is anything but `latest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_timeline: Option<bool>,
    /// Where recovery is set to end. A standby's has no end.
    pub target: Option<RecoveryTarget>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecoveryTarget {
    /// No target is set, and the server is no standby.
    EndOfWal,
    Immediate,
    Lsn(Lsn),
    Time(Time),
    Xid(u32),
    Name(String),
}
