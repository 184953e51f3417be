//! The named causes. Each is one file: its page of the manual, its test of the signs, its sentences and its remedy.
//!
//! No test depends on another, or on the order here, which is only that of the manual.

mod apply_delay;
mod archiver_failing;
mod archiver_hung;
mod archiver_slow;
mod backup_not_ended;
mod checkpoint_late;
mod copying_database;
mod cpu;
mod cpu_quota;
mod disk_full;
mod disk_reads;
mod disk_writes;
mod double_fetch;
mod final_checkpoint;
mod invalid_wal;
mod login_refused;
mod memory_limit;
mod no_sync_standby;
mod no_wal_source;
mod no_writes;
mod none;
mod parameter_mismatch;
mod pause;
mod prefetch_waste;
mod primary_unreachable;
mod process_blocked;
mod process_stopped;
mod promoted;
mod recovery_conflict;
mod recovery_end_command;
mod recovery_target;
mod removing_files;
mod replay_fails;
mod restore_failing;
mod restore_hung;
mod restore_slow;
mod rule;
mod server_down;
mod silent_link;
mod slot_in_use;
mod slot_missing;
mod slot_retains_wal;
mod slow_transfer;
mod slow_wal_disk;
mod snapshot_pending;
mod standby_behind;
mod sync_standby_behind;
mod syncing_files;
#[cfg(test)]
mod tests;
mod timeline_diverged;
mod timeline_pinned;
mod unknown;
mod upstream_lags;
mod waiting_for_checkpointer;
mod waiting_for_process;
mod wal_removed;
mod wrong_primary;

use serde::{Serialize, Serializer};

pub use self::rule::Culprit;
pub(crate) use self::rule::{Advised, Fit, Remedy, Rule};

/// Declares [`Cause`]. The name of each one's file is its word in the JSON and the metrics, and stays.
macro_rules! causes {
    ($($cause:ident = $file:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Cause { $($cause,)* }

        impl Cause {
            pub const ALL: [Self; [$(Self::$cause),*].len()] = [$(Self::$cause),*];

            pub fn word(self) -> &'static str {
                match self { $(Self::$cause => stringify!($file),)* }
            }

            pub fn rule(self) -> &'static Rule {
                match self { $(Self::$cause => &$file::RULE,)* }
            }
        }
    };
}

causes! {
    None = none,
    NoWrites = no_writes,
    PrimaryUnreachable = primary_unreachable,
    LoginRefused = login_refused,
    SlotMissing = slot_missing,
    SlotInUse = slot_in_use,
    WalRemoved = wal_removed,
    TimelineDiverged = timeline_diverged,
    TimelinePinned = timeline_pinned,
    WrongPrimary = wrong_primary,
    NoWalSource = no_wal_source,
    UpstreamLags = upstream_lags,
    SlowTransfer = slow_transfer,
    SilentLink = silent_link,
    SlowWalDisk = slow_wal_disk,
    DiskFull = disk_full,
    RestoreSlow = restore_slow,
    RestoreFailing = restore_failing,
    RestoreHung = restore_hung,
    DoubleFetch = double_fetch,
    InvalidWal = invalid_wal,
    PrefetchWaste = prefetch_waste,
    DiskReads = disk_reads,
    DiskWrites = disk_writes,
    MemoryLimit = memory_limit,
    Cpu = cpu,
    CpuQuota = cpu_quota,
    RecoveryConflict = recovery_conflict,
    WaitingForProcess = waiting_for_process,
    WaitingForCheckpointer = waiting_for_checkpointer,
    CopyingDatabase = copying_database,
    ApplyDelay = apply_delay,
    Pause = pause,
    ParameterMismatch = parameter_mismatch,
    RecoveryTarget = recovery_target,
    ReplayFails = replay_fails,
    ServerDown = server_down,
    Promoted = promoted,
    ProcessStopped = process_stopped,
    ProcessBlocked = process_blocked,
    SnapshotPending = snapshot_pending,
    SyncingFiles = syncing_files,
    RemovingFiles = removing_files,
    BackupNotEnded = backup_not_ended,
    FinalCheckpoint = final_checkpoint,
    RecoveryEndCommand = recovery_end_command,
    NoSyncStandby = no_sync_standby,
    SyncStandbyBehind = sync_standby_behind,
    StandbyBehind = standby_behind,
    SlotRetainsWal = slot_retains_wal,
    ArchiverFailing = archiver_failing,
    ArchiverHung = archiver_hung,
    ArchiverSlow = archiver_slow,
    CheckpointLate = checkpoint_late,
    Unknown = unknown,
}

impl Cause {
    /// Whether it says that all is well.
    pub fn is_healthy(self) -> bool {
        matches!(self, Self::None | Self::NoWrites)
    }

    /// Whether it names something that holds the server back.
    pub fn is_trouble(self) -> bool {
        !self.is_healthy() && !matches!(self, Self::Promoted | Self::Unknown)
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.word())
    }
}
