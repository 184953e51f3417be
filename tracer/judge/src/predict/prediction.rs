//! What is predicted, as numbers and enums. Disk reads are those of relations: reads of the WAL are left out.

use evidence::{Lsn, Relation, Time};

use crate::findings::Finding;
use crate::jobs::Job;

/// One figure, for a standby with prefetch on and for one with it off.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OnOff<T> {
    pub on: T,
    pub off: T,
}

/// What replaying the WAL would take. It covers the records that were fed, and not those of the warm-up.
#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    pub wal: Wal,
    /// On prefetch if it is on, whatever `recovery_prefetch` is now: `Harm`, `Helpful`, `Neutral`, `AtLimit`,
    /// `Idle`, `NoConcurrency`, or `TooShort` if there was no record.
    pub finding: Finding,
    /// If there is harm, but only in a part of the WAL: the worst minute, on which the finding then rests.
    pub harmful_part: Option<Span>,
    pub counters: Counters,
    pub classes: Classes,
    /// The estimate, with the page cache as it was given.
    pub disk: Disk,
    /// The top of the range: with a page cache that keeps nothing but what was just read ahead. The bottom is 0,
    /// with everything cached.
    pub reads_without_cache: OnOff<u64>,
    /// The reads with prefetch, if `shared_buffers` were 5% smaller and 5% larger.
    pub reads_nearby: [u64; 2],
    /// Whether those differ so much that the estimate is not firm: the data only just fits, or only just does not.
    pub cliff: bool,
    /// `None` if the WAL has fewer than two timestamps that differ.
    pub pace: Option<Pace>,
    /// At most 100, the costliest first: by needless reads, then by reads with prefetch, then by calls.
    pub relations: Vec<RelationFigures>,
    /// At most 20, the costliest first: by needless reads, then by reads with prefetch, then by WAL.
    pub jobs: Vec<Job>,
    /// Prefetch off, then more `shared_buffers` in rising order, then the patch.
    pub what_if: Vec<WhatIf>,
    /// Whether the model ran out of room, and forgot blocks that the caches would hold. Reads are then too high.
    pub forgot: bool,
}

/// The WAL that a prediction covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wal {
    /// Where the first record starts and the last one ends. `None` if there was none.
    pub range: Option<(Lsn, Lsn)>,
    /// The first and the last timestamp in it, since the Unix epoch.
    pub times: Option<(Time, Time)>,
    pub records: u64,
    /// The sum of the records' lengths. It leaves out gaps, and the unused ends of switched segments.
    pub bytes: u64,
    /// How much of that is images.
    pub image_bytes: u64,
    /// The same sum for the records that warmed the caches.
    pub warm_up_bytes: u64,
}

/// The columns of `pg_stat_recovery_prefetch`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counters {
    pub prefetch: u64,
    pub hit: u64,
    pub skip_init: u64,
    pub skip_new: u64,
    pub skip_fpw: u64,
    pub skip_rep: u64,
}

/// What becomes of the fadvise calls. The five classes add up to `total`, which equals [`Counters::prefetch`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Classes {
    pub total: u64,
    pub used: u64,
    pub fpi_covered: u64,
    pub init_covered: u64,
    pub repeat: u64,
    pub unused: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Disk {
    pub reads: OnOff<u64>,
    pub bytes: OnOff<u64>,
    /// The reads of redundant calls.
    pub wasted_reads: u64,
    /// The reads of `used` calls.
    pub used_reads: u64,
    /// Those of them that the kernel's readahead would have saved.
    pub converted_reads: u64,
}

/// The reads over time, if the standby kept up with the primary's clock.
#[derive(Clone, Debug, PartialEq)]
pub struct Pace {
    /// Reads a second over all of the WAL.
    pub mean_iops: OnOff<f64>,
    /// Each one's own busiest minute. If the WAL spans less than a minute, it is all of the WAL.
    pub peak: OnOff<Peak>,
    /// With [`super::Standby::iops`].
    pub backlog: Option<OnOff<Backlog>>,
    /// At most 240 spans of equal length, in order and without holes.
    pub series: Vec<Span>,
    /// The longest time between two timestamps with reads in it. Within it, times are interpolated.
    pub interpolated_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Peak {
    pub start: Time,
    /// 60, or less if the WAL spans less. At least 1.
    pub seconds: f64,
    pub iops: f64,
}

/// How far replay falls behind if the disk's limit is all that holds it back. So each figure is a floor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backlog {
    /// The most time that the waiting reads take.
    pub seconds: f64,
    /// When that is, on the primary's clock.
    pub at: Time,
    /// The most WAL that is waiting.
    pub bytes: u64,
    /// What is left of `seconds` where the WAL ends.
    pub seconds_at_end: f64,
    /// All the reads, divided by the limit.
    pub disk_seconds: f64,
}

/// A span of the primary's time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    pub start: Time,
    pub seconds: f64,
    pub wal_bytes: u64,
    pub reads: OnOff<u64>,
    pub wasted_reads: u64,
    /// The most that replay is behind in it, in seconds. 0 without [`super::Standby::iops`].
    pub behind_seconds: OnOff<f64>,
}

/// All forks of one relation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RelationFigures {
    pub relation: Relation,
    pub classes: Classes,
    pub reads: OnOff<u64>,
    pub wasted_reads: u64,
}

/// What one change would do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WhatIf {
    pub change: Change,
    pub reads: u64,
    pub wasted_reads: u64,
    /// As [`Pace::peak`].
    pub peak_iops: Option<f64>,
    /// As [`Backlog::seconds`].
    pub behind_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    PrefetchOff,
    /// So many blocks, with prefetch on and the same page cache.
    SharedBuffers(u64),
    /// The proposed change to PostgreSQL that makes the prefetcher remember blocks with an image.
    UpstreamPatch,
}
