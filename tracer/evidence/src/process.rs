//! What the processes on the WAL's way do, who competes with them, and how they end. All text here is untrusted.

use serde::{Deserialize, Serialize};

use crate::{Child, Lsn, Pid, Syscall, Time, WaitEvent};

/// A process that replication needs, those that matter most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Startup,
    Walreceiver,
    Checkpointer,
    Postmaster,
    /// Whichever process of a primary is writing its WAL, while that takes long.
    Flusher,
    Walwriter,
}

/// One of them at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessState {
    pub role: Role,
    pub pid: Pid,
    /// The letter that `ps` shows: `T` if a signal has stopped it, and `t` if a debugger has.
    pub state: char,
    /// Whether its cgroup is frozen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub frozen: bool,
    /// Its time on a CPU since it began,
    pub running_nanos: u64,
    /// and in the queue for one, where the kernel counts that.
    pub waiting_nanos: Option<u64>,
    /// The call that it sleeps in,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub syscall: Option<Syscall>,
    /// what that call's descriptor stands for, unless the call only sleeps,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<OpenFile>,
    /// and the kernel's function in which it sleeps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wchan: Option<String>,
    pub wait_event: WaitEvent,
    /// For a checkpointer, the run of `archive_cleanup_command` that it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Child>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenFile {
    pub descriptor: i32,
    pub kind: FileKind,
    /// In the data directory, unless it is absolute. A socket, and a pipe without a name, have none.
    pub path: Option<String>,
    /// For a pipe that the call has stood on for a second, a process that has its other end open.
    pub reader: Option<Neighbour>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    /// A file or a folder.
    Regular,
    Pipe,
    Socket,
    Terminal,
    Other,
}

/// Any process on the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Neighbour {
    pub pid: Pid,
    /// The title, for a process of the traced server. For any other, only the name of its program.
    pub name: String,
    pub state: char,
    pub in_server: bool,
}

/// What the host's processes took between two looks. It is read only while a process on the way lacks a CPU or a disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub nanos: u64,
    /// The few that took most of each, those on the way among them.
    pub takers: Vec<Taker>,
    /// The sums over all that compete, whether they are listed or not.
    pub cpu_nanos: u64,
    pub disk_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taker {
    pub process: Neighbour,
    /// 0 unless it competes for the CPU: it runs on the same CPUs, or under the same quota if that runs out.
    pub cpu_nanos: u64,
    /// Read and written. 0 unless it competes for the disk: it has a file open on the server's device, and is under the
    /// same limit if there is one.
    pub disk_bytes: u64,
}

/// Whether the server lets users in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Logins {
    Open,
    /// It is not meant to: `hot_standby` is off, or this is a crash recovery.
    Off,
    /// It is not consistent, or has yet to replay a list of the primary's running transactions.
    NotYet,
    /// It is consistent, and that list was incomplete.
    SnapshotPending,
    /// Every connection is in use, apart from those that are reserved.
    Full,
    /// A shutdown has begun, and waits.
    Closing,
}

/// How the startup process ended. It comes before the end of the trace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exit {
    /// `None` if that could not be told.
    pub ending: Option<Ending>,
    /// The process whose death by a signal ended it, which may be itself.
    pub killed: Option<Killed>,
    pub control: Option<ControlState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// Recovery came to its end, and the server goes on as a primary.
    Promoted,
    /// Somebody asked for that, in any mode, or a recovery target did.
    ShutDown,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Killed {
    /// `None` for any other process of the server.
    pub role: Option<Role>,
    pub pid: Pid,
    pub signal: u8,
}

/// What `pg_control` says of a server whose startup process does not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControlState {
    /// The number of its `DBState`.
    pub state: u32,
    /// When the file was last written.
    pub written: Time,
    /// Where the next start begins redo.
    pub redo: Lsn,
    pub timeline: u32,
}
