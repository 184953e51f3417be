//! What is known of each fork that the WAL refers to.

use std::ops::{Index, IndexMut};

use evidence::{Fork, Relation};
use foldhash::HashMap;

use super::prediction::RelationFigures;
use super::table::{Groups, Slot};
use super::variants::{VARIANTS, Variant};
use crate::prefetch::readahead::Stream;

/// Of a fork's segment files, so many keep their readahead state at once.
const OPEN_SEGMENTS: usize = 4;
const MEMO: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct FileId(pub u32);

/// A relation and a fork, which compare in one step.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FileKey([u32; 4]);

impl FileKey {
    /// That of no file.
    const NONE: Self = Self([u32::MAX; 4]);

    #[inline]
    pub(super) fn new(Relation { tablespace, database, filenumber }: Relation, fork: Fork) -> Self {
        Self([tablespace, database, filenumber, fork.0.into()])
    }

    fn relation(self) -> Relation {
        let [tablespace, database, filenumber, _] = self.0;
        Relation { tablespace, database, filenumber }
    }

    #[inline]
    pub(super) fn fork(self) -> Fork {
        Fork(self.0[3] as u8)
    }

    #[inline]
    fn place(self) -> usize {
        (self.0[2] as usize + 85 * self.0[3] as usize) % MEMO
    }
}

/// What the WAL has shown of where a fork ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// It may have more blocks than those seen.
    Unknown,
    /// A block was initialised past all that were seen, which most often means that the file grew.
    Assumed,
    /// It was created or truncated.
    Known,
}

/// Readahead that began past the last block seen. It happened only if the file turns out to reach there.
#[derive(Clone, Copy)]
pub(super) struct Unproven {
    pub variant: Variant,
    pub start: u32,
    pub reads: u32,
    pub blocks: u32,
}

/// What the prefetcher would have done otherwise, if the file is longer than was assumed.
#[derive(Clone, Copy, Default)]
pub(super) struct Doubt {
    /// The block that was last skipped.
    pub latest: Slot,
    /// The references that were skipped as new, and would have been repeats.
    pub repeats: u64,
    /// Those that would have made a call.
    pub calls: u64,
    /// The calls that would have read from disk.
    pub reads: u64,
}

pub(super) struct File {
    pub relation: Relation,
    pub fork: Fork,
    pub groups: Groups,
    /// The blocks that it has at least, where replay stands.
    pub size: u32,
    pub end: End,
    /// Whether its relation was created in the WAL seen.
    pub created: bool,
    pub dropped: bool,
    /// The prefetcher skips the blocks from the first number on, until so many records are replayed.
    pub filter: (u32, u64),
    /// The heap block for which the free space map was last updated.
    pub last_in_map: Option<u32>,
    /// The block that was last read without prefetch.
    pub last_read: u32,
    pub unproven: Vec<Unproven>,
    pub doubt: Doubt,
    pub figures: RelationFigures,
    segments: Vec<(u32, [Stream; VARIANTS])>,
}

impl File {
    fn new(id: FileId, relation: Relation, fork: Fork) -> Self {
        Self {
            relation,
            fork,
            groups: Groups::new(id.0),
            size: 0,
            end: End::Unknown,
            created: false,
            dropped: false,
            filter: (0, 0),
            last_in_map: None,
            last_read: 0,
            unproven: Vec::new(),
            doubt: Doubt::default(),
            figures: RelationFigures { relation, ..RelationFigures::default() },
            segments: Vec::new(),
        }
    }

    /// The readahead state of one segment file, and the fork's groups.
    #[inline]
    pub(super) fn open(&mut self, segment: u32) -> (&mut [Stream; VARIANTS], &mut Groups) {
        if self.segments.first().is_none_or(|open| open.0 != segment) {
            let found = self.segments.iter().position(|open| open.0 == segment);
            if found.is_none() {
                self.segments.truncate(OPEN_SEGMENTS - 1);
                self.segments.reserve_exact(1);
                self.segments.push((segment, Default::default()));
            }
            let place = found.unwrap_or(self.segments.len() - 1);
            self.segments[..=place].rotate_right(1);
        }
        (&mut self.segments[0].1, &mut self.groups)
    }
}

pub(super) struct Files {
    files: Vec<File>,
    ids: HashMap<FileKey, FileId>,
    free: Vec<FileId>,
    /// Spares most references the hash table.
    memo: [(FileKey, FileId); MEMO],
}

impl Files {
    pub(super) fn new() -> Self {
        Self {
            files: Vec::new(),
            ids: HashMap::default(),
            free: Vec::new(),
            memo: [(FileKey::NONE, FileId(0)); MEMO],
        }
    }

    pub(super) fn count(&self) -> usize {
        self.ids.len()
    }

    pub(super) fn id(&mut self, relation: Relation, fork: Fork) -> FileId {
        self.id_of(&FileKey::new(relation, fork))
    }

    #[inline]
    pub(super) fn id_of(&mut self, key: &FileKey) -> FileId {
        match &self.memo[key.place()] {
            (known, id) if known == key => *id,
            _ => self.look_up(key),
        }
    }

    #[cold]
    fn look_up(&mut self, key: &FileKey) -> FileId {
        let id = self.ids.get(key).copied().unwrap_or_else(|| self.add(key.relation(), key.fork()));
        self.memo[key.place()] = (*key, id);
        id
    }

    pub(super) fn find(&self, relation: Relation, fork: Fork) -> Option<FileId> {
        self.ids.get(&FileKey::new(relation, fork)).copied()
    }

    fn add(&mut self, relation: Relation, fork: Fork) -> FileId {
        let id = self.free.pop().unwrap_or(FileId(self.files.len() as u32));
        let mut file = File::new(id, relation, fork);
        if self.find(relation, Fork::MAIN).is_some_and(|main| self[main].created) {
            file.end = End::Known;
        }
        match self.files.get_mut(id.0 as usize) {
            Some(free) => *free = file,
            None => self.files.push(file),
        }
        self.ids.insert(FileKey::new(relation, fork), id);
        id
    }

    /// In the order of their ids, which is the same on each run.
    pub(super) fn ids(&self) -> Vec<FileId> {
        let mut ids: Vec<FileId> = self.ids.values().copied().collect();
        ids.sort_unstable_by_key(|id| id.0);
        ids
    }

    /// Forgets a file that has no groups.
    pub(super) fn remove(&mut self, id: FileId) {
        let key = FileKey::new(self[id].relation, self[id].fork);
        self.ids.remove(&key);
        self.memo[key.place()].0 = FileKey::NONE;
        self.free.push(id);
    }
}

impl Index<FileId> for Files {
    type Output = File;

    #[inline]
    fn index(&self, id: FileId) -> &File {
        &self.files[id.0 as usize]
    }
}

impl IndexMut<FileId> for Files {
    #[inline]
    fn index_mut(&mut self, id: FileId) -> &mut File {
        &mut self.files[id.0 as usize]
    }
}
