//! Reads a range of one cluster's WAL into the predictor, whose models run on threads of their own.

use std::ops::Range;

use anyhow::Result;
use evidence::Lsn;
use evidence::archive::Gap;
use judge::predict::{Prediction, Predictor, Standby};
use pg::wal::{Event, Record};

use crate::archive::{Cluster, Sink};
use crate::cli::source::Progress;

/// Bounds the gaps that are listed. All are counted.
const MOST_GAPS: usize = 1000;
/// The progress bar is told after so much WAL.
const STEP_BYTES: u64 = 1 << 20;

pub(super) struct Predicted {
    pub prediction: Prediction,
    pub gaps: Vec<Gap>,
    pub gap_bytes: u64,
    /// The last gap in the WAL that warms the caches.
    pub cold_spot: Option<Gap>,
}

struct Feed {
    predictor: Predictor,
    /// Where the warm-up begins.
    start: Lsn,
    range: Range<Lsn>,
    gaps: Vec<Gap>,
    gap_bytes: u64,
    cold_spot: Option<Gap>,
    progress: Progress,
    next_step: Lsn,
}

impl Feed {
    #[cold]
    fn step(&mut self, at: Lsn) {
        self.progress.advance(at.since(self.start));
        self.next_step = Lsn(at.0 + STEP_BYTES);
    }
}

impl Sink for Feed {
    fn record(&mut self, record: &Record) {
        if record.start >= self.next_step {
            self.step(record.start);
        }
        if record.start < self.range.start {
            self.predictor.warm(record);
        } else {
            self.predictor.feed(record);
        }
    }

    fn takes_all(&self) -> bool {
        true
    }

    fn gap(&mut self, mut gap: Gap) {
        self.predictor.gap();
        let early = Gap {
            range: gap.range.start.max(self.start)..gap.range.end.min(self.range.start),
            ..gap.clone()
        };
        if !early.range.is_empty() && !self.cold_spot.as_mut().is_some_and(|last| last.absorb(&early)) {
            self.cold_spot = Some(early);
        }
        gap.range = gap.range.start.max(self.range.start)..gap.range.end.min(self.range.end);
        if gap.range.is_empty() {
            return;
        }
        self.gap_bytes += gap.range.end.since(gap.range.start);
        if !self.gaps.last_mut().is_some_and(|last| last.absorb(&gap)) && self.gaps.len() < MOST_GAPS {
            self.gaps.push(gap);
        }
    }
}

/// With `warm`, a bounded stretch of the WAL before `range` fills the caches first.
pub(super) fn predict(
    cluster: &mut Cluster,
    standby: Standby,
    range: Range<Lsn>,
    warm: bool,
) -> Result<Predicted> {
    let size = u64::from(standby.sizes.wal_segment_bytes);
    let (first, mut predictor) = (cluster.span.start, Predictor::new(standby));
    let back = |bytes: u64| Lsn(range.start.0.saturating_sub(bytes) / size * size).max(first);
    let start = if warm { back(cluster.kind.warm_up_bytes()) } else { range.start };
    // Even empty caches need the last time before the range, to tell how long its first transaction took.
    let mut before = cluster.seek();
    before.span = back(size)..start;
    if !warm && let Some(stamp) = before.last()? {
        let event = Event::RestorePoint { time: stamp.time };
        predictor.warm(&Record { start: stamp.lsn, end: stamp.lsn, event, ..Record::default() });
    }
    let (progress, read) = (Progress::new(range.end.since(start)), start..range.end);
    let mut feed = Feed {
        predictor,
        start,
        range,
        gaps: Vec::new(),
        gap_bytes: 0,
        cold_spot: None,
        progress,
        next_step: start,
    };
    cluster.wal.read(read, &mut feed)?;
    let Feed { predictor, gaps, gap_bytes, cold_spot, .. } = feed;
    Ok(Predicted { prediction: predictor.finish(), gaps, gap_bytes, cold_spot })
}
