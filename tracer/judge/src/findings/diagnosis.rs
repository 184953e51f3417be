//! Why a standby lags, since when, and at what cost. Times are in seconds.

use evidence::{Ending, Time};
use serde::Serialize;

use super::{Cause, Doubt, Goal, Place, Signs, Stage};

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnosis {
    pub cause: Cause,
    pub stage: Stage,
    /// Where the worst trouble lies, if there is any.
    pub place: Option<Place>,
    /// Why the cause is `unknown`, although there is none.
    pub doubt: Option<Doubt>,
    pub also: Vec<Cause>,
    /// How the startup process ended, if it has.
    pub exit: Option<Ending>,
    /// Whether it still holds. If not, the signs are from when it last did.
    pub ongoing: bool,
    /// For how long it was seen.
    pub seconds: f64,
    pub signs: Signs,
}

impl Diagnosis {
    /// Whether the server is, or was, known to be held back.
    pub fn is_lagging(&self) -> bool {
        self.place.is_some() && self.cause != Cause::Promoted
    }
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
    /// Whether PostgreSQL may refuse a promotion, and shut down, because the WAL ends before the goal.
    #[serde(skip)]
    pub bars_promotion: bool,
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
    /// Whether that still goes on.
    #[serde(skip)]
    pub confirms_nothing: bool,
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
