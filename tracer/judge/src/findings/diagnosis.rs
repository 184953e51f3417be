//! Why a standby lags, and the signs that this rests on. Times are in seconds, and shares are of the last few.

use evidence::archiver::Failure;
use evidence::{
    Child, Lsn, Message, Occupation, Outcome, Pause, Redo, Relation, Setup, Suspect, Time, TimelineFork,
    WalPage, Walreceiver,
};
use serde::Serialize;

use super::{Cause, Goal, Lag, Limit, ReadLimit, Stage};

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnosis {
    pub cause: Cause,
    /// Why the cause is `unknown`.
    pub doubt: Option<Doubt>,
    pub also: Vec<Cause>,
    /// Whether it still holds. If not, the signs are from when it last did.
    pub ongoing: bool,
    /// For how long it was seen.
    pub seconds: f64,
    pub signs: Signs,
}

impl Diagnosis {
    /// Whether the server is, or was, known to be held back.
    pub fn is_lagging(&self) -> bool {
        self.cause.is_trouble()
            || self.doubt.is_some_and(|doubt| !matches!(doubt, Doubt::Unseen | Doubt::TooEarly))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The source does not show the server's state.
    Unseen,
    TooEarly,
    /// Replay waits for the disk, perhaps behind reads that prefetch made before the trace.
    EarlierReads,
    /// Replay is behind, and its time goes to nothing that has a name here.
    Replay,
    /// Replay waits for the disk, and without probes prefetch can be neither blamed nor cleared.
    Unpredictable,
    /// Neither a primary nor an archive is set.
    NoSource,
    /// No walreceiver streams, and none has said why.
    NoAttempt,
    /// The walreceiver's error is none of the known ones.
    OtherError,
    /// The primary is ahead, and the walreceiver waits neither for the disk nor for a link that delivers.
    Walreceiver,
}

/// All that the rules look at.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signs {
    /// Whether the source shows the server's state.
    pub seen: bool,
    /// Whether the probes are off, so that no message and no run of `restore_command` is seen.
    pub unprobed: bool,
    pub traced: f64,
    pub setup: Setup,
    pub lag: Lag,
    pub stream: StreamSigns,
    pub archive: ArchiveSigns,
    pub replay: ReplaySigns,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StreamSigns {
    /// Whether the server is set to stream.
    pub wanted: bool,
    pub state: Option<Walreceiver>,
    /// Whether it streams, and has not just begun one more attempt that will fail.
    pub works: bool,
    /// How long no WAL has arrived, from either source,
    pub dry: f64,
    /// and how long none with a commit or of any size.
    pub idle: f64,
    /// How long the oldest WAL that the primary has announced has been on its way.
    pub overdue: f64,
    pub bytes_per_second: Option<f64>,
    pub primary_bytes_per_second: Option<f64>,
    /// What the walreceiver does now, and for how long it has.
    pub occupation: Option<(Occupation, f64)>,
    pub writing_share: f64,
    pub listening_share: f64,
    pub failure: Option<Repeated>,
    pub fork: Option<TimelineFork>,
    pub free_bytes: Option<u64>,
    /// Whether that is too little for one segment.
    pub full: bool,
    pub write_iops_limit: Option<u64>,
    pub write_bytes_limit: Option<u64>,
}

/// A message, and how often in a row it has come.
#[derive(Clone, Debug, PartialEq)]
pub struct Repeated {
    pub message: Message,
    pub times: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArchiveSigns {
    /// Whether replay asks `restore_command`.
    pub used: bool,
    /// Of replay's time, whether the command gave anything or not.
    pub share: f64,
    pub mean_seconds: Option<f64>,
    /// The age that the last child reached.
    pub last_seconds: Option<f64>,
    /// The run that has not ended.
    pub child: Option<Child>,
    /// What that has said, and whether the file that it fetches has grown lately.
    pub child_message: Option<String>,
    pub growing: bool,
    /// How many segments it has given lately, and how many of those it had given before.
    pub fetched: u64,
    pub fetched_again: u64,
    /// The last of those.
    pub repeated_segment: Option<String>,
    /// How many it has given since replay stands still,
    pub fetched_in_vain: u64,
    /// and the highest of those, with the time since.
    pub last_in_vain: Option<(WalPage, f64)>,
    pub failure: Option<FailedRestore>,
}

/// The latest runs, if they all failed for one segment.
#[derive(Clone, Debug, PartialEq)]
pub struct FailedRestore {
    pub segment: String,
    pub times: u64,
    /// Since the first of them.
    pub seconds: f64,
    /// From the first failure to the last.
    pub missing_seconds: f64,
    pub outcome: Outcome,
    pub kind: Failure,
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplaySigns {
    pub redo: Option<Redo>,
    pub position: Option<Lsn>,
    pub timeline: Option<u32>,
    /// The segment that replay needs next,
    pub segment: Option<String>,
    /// and that in which the record begins, if it is another.
    pub earlier_segment: Option<String>,
    /// Whether the WAL that is being replayed was streamed, if that is known.
    pub streamed: Option<bool>,
    pub backlog_bytes: Option<u64>,
    /// `None` once the process has exited.
    pub limit: Option<Limit>,
    /// Whether WAL has been waiting for replay for a while.
    pub behind: bool,
    /// How long it has not moved.
    pub still: f64,
    pub bytes_per_second: Option<f64>,
    pub prefetch: PrefetchPart,
    /// Whether that comes from the model.
    pub predicted: bool,
    /// The relation with the most needless reads lately, and its name or else its path.
    pub wasteful: Option<(Relation, String)>,
    pub shares: Shares,
    /// The wait event with the most time.
    pub wait_event: Option<&'static str>,
    pub reads_per_second: f64,
    /// In place of that, without probes.
    pub read_bytes_per_second: f64,
    /// The limit that the disk is at.
    pub read_limit: Option<ReadLimit>,
    /// Whether a disk is at its limit for reads, or seems to be.
    pub reads_capped: bool,
    /// Whether reads wait in a long queue.
    pub reads_queued: bool,
    /// Whether a recovery target is known to lie ahead.
    pub short_of_target: bool,
    pub memory: Option<MemorySigns>,
    /// The cgroup's cores, and the share of its periods in which they ran out.
    pub quota: Option<(f64, f64)>,
    pub busiest: Option<Busiest>,
    pub pause: Option<Pause>,
    pub processes: Vec<NamedSuspect>,
    /// Whether it copies a database, and which.
    pub copying: bool,
    pub copied_database: Option<u32>,
    pub working_on: Option<String>,
    /// Its last complaint about a record, since it last moved.
    pub complaint: Option<Repeated>,
    pub damaged: bool,
    /// Where the backup began whose end it still needs.
    pub open_backup: Option<Lsn>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PrefetchPart {
    /// It does not hold up replay, as far as is known.
    #[default]
    Innocent,
    /// It may have queued the reads that replay waits behind.
    Suspected,
    /// Nothing shows whether it does.
    Unjudged,
    /// It takes what replay is short of.
    Slows,
    /// Its needless reads fill the disk's queue, although replay does not wait for them now.
    Clogs,
}

/// Of the startup process's time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shares {
    pub reading: f64,
    pub writing: f64,
    pub syncing: f64,
    pub removing: f64,
    pub barrier: f64,
    pub checkpointer: f64,
    pub running: f64,
    /// Runnable, and without a CPU.
    pub queued: f64,
}

/// A cgroup's limit on memory that is nearly used up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemorySigns {
    pub limit_bytes: u64,
    /// Of what replay read from disk, the part that had been in memory before.
    pub reread_share: f64,
}

/// What most of a sample of the WAL is for.
#[derive(Clone, Debug, PartialEq)]
pub struct Busiest {
    pub relation: Relation,
    /// Its name, or else its path.
    pub name: String,
    pub share: f64,
    /// Its commonest type of record.
    pub record_type: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NamedSuspect {
    pub process: Suspect,
    pub wait_event: Option<&'static str>,
}

/// A span with one cause throughout.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Spell {
    #[serde(skip)]
    pub from: Time,
    #[serde(skip)]
    pub to: Time,
    #[serde(skip)]
    pub lagging: bool,
    pub start: Option<String>,
    pub seconds: f64,
    pub stage: Stage,
    pub cause: Cause,
    /// The highest of each.
    pub behind_bytes: Option<u64>,
    pub backlog_bytes: Option<u64>,
    pub lag_seconds: Option<f64>,
}

/// How far a recovery with an end has come.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Progress {
    pub goal: Goal,
    /// Since the start of redo.
    pub done_bytes: Option<u64>,
    pub total_bytes: Option<u64>,
    pub seconds_left: Option<f64>,
    pub bytes_per_second: Option<u64>,
    /// That of the last commit replayed.
    pub commit_time: Option<String>,
}

/// What a lag has cost, over all the time in which the standby lagged.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Impact {
    #[serde(skip)]
    pub from: Time,
    #[serde(skip)]
    pub to: Time,
    pub start: Option<String>,
    pub end: Option<String>,
    /// It is less than from start to end if the lag came and went.
    pub seconds: f64,
    /// Whether it was there when the trace began,
    pub began_earlier: bool,
    /// and when it ended.
    pub ongoing: bool,
    /// The highest of each.
    pub behind_bytes: Option<u64>,
    pub backlog_bytes: Option<u64>,
    pub lag_seconds: Option<f64>,
    /// The longest that the standby was seen to confirm no WAL.
    pub commits_hung_seconds: Option<f64>,
    /// For how long no walreceiver would have started, had it dropped: the longest that WAL waited for replay, or the
    /// forecast at the end if that is longer.
    pub commits_would_hang_seconds: Option<f64>,
    /// Whether it is that forecast.
    pub would_hang_is_forecast: bool,
    /// Whether it leaves out runs of `restore_command`.
    pub forecast_is_lower_bound: bool,
    /// Whether replay stood still with a backlog, so that a hang would have had no end in sight.
    pub stalled: bool,
}
