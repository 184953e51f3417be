//! How the WAL leaves a server, and what keeps it there. Serialised, it is the `primary` of `docs/json.md`: names stay.

use evidence::{Child, Pid, Quorum, Restore, SenderState, Step};
use serde::Serialize;

use super::{LASTING, NamedSuspect};

/// A standby reports in bursts, so it is behind only once WAL has waited this many seconds.
pub(crate) const BEHIND: f64 = 2.0 * LASTING;

/// A disk that will be full within so many seconds is trouble, whatever fills it.
pub(crate) const SOON: f64 = 3600.0;

/// A part is `None` if it could not be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Outflow {
    pub commits: Option<Commits>,
    pub quorum: Option<Quorum>,
    pub standbys: Option<Vec<Standby>>,
    pub slots: Option<Vec<Slot>>,
    /// Also `None` if the server does not archive.
    pub archive: Option<Archive>,
    pub wal: Wal,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Commits {
    pub waiting: u32,
    /// The oldest has waited at least this long.
    pub longest_seconds: f64,
    /// What that one waits for, and which standby decides when it has it.
    pub step: Option<Step>,
    pub standby: Option<String>,
    #[serde(skip)]
    pub sender: Option<Pid>,
    /// The WAL that this standby has yet to confirm before the last of them returns, and a forecast of the time for that.
    pub queued_bytes: Option<u64>,
    pub seconds_left: Option<f64>,
    pub job: Option<Job>,
    pub connections: Option<u32>,
    pub max_connections: Option<u32>,
    /// For how long this server has tried to flush its own WAL, and got no further. From a second on, the sessions that
    /// wait for that count among the commits.
    pub flush_seconds: Option<f64>,
}

/// What most of a sample of the WAL ahead of the commits is for.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Job {
    pub relation: String,
    pub record_type: String,
    pub xid: Option<u32>,
    pub share: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Standby {
    pub name: String,
    pub address: Option<String>,
    /// Its walsender.
    pub pid: Pid,
    pub kind: Kind,
    pub state: SenderState,
    pub sync_state: SyncState,
    pub sent_lsn: Option<String>,
    pub write_lsn: Option<String>,
    pub flush_lsn: Option<String>,
    pub replay_lsn: Option<String>,
    /// From the end of the WAL to the last step that it reports, and the parts of that.
    pub behind_bytes: Option<u64>,
    pub unsent_bytes: Option<u64>,
    pub unflushed_bytes: Option<u64>,
    pub unreplayed_bytes: Option<u64>,
    /// The oldest WAL that it lacks has waited at least this long.
    pub behind_seconds: f64,
    /// Where that WAL waits, if it is late.
    pub late_step: Option<Leg>,
    pub sent_bytes_per_second: Option<u64>,
    /// The medians of the time from a flush here to its reply for each step.
    pub write_seconds: Option<f64>,
    pub flush_seconds: Option<f64>,
    pub replay_seconds: Option<f64>,
    /// How fast the late step advances.
    #[serde(skip)]
    pub late_rate: Option<f64>,
    /// For how long no reply has come.
    #[serde(skip)]
    pub silence: f64,
    #[serde(skip)]
    pub stopped: bool,
    #[serde(skip)]
    pub wait_event: Option<&'static str>,
}

crate::vocabulary::words! {
    Kind {
        Physical = "physical",
        Logical = "logical",
    }
}

crate::vocabulary::words! {
    /// As in `pg_stat_replication`.
    SyncState {
        Async = "async",
        Potential = "potential",
        Sync = "sync",
        Quorum = "quorum",
    }
}

crate::vocabulary::words! {
    /// A part of the way to a standby.
    Leg {
        Send = "send",
        Write = "write",
        Flush = "flush",
        Replay = "replay",
    }
}

