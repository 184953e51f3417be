//! Keeps each record until the model has replayed it, and then gives it to the jobs with what it cost.

use std::collections::VecDeque;

use evidence::Time;
use pg::wal::{Event, Record};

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
enum Sequel {
    End { xid: u32, committed: bool, time: Time, subtransactions: Box<[u32]>, drops: bool },
    Assignment { top_xid: u32, subtransactions: Box<[u32]> },
    Stamp(Time),
}

impl Sequel {
    fn of(event: &Event) -> Option<Self> {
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
    steps: VecDeque<Step>,
    first: u64,
    /// Each with the number of its record.
    sequels: VecDeque<(u64, Sequel)>,
}

impl Billing {
    #[inline(always)]
    pub(super) fn push(&mut self, record: &Record) {
        if !matches!(record.event, Event::None) {
            self.push_sequel(&record.event);
        }
        self.steps.push_back(Step::of(record));
    }

    #[inline(never)]
    fn push_sequel(&mut self, event: &Event) {
        if let Some(sequel) = Sequel::of(event) {
            self.sequels.push_back((self.first + self.steps.len() as u64, sequel));
        }
    }

    /// It leaves the bill without costs.
    pub(super) fn settle(&mut self, bill: &mut Bill) {
        let (count, mut costs) = (bill.replayed.saturating_sub(self.first) as usize, &bill.costs[..]);
        let mut sequel_at = self.sequels.front().map(|(at, _)| *at);
        for (step, number) in self.steps.range(..count).zip(self.first..) {
            let cost = match costs {
                [(at, cost), later @ ..] if *at == number => {
                    costs = later;
                    cost
                }
                _ => &Cost::NOTHING,
            };
            self.jobs.add(step, *cost);
            if sequel_at == Some(number)
                && let Some((_, sequel)) = self.sequels.pop_front()
            {
                sequel.follow(step, &mut self.jobs);
                sequel_at = self.sequels.front().map(|(at, _)| *at);
            }
        }
        self.steps.drain(..count);
        self.first += count as u64;
        bill.costs.clear();
    }
}
