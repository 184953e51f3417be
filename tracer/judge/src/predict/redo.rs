//! Replays one record: which blocks redo takes and reads, and what it does to files.

use evidence::{BlockId, Fork, Relation};

use super::files::{End, FileId};
use super::input::{Effect, Entry, Use};
use super::model::Model;
use super::variants::{OFF, ON, Variants};
use super::window::Reference;
use crate::jobs::Cost;

const FREE_SPACE_MAP: Fork = Fork(1);
const VISIBILITY_MAP: Fork = Fork(2);
const PAGE_HEADER_BYTES: u32 = 24;
const MOST_MAP_READS: usize = 256;

impl Model {
    /// Replays the oldest record that is decoded. There must be one.
    #[inline(always)]
    pub(super) fn replay(&mut self) {
        let &Entry { length, targets, second_first, has_effect, .. } = self.window.pop_record();
        for place in 0..targets {
            self.redo(place ^ u8::from(second_first && place < 2));
        }
        self.window.pop(targets);
        let (counted, claimed) = (self.counted(), &self.tally.claimed);
        if counted != *claimed {
            self.charge();
        }
        self.bill.replayed += 1;
        self.tally.wal_bytes += u64::from(length);
        if self.clock.wants_mark(self.tally.wal_bytes) {
            self.clock.mark(self.totals());
        }
        if has_effect {
            self.apply();
        }
    }

    #[inline]
    fn counted(&self) -> Cost {
        let (reads, wasted_reads) = (&self.storage.reads.count, self.tally.wasted_reads[ON]);
        Cost { disk_reads: reads[ON], wasted_reads, reads_without_prefetch: reads[OFF], replay_nanos: 0 }
    }

    /// The record that is being replayed bears whatever has been counted that no other has claimed.
    #[inline(never)]
    fn charge(&mut self) {
        let counted = self.counted();
        let claimed = std::mem::replace(&mut self.tally.claimed, counted);
        self.bill.costs.push((self.bill.replayed, counted.less(claimed)));
    }

    /// For the reference at this place in the window.
    #[inline(always)]
    fn redo(&mut self, place: u8) {
        let reference = self.window.get(place);
        let Reference { slot, file, number, usage, examined, found, called, free_space_map, .. } = *reference;
        self.ahead.references_left += u32::from(examined);
        if called.has(ON) {
            self.ahead.calls_left += 1;
            self.tally.claimed = self.tally.claimed.less(reference.cost());
        }
        if usage == Use::Ignored {
            return self.ignore(place);
        }
        if reference.visibility_map {
            let bytes = self.standby.sizes.block_bytes - PAGE_HEADER_BYTES;
            self.change_map(file, VISIBILITY_MAP, number / (4 * bytes));
        }
        let grows = number >= self.storage.files[file].size;
        if grows {
            self.storage.extend(file, number);
        }
        let missing = self.storage.take(slot, Variants(found.0 & self.uncounted.0));
        if missing.0 != 0 && !grows && matches!(usage, Use::Change | Use::Checked) {
            let asked = || self.window.references_to(slot).any(|waiting| waiting.called.has(ON));
            self.storage.reads.uncached.on += u64::from(missing.has(ON) && !called.has(ON) && !asked());
            self.storage.read(file, number, slot, missing);
        }
        if free_space_map && self.storage.files[file].last_in_map.replace(number) != Some(number) {
            // The map is a tree in depth-first order, and redo changes only its leaves.
            let slots = self.standby.sizes.block_bytes / 2 - PAGE_HEADER_BYTES - 3;
            self.change_map(file, FREE_SPACE_MAP, number / slots + number / slots / slots + 2);
        }
    }

    /// Takes a block of one of a table's maps, for which the record has no reference.
    #[cold]
    fn change_map(&mut self, table: FileId, fork: Fork, number: u32) {
        let id = self.storage.files.id(self.storage.files[table].relation, fork);
        let (slot, file) = (self.storage.slot(id, number), &self.storage.files[id]);
        let grows = number >= file.size && file.end != End::Unknown;
        if grows {
            self.storage.extend(id, number);
        } else if number >= file.size {
            self.storage.reveal(id, number + 1);
        }
        let missing = self.storage.take(slot, Variants(0));
        if missing.0 != 0 && !grows {
            let (relation, before) = (self.storage.files[id].relation, self.storage.reads.count[ON]);
            self.storage.reads.uncached.on += u64::from(missing.has(ON));
            self.storage.read(id, number, slot, missing);
            if self.storage.reads.count[ON] > before && self.map_reads.len() < MOST_MAP_READS {
                self.map_reads.push(BlockId { relation, fork, number });
            }
        }
    }

    /// The effect of the record that is being replayed.
    #[inline(never)]
    fn apply(&mut self) {
        let Some(effect) = self.window.effects.pop_front() else { return };
        match effect {
            Effect::End(time, dropped) => {
                dropped.iter().for_each(|&relation| self.empty(relation, true));
                self.clock.stamp(time, self.totals());
            }
            Effect::Create { relation, fork: Fork::MAIN } => self.empty(relation, false),
            Effect::Create { relation, fork } => {
                let id = self.storage.files.id(relation, fork);
                self.storage.truncate(id, 0);
            }
            Effect::Truncate { relation, blocks } => {
                let id = self.storage.files.id(relation, Fork::MAIN);
                self.storage.truncate(id, blocks);
            }
            Effect::DropDatabase(database) => {
                for id in self.storage.files.ids() {
                    if self.storage.files[id].relation.database == database {
                        self.storage.truncate(id, 0);
                        // A copy of another database can take its place.
                        (self.storage.files[id].dropped, self.storage.files[id].end) = (true, End::Unknown);
                    }
                }
            }
            Effect::Barrier(time) | Effect::Stamp(time) => self.clock.stamp(time, self.totals()),
            Effect::RoughStamp(time) => self.clock.stamp_roughly(time, self.totals()),
            Effect::Tick => self.clock.tick(),
            Effect::CopyDatabase(_) => {}
        }
    }

    /// All of a relation's forks are dropped, or it is created.
    fn empty(&mut self, relation: Relation, dropped: bool) {
        for fork in (0..Fork::SUFFIXES.len() as u8).map(Fork) {
            if let Some(id) = self.storage.files.find(relation, fork) {
                self.storage.truncate(id, 0);
                (self.storage.files[id].dropped, self.storage.files[id].created) = (dropped, !dropped);
            }
        }
    }
}
