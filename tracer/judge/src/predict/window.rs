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
    /// Those in `oldest..undecoded` are in the window, and later ones have yet to be decoded.
    records: Vec<Entry>,
    oldest: usize,
    undecoded: usize,
    pub effects: VecDeque<Effect>,
    /// A ring. `first..next` count references since the start, and wrap.
    references: Box<[Reference; REFERENCES]>,
    first: u16,
    next: u16,
    /// By hash of the slot: the number of the latest reference.
    latest: Box<[u16; REFERENCES]>,
    /// The size of the decode buffer, and where its records end.
    buffer_bytes: u64,
    tail: u32,
}

impl Window {
    pub(super) fn new(decode_buffer_bytes: u32) -> Self {
        Self {
            records: Vec::new(),
            oldest: 0,
            undecoded: 0,

            effects: VecDeque::new(),
            references: Box::new([Reference::default(); REFERENCES]),
            first: 0,
            next: 0,
            latest: Box::new([0; REFERENCES]),
            buffer_bytes: decode_buffer_bytes.into(),
            tail: 0,
        }
    }

    /// These come next.
    pub(super) fn expect(&mut self, entries: &mut Vec<Entry>) {
        if self.oldest >= self.held() {
            self.records.drain(..self.oldest);
            (self.oldest, self.undecoded) = (0, self.held());
        }
        self.records.append(entries);
    }

    /// How many records it holds.
    #[inline]
    pub(super) fn held(&self) -> usize {
        self.undecoded - self.oldest
    }

    /// Takes in the next record, if the circular decode buffer has room for it. An empty one takes any.
    #[inline]
    pub(super) fn push_record(&mut self) -> Option<&Entry> {
        let (head, is_empty) = (self.records[self.oldest].offset, self.held() == 0);
        let entry = &mut self.records[self.undecoded];
        let (needed, tail) = (u64::from(entry.length) + u64::from(DECODING_BYTES), self.tail);
        let offset = match () {
            () if is_empty => 0,
            () if tail < head => (needed < u64::from(head - tail)).then_some(tail)?,
            () if u64::from(tail) + needed <= self.buffer_bytes => tail,
            () => (needed < u64::from(head)).then_some(0)?,
        };
        // A record that is too large for the buffer gets memory of its own.
        self.tail = offset + if needed > self.buffer_bytes { 0 } else { entry.decoded_bytes };
        (entry.offset, self.undecoded) = (offset, self.undecoded + 1);
        Some(entry)
    }

    /// It must hold one.
    #[inline]
    pub(super) fn pop_record(&mut self) -> &Entry {
        self.oldest += 1;
        &self.records[self.oldest - 1]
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
