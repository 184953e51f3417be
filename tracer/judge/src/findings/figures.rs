//! The figures that a summary, a phase and an interval all have. `None` is what could not be measured.

use evidence::{Time, Walreceiver};
use serde::Serialize;

use super::{Class, Lag, Limit, Progress, Trend, Verdict, outflow};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Figures {
    /// When the span began, on the trace's clock.
    #[serde(skip)]
    pub from: Time,
    /// When it ended.
    #[serde(skip)]
    pub to: Time,
    pub start: Option<String>,
    /// The time traced. It is less than from start to end if the trace had breaks.
    pub seconds: Option<f64>,
    pub lost_events: u64,
    pub verdict: Verdict,
    pub limited_by: Limit,
    /// `None` for a log.
    pub probes: Option<Probes>,
    #[serde(flatten)]
    pub calls: Calls,
    /// Only in a trace without probes, of a standby that prefetches.
    pub prediction: Option<Prediction>,
    pub disk: Disk,
    pub conversion: Conversion,
    pub replay: Replay,
    pub lag: Lag,
    pub progress: Option<Progress>,
    pub walreceiver: Option<Walreceiver>,
    /// At the end of the span.
    pub primary: Option<outflow::Outflow>,
    pub time: Option<TimeSpent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Probes {
    /// At the end of the span.
    pub attached: bool,
    /// For how much of it they were. Calls and disk reads are counted only then.
    pub seconds: f64,
    /// The same as a share.
    pub share: f64,
    /// Whether the verdict and the shares of calls rest on short windows.
    pub estimated: bool,
    /// The rest of the span.
    #[serde(skip)]
    pub seconds_off: f64,
}

/// The startup process's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "Counted")]
pub struct Calls {
    /// Whether anything looked for them. If not, each count is 0 here, and `null` in the JSON.
    pub seen: bool,
    pub fadvise: Fadvise,
    pub pread: Pread,
    pub pwrite: u64,
    pub sync: u64,
}

#[derive(Serialize)]
struct Counted {
    fadvise: Fadvise<Option<u64>>,
    pread: Pread<Option<u64>>,
    pwrite: Option<u64>,
    sync: Option<u64>,
}

impl From<Calls> for Counted {
    fn from(Calls { seen, fadvise, pread: Pread { relation, wal, other }, pwrite, sync }: Calls) -> Self {
        let known = |count| seen.then_some(count);
        let [failed, used, fpi_covered, init_covered, repeat, unused, pending, unknown] =
            Class::ALL.map(|class| known(fadvise.class(class)));
        let total = known(fadvise.total);
        Self {
            fadvise: Fadvise {
                total,
                failed,
                used,
                fpi_covered,
                init_covered,
                repeat,
                unused,
                pending,
                unknown,
            },
            pread: Pread { relation: known(relation), wal: known(wal), other: known(other) },
            pwrite: known(pwrite),
            sync: known(sync),
        }
    }
}

/// What the WAL that was replayed makes prefetch do, as far as the bytes that replay read from disk bear that out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Prediction {
    pub wal_bytes: u64,
    /// The WAL that could not be read.
    pub gap_bytes: u64,
    pub fadvise: u64,
    pub redundant_fadvise: u64,
    pub disk_reads: u64,
    /// These two hold whichever blocks were in the page cache.
    pub wasted_reads: u64,
    pub converted_reads: u64,
    /// The most that their sum can be.
    pub needless_reads_at_most: u64,
}

/// Prefetch calls by class. It holds nothing else, so that the classes add up to the total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Fadvise<T = u64> {
    pub total: T,
    pub failed: T,
    pub used: T,
    pub fpi_covered: T,
    pub init_covered: T,
    pub repeat: T,
    pub unused: T,
    pub pending: T,
    pub unknown: T,
}

impl Fadvise {
    pub fn class(&self, class: Class) -> u64 {
        let Self { failed, used, fpi_covered, init_covered, repeat, unused, pending, unknown, .. } = *self;
        [failed, used, fpi_covered, init_covered, repeat, unused, pending, unknown][class as usize]
    }