crate::vocabulary::words! {
    /// Why a slot's position is where it is.
    Consumer {
        KeepsUp = "keeps_up",
        Gone = "gone",
        /// It is connected and behind, and has not moved.
        Stuck = "stuck",
        Slow = "slow",
        /// It keeps up, but the slot cannot pass a transaction that is still open.
        HeldByTransaction = "held_by_transaction",
        /// The slot has lost its WAL.
        Invalidated = "invalidated",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Slot {
    pub name: String,
    pub kind: Kind,
    pub active: bool,
    pub restart_lsn: Option<String>,
    pub confirmed_flush_lsn: Option<String>,
    pub retained_bytes: Option<u64>,
    pub consumer: Consumer,
    /// A forecast of when it passes `max_slot_wal_keep_size`. The next checkpoint then takes its WAL.
    pub seconds_to_limit: Option<f64>,
    /// Whether it keeps more than the server would anyway.
    #[serde(skip)]
    pub is_excessive: bool,
    #[serde(skip)]
    pub pid: Option<Pid>,
    /// How fast its position advances.
    #[serde(skip)]
    pub rate: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Archive {
    pub waiting_segments: u64,
    pub oldest_segment: Option<String>,
    pub bytes_per_second: Option<u64>,
    pub state: Archiving,
    #[serde(skip)]
    pub has_command: bool,
    #[serde(skip)]
    pub pid: Option<Pid>,
    #[serde(skip)]
    pub stopped: bool,
    /// For how long the oldest segment has been seen to wait.
    #[serde(skip)]
    pub still: f64,
    #[serde(skip)]
    pub child: Option<Child>,
    /// The last run for that segment that was heard to fail.
    #[serde(skip)]
    pub failure: Option<Restore>,
}

crate::vocabulary::words! {
    Archiving {
        /// The queue is short, or shrinks.
        Works = "works",
        Failing = "failing",
        Hung = "hung",
        Slow = "slow",
        /// The queue is long, and no run has been seen to end yet.
        Unknown = "unknown",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Wal {
    pub end_lsn: Option<String>,
    /// The size of `pg_wal`.
    pub bytes: Option<u64>,
    /// How fast WAL is written.
    pub bytes_per_second: Option<u64>,
    pub free_bytes: Option<u64>,
    /// A forecast. `None` if `pg_wal` is not on its way to filling its disk.
    pub seconds_to_full: Option<f64>,
    /// Whatever keeps WAL, that which keeps most first.
    pub kept_by: Vec<Keeper>,
    /// `max_wal_size`, or `wal_keep_size` if that is more.
    pub expected_bytes: Option<u64>,
    #[serde(skip)]
    pub slot_limit_bytes: Option<u64>,
    #[serde(skip)]
    pub checkpoint_is_late: bool,
    #[serde(skip)]
    pub summarizer_is_late: bool,
    /// How fast other files grow on its disk, if they will soon fill it.
    #[serde(skip)]
    pub crowding: Option<f64>,
    #[serde(skip)]
    pub oldest_writer: Option<NamedSuspect>,
    #[serde(skip)]
    pub oldest_xid: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Keeper {
    /// `slot`, `archiver`, `summarizer`, `wal_keep_size` or `checkpoint`.
    pub keeper: &'static str,
    pub slot: Option<String>,
    pub bytes: u64,
}

impl Outflow {
    /// The names that commits wait for, and under which nothing streams.
    pub fn absent(&self) -> Vec<&str> {
        let names = self.quorum.iter().flat_map(|it| &it.names).map(String::as_str);
        names
            .filter(|name| *name != "*" && !self.deciders().any(|it| it.name.eq_ignore_ascii_case(name)))
            .collect()
    }

    pub fn standbys(&self) -> &[Standby] {
        self.standbys.as_deref().unwrap_or_default()
    }

    pub fn slots(&self) -> &[Slot] {
        self.slots.as_deref().unwrap_or_default()
    }

    /// Those whose word can end a commit's wait.
    pub fn deciders(&self) -> impl Iterator<Item = &Standby> {
        self.standbys().iter().filter(|it| matches!(it.sync_state, SyncState::Sync | SyncState::Quorum))
    }

    /// Whether fewer standbys can confirm a commit than have to.
    pub(crate) fn lacks_standbys(&self) -> bool {
        let needed =
            self.quorum.as_ref().filter(|it| !it.names.is_empty()).map_or(0, |it| it.needed as usize);
        self.standbys.is_some() && self.deciders().count() < needed
    }

    pub(crate) fn commits_hang(&self) -> bool {
        self.commits.as_ref().is_some_and(|it| it.longest_seconds >= LASTING)
    }

    /// The seconds for which its own WAL has not been flushed, if that holds up every commit.
    pub(crate) fn flush_stands(&self) -> Option<f64> {
        self.commits.as_ref()?.flush_seconds.filter(|it| *it >= LASTING)
    }

    /// The standby that the oldest commit waits for.
    pub(crate) fn awaited(&self) -> Option<&Standby> {
        let pid = self.commits.as_ref()?.sender?;
        self.standbys().iter().find(|it| it.pid == pid)
    }

    /// Those that lag although no commit hangs on them, the one that is furthest behind first.
    pub(crate) fn laggards(&self) -> Vec<&Standby> {
        let awaited = self.awaited().filter(|_| self.commits_hang()).map(|it| it.pid);
        let lags = |it: &&Standby| (it.behind_seconds >= BEHIND || it.stopped) && Some(it.pid) != awaited;
        let mut laggards = Vec::from_iter(self.standbys().iter().filter(lags));
        laggards.sort_by_key(|it| std::cmp::Reverse(it.behind_bytes));
        laggards
    }

    pub(crate) fn archiving(&self) -> Option<Archiving> {
        self.archive.as_ref().map(|it| it.state)
    }

    /// The part of the kept WAL that the first keeper of this kind needs.
    pub(crate) fn share_of(&self, keeper: &str) -> f64 {
        let (most, own) = (self.wal.kept_by.first(), self.wal.kept_by.iter().find(|it| it.keeper == keeper));
        most.zip(own).and_then(|(most, own)| evidence::units::share(own.bytes, most.bytes)).unwrap_or(0.0)
    }
}
