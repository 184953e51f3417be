//! Keeps the state of each block that some cache holds, in groups of neighbours.

use std::ops::{Index, IndexMut};

use foldhash::HashMap;

use super::variants::{State, Variants};

/// So many states fill a line of the processor's cache.
pub(super) const GROUP_BLOCKS: u32 = 16;
const NONE: u32 = u32::MAX;
const MEMO: usize = 4096;

/// Where a block's state is. It stays valid until the group is freed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Slot(pub u32);

impl Slot {
    /// That of no block.
    pub(super) const NONE: Self = Self(NONE);

    pub(super) fn group(self) -> u32 {
        self.0 / GROUP_BLOCKS
    }

    fn of(group: u32, block: u32) -> Self {
        Self(group * GROUP_BLOCKS + block % GROUP_BLOCKS)
    }

    pub(super) fn all_in(group: u32) -> impl Iterator<Item = Self> {
        (0..GROUP_BLOCKS).map(move |block| Self::of(group, block))
    }
}

/// The groups of one file.
#[derive(Clone, Copy)]
pub(super) struct Groups {
    pub file: u32,
    first: u32,
}

impl Groups {
    pub(super) fn new(file: u32) -> Self {
        Self { file, first: NONE }
    }

    pub(super) fn is_empty(self) -> bool {
        self.first == NONE
    }
}

#[derive(Clone, Copy)]
struct Label {
    /// [`NONE`] if the group is free.
    file: u32,
    number: u32,
    /// The next group of the file, or the next free one.
    next: u32,
    /// The page caches that have it in their queue.
    queued: Variants,
}

pub(super) struct Table {
    states: Vec<State>,
    labels: Vec<Label>,
    index: HashMap<(u32, u32), u32>,
    /// Spares most look-ups the index. Each has a file, a number in it, and the group.
    memo: Box<[[u32; 3]; MEMO]>,
    free: u32,
}

impl Table {
    pub(super) fn new() -> Self {
        Self {
            states: Vec::new(),
            labels: Vec::new(),
            index: HashMap::default(),
            memo: Box::new([[NONE; 3]; MEMO]),
            free: NONE,
        }
    }

    /// How many groups are in use.
    pub(super) fn used(&self) -> usize {
        self.index.len()
    }

    /// How many there are, free or not.
    pub(super) fn groups(&self) -> u32 {
        self.labels.len() as u32
    }

    #[inline]
    pub(super) fn find(&mut self, file: u32, block: u32) -> Option<Slot> {
        let number = block / GROUP_BLOCKS;
        let memo = &mut self.memo[number.wrapping_add(file.wrapping_mul(1567)) as usize % MEMO];
        if memo[..2] != [file, number] {
            *memo = [file, number, *self.index.get(&(file, number))?];
        }
        Some(Slot::of(memo[2], block))
    }

    pub(super) fn slot(&mut self, groups: &mut Groups, block: u32) -> Slot {
        self.find(groups.file, block).unwrap_or_else(|| self.add(groups, block))
    }

    #[cold]
    pub(super) fn add(&mut self, groups: &mut Groups, block: u32) -> Slot {
        let number = block / GROUP_BLOCKS;
        let label = Label { file: groups.file, number, next: groups.first, queued: Variants(0) };
        let mut group = self.free;
        if let Some(free) = self.labels.get_mut(group as usize) {
            self.free = std::mem::replace(free, label).next;
        } else {
            group = self.groups();
            self.labels.push(label);
            self.states.extend([State::default(); GROUP_BLOCKS as usize]);
        }
        self.index.insert((groups.file, number), group);
        groups.first = group;
        Slot::of(group, block)
    }

    pub(super) fn queued(&mut self, group: u32) -> &mut Variants {
        &mut self.labels[group as usize].queued
    }

    /// Gives the state of each block of a file that has one, from `first` on.
    pub(super) fn each_from(&mut self, groups: Groups, first: u32, mut each: impl FnMut(&mut State)) {
        let mut group = groups.first;
        while let Some(&Label { number, next, .. }) = self.labels.get(group as usize) {
            let before = first.saturating_sub(number * GROUP_BLOCKS);
            Slot::all_in(group).skip(before as usize).for_each(|slot| each(&mut self[slot]));
            group = next;
        }
    }

    /// Frees the groups in which no cache holds a block, except those in `kept`, which is sorted. Each file's
    /// [`Groups`] must be new, and `link` gives them.
    pub(super) fn free_empty<F>(
        &mut self,
        kept: &[u32],
        files: &mut F,
        link: impl Fn(&mut F, u32) -> &mut Groups,
    ) {
        // Built anew, because removing entries would make it grow.
        self.index.clear();
        self.memo.fill([NONE; 3]);
        self.free = NONE;
        for group in (0..self.groups()).rev() {
            let empty = Slot::all_in(group).all(|slot| self[slot].is_empty());
            let label = &mut self.labels[group as usize];
            let list = if label.file == NONE || empty && kept.binary_search(&group).is_err() {
                label.file = NONE;
                &mut self.free
            } else {
                self.index.insert((label.file, label.number), group);
                &mut link(files, label.file).first
            };
            label.next = std::mem::replace(list, group);
        }
    }
}

impl Index<Slot> for Table {
    type Output = State;

    #[inline]
    fn index(&self, slot: Slot) -> &State {
        &self.states[slot.0 as usize]
    }
}

impl IndexMut<Slot> for Table {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut State {
        &mut self.states[slot.0 as usize]
    }
}
