//! Predicts from WAL records alone what replaying them costs, with prefetch and without.
//!
//! `input` boils the records down, and the `model` runs them through `prefetcher` and `redo`, against the
//! `storage` of several standbys at once, which `variants` lists. `pace` puts the reads on the primary's clock,
//! and `billing` puts them down to jobs.

mod billing;
mod buffers;
mod calls;
mod cpu;
mod files;
mod input;
mod memory;
mod model;
mod outcome;
pub(crate) mod pace;
mod page_cache;
mod prediction;
mod prefetcher;
mod redo;
mod relations;
mod standby;
mod storage;
mod table;
#[cfg(test)]
mod tests;
mod variants;
mod window;
mod worker;

use evidence::{BlockId, Turnover};
use pg::wal::Record;

pub(crate) use self::cpu::turnover_seconds;
pub use self::cpu::{cpu_nanos, search_nanos};
use self::input::Batch;
use self::model::Model;
pub use self::prediction::*;
pub use self::standby::Standby;
use self::worker::Worker;
use crate::jobs::Jobs;

/// A prediction lists so many.
const JOBS: usize = 20;

/// Replays records against models of the prefetcher, shared buffers and the page cache, which start empty.
///
/// Give it records in WAL order: first those to [`warm`](Self::warm) it, if any, then those to
/// [`feed`](Self::feed). The models run on threads of their own, which changes no result.
pub struct Predictor {
    wal: Wal,
    batch: Batch,
    worker: Worker,
}

impl Predictor {
    pub fn new(standby: Standby) -> Self {
        Self { wal: Wal::default(), batch: Batch::default(), worker: Worker::start(Model::new(standby)) }
    }

    /// A record from before the range. It fills the caches, and is not counted.
    #[inline]
    pub fn warm(&mut self, record: &Record) {
        self.wal.warm_up_bytes += u64::from(record.length);
        self.push(record);
    }

    /// A record in the range.
    #[inline]
    pub fn feed(&mut self, record: &Record) {
        if self.wal.records == 0 {
            self.start_counting();
        }
        self.wal.range.get_or_insert((record.start, record.end)).1 = record.end;
        self.wal.records += 1;
        self.wal.bytes += u64::from(record.length);
        self.wal.image_bytes += u64::from(self.push(record));
    }

    #[inline(always)]
    fn push(&mut self, record: &Record) -> u32 {
        let images = self.batch.push(record);
        if self.batch.is_full() {
            self.worker.run(&mut self.batch);
        }
        images
    }

    /// Does something with the model and the jobs, once they have all the records so far.
    fn then<T>(&mut self, action: impl FnOnce(&mut Model, &mut Jobs) -> T) -> T {
        self.worker.after(&mut self.batch, |model, billing| action(model, &mut billing.jobs))
    }

    #[cold]
    fn start_counting(&mut self) {
        let latest = self.then(|model, _| model.start_counting());
        self.then(|_, jobs| {
            *jobs = Jobs::default();
            latest.into_iter().for_each(|time| jobs.stamp(time));
        });
    }

    /// Records are missing here. The caches keep what they hold, and the time that passes has no reads.
    pub fn gap(&mut self) {
        self.then(|model, _| model.gap());
    }

    /// The prediction for what has been fed, as if replay now caught up. More records may follow.
    pub fn so_far(&mut self) -> Prediction {
        let wal = self.wal;
        if wal.records == 0 {
            self.start_counting();
        }
        let prediction = self.then(|model, _| model.prediction(wal));
        Prediction { jobs: self.then(|_, jobs| jobs.costliest(JOBS)), ..prediction }
    }

    /// The same, and counts anew from here.
    pub fn take(&mut self) -> Prediction {
        let prediction = self.so_far();
        self.wal = Wal::default();
        prediction
    }

    /// The disk reads of all that has been fed, the turnover of shared buffers that start empty, and the pages of maps
    /// among the reads since the last call. Replay lags a little behind, unless it is to `catch_up`.
    pub fn reads(&mut self, catch_up: bool) -> (Disk, Turnover, Vec<BlockId>) {
        self.then(|model, _| {
            if catch_up {
                model.catch_up();
            }
            (model.disk(), model.storage.reads.turnover, std::mem::take(&mut model.map_reads))
        })
    }

    pub fn finish(mut self) -> Prediction {
        self.so_far()
    }
}
