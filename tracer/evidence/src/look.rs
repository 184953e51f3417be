//! What a closer look shows of a standby that does not keep up. All text here is untrusted.

use serde::{Deserialize, Serialize};

use crate::{Lsn, Pid, Relation, Time, Usage, WaitEvent, WalPage};

/// How far recovery has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Redo {
    NotBegun,
    /// The server is not consistent yet.
    Inconsistent,
    Running,
    Done,
}

/// What the walreceiver is doing at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occupation {
    Connecting,
    /// Waiting on its socket.
    Listening,
    /// Waiting for the disk.
    Writing,
    Running,
    /// By a signal or a debugger.
    Stopped,
    Other,
}

/// A command that a process of the server runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Child {
    pub pid: Pid,
    /// Since it began.
    pub nanos: u64,
    /// The name of its innermost descendant's program, if that is a well-known one.
    pub program: String,
    /// The segment that it was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub segment: Option<WalPage>,
}

/// A cgroup's limit on CPU time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuQuota {
    pub millicores: u64,
    /// The length of one period of the quota.
    pub period_nanos: u64,
    /// The periods in which it ran out, since the cgroup was made.
    pub throttled_periods: u64,
}

/// A cgroup's limit on memory, which includes the page cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryLimit {
    pub limit_bytes: u64,
    pub used_bytes: u64,
    /// What has been read again after the limit pushed it out, since the cgroup was made.
    pub refault_bytes: Option<u64>,
}

/// A closer look at a server that does not keep up. Each part is there only when it can matter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Look {
    /// Where replay was. On a primary, where the WAL begins that the waiting commits are behind.
    pub replayed: Option<Lsn>,
    pub ahead: WalAhead,
    /// Those that a survey of the WAL that waits has found since the last look. The first is where that one ended.
    pub milestones: Vec<Milestone>,
    /// The primary's settings that a standby must match, if that WAL changes them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary_limits: Option<[u32; 5]>,
    /// The end of the last record in that WAL which copies a whole database.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_end: Option<Lsn>,
    /// Whether somebody has asked for a promotion.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub promoting: bool,
    /// A later timeline that does not continue from there.
    pub fork: Option<TimelineFork>,
    /// The newest timeline that does continue from there, if `pg_wal` has its history, with where it leaves replay's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_timeline: Option<TimelineFork>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// The room that the server has left in `pg_wal`.
    pub free_bytes: Option<u64>,
    pub bounds: Option<Bounds>,
    /// Before redo, the path in the data directory that the startup process is working on.
    pub working_on: Option<String>,
    /// The size so far of the file that `restore_command` is fetching.
    pub fetched_bytes: Option<u64>,
    /// Those that replay may be waiting for, the likeliest first. In a pause, those that resuming may cancel.
    pub processes: Vec<Suspect>,
    /// What has been asked of the disk for the relations that replay has open, and has not come yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_flight_bytes: Option<u64>,
}

/// What the WAL holds from the position of replay on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WalAhead {
    /// The database of the next record's first block.
    pub database: Option<u32>,
    /// The database that the next record makes by copying files.
    pub copies: Option<u32>,
    /// Whether the next record fails its checks, although valid ones follow it.
    pub damaged: bool,
    /// If the next record cannot be read, the page that is lacking or at fault. It may lie in a later segment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Lsn>,
    /// The first commit, with the primary's time of it.
    pub commit: Option<(Lsn, Time)>,
    /// How much of it was sampled.
    pub bytes: u64,
    /// What takes the most of that.
    pub parts: Vec<WalPart>,
    /// The transaction with the most of that, and its bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transaction: Option<(u32, u64)>,
}

/// The work in the WAL from the start of a survey up to a position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Milestone {
    pub lsn: Lsn,
    pub records: u64,
    /// The blocks that it names for the first time.
    pub new_blocks: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<Effort>,
}

/// What the model of `assess` makes of some WAL, less the reads of blocks that were found in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effort {
    /// On an ordinary core.
    pub cpu_micros: u64,
    /// With prefetch, and without.
    pub reads: [u64; 2],
    pub read_bytes: [u64; 2],
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turnover: Option<Turnover>,
    /// What the disk took over the WAL that replay has to read from there again. Those reads are among the others.
    #[serde(default)]
    pub wal_micros: u64,
}

/// The blocks that pass between shared buffers and the page cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turnover {
    /// Those that are copied into a buffer.
    pub read: u64,
    /// Those whose buffer has to be written out first, or has never been used.
    pub displacing: u64,
    /// Those by which the files grow.
    pub added: u64,
}

impl Turnover {
    pub fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            read: join(self.read, other.read),
            displacing: join(self.displacing, other.displacing),
            added: join(self.added, other.added),
        }
    }
}

/// The records of one type for one relation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WalPart {
    pub relation: Option<Relation>,
    pub rmgr: u8,
    pub info: u8,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimelineFork {
    pub timeline: u32,
    /// Where it left the timeline of replay. `None` if it does not descend from that at all.
    pub at: Option<Lsn>,
}

/// What `pg_control` says of the way that recovery has to go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// Where redo starts.
    pub redo: Lsn,
    /// The server is not consistent before here,
    pub consistent_at: Lsn,
    /// nor before the WAL has the end of the backup that began here.
    pub open_backup: Option<Lsn>,
}

/// Another of the server's processes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspect {
    pub pid: Pid,
    /// As the server knows it.
    pub inner_pid: u32,
    pub title: String,
    /// The letter that `ps` shows.
    pub state: char,
    pub wait_event: WaitEvent,
    /// Whether replay is known to wait for this one.
    pub certain: bool,
    /// For a session, what `pg_stat_activity` would show of it. Its query is never read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub application: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Its `backend_start`, which tells it from a later session with the same pid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transaction_began: Option<Time>,
}
