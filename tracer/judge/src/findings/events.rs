//! The changes that the timeline notes.

use evidence::{Clock, Relation, RelationName, Time};

use super::{Blocked, Cause, Limit, Replay, Upstream};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub at: Time,
    pub clock: Clock,
    pub what: Happening,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Happening {
    SettingChanged(SettingChange),
    LimitChanged(LimitChange),
    /// Prefetch does harm, mostly with this relation.
    Harmful {
        relation: Relation,
        path: String,
        name: Option<RelationName>,
        hurts: Option<bool>,
    },
    LimitedBy(Limit),
    /// The root cause has changed to this one.
    Cause {
        cause: Cause,
        predicted: bool,
    },
    Probes {
        attached: bool,
    },
    Blocked(Blocked),
    /// Replay has applied all the WAL that is here.
    Drained(Upstream),
    ReadsQueued(Queued),
    WalreceiverDown(Replay),
    WalreceiverUp,
    PromotionRequested(Replay),
    /// By host and port.
    NewUpstream(String),
    NewTimeline(u32),
    /// Those of all such events add up to the trace's.
    EventsLost {
        events: u64,
        first: bool,
    },
    TraceEnded {
        exited: bool,
    },
    TraceResumed {
        new_process: bool,
        primary: bool,
    },
}

/// One setting's change, as PostgreSQL writes it.
#[derive(Clone, Debug, PartialEq)]
pub struct SettingChange {
    pub name: &'static str,
    pub from: String,
    pub to: String,
}

/// The change of a cgroup's limit on a disk.
#[derive(Clone, Debug, PartialEq)]
pub struct LimitChange {
    pub of_writes: bool,
    pub in_bytes: bool,
    pub from: Option<u64>,
    pub to: Option<u64>,
}

/// Reads that still wait for a limit, although replay has run out of WAL or prefetch is off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Queued {
    pub seconds: f64,
    /// Whether replay has run out of WAL, and then what is known of the rest.
    pub drained: Option<Upstream>,
}
