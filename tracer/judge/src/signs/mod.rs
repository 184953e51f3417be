//! All that a diagnosis looks at, for one moment. Times are in seconds, and shares are of the last few.

pub mod outflow;
mod process;
mod reading;

use evidence::archiver::Failure;
use evidence::{
    Child, ControlState, Logins, Lsn, Message, Occupation, Outcome, Pause, Redo, Relation, Setup, Speaker,
    Time, TimelineFork, WalPage, Walreceiver,
};
use pg::phrases::{self, Meaning};

pub(crate) use self::process::{Activity, ExitSigns, Halt, NamedSuspect, Share};
use crate::vocabulary::{Lag, Limit, ReadLimit};

/// Work that has waited for this many seconds is a lag, and no burst. It is a little less than four ticks.
pub(crate) const LASTING: f64 = 0.9;
/// Fewer bytes than this in a queue are no sign of trouble by themselves. They may be part of one record.
pub const REAL_BACKLOG: u64 = 1 << 20;
/// A share of a process's time that is more than a part of its ordinary work.
pub(crate) const NOTABLE: f64 = 0.25;
/// One that leaves no room for another cause.
pub(crate) const MOST: f64 = 0.5;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signs {
    /// Whether the source shows the server's state.
    pub seen: bool,
    /// Whether the probes are off, so that no message and no run of `restore_command` is seen.
    pub unprobed: bool,
    pub traced: f64,
    /// Whether a manager runs the server.
    pub managed: bool,
    pub setup: Setup,
    pub lag: Lag,
    pub stream: StreamSigns,
    pub archive: ArchiveSigns,
    pub replay: ReplaySigns,
    /// Whether the server is a primary. Then nothing above applies.
    pub primary: bool,
    /// A primary has it, and so has a standby with a slot, an archiver or a standby of its own.
    pub outflow: Option<outflow::Outflow>,
    pub processes: Vec<Activity>,
    /// Who takes the CPUs and the disk that those are short of, the one that takes most first.
    pub cpu_takers: Vec<Share>,
    pub disk_takers: Vec<Share>,
    pub logins: Option<Logins>,
    /// How the last startup process ended, until another has outlived that.
    pub exit: Option<ExitSigns>,
    /// Whether the server is awaited.
    pub down: bool,
    pub control: Option<ControlState>,
    /// Whether a cgroup's limit has just changed, so that the waits are still those under the old one.
    pub limit_changed: bool,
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
    pub failure: Option<Said>,
    /// Whether SQL has lately given the primary's end of WAL,
    pub asked: bool,
    /// and whether that has WAL which the upstream's later messages do not announce.
    pub unannounced: bool,
    /// The age at which the upstream sends its commits, if they keep being old,
    pub stale_commits: Option<f64>,
    /// and whether the last one was.
    pub may_lag: bool,
    /// How much longer its messages take than they did.
    pub delay: Option<f64>,
    pub clock_ahead: Option<f64>,
    pub from_itself: bool,
    /// A timeline that left replay's before its position,
    pub fork: Option<TimelineFork>,
    /// and one that can be followed.
    pub next_timeline: Option<TimelineFork>,
    pub free_bytes: Option<u64>,
    /// Whether that is too little for one segment.
    pub full: bool,
    pub write_iops_limit: Option<u64>,
    pub write_bytes_limit: Option<u64>,
}

/// A message, and how often in a row it has come.
#[derive(Clone, Debug, PartialEq)]
pub struct Said {
    pub at: Time,
    pub speaker: Speaker,
    pub failure: bool,
    pub text: String,
    pub phrases: Vec<String>,
    pub meaning: Option<Meaning>,
    pub times: u64,
}

impl Said {
    /// A recording has the phrases that were known when it was made, which only a translated message needs.
    pub(crate) fn of(Message { at, speaker, failure, text, phrases }: &Message) -> Self {
        let mut phrases =
            Vec::from_iter(phrases::found_in(text).map(str::to_owned).chain(phrases.iter().cloned()));
        phrases.sort();
        phrases.dedup();
        let meaning = phrases::meaning(&phrases);
        Self { at: *at, speaker: *speaker, failure: *failure, text: text.clone(), phrases, meaning, times: 1 }
    }

    /// Counts the message before it, if that said the same.
    pub(crate) fn after(self, earlier: Option<Self>) -> Self {
        Self { times: 1 + earlier.filter(|it| it.phrases == self.phrases).map_or(0, |it| it.times), ..self }
    }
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
    /// Whether the last run that was heard could not ask the archive, even if WAL has been streamed since.
    pub was_broken: bool,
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
    /// Whether a promotion has been asked for.
    pub promoting: bool,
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
    /// How long the oldest has,
    pub overdue: f64,
    /// and how long replay has had work without a break.
    pub busy: f64,
    /// How long it has not moved.
    pub still: f64,
    pub bytes_per_second: Option<f64>,
    pub prefetch: PrefetchPart,
    /// Whether it is switched off, while replay reads one block at a time from a disk that could do more.
    pub prefetch_could_help: bool,
    /// Whether its part comes from the model.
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
    pub complaint: Option<Said>,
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
