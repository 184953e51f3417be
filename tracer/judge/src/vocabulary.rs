//! The fixed vocabulary of a report. Each word is part of the JSON and of the metrics, and stays.

use std::fmt;

use evidence::archiver::Failure;
use evidence::units::{bytes, count};
use serde::Serialize;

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

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.word())
            }
        }
    };
}

pub(crate) use words;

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

/// What replay's time goes to. `explain::limits` has the words for each.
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
        /// These three lie on the way out of a server.
        Commit = "commit",
        Send = "send",
        Retain = "retain",
    }
}

words! {
    /// Where trouble lies, whether or not its cause has a name.
    Place {
        /// The startup process is gone.
        Exit = "server",
        /// WAL waits for replay.
        Replay = "unreplayed",
        /// WAL does not arrive, or does so too slowly.
        Supply = "unreceived",
        Logins = "logins",
        /// A process that replay will need cannot run, although no queue shows that yet.
        Beside = "beside",
        /// Commits wait for standbys.
        Commits = "commits",
        /// WAL piles up in `pg_wal`.
        Retained = "retained",
        /// A standby of this primary lags.
        Standbys = "standbys",
    }
}

words! {
    /// What a server is at the time of a trace.
    ServerRole {
        Standby = "standby",
        Primary = "primary",
        /// A primary that is recovering from a crash.
        Recovering = "recovering",
    }
}

/// Why health is not proved, although no trouble is seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The source does not show the server's state.
    Unseen,
    TooEarly,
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
    /// Its last message says that it has no more, but the diagnosis shows that WAL does not arrive.
    Doubted,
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
        matches!(self, Self::Ahead(_) | Self::Silent(_) | Self::Doubted | Self::CutOff | Self::NoPrimary)
    }
}

/// How far the standby is from its primary at the end of the span, by the primary's latest message.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Lag {
    pub behind_bytes: Option<u64>,
    pub unreceived_bytes: Option<u64>,
    /// The age of the oldest commit that is not yet replayed.
    pub seconds: Option<f64>,
    /// That of the last one that is.
    pub last_commit_seconds: Option<f64>,
    pub last_heard_seconds: Option<f64>,
    /// What the server last said of why no WAL comes, for as long as none does.
    pub last_error: Option<String>,
    /// What the last run of `restore_command` says of the archive, if it failed.
    pub restore_failure: Option<Failure>,
    /// By how much the upstream's clock is ahead of this host's, if they differ by seconds. The ages here allow for that.
    pub clock_ahead_seconds: Option<f64>,
    #[serde(skip)]
    pub upstream: Upstream,
}

/// What a cgroup lets through in a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadLimit {
    Reads(u64),
    Bytes(u64),
}

impl fmt::Display for ReadLimit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Reads(limit) => write!(out, "{} reads a second", count(limit)),
            Self::Bytes(limit) => write!(out, "{}/s", bytes(limit as f64)),
        }
    }
}
