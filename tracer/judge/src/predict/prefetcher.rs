//! PostgreSQL's prefetcher: how far it looks ahead, and what it does with each block reference.
//!
//! The server replays a record whenever the look-ahead can go no further. Here it is the other way round: each
//! record that comes has as many replayed as it takes to reach it. All variants look as far ahead as the first.

use evidence::Fork;

use super::files::{Doubt, End, FileId};
use super::input::{Age, Effect, Entry, Target, Use};
use super::model::Model;
use super::table::Slot;
use super::variants::{OFF, ON, PATCHED, Variants, page};
use crate::findings::Class;

/// The references ahead, for each call that may be in flight.
const DISTANCE_MULTIPLIER: u32 = 4;

/// The slots of the last four blocks that were considered. As one number, they stay in registers.
#[derive(Clone, Copy)]
pub(super) struct Recent(u128);

impl Recent {
    const EMPTY: Self = Self(u128::MAX);

    #[inline]
    pub(super) fn slots(self) -> [Slot; 4] {
        [0, 32, 64, 96].map(|shift| Slot((self.0 >> shift) as u32))
    }

    /// Tells whether the block was there, and puts it there if not.
    #[inline]
    fn repeats(&mut self, slot: Slot) -> bool {
        let [a, b, c, d] = self.slots();
        let found = (a == slot) || (b == slot) || (c == slot) || (d == slot);
        self.0 = std::hint::select_unpredictable(found, self.0, self.0 << 32 | u128::from(slot.0));
        found
    }
}

pub(super) struct LookAhead {
    concurrency: u32,
    /// The references that are examined and not replayed, and the calls among them.
    pub distance: u32,
    pub in_flight: u32,
    /// Nothing is decoded beside another record until more than so many are replayed.
    stalled_until: Option<u64>,
    /// A database that is skipped until so many records are replayed.
    database_filter: (u32, u64),
    pub recent: Recent,
    /// With the patch, blocks that have an image or are initialised go there too.
    pub recent_patched: Recent,
}

impl LookAhead {
    pub(super) fn new(concurrency: u32) -> Self {
        Self {
            concurrency: concurrency.min(1000),
            distance: 0,
            in_flight: 0,
            stalled_until: None,
            database_filter: (0, 0),
            recent: Recent::EMPTY,
            recent_patched: Recent::EMPTY,
        }
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.in_flight >= self.concurrency || self.distance >= DISTANCE_MULTIPLIER * self.concurrency
    }
}

impl Model {
    #[inline]
    pub(super) fn decode(&mut self, entry: &Entry, targets: &[Target], effect: Option<Effect>) {
        let offset = loop {
            let stalled = self.ahead.stalled_until.is_some_and(|until| self.replayed <= until);
            if self.window.records.is_empty() || !(stalled || self.ahead.is_full()) {
                match self.window.place(entry) {
                    Some(offset) => break offset,
                    None => self.ahead.stalled_until = Some(self.decoded()),
                }
            }
            self.replay();
        };
        self.window.push_record(entry, offset);
        if let Some(effect) = effect {
            self.foresee(&effect);
            self.window.effects.push_back(effect);
        }
        let mut examined = 0;
        for target in targets {
            while self.ahead.is_full() && self.window.records.len() > 1 {
                self.replay();
            }
            let (file, slot) = self.locate(target);
            let (mut found, mut calls) = (Variants(0), Variants(0));
            // If replay reaches a record before all its references are examined, the rest never are.
            if !self.ahead.is_full() {
                if target.block.fork == Fork::MAIN {
                    (found, calls) = self.examine(file, slot, target);
                }
                examined += 1;
                self.ahead.distance += 1;
            }
            let earlier = (calls.0 != 0).then(|| self.earlier(slot));
            self.window.push(file, slot, target, found);
            if let Some(earlier) = earlier {
                self.call(calls, earlier);
            }
        }
        self.window.latest_record().examined = examined;
    }

    /// How many records have been decoded.
    fn decoded(&self) -> u64 {
        self.replayed + self.window.records.len() as u64
    }

    fn foresee(&mut self, effect: &Effect) {
        match *effect {
            Effect::Barrier(_) => self.ahead.stalled_until = Some(self.decoded()),
            Effect::CopyDatabase(database) => self.ahead.database_filter = (database, self.decoded()),
            Effect::Create { relation, fork: Fork::MAIN } => {
                let id = self.storage.files.id(relation, Fork::MAIN);
                self.filter(id, 0);
                self.storage.files[id].end = End::Known;
            }
            Effect::Truncate { relation, blocks } => {
                let id = self.storage.files.id(relation, Fork::MAIN);
                self.filter(id, blocks);
            }
            _ => {}
        }
    }

