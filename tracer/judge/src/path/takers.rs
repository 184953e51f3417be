//! Sums up which of the host's processes have lately taken the CPU and the disk.

use std::collections::VecDeque;

use evidence::units::{per_second, share};
use evidence::{Neighbour, SECOND, Taker, Time, Usage};

use crate::signs::Share;

/// The looks of this much time count.
const WINDOW: u64 = 4 * SECOND;

/// Less CPU time and fewer bytes than this in a second get in nobody's way, whatever share they are.
const LEAST: (f64, f64) = (2e7, 65_536.0);

#[derive(Default)]
pub(crate) struct Takers(VecDeque<(Time, Usage)>);

impl Takers {
    pub(crate) fn learn(&mut self, at: Time, usage: &Usage) {
        self.0.retain(|(then, _)| at.since(*then) < WINDOW);
        self.0.push_back((at, usage.clone()));
    }

    /// Their rates are in nanoseconds a second.
    pub(crate) fn of_cpu(&self, at: Time) -> Vec<Share> {
        self.ranked(at, |taker| taker.cpu_nanos, |usage| usage.cpu_nanos, LEAST.0)
    }

    /// Their rates are in bytes a second.
    pub(crate) fn of_disk(&self, at: Time) -> Vec<Share> {
        self.ranked(at, |taker| taker.disk_bytes, |usage| usage.disk_bytes, LEAST.1)
    }

    /// The one that took most comes first.
    fn ranked(&self, at: Time, own: fn(&Taker) -> u64, all: fn(&Usage) -> u64, least: f64) -> Vec<Share> {
        let lately = || self.0.iter().filter(|(then, _)| at.since(*then) < WINDOW).map(|(_, usage)| usage);
        let sum = |part: fn(&Usage) -> u64| lately().map(part).fold(0, u64::saturating_add);
        let (total, nanos) = (sum(all), sum(|usage| usage.nanos));
        let mut sums = Vec::<(&Neighbour, u64)>::new();
        for taker in lately().flat_map(|usage| &usage.takers).filter(|taker| own(taker) > 0) {
            match sums.iter_mut().find(|(known, _)| known.pid == taker.process.pid) {
                Some(known) => *known = (&taker.process, known.1.saturating_add(own(taker))),
                None => sums.push((&taker.process, own(taker))),
            }
        }
        sums.sort_by_key(|(process, amount)| (std::cmp::Reverse(*amount), process.pid));
        let weigh = |(process, amount): (&Neighbour, u64)| {
            Some(Share {
                process: process.clone(),
                share: share(amount, total)?,
                rate: per_second(amount, nanos)?,
            })
        };
        sums.into_iter().filter_map(weigh).filter(|it| it.rate >= least).collect()
    }
}
