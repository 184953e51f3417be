//! Counts the walreceiver's events that never reach the worker.

use fadvise_trace_common::Event;

/// Follows the serials of the events of one slot, across the processes that it has.
pub(super) struct ReceiverLosses {
    generation: u16,
    /// The serial that comes next. `None` while the slot still has the process of an earlier trace.
    next: Option<u64>,
    pub lost: u64,
}

impl ReceiverLosses {
    /// The slot has this generation now, and a process of ours from the next one on.
    pub(super) fn new(generation: u16) -> Self {
        Self { generation, next: None, lost: 0 }
    }

    /// Takes a row from the ring, when the slot has the `current` generation.
    pub(super) fn sent(&mut self, row: &[Event], current: u16) {
        for event in row {
            self.reach(event.generation, event.serial, current);
            if event.generation == self.generation {
                self.next = self.next.map(|next| next.max(event.serial + 1));
            }
        }
    }

    /// Every event of a generation before `serial` has come by now, or never will.
    pub(super) fn reach(&mut self, generation: u16, serial: u64, current: u16) {
        if generation != self.generation && generation == current {
            (self.generation, self.next) = (generation, Some(0));
        }
        if let Some(next) = self.next.filter(|&next| generation == self.generation && serial > next) {
            (self.lost, self.next) = (self.lost + serial - next, Some(serial));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(xtask::seeded(256))]

        #[test]
        fn each_event_is_sent_or_lost(first: u16, processes: Vec<Vec<bool>>) {
            let event = |generation, serial| [Event { generation, serial, ..Event::default() }];
            let mut losses = ReceiverLosses::new(first);
            // What an earlier trace left behind is not ours.
            losses.sent(&event(first, 900), first);
            losses.reach(first, 1000, first);
            for (kept, step) in processes.iter().zip(1..) {
                let generation = first.wrapping_add(step);
                for (serial, _) in (0..).zip(kept).filter(|(_, kept)| **kept) {
                    losses.sent(&event(generation, serial), generation);
                }
                let refused = kept.iter().rposition(|kept| !kept).map_or(0, |last| last as u64 + 1);
                losses.reach(generation, refused, generation);
            }
            prop_assert_eq!(losses.lost, processes.concat().iter().filter(|kept| !**kept).count() as u64);
        }
    }
}