    /// Skips a file's blocks from `first` on, until the latest record is replayed.
    fn filter(&mut self, id: FileId, first: u32) {
        let decoded = self.decoded();
        let (from, until) = &mut self.storage.files[id].filter;
        *from = if *until > self.replayed { first.min(*from) } else { first };
        *until = decoded;
    }

    /// Finds a target's state, and learns from it where the file ends.
    #[inline]
    fn locate(&mut self, &Target { block, age, .. }: &Target) -> (FileId, Slot) {
        let file = self.storage.files.id(block.relation, block.fork);
        let slot = self.storage.slot(file, block.number);
        if block.number >= self.storage.files[file].size {
            self.learn_size(file, block.number, slot, age);
        }
        (file, slot)
    }

    /// For a block past all that the file was known to have.
    fn learn_size(&mut self, id: FileId, number: u32, slot: Slot, age: Age) {
        match (self.storage.files[id].end, age) {
            (End::Unknown, Age::LikelyNew) => {
                self.storage.reveal(id, number);
                self.storage.files[id].end = End::Assumed;
            }
            // The record that makes the block is decoded, and not yet replayed.
            _ if self.window.references_to(slot).next().is_some() => {}
            (End::Unknown, _) => self.storage.reveal(id, number.saturating_add(1)),
            (End::Assumed, Age::Old) => {
                self.storage.reveal(id, number.saturating_add(1));
                (self.storage.files[id].end, self.storage.files[id].filter) = (End::Unknown, (0, 0));
                self.make_amends(id);
            }
            _ => {}
        }
    }

    /// The blocks that were taken for new were free pages inside the file, so the prefetcher did not skip them.
    fn make_amends(&mut self, id: FileId) {
        let Doubt { repeats, calls, reads, .. } = std::mem::take(&mut self.storage.files[id].doubt);
        let counters = &mut self.tally.counters;
        counters.skip_new -= repeats + calls;
        counters.skip_rep += repeats;
        counters.prefetch += calls;
        let figures = &mut self.storage.files[id].figures;
        self.tally.classes.add(Class::InitCovered, calls);
        figures.classes.add(Class::InitCovered, calls);
        figures.wasted_reads += reads;
        self.storage.reads.uncached.on += calls;
        for variant in Variants::POOLS.without(Variants::of(OFF)) {
            self.storage.count(id, variant, reads, reads);
            self.tally.wasted_reads[variant] += reads;
        }
    }

    /// The prefetcher's checks for a block of a main fork, in its order. Returns the pools in which it finds the
    /// block, and the variants in which it makes a call.
    #[inline]
    fn examine(&mut self, id: FileId, slot: Slot, target: &Target) -> (Variants, Variants) {
        const NEITHER: (Variants, Variants) = (Variants(0), Variants(0));
        let (counters, file, number) =
            (&mut self.tally.counters, &self.storage.files[id], target.block.number);
        if matches!(target.usage, Use::Image | Use::Checked | Use::Init) {
            *if target.usage == Use::Init { &mut counters.skip_init } else { &mut counters.skip_fpw } += 1;
            self.ahead.recent_patched.repeats(slot);
            return NEITHER;
        }
        let (database, database_until) = self.ahead.database_filter;
        if file.filter.1 > self.replayed && number >= file.filter.0
            || database_until > self.replayed && database == file.relation.database
        {
            self.skip_new(id, slot);
            return NEITHER;
        }
        let (repeats, repeats_patched) =
            (self.ahead.recent.repeats(slot), self.ahead.recent_patched.repeats(slot));
        if number >= file.size && !repeats {
            self.filter(id, number);
            self.skip_new(id, slot);
            return NEITHER;
        }
        // No branch from here on: whether a block repeats is hard to foresee.
        let resident = self.storage.table[slot].resident();
        let asking = Variants(if repeats { 0 } else { Variants::POOLS.without(Variants::of(OFF)).0 });
        let patched = !repeats_patched && (number < file.size) & !resident.has(ON);
        counters.skip_rep += u64::from(repeats);
        counters.hit += u64::from(!repeats & resident.has(ON));
        (Variants(asking.0 & resident.0), Variants(asking.without(resident).0 | u8::from(patched) << PATCHED))
    }

    /// Also notes what the prefetcher would have done if the file's end is only assumed.
    fn skip_new(&mut self, id: FileId, slot: Slot) {
        self.tally.counters.skip_new += 1;
        let file = &mut self.storage.files[id];
        let state = self.storage.table[slot];
        if file.end == End::Assumed {
            let is_first =
                std::mem::replace(&mut file.doubt.latest, slot) != slot && !state.resident().has(ON);
            file.doubt.calls += u64::from(is_first);
            file.doubt.repeats += u64::from(!is_first);
            file.doubt.reads += u64::from(is_first && state.page(ON) == page::ABSENT);
        }
    }
}
