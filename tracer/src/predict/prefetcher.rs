//! PostgreSQL's prefetcher: how far it looks ahead, and what it does with each block reference.
//!
//! The server replays a record whenever the look-ahead can go no further. Here it is the other way round: each
//! record that comes has as many replayed as it takes to reach it. All lanes look as far ahead as the first.

use super::files::{Doubt, End, FileId};
use super::input::{Age, Effect, Entry, Target, Use};
use super::lanes::{Lanes, OFF, ON, PATCHED, page};
use super::model::Model;
use super::prediction::Classes;
use super::table::Slot;
use super::window::Reference;
use crate::analysis::findings::Class;
use crate::model::Fork;

/// The references ahead, for each call that may be in flight.
const DISTANCE_MULTIPLIER: u32 = 4;

/// The last four blocks that were considered.
#[derive(Clone, Copy)]
pub struct Recent(pub [Slot; 4]);

impl Recent {
    /// Tells whether the block was there, and puts it there if not.
    #[inline]
    fn repeats(&mut self, slot: Slot) -> bool {
        let [a, b, c, d] = self.0;
        let found = (a == slot) | (b == slot) | (c == slot) | (d == slot);
        if !found {
            self.0 = [slot, a, b, c];
        }
        found
    }
}

pub struct LookAhead {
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
    /// As it would be if no end that is only assumed had a block skipped.
    pub recent_in_doubt: Recent,
}

impl LookAhead {
    pub fn new(concurrency: u32) -> Self {
        let recent = Recent([Slot::NONE; 4]);
        Self {
            concurrency: concurrency.min(1000),
            distance: 0,
            in_flight: 0,
            stalled_until: None,
            database_filter: (0, 0),
            recent,
            recent_patched: recent,
            recent_in_doubt: recent,
        }
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.in_flight >= self.concurrency || self.distance >= DISTANCE_MULTIPLIER * self.concurrency
    }
}

