//! The stream that every source produces and the analysis consumes.

use serde::{Deserialize, Serialize};

use crate::{
    Call, Exit, Lsn, Message, ReceiverCall, Reference, Relation, Restore, Server, Settings, Setup, Storage,
    Tick, Time, Xact,
};

/// One thing seen. A trace is a [`Fact::Start`], then anything in the order that it happened, then a
/// [`Fact::End`]. Several traces may follow each other in one stream.
#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    Call(Call),
    ReceiverCall(ReceiverCall),
    /// References come in WAL order, each before the read of the page on which its record ends.
    Reference(Reference),
    Xact(Xact),
    Fact(Box<Fact>),
}

impl From<Fact> for Observation {
    fn from(fact: Fact) -> Self {
        Self::Fact(Box::new(fact))
    }
}

/// An observation of the rare kinds. Repeating a `Settings`, `Setup`, `Storage`, `Probes`, `Missing` or `Name`
/// changes nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Start(Start),
    /// The settings in force from here on.
    Settings {
        at: Time,
        settings: Settings,
    },
    Setup(Setup),
    Storage(Storage),
    Message(Message),
    Restore(Restore),
    /// A run of `archive_command` that failed. It is heard only while the archiver is in trouble.
    Archive(Restore),
    /// The end of the primary's WAL, as SQL has just given it.
    PrimaryEnd {
        at: Time,
        lsn: Lsn,
    },
    /// Why some evidence is lacking, with the remedy. `None` says that it is there again.
    Missing {
        evidence: Evidence,
        reason: Option<String>,
    },
    Name(RelationName),
    /// The references that follow do not continue those before. They are complete for all records from `lsn` on.
    WalStart {
        lsn: Lsn,
    },
    /// The probes are on, or off, from here on. A trace begins with them on.
    Probes {
        at: Time,
        attached: bool,
    },
    Predicted(Predicted),
    Gap(Gap),
    /// So many writes and syncs of the walreceiver are missing from the stream.
    ReceiverGap {
        at: Time,
        events: u64,
    },
    Tick(Tick),
    Exit(Exit),
    Bookmark(Incident),
    End {
        at: Time,
        reason: EndReason,
    },
}

/// How a trace began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub at: Time,
    pub clock: Clock,
    pub source: Source,
    /// Whether calls have durations.
    pub timed: bool,
    pub server: Server,
}

/// What a trace's times count from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// The Unix epoch.
    Utc,
    /// Midnight of an unknown day, in an unknown time zone.
    TimeOfDay,
    /// An unknown moment.
    Relative,
    /// Nothing: every time is 0.
    None,
}

/// What watched the system calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Ebpf,
    /// Nothing did. The server's state was sampled, and prefetch's part predicted.
    Sampling,
    Strace,
    PerfTrace,
}

/// What a source can see, besides the calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sight {
    /// It marks the passing of time with ticks.
    pub ticks: bool,
    /// It hardly slows the process, so its times tell where replay's own time goes.
    pub true_times: bool,
    /// It reads the server's state: settings, positions in the WAL, wait events and the walreceiver.
    pub state: bool,
}

impl Source {
    pub fn sight(self) -> Sight {
        match self {
            Self::Ebpf | Self::Sampling => Sight { ticks: true, true_times: true, state: true },
            Self::Strace | Self::PerfTrace => Sight { ticks: false, true_times: false, state: false },
        }
    }
}

/// A source of evidence that a trace can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// The WAL's block references.
    Wal,
    /// Which file a descriptor stands for.
    Descriptors,
    /// What each call read from disk.
    DiskReads,
    /// The device's counters and limits.
    Device,
    /// The server's settings.
    Settings,
    /// PostgreSQL's wait events.
    WaitEvents,
    /// The process's CPU time.
    Cpu,
    /// How far replay has come.
    ReplayPosition,
    /// The relations' names.
    Names,
    /// Parts of a damaged recording, or lines of a log.
    Input,
}

/// What SQL calls a relation. Untrusted text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RelationName {
    pub relation: Relation,
    /// `None` for a shared catalog.
    pub database: Option<String>,
    pub schema: String,
    pub name: String,
    /// For a TOAST table or its index: the table that it serves, as `schema.table`.
    #[serde(default)]
    pub owner: Option<String>,
    /// For a partition, or its index or TOAST table: the partitioned table at the top, as `schema.table`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
}

/// What the model of `assess` makes of the WAL that was replayed since the last tick, if no relation is in the page cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Predicted {
    pub wal_bytes: u64,
    /// The WAL that could not be read.
    pub gap_bytes: u64,
    pub calls: u64,
    pub redundant_calls: u64,
    pub reads: u64,
    pub read_bytes: u64,
    pub wasted_reads: u64,
    /// The reads of calls that replay used.
    pub used_reads: u64,
    pub reads_without_prefetch: u64,
    /// The one with the most needless reads.
    pub relation: Option<Relation>,
}

/// A place where calls of the startup process are missing from the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// When the stream resumes.
    pub at: Time,
    /// How many calls are missing, or 0 if that is not known.
    pub events: u64,
    /// How many of them were prefetches.
    pub prefetches: u64,
}

/// Why a trace ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    Signal,
    Duration,
    /// The startup process exited: the server was promoted, stopped or killed.
    TargetExit,
    /// Nobody reads standard output any more.
    OutputClosed,
    /// A log, or a recording without its end, has no more to give.
    EndOfInput,
    /// The end of the range asked for.
    EndOfRange,
}

/// A stretch of trouble. In a recording it is a bookmark, which spares a reader the search, and which no analysis heeds.
/// A later one with the same `from` replaces it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Incident {
    pub from: Time,
    pub to: Time,
    /// The word of the cause that held for longest.
    pub cause: String,
    /// The highest of each.
    pub behind_bytes: Option<u64>,
    pub lag_seconds: Option<f64>,
    pub job: Option<String>,
}
