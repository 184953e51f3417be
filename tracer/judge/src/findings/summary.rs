//! The figures of a whole trace and of an interval. Text in them may come from a server or a log.

use std::collections::BTreeMap;

use evidence::{Clock, EndReason, Pid, Relation, Settings, Source};
use serde::Serialize;

use super::{
    Conversion, Diagnosis, Fadvise, Figures, Impact, Iops, JobFigures, Kind, ReadLimit, RelationDisk,
    ServerRole, Spell, Workload,
};

/// All that a report has besides its sentences.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    #[serde(skip)]
    pub clock: Clock,
    /// `None` if it was not seen to lag.
    pub impact: Option<Impact>,
    pub source: Source,
    pub end_reason: EndReason,
    #[serde(flatten)]
    pub figures: Figures,
    /// For a harmful prefetch, whether it holds up replay or the disk at the end, if that is known.
    pub hurts_now: Option<bool>,
    /// The calls of class `unknown` that are known to have served no read.
    pub unknown_but_redundant: u64,
    pub server: Server,
    pub settings: Settings,
    pub devices: Vec<Device>,
    pub blocked: Option<Blocked>,
    pub syscalls: Vec<SyscallTime>,
    pub wait_events: Option<Vec<WaitTime>>,
    pub latency: Latencies,
    /// The spans between changes of prefetch's settings. Empty if there was no change.
    pub phases: Vec<Phase>,
    /// Where the lag lay, over time.
    pub spells: Vec<Spell>,
    /// The costliest first.
    pub jobs: Vec<JobFigures>,
    pub iops: Iops,
    /// `None` if the source says nothing of transactions.
    #[serde(skip)]
    pub workload: Option<Workload>,
    #[serde(skip)]
    pub replayed_bytes: Option<u64>,
    /// The part of that whose calls were looked for.
    #[serde(skip)]
    pub probed_bytes: Option<u64>,
    pub record_types: Vec<RecordType>,
    /// The most costly first.
    pub relations: Vec<RelationFigures>,
    /// The sum of those that are not listed.
    pub other_relations: Option<BlockFigures>,
}

/// One stretch of a running trace. Its verdict looks back some seconds; all else is its own.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Interval {
    #[serde(flatten)]
    pub figures: Figures,
    #[serde(skip)]
    pub diagnosis: Diagnosis,
    pub devices: Vec<Device>,
    pub blocked: Option<Blocked>,
    pub wait_events: Option<Vec<WaitTime>>,
}

/// A span with the same settings throughout.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Phase {
    pub settings: Settings,
    pub backlog_bytes_at_start: Option<u64>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Server {
    pub role: ServerRole,
    /// As text, since it has more digits than JSON's readers keep.
    pub system_identifier: Option<String>,
    pub version: Option<String>,
    pub pid: Option<Pid>,
    pub data_directory: Option<String>,
    pub cluster_name: Option<String>,
    pub crash_recovery: bool,
    pub manager: Option<evidence::Manager>,
    /// The host and the port in `primary_conninfo`.
    pub upstream: Option<String>,
    pub timeline: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Device {
    pub name: Option<String>,
    pub filesystem: Option<String>,
    pub readahead_bytes: Option<u32>,
    /// For all processes.
    pub reads_per_second: Option<f64>,
    pub mean_read_bytes: Option<u64>,
    /// What the startup process asked for, which is what a limit counts.
    pub submitted_reads_per_second: Option<f64>,
    pub read_iops_limit: Option<u64>,
    pub read_bytes_limit: Option<u64>,
    /// The one of those two that replay's reads reach first.
    #[serde(skip)]
    pub tighter_limit: Option<ReadLimit>,
    pub write_iops_limit: Option<u64>,
    pub write_bytes_limit: Option<u64>,
    pub seconds_at_limit: Option<f64>,
    /// An estimate of how long the reads already submitted will take at the limit.
    pub queued_seconds: Option<f64>,
    pub plateau_reads_per_second: Option<f64>,
}

impl Device {
    /// The limit on the number of reads, unless that on their bytes is reached first.
    pub fn iops_cap(&self) -> Option<u64> {
        if let Some(ReadLimit::Reads(limit)) = self.tighter_limit { Some(limit) } else { None }
    }
}

/// A call that has not returned for a second or more, and is not a wait for WAL.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Blocked {
    pub syscall: &'static str,
    pub seconds: f64,
    pub path: Option<String>,
    pub wait_event: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SyscallTime {
    pub name: &'static str,
    pub calls: u64,
    pub seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WaitTime {
    /// In hexadecimal, if this release has no name for it.
    pub name: String,
    pub class: Option<&'static str>,
    pub seconds: f64,
}

pub type Latencies = BTreeMap<Kind, Option<Latency>>;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Latency {
    pub calls: u64,
    pub p50_seconds: f64,
    pub p90_seconds: f64,
    pub p99_seconds: f64,
    pub max_seconds: f64,
    /// Each bucket is twice as wide as the one before. Empty ones are left out.
    pub histogram: Vec<Bucket>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Bucket {
    pub up_to_seconds: f64,
    pub calls: u64,
}

/// The calls that one type of WAL record caused.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RecordType {
    pub name: String,
    pub fadvise: Fadvise,
    pub wasted_reads: Option<u64>,
    pub wasted_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RelationFigures {
    #[serde(skip)]
    pub relation: Relation,
    /// Of the first file of its main fork. The figures cover all its files.
    pub path: String,
    pub name: Option<String>,
    pub database: Option<String>,
    /// For a TOAST table or its index, the table that it serves.
    pub toast_of: Option<String>,
    #[serde(flatten)]
    pub figures: BlockFigures,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BlockFigures {
    pub fadvise: Fadvise,
    pub pread: u64,
    pub disk: RelationDisk,
    pub conversion: Conversion,
}
