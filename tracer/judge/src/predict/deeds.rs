//! Passes each record with its cost from the model to the jobs, which are counted on a thread of their own.

use evidence::Time;

use super::worker::{Stage, Worker};
use crate::jobs::{Cost, Ending, Jobs, Step};

/// So many records are passed on at a time.
const BATCH_RECORDS: usize = 2048;

/// What follows a record.
pub(super) enum Sequel {
    End { xid: u32, committed: bool, time: Time, subtransactions: Box<[u32]>, drops: bool },
    Assignment { top_xid: u32, subtransactions: Box<[u32]> },
    Stamp(Time),
}

#[derive(Default)]
pub(super) struct Batch {
    records: Vec<(Step, Cost)>,
    /// Each after the record at this place.
    sequels: Vec<(usize, Sequel)>,
    /// How many subtransactions those list.
    listed: usize,
}

impl Stage for Jobs {
    type Batch = Batch;

    fn run(&mut self, batch: &mut Batch) {
        let mut sequels = batch.sequels.drain(..).peekable();
        for (place, (step, cost)) in batch.records.iter().enumerate() {
            self.add(step, *cost);
            match sequels.next_if(|(after, _)| *after == place).map(|(_, sequel)| sequel) {
                Some(Sequel::End { xid, committed, time, subtransactions, drops }) => {
                    self.end(step, Ending { xid, committed, time, subtransactions: &subtransactions, drops });
                    self.stamp(time);
                }
                Some(Sequel::Assignment { top_xid, subtransactions }) => self.fold(top_xid, &subtransactions),
                Some(Sequel::Stamp(time)) => self.stamp(time),
                None => {}
            }
        }
        batch.records.clear();
        batch.listed = 0;
    }
}

pub(super) struct Deeds {
    batch: Batch,
    worker: Worker<Jobs>,
}

impl Deeds {
    pub(super) fn new() -> Self {
        Self { batch: Batch::default(), worker: Worker::start("jobs", Jobs::default()) }
    }

    #[inline]
    pub(super) fn add(&mut self, step: &Step, cost: Cost) {
        if self.batch.records.len() >= BATCH_RECORDS || self.batch.listed >= BATCH_RECORDS * 16 {
            self.worker.run(&mut self.batch);
        }
        self.batch.records.push((*step, cost));
    }

    /// At most one for each record.
    pub(super) fn then(&mut self, sequel: Sequel) {
        if let Sequel::End { subtransactions, .. } | Sequel::Assignment { subtransactions, .. } = &sequel {
            self.batch.listed += subtransactions.len();
        }
        self.batch.sequels.push((self.batch.records.len() - 1, sequel));
    }

    /// Does something with the jobs, once they have all the records so far.
    pub(super) fn with_jobs<T>(&mut self, action: impl FnOnce(&mut Jobs) -> T) -> T {
        self.worker.after(&mut self.batch, action)
    }
}
