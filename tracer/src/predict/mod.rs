//! Predicts from WAL records alone what replaying them costs, with prefetch and without.

mod prediction;
mod standby;

pub use self::prediction::*;
pub use self::standby::Standby;
use crate::analysis::findings::Finding;
use crate::wal::Record;

/// Replays records against models of the prefetcher, shared buffers and the page cache, which start empty.
///
/// Give it records in WAL order: first those to [`warm`](Self::warm) it, if any, then those to
/// [`feed`](Self::feed).
pub struct Predictor {
    standby: Standby,
    wal: Wal,
}

impl Predictor {
    pub fn new(standby: Standby) -> Self {
        Self { standby, wal: Wal::default() }
    }

    /// A record from before the range. It fills the caches, and is not counted.
    pub fn warm(&mut self, record: &Record) {
        self.wal.warm_up_bytes += u64::from(record.length);
    }

    /// A record in the range.
    pub fn feed(&mut self, record: &Record) {
        self.wal.range.get_or_insert((record.start, record.end)).1 = record.end;
        self.wal.records += 1;
        self.wal.bytes += u64::from(record.length);
    }

    /// Records are missing here. The caches keep what they hold, and the time that passes has no reads.
    pub fn gap(&mut self) {}

    /// The prediction for what has been fed, as if replay now caught up. More records may follow.
    pub fn so_far(&mut self) -> Prediction {
        Prediction {
            wal: self.wal,
            finding: Finding::TooShort,
            harmful_part: None,
            counters: Counters::default(),
            classes: Classes::default(),
            disk: Disk::default(),
            reads_without_cache: OnOff::default(),
            reads_nearby: [0; 2],
            cliff: false,
            pace: None,
            relations: Vec::new(),
            jobs: Vec::new(),
            what_if: Vec::new(),
            forgot: false,
        }
    }

    pub fn finish(mut self) -> Prediction {
        self.so_far()
    }
}
