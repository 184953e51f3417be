//! What the analysis finds, as numbers and enums. Serialised, they are in the JSON of `docs/json.md`: names stay.

mod diagnosis;
mod events;
mod figures;
mod forecast;
mod jobs;
mod summary;

pub use self::diagnosis::*;
pub use self::events::*;
pub use self::figures::*;
pub(crate) use self::forecast::Forecast;
pub use self::jobs::*;
pub use self::summary::*;
pub use crate::causes::{Cause, Culprit};
pub use crate::signs::{Signs, outflow};
pub use crate::vocabulary::*;
use evidence::Evidence;

/// The result of an analysis.
#[derive(Clone, Debug, PartialEq)]
pub struct Findings {
    pub summary: Summary,
    pub diagnosis: Diagnosis,
    pub finding: Finding,
    pub grounds: Grounds,
    pub ending: Ending,
    pub events: Vec<Event>,
    pub incidents: Vec<evidence::Incident>,
    /// The evidence that a source lacked, with its reason.
    pub lacks: Vec<(Evidence, String)>,
    pub server: evidence::Server,
    /// Whether calls had durations.
    pub timed: bool,
}

/// A verdict, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Harm(Harm),
    Helpful,
    Neutral,
    /// Its reads were used, but the disk was at a cgroup's limit, so they came no sooner.
    AtLimit,
    /// Its reads were used, but the disk held one rate, which may be a limit.
    AtPlateau,
    NoPrefetchInVersion,
    SwitchedOff,
    NoConcurrency,
    DirectIo,
    /// The settings are not known, but replay read blocks and prefetched none.
    SeenOff,
    Idle,
    /// No calls, and nothing says why.
    NoCalls,
    TooShort,
    Stalled,
    /// The disk was busy with reads that prefetch may have queued before the span.
    EarlierReads,
    MostlyUnknown,
    DiskUnseen,
    ReadaheadUnknown,
    /// The probes were off, because there was no trouble.
    Unprobed,
    /// There were no probes, and the WAL does not decide.
    Unpredictable,
}

/// The ways in which prefetch does harm. At least one is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Harm {
    pub waste: bool,
    pub conversion: bool,
    pub cpu: bool,
}

impl Finding {
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Harm(_) => Verdict::Harmful,
            Self::Helpful => Verdict::Helpful,
            Self::Neutral | Self::AtLimit | Self::AtPlateau => Verdict::Neutral,
            Self::NoPrefetchInVersion
            | Self::SwitchedOff
            | Self::NoConcurrency
            | Self::DirectIo
            | Self::SeenOff => Verdict::Off,
            Self::Idle => Verdict::Idle,
            Self::NoCalls
            | Self::TooShort
            | Self::Stalled
            | Self::EarlierReads
            | Self::MostlyUnknown
            | Self::DiskUnseen
            | Self::ReadaheadUnknown
            | Self::Unprobed
            | Self::Unpredictable => Verdict::Inconclusive,
        }
    }
}

impl Harm {
    pub fn on_disk(self) -> bool {
        self.waste || self.conversion
    }

    /// Whether it takes what replay is short of.
    pub fn adds_to(self, limit: Limit) -> bool {
        limit == Limit::Disk && self.on_disk() || limit == Limit::Cpu && self.cpu
    }
}

/// The figures that a finding rests on.
#[derive(Clone, Debug, PartialEq)]
pub struct Grounds {
    /// For how long, if they are of only a part of the trace.
    pub part_seconds: Option<f64>,
    pub blocks: BlockFigures,
    pub prediction: Option<Prediction>,
    pub limit: Limit,
    pub mostly_unknown: bool,
    /// The calls that served no read, whatever their class.
    pub redundant: u64,
    pub redundant_seconds: f64,
    /// Of replay's busy time.
    pub redundant_share: f64,
    /// The disk reads of `used` calls.
    pub used_reads: u64,
    /// Those of them that readahead would have saved.
    pub converted_reads: u64,
    /// Disk reads a second, while prefetch was active or replay behind.
    pub read_rate: f64,
}

/// How things stand at the end of the trace. Advice is for this state.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    /// What limits replay. `None` if the startup process is gone.
    pub limit: Option<Limit>,
    /// The latest, which need not have lasted long enough to be a diagnosis.
    pub signs: Signs,
    /// The trace was too short to show more than a hold.
    pub too_short: bool,
    /// On the time since the last change of a setting.
    pub verdict: Verdict,
    /// That is `inconclusive`, but most calls were redundant.
    pub suspect: bool,
    /// Whether the disk is still busy with reads that replay did not ask for lately.
    pub earlier_reads: bool,
    /// The figures of the last seconds.
    pub lately: Figures,
    /// Whether a disk is at its limit, or seems to be.
    pub disk_capped: bool,
    pub queued: Option<Queued>,
    /// How long replay took to clear its backlog after the last change of a setting, if it did.
    pub cleared_in_seconds: Option<f64>,
}