    pub fn redundant(&self) -> u64 {
        self.fpi_covered + self.init_covered + self.repeat + self.unused
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Pread<T = u64> {
    pub relation: T,
    pub wal: T,
    pub other: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Disk {
    #[serde(flatten)]
    pub relations: RelationDisk,
    pub wal_reads: Option<u64>,
    pub wal_bytes: Option<u64>,
    /// What was read while the probes were off, of relations and of WAL.
    pub unprobed_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RelationDisk {
    pub relation_reads: Option<u64>,
    pub relation_bytes: Option<u64>,
    pub wasted_reads: Option<u64>,
    pub wasted_bytes: Option<u64>,
    pub estimated_reads_without_prefetch: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Conversion {
    pub sequential_share: Option<f64>,
    pub ratio: Option<f64>,
    /// Only where disk reads cannot be seen: the share of all prefetched blocks that lay in runs.
    pub sequential_share_of_calls: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Replay {
    /// The mean over the span.
    pub bytes_per_second: Option<u64>,
    /// The mean over the time in which replay was neither idle nor held.
    pub busy_bytes_per_second: Option<u64>,
    pub arrival_bytes_per_second: Option<u64>,
    /// This and the rest hold at the end of the span.
    pub backlog_bytes: Option<u64>,
    #[serde(serialize_with = "as_text")]
    pub received_lsn: Option<evidence::Lsn>,
    #[serde(serialize_with = "as_text")]
    pub replayed_lsn: Option<evidence::Lsn>,
    pub trend: Option<Trend>,
    /// Whether replay has run out of WAL while more fails to arrive. It then has no trend.
    #[serde(skip)]
    pub starved: bool,
    /// The smoothed rates that the forecasts rest on.
    pub recent_bytes_per_second: Option<u64>,
    pub recent_arrival_bytes_per_second: Option<u64>,
    pub drain_seconds: Option<f64>,
    pub catch_up_seconds: Option<f64>,
    /// A forecast of how long a promotion would take from now, and whether one has been asked for.
    pub promotion_seconds: Option<f64>,
    pub promoting: bool,
    /// The share of the backlog that was read for these forecasts.
    pub read_ahead_share: Option<f64>,
    /// The share of the disk's limit that others take, if these forecasts are therefore lower bounds.
    pub other_readers_share: Option<f64>,
    /// For how long needless reads would keep the disk busy after that promotion.
    #[serde(skip)]
    pub reads_outlast_seconds: f64,
    /// What it would wait for that cannot be forecast.
    #[serde(skip)]
    pub unbounded: Option<&'static str>,
    /// How often `restore_command` would run before a new walreceiver starts.
    pub restore_commands_ahead: Option<u64>,
    /// The mean of its latest runs. Without it, `drain_seconds` leaves those runs out.
    pub restore_command_seconds: Option<f64>,
}

#[expect(clippy::ref_option, reason = "serde passes the field so")]
fn as_text<S: serde::Serializer>(lsn: &Option<evidence::Lsn>, serializer: S) -> Result<S::Ok, S::Error> {
    lsn.map(|it| it.to_string()).serialize(serializer)
}

impl Replay {
    /// Whether all the WAL that is here has been replayed.
    pub fn is_drained(&self) -> bool {
        self.starved || self.trend == Some(Trend::CaughtUp)
    }
}

/// Where the startup process's time went.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct TimeSpent {
    pub user_seconds: Option<f64>,
    pub kernel_seconds: Option<f64>,
    pub cpu_wait_seconds: Option<f64>,
    pub busy_seconds: Option<f64>,
    /// The part of that with the probes on.
    #[serde(skip)]
    pub probed_busy_seconds: Option<f64>,
    pub redundant_prefetch_seconds: Option<f64>,
    /// Of the busy time.
    pub redundant_prefetch_share: Option<f64>,
    /// `None` for a log, whose tracer took much of the time itself.
    pub by_cause: Option<Causes>,
}

/// Seconds in the order of [`Limit::ALL`], which add up to the span.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Causes(pub [f64; Limit::ALL.len()]);
