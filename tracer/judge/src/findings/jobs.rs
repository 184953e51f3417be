//! What the primary's jobs cost the standby, and the disk that would have kept up with them.

use serde::Serialize;

use crate::jobs::{Job, Subject};

/// It has the fields of a job in an assessment, and those that only a trace can measure.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobFigures {
    #[serde(skip)]
    pub job: Job,
    pub xid: Option<u32>,
    pub transactions: u64,
    #[serde(flatten)]
    pub subject: Subject,
    pub aborted: bool,
    pub start_lsn: String,
    pub end_lsn: String,
    pub began_after: Option<String>,
    pub ended: Option<String>,
    pub wal_bytes: u64,
    pub replay_seconds: Option<f64>,
    pub disk_reads: Option<u64>,
    /// The same, if prefetch was on throughout.
    pub reads_with_prefetch: Option<u64>,
    /// An estimate while prefetch was on.
    pub reads_without_prefetch: Option<u64>,
    pub wasted_reads: Option<u64>,
}

/// Replay's reads of relations, for each second that the primary took to write the WAL.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Iops {
    /// The cgroup's.
    pub limit: Option<u64>,
    /// In the primary's busiest minute, or if the WAL spans less, in all of it but its quiet ends.
    pub peak_with_prefetch: Option<f64>,
    pub peak_without_prefetch: Option<f64>,
    pub peak_start: Option<String>,
    pub peak_seconds: Option<f64>,
    pub mean_with_prefetch: Option<f64>,
    pub mean_without_prefetch: Option<f64>,
    /// Whether they may be too low: prefetch was off for a part of the WAL, or some reads have no time.
    pub at_least: Option<bool>,
}

/// What the replayed WAL is made of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    pub bytes: u64,
    pub references: u64,
    pub transactions: u64,
}
