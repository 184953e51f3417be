//! The WAL's way out of a server: to its standbys, its slots and its archive. All text here is untrusted.

use serde::{Deserialize, Serialize};

use crate::{Child, Lsn, Pid, Suspect, Time, WaitEvent, WalPage};

/// At one moment. A part is `None` if it could not be read, or did not pass its checks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outflow {
    /// The end of the WAL that is flushed here.
    pub wal_end: Option<Lsn>,
    pub senders: Option<Vec<Sender>>,
    /// These two are read only on a primary.
    pub quorum: Option<Quorum>,
    pub commits: Option<Commits>,
    /// Only while a primary's `wal_end` is where the last sample had it, and some process waits for that to move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flush: Option<Flush>,
    /// Only some samples have one, since it takes a look at the disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keeping: Option<Keeping>,
}

/// Those that wait for a primary to write its own WAL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flush {
    pub sessions: u32,
    /// The process that is writing it.
    pub writer: Option<Pid>,
}

/// A walsender, as `pg_stat_replication` shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sender {
    pub pid: Pid,
    /// Its `application_name`.
    pub name: String,
    /// The client's host. `None` for a socket file.
    pub address: Option<String>,
    pub state: SenderState,
    pub logical: bool,
    pub sent: Option<Lsn>,
    /// What the standby has confirmed of each [`Step`], and how many microseconds that last took.
    pub confirmed: [Option<Lsn>; 3],
    pub lag_micros: [Option<u64>; 3],
    /// Its place in `synchronous_standby_names`, from 1. 0 if it has none.
    pub priority: u32,
    /// When the standby sent its last reply, by its own clock.
    pub replied: Option<Time>,
    /// Whether a signal or a debugger has stopped the process, or its cgroup is frozen.
    pub stopped: bool,
    pub wait_event: WaitEvent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SenderState {
    #[default]
    Startup,
    Backup,
    Catchup,
    Streaming,
    Stopping,
}

/// What a standby does with WAL, in that order. A commit waits for one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Write,
    Flush,
    Replay,
}

/// `synchronous_standby_names`, as it is in force. Without names, no commit waits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quorum {
    pub names: Vec<String>,
    /// How many of them have to confirm,
    pub needed: u32,
    /// and whether any will do, or only those that come first.
    pub any: bool,
    /// What the server's own `synchronous_commit` waits for. A session may differ.
    pub step: Option<Step>,
}

/// The commits that wait for standbys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Commits {
    /// For each [`Step`] that any wait for.
    pub queues: Vec<CommitQueue>,
    /// The connections that are in use, and `max_connections`. They are counted only while a commit waits from one sample
    /// to the next.
    pub connections: Option<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitQueue {
    pub step: Step,
    pub waiting: u32,
    /// The lowest and the highest position that they wait for.
    pub first: Lsn,
    pub last: Lsn,
}

/// What is in `pg_wal`, and what keeps it there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Keeping {
    /// The end of the WAL when this was read, which is a moment before its sample.
    pub wal_end: Option<Lsn>,
    /// The size of all the segments,
    pub bytes: u64,
    /// and of those beyond the end of the WAL, which were recycled and will be filled before the folder grows.
    pub spare_bytes: u64,
    /// The room that the server has left on that disk.
    pub free_bytes: Option<u64>,
    /// Where the last checkpoint or restartpoint that has ended began.
    pub redo: Option<Lsn>,
    /// `max_wal_size`, `wal_keep_size` and `max_slot_wal_keep_size`. The last is `None` for no limit.
    pub max_wal_bytes: u64,
    pub keep_bytes: u64,
    pub slot_limit_bytes: Option<u64>,
    pub slots: Option<Vec<Slot>>,
    /// `None` if `archive_mode` does not apply to this server.
    pub archiver: Option<Archiver>,
    /// How far the WAL summarizer has come, if `summarize_wal` is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summarized: Option<Lsn>,
    /// The session with the oldest transaction that has written. It is looked for only while a logical slot lags.
    /// It is `certain` unless a prepared transaction is older.
    pub oldest_writer: Option<Suspect>,
    /// Its xid, or that of a prepared transaction that is older.
    pub oldest_xid: Option<u32>,
}

/// A row of `pg_replication_slots`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slot {
    pub name: String,
    pub logical: bool,
    /// The process that uses it, by the pid that a [`Sender`] has.
    pub consumer: Option<Pid>,
    /// `None` if it keeps no WAL.
    pub restart: Option<Lsn>,
    /// For a logical one.
    pub confirmed: Option<Lsn>,
    pub invalidated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Archiver {
    /// Whether `archive_command` or `archive_library` is set.
    pub has_command: bool,
    pub pid: Option<Pid>,
    pub stopped: bool,
    /// Whether it sleeps in its main loop.
    pub idle: bool,
    /// The segments that are ready and not archived, and the oldest of them.
    pub waiting: u64,
    pub oldest: Option<WalPage>,
    /// Whether the server says that the last attempt failed for that one, or for a history file that comes before it.
    pub failed: bool,
    /// The run of the command that has not ended.
    pub child: Option<Child>,
}
