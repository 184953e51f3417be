//! Makes one stream of a process's events, which come from the ring, from its stage, or from both.

use fadvise_trace_common::{Event, kind};

/// A place in a process's events: how many came before it, lost or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub events: u64,
    /// It wraps.
    pub prefetches: u32,
}

impl Place {
    #[inline]
    pub fn before(event: &Event) -> Self {
        Self { events: event.serial, prefetches: event.prefetches }
    }

    #[inline]
    pub fn after(event: &Event) -> Self {
        let prefetches = event.prefetches.wrapping_add((event.kind == kind::PREFETCH).into());
        Self { events: event.serial + 1, prefetches }
    }
}

/// Lets each event pass once, in the order in which they were made.
pub struct Sequence {
    generation: u16,
    /// After the last that passed.
    pub place: Place,
}

impl Sequence {
    pub fn new(generation: u16) -> Self {
        Self { generation, place: Place::default() }
    }

    /// The part of a row from the ring that is new.
    #[inline]
    pub fn sent<'a>(&mut self, row: &'a [Event]) -> &'a [Event] {
        let first = row.iter().position(|event| self.is_new(event));
        let new = first.map_or(&[][..], |first| &row[first..]);
        self.place = new.last().map_or(self.place, Place::after);
        new
    }

    /// Those of the `staged` events that come next. The ring must have been drained since `refused` was read.
    ///
    /// Below `refused`, what is lacking was lost. From there on it is in the ring or on its way, and so is the path
    /// of an open.
    pub fn left_behind(&mut self, mut staged: Vec<Event>, refused: u64) -> Vec<Event> {
        staged.sort_unstable_by_key(|event| event.serial);
        staged.retain(|event| {
            let is_next = event.serial <= self.place.events.max(refused);
            let passes = self.is_new(event) && is_next && (event.serial < refused || !event.opened());
            if passes {
                self.place = Place::after(event);
            }
            passes
        });
        staged
    }

    #[inline]
    fn is_new(&self, event: &Event) -> bool {
        event.generation == self.generation && event.serial >= self.place.events
    }
}
