//! Keeps each record until the model has replayed it, and then gives it to the jobs with what it cost.

use std::collections::VecDeque;

use evidence::Time;
use pg::wal::Event;

use super::input::Batch;
use crate::jobs::{Cost, Ending, Jobs, Step};

/// What the model has found out. Records are numbered from 0.
#[derive(Default)]
pub(super) struct Bill {
    /// How many records it has replayed in all.
    pub replayed: u64,
    /// The latest of them that cost anything, by number.
    pub costs: Vec<(u64, Cost)>,
}

/// What follows a record.
pub(super) enum Sequel {
    End { xid: u32, committed: bool, time: Time, subtransactions: Box<[u32]>, drops: bool },
    Assignment { top_xid: u32, subtransactions: Box<[u32]> },
    Stamp(Time),
}

impl Sequel {
    #[inline]
    pub(super) fn of(event: &Event) -> Option<Self> {
        match *event {
            Event::End { xid, committed, time, subtransactions, dropped } => {
                let (subtransactions, drops) = (subtransactions.into(), !dropped.is_empty());
                Some(Self::End { xid, committed, time, subtransactions, drops })
            }
            Event::Assignment { top_xid, subtransactions } => {
                Some(Self::Assignment { top_xid, subtransactions: subtransactions.into() })
            }
            _ => event.time().map(Self::Stamp),
        }
    }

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
pub(super) struct Billing {
    pub jobs: Jobs,
    /// The records that wait for their cost, and the number of the first.
    steps: Vec<Step>,
    first: u64,
    /// Each with the number of its record.
    sequels: VecDeque<(u64, Sequel)>,
}

impl Billing {
    /// For a batch that the model has run. It leaves it empty.
    pub(super) fn run(&mut self, batch: &mut Batch) {
        let first = self.first + self.steps.len() as u64;
        self.sequels.extend(batch.sequels.drain(..).map(|(place, sequel)| (first + place as u64, sequel)));
        self.settle(&batch.steps, &mut batch.bill);
        batch.steps.clear();
    }

    /// `later` are the records that follow those that wait. It leaves the bill without costs.
    pub(super) fn settle(&mut self, later: &[Step], bill: &mut Bill) {
        let (count, mut costs) = (bill.replayed.saturating_sub(self.first) as usize, &bill.costs[..]);
        let mut sequel_at = self.sequels.front().map(|(at, _)| *at);
        let waited = count.min(self.steps.len());
        let (replayed, rest) = later.split_at(count - waited);
        for (step, number) in self.steps[..waited].iter().chain(replayed).zip(self.first..) {
            match costs {
                [(at, cost), later @ ..] if *at == number => {
                    self.jobs.add(step, *cost);
                    costs = later;
                }
                _ => self.jobs.add(step, Cost::NOTHING),
            }
            if sequel_at == Some(number)
                && let Some((_, sequel)) = self.sequels.pop_front()
            {
                sequel.follow(step, &mut self.jobs);
                sequel_at = self.sequels.front().map(|(at, _)| *at);
            }
        }
        self.steps.drain(..waited);
        self.steps.extend(rest);
        self.first += count as u64;
        bill.costs.clear();
    }
}
