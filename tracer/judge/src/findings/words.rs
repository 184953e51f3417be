//! The fixed vocabulary of a report. Each word is part of the JSON and of the metrics, and stays.

use serde::{Serialize, Serializer};

/// Declares an enum whose variants are written as the given words.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            pub const ALL: [Self; [$($word),*].len()] = [$(Self::$variant),*];

            pub fn word(self) -> &'static str {
                [$($word),*][self as usize]
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.word())
            }
        }
    };
}

words! {
    /// What became of a prefetch call.
    Class {
        Failed = "failed",
        Used = "used",
        FpiCovered = "fpi_covered",
        InitCovered = "init_covered",
        Repeat = "repeat",
        Unused = "unused",
        Pending = "pending",
        Unknown = "unknown",
    }
}

impl Class {
    /// Whether the WAL spared replay the read.
    pub fn is_covered(self) -> bool {
        matches!(self, Self::FpiCovered | Self::InitCovered)
    }
}

words! {
    /// The judgement on prefetch.
    Verdict {
        Harmful = "harmful",
        Helpful = "helpful",
        Neutral = "neutral",
        Off = "off",
        Idle = "idle",
        Inconclusive = "inconclusive",
    }
}

impl Verdict {
    /// Whether it shows that prefetch does no harm to a replay that has work to do.
    pub fn clears(self) -> bool {
        matches!(self, Self::Helpful | Self::Neutral | Self::Off)
    }
}

/// What replay's time goes to. `explain::causes` has the words for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Limit {
    Disk,
    /// On a CPU, or waiting for one.
    Cpu,
    RecoveryConflict,
    RestoreCommand,
    ApplyDelay,
    Pause,
    /// Waiting for more WAL.
    Nothing,
    Unknown,
    RecoveryEndCommand,
}

impl Limit {
    pub const ALL: [Self; 9] = [
        Self::Disk,
        Self::Cpu,
        Self::RecoveryConflict,
        Self::RestoreCommand,
        Self::ApplyDelay,
        Self::Pause,
        Self::Nothing,
        Self::Unknown,
        Self::RecoveryEndCommand,
    ];
    /// Those that stop replay outright, however fast it could go.
    pub const HOLDS: [Self; 4] =
        [Self::RecoveryConflict, Self::ApplyDelay, Self::Pause, Self::RecoveryEndCommand];
}

words! {
    /// A place on the path from the primary to the standby's tables.
    Stage {
        None = "none",
        Stream = "stream",
        Receive = "receive",
        Archive = "archive",
        Replay = "replay",
        Start = "start",
        Finish = "finish",
        Unknown = "unknown",
    }
}

/// Declares [`Cause`], with the stage of each.
macro_rules! causes {
    ($($stage:ident: $($cause:ident = $word:literal),*;)*) => {
        words! {
            /// The root cause of a lag. `explain::causes` has the sentences for each.
            Cause { $($($cause = $word,)*)* }
        }

        impl Cause {
            pub fn stage(self) -> Stage {
                match self { $($(Self::$cause)|* => Stage::$stage,)* }
            }
        }
    };
}

causes! {
    None: None = "none", NoWrites = "no_writes";
    Stream: PrimaryUnreachable = "primary_unreachable", LoginRefused = "login_refused", SlotMissing = "slot_missing",
        WalRemoved = "wal_removed", TimelineDiverged = "timeline_diverged", SlowTransfer = "slow_transfer",
        SilentLink = "silent_link";
    Receive: SlowWalDisk = "slow_wal_disk", DiskFull = "disk_full";
    Archive: RestoreSlow = "restore_slow", RestoreFailing = "restore_failing", RestoreHung = "restore_hung",
        DoubleFetch = "double_fetch";
    Replay: InvalidWal = "invalid_wal", PrefetchWaste = "prefetch_waste", DiskReads = "disk_reads",
        DiskWrites = "disk_writes", MemoryLimit = "memory_limit", Cpu = "cpu", CpuQuota = "cpu_quota",
        RecoveryConflict = "recovery_conflict", WaitingForProcess = "waiting_for_process",
        WaitingForCheckpointer = "waiting_for_checkpointer", CopyingDatabase = "copying_database",
        ApplyDelay = "apply_delay", Pause = "pause", ParameterMismatch = "parameter_mismatch",
        RecoveryTarget = "recovery_target";
    Start: SyncingFiles = "syncing_files", RemovingFiles = "removing_files", BackupNotEnded = "backup_not_ended";
    Finish: FinalCheckpoint = "final_checkpoint", RecoveryEndCommand = "recovery_end_command";
    Unknown: Unknown = "unknown";
}

impl Cause {
    /// Whether it names something that holds the server back.
    pub fn is_trouble(self) -> bool {
        !matches!(self.stage(), Stage::None | Stage::Unknown)
    }
}

/// Where a recovery is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    EndOfWal,
    Consistency,
    RecoveryTarget,
}

words! {
    /// The kinds of call whose latency is kept.
    Kind {
        Fadvise = "fadvise",
        RelationRead = "relation_read",
        WalRead = "wal_read",
        Write = "write",
        Sync = "sync",
        WalreceiverWrite = "walreceiver_write",
        WalreceiverFlush = "walreceiver_flush",
    }
}

/// Where the backlog is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trend {
    CaughtUp,
    Shrinking,
    Growing,
    /// Replay is held, or has made no progress for some seconds.
    Stalled,
}

/// What is known of the WAL that has not reached the standby.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Upstream {
    /// The primary has just said that it has little or nothing more.
    Level,
    /// It said so, and has said nothing for these seconds. An idle primary and a dead link look alike.
    Quiet(f64),
    /// The same for so long that an idle primary would have answered a ping.
    Silent(f64),
    /// It has said that it has so many bytes more.
    Ahead(u64),
    /// The standby is set to stream, and does not.
    CutOff,
    /// It is not set to stream.
    NoPrimary,
    /// The server is no standby, and has all of its WAL.
    Local,
    #[default]
    Unknown,
}

impl Upstream {
    /// Whether an empty backlog means that the standby has all that the primary is known to have.
    pub fn is_level(self) -> bool {
        matches!(self, Self::Level | Self::Quiet(_))
    }

    /// Whether WAL is kept from the standby, or may well be.
    pub fn starves(self) -> bool {
        matches!(self, Self::Ahead(_) | Self::Silent(_) | Self::CutOff | Self::NoPrimary)
    }
}
