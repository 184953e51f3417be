//! Replays one record: which blocks redo takes and reads, and what it does to files.

use evidence::{Fork, Relation};

use super::deeds::Sequel;
use super::files::{End, FileId};
use super::input::{Effect, Entry, Use};
use super::model::Model;
use super::variants::{OFF, ON, Variants};
use super::window::{Decoded, Reference};
use crate::jobs::{Cost, Step};

const FREE_SPACE_MAP: Fork = Fork(1);
const VISIBILITY_MAP: Fork = Fork(2);
const PAGE_HEADER_BYTES: u32 = 24;

impl Model {
    /// Replays the oldest record that is decoded.
    #[inline]
    pub(super) fn replay(&mut self) {
        let Some(Decoded { examined, calls, reads, wasted_reads, .. }) = self.window.decoded.pop_front()
        else {
            return;
        };
        let Entry { targets, second_first, has_effect, .. } = self.window.records[0];
        for place in 0..targets {
            self.redo(self.window.get(if second_first && place < 2 { 1 - place } else { place }));
        }
        self.window.pop(targets);
        self.ahead.distance -= u32::from(examined);
        self.ahead.in_flight -= u32::from(calls);
        self.replayed += 1;

        // The record bears its own calls, and whatever has been counted that no record has claimed.
        let counted = Cost {
            disk_reads: self.storage.reads.count[ON],
            wasted_reads: self.tally.wasted_reads[ON],
            reads_without_prefetch: self.storage.reads.count[OFF],
            replay_nanos: 0,
        };
        let claimed = std::mem::replace(&mut self.tally.claimed, counted);
        let cost = Cost {
            disk_reads: u64::from(reads) + counted.disk_reads - claimed.disk_reads,
            wasted_reads: u64::from(wasted_reads) + counted.wasted_reads - claimed.wasted_reads,
            reads_without_prefetch: counted.reads_without_prefetch - claimed.reads_without_prefetch,
            replay_nanos: 0,
        };
        let step = &self.window.records[0].step;
        self.tally.wal_bytes += u64::from(step.length);
        self.deeds.add(step, cost);
        if self.clock.wants_mark(self.tally.wal_bytes) {
            self.clock.mark(self.totals());
        }
        if has_effect && let Some(effect) = self.window.effects.pop_front() {
            self.apply(effect, &{ self.window.records[0].step });
        }
        self.window.records.pop_front();
    }

    #[inline]
    fn redo(&mut self, reference: Reference) {
        let Reference { slot, file, number, usage, .. } = reference;
        if usage == Use::Ignored {
            return self.ignore(reference);
        }
        if reference.visibility_map {
            let bytes = self.standby.sizes.block_bytes - PAGE_HEADER_BYTES;
            self.change_map(file, VISIBILITY_MAP, number / (4 * bytes));
        }
        let grows = number >= self.storage.files[file].size;
        if grows {
            self.storage.extend(file, number);
        }
        let missing = self.storage.take(slot, Variants(reference.found.0 & self.uncounted.0));
        if missing.0 != 0 && !grows && matches!(usage, Use::Change | Use::Checked) {
            let asked = || self.window.references_to(slot).any(|waiting| waiting.called.has(ON));
            self.storage.reads.uncached.on +=
                u64::from(missing.has(ON) && !reference.called.has(ON) && !asked());
            self.storage.read(file, number, slot, missing);
        }
        if reference.free_space_map && self.storage.files[file].last_in_map.replace(number) != Some(number) {
            // The map is a tree in depth-first order, and redo changes only its leaves.
            let slots = self.standby.sizes.block_bytes / 2 - PAGE_HEADER_BYTES - 3;
            self.change_map(file, FREE_SPACE_MAP, number / slots + number / slots / slots + 2);
        }
    }

    /// Takes a block of one of a table's maps, for which the record has no reference.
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
            self.storage.reads.uncached.on += u64::from(missing.has(ON));
            self.storage.read(id, number, slot, missing);
        }
    }

    fn apply(&mut self, effect: Effect, step: &Step) {
        match effect {
            Effect::End { xid, committed, time, subtransactions, dropped } => {
                dropped.iter().for_each(|&relation| self.empty(relation, true));
                self.deeds.then(
                    step,
                    Sequel::End { xid, committed, time, subtransactions, drops: !dropped.is_empty() },
                );
                self.clock.stamp(time, self.totals());
            }
            Effect::Assignment { top_xid, subtransactions } => {
                self.deeds.then(step, Sequel::Assignment { top_xid, subtransactions });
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
            Effect::Barrier(time) | Effect::Stamp(time) => {
                self.deeds.then(step, Sequel::Stamp(time));
                self.clock.stamp(time, self.totals());
            }
            Effect::Checkpoint(time, redo) => {
                // Its time is that of its start, and so is of use only if little was written since.
                if step.start.since(redo) < 1 << 16 {
                    self.clock.stamp_roughly(time, self.totals());
                }
            }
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
