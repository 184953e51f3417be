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
    /// Whether `recovery_end_command` is set.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_end_command: bool,
    /// Whether `fsync` is known to be on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub syncs: bool,
    /// Where recovery is set to end. A standby's has no end.
    pub target: Option<RecoveryTarget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conninfo: Option<Conninfo>,
    /// In blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_buffers: Option<u32>,
    /// Those that are below the primary's, or will be after a restart or once the WAL that waits is replayed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub low_settings: Vec<crate::LowSetting>,
}

/// The parts of `primary_conninfo` that are no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conninfo {
    pub host: Option<String>,
    pub port: Option<u16>,
    pub application_name: Option<String>,
}

impl Conninfo {
    /// `db1:5432`
    pub fn address(&self) -> Option<String> {
        Some(format!("{}:{}", self.host.as_ref()?, self.port.unwrap_or(5432)))
    }
}

/// A program that runs the server, and writes its settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manager {
    pub kind: ManagerKind,
    /// What it calls the cluster, and this server.
    pub cluster: Option<String>,
    pub name: Option<String>,
    /// Patroni's file of settings, or the namespace in Kubernetes.
    pub place: Option<String>,
    /// The settings that this server has for itself, whatever is set for the cluster. Only those that advice may name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub local_settings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ManagerKind {
    Patroni,
    CloudNativePg,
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
