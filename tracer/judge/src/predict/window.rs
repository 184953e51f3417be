//! The records that have been decoded and not yet replayed, with their block references.

use std::collections::VecDeque;

use super::files::FileId;
use super::input::{DECODING_BYTES, Effect, Entry, Target, Use};
use super::table::Slot;
use super::variants::Variants;
use crate::findings::Class;

/// More than the longest look-ahead, and the references of one more record.
const REFERENCES: usize = 4096;

#[derive(Clone, Copy, Default)]
pub(super) struct Reference {
    pub slot: Slot,
    pub file: FileId,
    pub number: u32,
    pub usage: Use,
    pub visibility_map: bool,
    pub free_space_map: bool,
    /// Whether the prefetcher got to it, so that it counts towards the look-ahead's distance.
    pub examined: bool,
    /// The pools in which the prefetcher found the block.
    pub found: Variants,
    /// The variants in which it made a call,
    pub called: Variants,
    /// and those in which the call read from disk.
    pub fetched: Variants,
    /// The class of those calls, unless only later records can tell.
    pub class: Option<Class>,
    /// How far back the last reference with the same hash lies, or 0.
    pub earlier: u16,
}

pub(super) struct Window {
    /// Each with where it lies in the decode buffer.
    pub records: VecDeque<(Entry, u32)>,
    pub effects: VecDeque<Effect>,
    /// A ring. `first..next` count references since the start, and wrap.
    references: Box<[Reference; REFERENCES]>,
    first: u16,
    next: u16,
    /// By hash of the slot: the number of the latest reference.
    latest: Box<[u16; REFERENCES]>,
    /// The size of the decode buffer, and where its records end.
    buffer_bytes: u32,
    tail: u32,
}

impl Window {
    pub(super) fn new(decode_buffer_bytes: u32) -> Self {
        Self {
            records: VecDeque::new(),

            effects: VecDeque::new(),
            references: Box::new([Reference::default(); REFERENCES]),
            first: 0,
            next: 0,
            latest: Box::new([0; REFERENCES]),
            buffer_bytes: decode_buffer_bytes,
            tail: 0,
        }
    }

    /// Where the circular decode buffer has room for a record. An empty one takes any.
    #[inline]
    pub(super) fn place(&self, entry: &Entry) -> Option<u32> {
        let Some(&(_, head)) = self.records.front() else { return Some(0) };
        let needed = entry.length.saturating_add(DECODING_BYTES);
        if self.tail < head {
            (needed < head - self.tail).then_some(self.tail)
        } else if needed <= self.buffer_bytes.saturating_sub(self.tail) {
            Some(self.tail)
        } else {
            (needed < head).then_some(0)
        }
    }

    #[inline]
    pub(super) fn push_record(&mut self, entry: &Entry, offset: u32) {
        // A record that is too large for the buffer gets memory of its own.
        let oversized = entry.length.saturating_add(DECODING_BYTES) > self.buffer_bytes;
        self.tail = offset.saturating_add(if oversized { 0 } else { entry.decoded_bytes });
        self.records.push_back((*entry, offset));
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        file: FileId,
        slot: Slot,
        target: &Target,
        examined: bool,
        found: Variants,
    ) {
        let &Target { number, usage, visibility_map, free_space_map, .. } = target;
        let latest = &mut self.latest[slot.0 as usize % REFERENCES];
        let earlier = self.next.wrapping_sub(std::mem::replace(latest, self.next));
        self.references[usize::from(self.next) % REFERENCES] = Reference {
            slot,
            file,
            number,
            usage,
            visibility_map,
            free_space_map,
            examined,
            found,
            earlier,
            ..Reference::default()
        };
        self.next = self.next.wrapping_add(1);
    }

    pub(super) fn latest_reference(&mut self) -> &mut Reference {
        &mut self.references[usize::from(self.next.wrapping_sub(1)) % REFERENCES]
    }

    /// The reference so many places behind the oldest.
    #[inline]
    pub(super) fn get(&self, place: u8) -> &Reference {
        &self.references[usize::from(self.first.wrapping_add(place.into())) % REFERENCES]
    }

    #[inline]
    pub(super) fn pop(&mut self, references: u8) {
        self.first = self.first.wrapping_add(references.into());
    }

    pub(super) fn references(&self) -> impl Iterator<Item = &Reference> {
        let places = 0..self.next.wrapping_sub(self.first);
        places.map(|place| &self.references[usize::from(self.first.wrapping_add(place)) % REFERENCES])
    }

    /// The references to one block, the latest first.
    #[inline]
    pub(super) fn references_to(&self, slot: Slot) -> impl Iterator<Item = &Reference> {
        let held = self.next.wrapping_sub(self.first);
        let latest = self.latest[slot.0 as usize % REFERENCES].wrapping_sub(self.first);
        let at = |place: u16| &self.references[usize::from(self.first.wrapping_add(place)) % REFERENCES];
        let before =
            move |&place: &u16| place.checked_sub(at(place).earlier).filter(|&earlier| earlier < place);
        std::iter::successors((latest < held).then_some(latest), before)
            .map(at)
            .filter(move |it| it.slot == slot)
    }
}