impl Model {
    #[inline]
    pub fn decode(&mut self, entry: Entry, targets: &[Target], effect: Option<Effect>) {
        let offset = loop {
            let stalled = self.ahead.stalled_until.is_some_and(|until| self.replayed <= until);
            if self.window.records.is_empty() || !(stalled || self.ahead.is_full()) {
                match self.window.place(&entry) {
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
        let (mut examined, mut calls, mut reads, mut wasted_reads) = (0, 0, 0, 0);
        for target in targets {
            while self.ahead.is_full() && self.window.records.len() > 1 {
                self.replay();
            }
            let before = (self.storage.reads.count[ON], self.tally.wasted_reads[ON]);
            let mut reference = self.locate(target);
            // If replay reaches a record before all its references are examined, the rest never are.
            if !self.ahead.is_full() {
                if target.block.fork == Fork::MAIN {
                    self.examine(&mut reference);
                }
                let call = reference.called.has(ON);
                (examined, calls) = (examined + 1, calls + u8::from(call));
                self.ahead.distance += 1;
                self.ahead.in_flight += u32::from(call);
            }
            self.window.push(reference);
            reads += self.storage.reads.count[ON] - before.0;
            wasted_reads += self.tally.wasted_reads[ON] - before.1;
        }
        if let Some(record) = self.window.records.back_mut() {
            (record.examined, record.calls) = (examined, calls);
            (record.cost.disk_reads, record.cost.wasted_reads) = (reads, wasted_reads);
        }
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
    fn locate(&mut self, target: &Target) -> Reference {
        let &Target { block, usage, visibility_map, free_space_map, .. } = target;
        let (file, number) = (self.storage.files.id(block.relation, block.fork), block.number);
        let slot = self.storage.slot(file, number);
        if number >= self.storage.files[file].size {
            self.learn_size(file, number, slot, target.age);
        }
        Reference { slot, file, number, usage, visibility_map, free_space_map, ..Reference::default() }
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
                self.storage.files[id].end = End::Unknown;
                self.make_amends(id);
            }
            _ => {}
        }
    }

    /// The blocks that were taken for new were free pages inside the file, so the prefetcher did not skip them.
    fn make_amends(&mut self, id: FileId) {
        let Doubt { repeats, calls, reads } = std::mem::take(&mut self.storage.files[id].doubt);
        let counters = &mut self.tally.counters;
        counters.skip_new -= repeats + calls;
        counters.skip_rep += repeats;
        counters.prefetch += calls;
        let figures = &mut self.storage.files[id].figures;
        self.tally.classes.add(Class::InitCovered, calls);
        figures.classes.add(Class::InitCovered, calls);
        figures.wasted_reads += reads;
        self.storage.reads.uncached.on += calls;
        for lane in Lanes::POOLS.without(Lanes::of(OFF)) {
            self.storage.count(id, lane, reads, reads);
            self.tally.wasted_reads[lane] += reads;
        }
    }

    /// The prefetcher's checks for a block of a main fork, in its order.
    #[inline]
    fn examine(&mut self, reference: &mut Reference) {
        let &mut Reference { slot, file: id, number, usage, .. } = reference;
        let (counters, file) = (&mut self.tally.counters, &self.storage.files[id]);
        if matches!(usage, Use::Image | Use::Checked | Use::Init) {
            *if usage == Use::Init { &mut counters.skip_init } else { &mut counters.skip_fpw } += 1;
            self.ahead.recent_patched.repeats(slot);
            return;
        }
        let (database, database_until) = self.ahead.database_filter;
        let repeats_in_doubt = self.ahead.recent_in_doubt.repeats(slot);
        if file.filter.1 > self.replayed && number >= file.filter.0
            || database_until > self.replayed && database == file.relation.database
        {
            return self.skip_new(reference, repeats_in_doubt);
        }
        let (exists, resident) = (number < file.size, self.storage.table[slot].resident());
        let patched = !self.ahead.recent_patched.repeats(slot) && exists && !resident.has(ON);
        let mut calls = Lanes(u8::from(patched) << PATCHED);
        if self.ahead.recent.repeats(slot) {
            counters.skip_rep += 1;
        } else if exists {
            reference.found = resident.without(Lanes::of(OFF));
            calls.0 |= Lanes::POOLS.without(resident).without(Lanes::of(OFF)).0;
            counters.hit += u64::from(resident.has(ON));
        } else {
            self.filter(id, number);
            self.skip_new(reference, repeats_in_doubt);
        }
        if calls.0 != 0 {
            self.call(reference, calls);
        }
    }

    fn skip_new(&mut self, reference: &Reference, repeats_in_doubt: bool) {
        self.tally.counters.skip_new += 1;
        let (file, state) = (&mut self.storage.files[reference.file], self.storage.table[reference.slot]);
        if file.end == End::Assumed && repeats_in_doubt {
            file.doubt.repeats += 1;
        } else if file.end == End::Assumed && !state.resident().has(ON) {
            let is_first =
                self.window.references_to(reference.slot).all(|earlier| earlier.usage != Use::Change);
            file.doubt.calls += 1;
            file.doubt.reads += u64::from(is_first && state.page(ON) == page::ABSENT);
        }
    }

    fn call(&mut self, reference: &mut Reference, lanes: Lanes) {
        reference.called = lanes;
        reference.fetched = self.storage.prefetch(reference.file, reference.slot, lanes);
        // The oldest reference that gives the block a buffer decides whether it is read.
        let (mut loader, mut waiting) = (None, false);
        for earlier in self.window.references_to(reference.slot) {
            loader = Some(earlier.usage).filter(|&usage| usage != Use::Ignored).or(loader);
            waiting |= earlier.called.has(ON);
        }
        if lanes.has(ON) {
            self.tally.counters.prefetch += 1;
            self.storage.reads.uncached.on += u64::from(!waiting);
        }
        let class = match loader {
            Some(Use::Image) => Class::FpiCovered,
            Some(Use::Init) => Class::InitCovered,
            _ if waiting => Class::Repeat,
            // Only the records that follow can tell.
            None if reference.usage == Use::Ignored => return,
            _ => Class::Used,
        };
        self.decide(reference, class);
        reference.decided = true;
    }

    /// Counts the calls for one reference.
    pub fn decide(&mut self, reference: &Reference, class: Class) {
        let figures = &mut self.storage.files[reference.file].figures;
        if reference.called.has(ON) {
            self.tally.classes.add(class, 1);
            figures.classes.add(class, 1);
        }
        let read = u64::from(reference.fetched.has(ON));
        if class == Class::Used {
            self.tally.used_reads += read;
        } else {
            figures.wasted_reads += read;
            reference.fetched.for_each(|lane| self.tally.wasted_reads[lane] += 1);
        }
    }
}

impl Classes {
    pub(super) fn add(&mut self, class: Class, calls: u64) {
        self.total += calls;
        *match class {
            Class::Used => &mut self.used,
            Class::FpiCovered => &mut self.fpi_covered,
            Class::InitCovered => &mut self.init_covered,
            Class::Repeat => &mut self.repeat,
            _ => &mut self.unused,
        } += calls;
    }
}
