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
/// A block is found in no pool, and gets no call.
const NEITHER: (Variants, Variants) = (Variants(0), Variants(0));

/// The last four blocks that were considered, the latest first.
#[derive(Clone, Copy)]
#[repr(align(16))]
pub(super) struct Recent(pub [Slot; 4]);

impl Recent {
    const EMPTY: Self = Self([Slot::NONE; 4]);

    /// Tells whether the block was there, and puts it there if not.
    #[inline]
    fn repeats(&mut self, slot: Slot) -> bool {
        let [a, b, c, _] = self.0;
        let found = a == slot || self.0[1..].contains(&slot);
        if !found {
            self.0 = [slot, a, b, c];
        }
        found
    }
}

pub(super) struct LookAhead {
    /// How many more references may be examined before one is replayed, and how many more calls may be made.
    pub references_left: u32,
    pub calls_left: u32,
    /// Nothing is decoded beside another record until so many are replayed.
    stalled_until: u64,
    /// A database that is skipped until so many records are replayed.
    database_filter: (u32, u64),
    pub recent: Recent,
    /// With the patch, blocks that have an image or are initialised go there too.
    pub recent_patched: Recent,
}

impl LookAhead {
    pub(super) fn new(concurrency: u32) -> Self {
        Self {
            references_left: DISTANCE_MULTIPLIER * concurrency.min(1000),
            calls_left: concurrency.min(1000),
            stalled_until: 0,
            database_filter: (0, 0),
            recent: Recent::EMPTY,
            recent_patched: Recent::EMPTY,
        }
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.references_left == 0 || self.calls_left == 0
    }
}

impl Model {
    /// Decodes the next record, and takes its targets and its effect from these.
    #[inline]
    pub(super) fn decode(&mut self, targets: &mut &[Target], effects: &mut impl Iterator<Item = Effect>) {
        let &Entry { targets: count, has_effect, .. } = loop {
            let must_wait = self.ahead.is_full() || self.bill.replayed < self.ahead.stalled_until;
            if !must_wait || self.window.held() == 0 {
                match self.window.push_record() {
                    Some(entry) => break entry,
                    None => self.ahead.stalled_until = self.decoded() + 1,
                }
            }
            self.replay();
        };
        if has_effect {
            self.foresee(effects);
        }
        let own;
        (own, *targets) = targets.split_at(count.into());
        for target in own {
            while self.ahead.is_full() && self.window.held() > 1 {
                self.replay();
            }
            let (file, slot) = self.locate(target);
            // If replay reaches a record before all its references are examined, the rest never are.
            let examined = !self.ahead.is_full();
            self.ahead.references_left -= u32::from(examined);
            let (found, calls) = if examined && target.file.fork() == Fork::MAIN {
                self.examine(file, slot, target)
            } else {
                NEITHER
            };
            if calls.0 == 0 {
                self.window.push(file, slot, target, examined, found);
            } else {
                let earlier = self.earlier(slot);
                self.window.push(file, slot, target, examined, found);
                self.call(calls, earlier);
            }
        }
    }

    /// How many records have been decoded.
    fn decoded(&self) -> u64 {
        self.bill.replayed + self.window.held() as u64
    }

    #[inline(never)]
    fn foresee(&mut self, effects: &mut impl Iterator<Item = Effect>) {
        let Some(effect) = effects.next() else { return };
        match effect {
            Effect::Barrier(_) => self.ahead.stalled_until = self.decoded() + 1,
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
        self.window.effects.push_back(effect);
    }

    /// Skips a file's blocks from `first` on, until the latest record is replayed.
    fn filter(&mut self, id: FileId, first: u32) {
        let decoded = self.decoded();
        let (from, until) = &mut self.storage.files[id].filter;
        *from = if *until > self.bill.replayed { first.min(*from) } else { first };
        *until = decoded;
    }

    /// Finds a target's state, and learns from it where the file ends.
    #[inline]
    fn locate(&mut self, target: &Target) -> (FileId, Slot) {
        let file = self.storage.files.id_of(&target.file);
        let slot = self.storage.slot(file, target.number);
        if target.number >= self.storage.files[file].size {
            self.learn_size(file, target.number, slot, target.age);
        }
        (file, slot)
    }

    /// For a block past all that the file was known to have.
    #[inline(never)]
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
        let (counters, file, number) = (&mut self.tally.counters, &self.storage.files[id], target.number);
        if matches!(target.usage, Use::Image | Use::Checked | Use::Init) {
            *if target.usage == Use::Init { &mut counters.skip_init } else { &mut counters.skip_fpw } += 1;
            self.ahead.recent_patched.repeats(slot);
            return NEITHER;
        }
        let (database, database_until) = self.ahead.database_filter;
        if file.filter.1 > self.bill.replayed && number >= file.filter.0
            || database_until > self.bill.replayed && database == file.relation.database
        {
            self.skip_new(id, slot);
            return NEITHER;
        }
        let (repeats, repeats_patched) =
            (self.ahead.recent.repeats(slot), self.ahead.recent_patched.repeats(slot));
        if repeats && repeats_patched {
            counters.skip_rep += 1;
            return NEITHER;
        }
        if number >= file.size && !repeats {
            self.filter(id, number);
            self.skip_new(id, slot);
            return NEITHER;
        }
        let resident = self.storage.table[slot].resident();
        let asking = Variants(if repeats { 0 } else { Variants::POOLS.without(Variants::of(OFF)).0 });
        let patched = !repeats_patched && (number < file.size) & !resident.has(ON);
        counters.skip_rep += u64::from(repeats);
        counters.hit += u64::from(!repeats & resident.has(ON));
        (
            Variants(asking.0 & resident.0),
            Variants(asking.without(resident).0 | Variants::only_if(patched, PATCHED).0),
        )
    }

    /// Also notes what the prefetcher would have done if the file's end is only assumed.
    #[inline(never)]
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
