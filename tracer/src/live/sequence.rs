//! Makes one stream of a process's events, which come from the ring, from its stage, or from both.

use fadvise_trace_common::{Event, kind};

/// A place in a process's events: how many came before it, lost or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Place {
    pub events: u64,
    /// It wraps.
    pub prefetches: u32,
}

impl Place {
    #[inline]
    pub(super) fn before(event: &Event) -> Self {
        Self { events: event.serial, prefetches: event.prefetches }
    }

    #[inline]
    pub(super) fn after(event: &Event) -> Self {
        let prefetches = event.prefetches.wrapping_add((event.kind == kind::PREFETCH).into());
        Self { events: event.serial + 1, prefetches }
    }
}

/// Lets each event pass once, in the order in which they were made.
pub(super) struct Sequence {
    pub generation: u16,
    /// After the last that passed.
    pub place: Place,
}

impl Sequence {
    pub(super) fn new(generation: u16) -> Self {
        Self { generation, place: Place::default() }
    }

    /// The part of a row from the ring that is new.
    #[inline]
    pub(super) fn sent<'a>(&mut self, row: &'a [Event]) -> &'a [Event] {
        let first = row.iter().position(|event| self.is_new(event));
        let new = first.map_or(&[][..], |first| &row[first..]);
        self.place = new.last().map_or(self.place, Place::after);
        new
    }

    /// Those of the `staged` events that come next. The ring must have been drained since `refused` was read.
    ///
    /// Below `refused`, what is lacking was lost. From there on it is in the ring or on its way. An open comes only
    /// through the ring, with its path.
    pub(super) fn left_behind(&mut self, mut staged: Vec<Event>, refused: u64) -> Vec<Event> {
        staged.sort_unstable_by_key(|event| event.serial);
        staged.retain(|event| {
            let is_next = self.is_new(event) && event.serial <= self.place.events.max(refused);
            if is_next && (event.serial < refused || !event.opened()) {
                self.place = Place::after(event);
            }
            is_next && !event.opened()
        });
        staged
    }

    #[inline]
    fn is_new(&self, event: &Event) -> bool {
        event.generation == self.generation && event.serial >= self.place.events
    }
}

#[cfg(test)]
mod tests {
    use fadvise_trace_common::STAGED;
    use proptest::prelude::*;

    use super::*;

    const GENERATION: u16 = 7;

    #[derive(Clone, Debug)]
    enum Step {
        /// The process ends a call of this kind. If that sends events, the ring may be full.
        Call { kind: u8, full: bool },
        /// The reader drains the ring.
        Drain,
        /// It looks at the stage. Calls may have come since the drain.
        Look,
    }

    /// The probes, the ring and a reader.
    struct Model {
        made: Vec<Event>,
        stage: [Event; STAGED],
        staged: usize,
        refused: u64,
        /// The serials that found the ring full.
        lost: Vec<u64>,
        ring: Vec<Vec<Event>>,
        refused_before_drain: u64,
        sequence: Sequence,
        /// Each with whether it came through the ring.
        passed: Vec<(Event, bool)>,
    }

    impl Model {
        fn new() -> Self {
            let stale = Event { generation: GENERATION - 1, serial: 3, ..Event::default() };
            Self {
                made: Vec::new(),
                stage: [stale; STAGED],
                staged: 0,
                refused: 0,
                lost: Vec::new(),
                ring: vec![vec![stale]],
                refused_before_drain: 0,
                sequence: Sequence::new(GENERATION),
                passed: Vec::new(),
            }
        }

        fn call(&mut self, kind: u8, full: bool) {
            let Place { events: serial, prefetches } = self.made.last().map(Place::after).unwrap_or_default();
            let event = Event { serial, prefetches, kind, generation: GENERATION, ..Event::default() };
            self.made.push(event);
            self.stage[self.staged] = event;
            self.staged += 1;
            if self.staged == STAGED || event.opened() {
                let row = &self.stage[..std::mem::take(&mut self.staged)];
                if full {
                    self.lost.extend(row.iter().map(|event| event.serial));
                    self.refused = serial + 1;
                } else {
                    self.ring.push(row.to_vec());
                }
            }
        }

        fn step(&mut self, step: &Step) {
            match *step {
                Step::Call { kind, full } => self.call(kind, full),
                Step::Drain => {
                    self.refused_before_drain = self.refused;
                    for row in std::mem::take(&mut self.ring) {
                        self.passed.extend(self.sequence.sent(&row).iter().map(|&event| (event, true)));
                    }
                }
                Step::Look => {
                    let found = self.sequence.left_behind(self.stage.to_vec(), self.refused_before_drain);
                    self.passed.extend(found.into_iter().map(|event| (event, false)));
                }
            }
        }
    }

    fn steps() -> impl Strategy<Value = Vec<Step>> {
        let kind = prop_oneof![20 => Just(kind::PREFETCH), 20 => Just(kind::READ), 1 => Just(kind::OPEN_AT)];
        let call = (kind, prop::bool::weighted(0.3)).prop_map(|(kind, full)| Step::Call { kind, full });
        prop::collection::vec(prop_oneof![30 => call, 1 => Just(Step::Drain), 1 => Just(Step::Look)], 0..400)
    }

    proptest! {
        #![proptest_config(xtask::seeded(256))]

        #[test]
        fn each_event_passes_once_and_in_order_unless_the_ring_refused_it(steps in steps()) {
            let mut model = Model::new();
            steps.iter().chain(&[Step::Drain, Step::Look]).for_each(|step| model.step(step));
            let serials: Vec<u64> = model.passed.iter().map(|(event, _)| event.serial).collect();
            prop_assert!(serials.is_sorted_by(|earlier, later| earlier < later));
            for event in &model.made {
                prop_assert!(serials.contains(&event.serial) || model.lost.contains(&event.serial), "{event:?}");
            }
            for (event, through_ring) in &model.passed {
                prop_assert!(model.made.contains(event) && (*through_ring || !event.opened()), "{event:?}");
            }
            prop_assert_eq!(model.sequence.place, model.made.last().map(Place::after).unwrap_or_default());
        }
    }
}
