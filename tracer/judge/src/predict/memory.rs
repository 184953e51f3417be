//! Keeps the model's memory in step with what the caches hold, however long the WAL is.

use super::files::FileId;
use super::model::Model;
use super::storage::Storage;
use super::table::{Groups, Slot};

/// Bounds the table at about 430 MiB. That is room for 440 GiB of neighbouring blocks, or for 3.6 million that
/// lie far apart. Past it, blocks are forgotten although a cache holds them.
const MOST_GROUPS: usize = 3_600_000;
/// Bounds the files at about 100 MiB. Past it, all that is known of some files is forgotten.
const MOST_FILES: usize = 200_000;
/// With fewer groups or files than this, tidying is not worth its time.
const FEW: usize = 4096;

pub(super) struct Memory {
    pub most_groups: usize,
    /// The counts of groups and of files at which to tidy next.
    due: (usize, usize),
    /// The next group to forget.
    hand: u32,
    pub forgot: bool,
}

impl Default for Memory {
    fn default() -> Self {
        Self { most_groups: MOST_GROUPS, due: (FEW, FEW), hand: 0, forgot: false }
    }
}

impl Memory {
    #[inline]
    pub(super) fn is_due(&self, storage: &Storage) -> bool {
        storage.table.used() > self.due.0 || storage.files.count() > self.due.1
    }
}

impl Model {
    /// Frees the groups and the files that no cache holds a block of.
    #[cold]
    pub(super) fn tidy(&mut self) {
        let most = self.memory.most_groups;
        self.free();
        if self.storage.table.used() > most - most / 8
            || self.storage.files.count() > MOST_FILES - MOST_FILES / 8
        {
            self.forget();
            self.free();
        }
        let next = |now: usize, most: usize| (now + now / 2 + FEW).min(most).max(now + now / 16);
        self.memory.due =
            (next(self.storage.table.used(), most), next(self.storage.files.count(), MOST_FILES));
    }

    fn free(&mut self) {
        let Storage { table, files, pools, caches, discarded, .. } = &mut self.storage;
        if std::mem::take(discarded) {
            pools.iter_mut().for_each(|pool| pool.purge(table));
            caches.iter_mut().for_each(|cache| cache.purge(table));
        }
        let recent = [self.ahead.recent, self.ahead.recent_patched];
        let slots =
            self.window.references().map(|reference| reference.slot).chain(recent.iter().flat_map(|it| it.0));
        let mut kept: Vec<u32> = slots.map(Slot::group).collect();
        kept.sort_unstable();
        let ids = files.ids();
        ids.iter().for_each(|&id| files[id].groups = Groups::new(id.0));
        table.free_empty(&kept, files, |files, id| &mut files[FileId(id)].groups);
        let crowded = ids.len() > MOST_FILES / 2;
        for id in ids {
            if files[id].groups.is_empty()
                && (files[id].dropped || crowded)
                && files[id].filter.1 <= self.bill.replayed
            {
                self.relations.add(&files[id].figures);
                files.remove(id);
            }
        }
    }

    /// Empties an eighth of the groups, each time another.
    fn forget(&mut self) {
        let Storage { table, pools, caches, discarded, .. } = &mut self.storage;
        for _ in 0..table.groups().div_ceil(8) {
            self.memory.hand = (self.memory.hand + 1) % table.groups();
            for slot in Slot::all_in(self.memory.hand) {
                pools.iter_mut().for_each(|pool| pool.discard(&mut table[slot]));
                caches.iter_mut().for_each(|cache| cache.discard(&mut table[slot]));
            }
        }
        (*discarded, self.memory.forgot) = (true, true);
    }
}
