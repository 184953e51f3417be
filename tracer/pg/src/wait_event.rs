//! Names PostgreSQL's wait events, as `pg_stat_activity` does.

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::{VERSIONS, WaitEvent};

/// `wait_event_type` and `wait_event` of `pg_stat_activity`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    pub class: &'static str,
    pub event: &'static str,
}

/// The waits that mean something for replication, whatever each version calls them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Replay waits for the walreceiver to flush more.
    WalStream,
    /// No source has WAL, and replay waits before it tries them again.
    RetrieveRetry,
    ApplyDelay,
    Pause,
    RestoreCommand,
    RecoveryEndCommand,
    /// Any heavyweight lock.
    Lock,
    /// Others have a buffer pinned.
    BufferPin,
    SnapshotConflict,
    TablespaceConflict,
    /// Every process has to acknowledge a signal.
    Barrier,
    /// The checkpointer has to take a request, or to make a checkpoint.
    Checkpointer,
    /// Another process is reading or writing the buffer.
    BufferIo,
    CopyFile,
    /// The lock that is held while `pg_control` is written and synced.
    ControlFileLock,
    /// A session waits for its client's next statement.
    ClientRead,
    ReceiverConnect,
    /// The walreceiver streams, and waits for more.
    ReceiverMain,
    /// The walreceiver waits for its upstream's answer, or to be told where to start.
    ReceiverOther,
    /// It writes or syncs WAL, and holds the lock for that.
    WalWrite,
    /// It makes a new segment.
    WalInit,
    /// It waits for another process to write WAL.
    WalLock,
    Other,
}

impl Wait {
    /// Whether replay has nothing to apply.
    pub fn is_for_wal(self) -> bool {
        matches!(self, Self::WalStream | Self::RetrieveRetry)
    }

    /// Whether it is a recovery conflict, if the startup process waits so.
    pub fn is_conflict(self) -> bool {
        matches!(self, Self::Lock | Self::BufferPin | Self::SnapshotConflict | Self::TablespaceConflict)
    }
}

impl Name {
    pub fn wait(self) -> Wait {
        match self.event {
            _ if self.class == "Lock" => Wait::Lock,
            "RecoveryWalStream" => Wait::WalStream,
            "RecoveryRetrieveRetryInterval" => Wait::RetrieveRetry,
            "RecoveryApplyDelay" => Wait::ApplyDelay,
            "RecoveryPause" => Wait::Pause,
            "RestoreCommand" => Wait::RestoreCommand,
            "RecoveryEndCommand" => Wait::RecoveryEndCommand,
            "BufferPin" | "BufferCleanup" => Wait::BufferPin,
            "RecoveryConflictSnapshot" => Wait::SnapshotConflict,
            "RecoveryConflictTablespace" => Wait::TablespaceConflict,
            "ProcSignalBarrier" => Wait::Barrier,
            "RegisterSyncRequest" | "CheckpointStart" | "CheckpointDone" => Wait::Checkpointer,
            "BufferIO" | "BufferIo" => Wait::BufferIo,
            "CopyFileCopy" | "CopyFileRead" | "CopyFileWrite" => Wait::CopyFile,
            "ControlFile" => Wait::ControlFileLock,
            "WALWrite" | "WALInsert" | "WALBufMapping" if self.class == "LWLock" => Wait::WalLock,
            "WALWrite" | "WalWrite" | "WALSync" | "WalSync" => Wait::WalWrite,
            "WALInitWrite" | "WalInitWrite" | "WALInitSync" | "WalInitSync" => Wait::WalInit,
            "ClientRead" => Wait::ClientRead,
            "LibPQWalReceiverConnect" | "LibpqwalreceiverConnect" => Wait::ReceiverConnect,
            "WalReceiverMain" => Wait::ReceiverMain,
            "LibPQWalReceiverReceive" | "LibpqwalreceiverReceive" => Wait::ReceiverOther,
            event if event.starts_with("WalReceiver") => Wait::ReceiverOther,
            _ => Wait::Other,
        }
    }

    pub fn is_buffer_pin(self) -> bool {
        self.wait() == Wait::BufferPin
    }
}

/// By major version and `wait_event_info`.
static TABLE: LazyLock<HashMap<(u32, WaitEvent), Name>> = LazyLock::new(|| {
    let named = VERSIONS.iter().flat_map(|version| {
        version.wait_events.lines().filter_map(parse).map(|(event, name)| ((version.major, event), name))
    });
    named.collect()
});

pub(super) fn parse(line: &'static str) -> Option<(WaitEvent, Name)> {
    let (number, name) = line.split_once(' ')?;
    let (class, event) = name.split_once(' ')?;
    Some((WaitEvent(u32::from_str_radix(number, 16).ok()?), Name { class, event }))
}

/// `None` for no wait, for an unknown version, and for a number that PostgreSQL itself does not define,
/// such as an extension's.
pub fn name(event: WaitEvent, major: Option<u32>) -> Option<Name> {
    TABLE.get(&(major?, event)).copied()
}
