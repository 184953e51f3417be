//! Passes each record with its cost from the model to the jobs, which small transactions make
//! costly enough for a thread of their own.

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

impl Sequel {
    fn follow(self, step: &Step, jobs: &mut Jobs) {
        match self {
            Self::End { xid, committed, time, subtransactions, drops } => {
                jobs.end(step, Ending { xid, committed, time, subtransactions: &subtransactions, drops });
                jobs.stamp(time);
            }
            Self::Assignment { top_xid, subtransactions } => jobs.fold(top_xid, &subtransactions),
            Self::Stamp(time) => jobs.stamp(time),
        }
    }
}

#[derive(Default)]
pub(super) struct Batch {
    records: Vec<(Step, Cost)>,
    /// Each after the record at this place.
    sequels: Vec<(usize, Sequel)>,
}

impl Stage for Jobs {
    type Batch = Batch;

    fn run(&mut self, batch: &mut Batch) {
        let mut sequels = batch.sequels.drain(..).peekable();
        for (place, (step, cost)) in batch.records.iter().enumerate() {
            self.add(step, *cost);
            if let Some((_, sequel)) = sequels.next_if(|(after, _)| *after == place) {
                sequel.follow(step, self);
            }
        }
        batch.records.clear();
    }
}

pub(super) struct Deeds {
    /// The jobs, unless they `are_away` with the worker.
    here: Jobs,
    are_away: bool,
    worker: Worker<Jobs>,
    batch: Batch,
    /// Since the last turn. A listed subtransaction counts as a part of a record.
    records: usize,
    sequels: usize,
}

impl Deeds {
    pub(super) fn new() -> Self {
        let worker = Worker::start("jobs", Jobs::default());
        Self {
            here: Jobs::default(),
            are_away: false,
            worker,
            batch: Batch::default(),
            records: 0,
            sequels: 0,
        }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, step: &Step, cost: Cost) {
        if self.records >= BATCH_RECORDS {
            self.turn();
        }
        self.records += 1;
        if self.are_away { self.batch.records.push((*step, cost)) } else { self.here.add(step, cost) }
    }

    /// At most one for each record, whose `step` it is.
    pub(super) fn then(&mut self, step: &Step, sequel: Sequel) {
        if let Sequel::End { subtransactions, .. } | Sequel::Assignment { subtransactions, .. } = &sequel {
            self.records += subtransactions.len() / 16;
        }
        self.sequels += 1;
        if self.are_away {
            self.batch.sequels.push((self.batch.records.len() - 1, sequel));
        } else {
            sequel.follow(step, &mut self.here);
        }
    }

    #[cold]
    fn turn(&mut self) {
        self.records = 0;
        match (std::mem::take(&mut self.sequels) > BATCH_RECORDS / 32, self.are_away) {
            (true, true) => self.worker.run(&mut self.batch),
            (false, false) => {}
            _ => self.swap(),
        }
    }

    fn swap(&mut self) {
        self.worker.after(&mut self.batch, |theirs| std::mem::swap(theirs, &mut self.here));
        self.are_away = !self.are_away;
    }

    /// With all the records so far.
    pub(super) fn jobs(&mut self) -> &mut Jobs {
        if self.are_away {
            self.swap();
        }
        &mut self.here
    }
}
