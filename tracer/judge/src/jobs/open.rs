//! The transactions that have not ended, by xid.

use foldhash::HashMap;

use super::work::Work;

/// Most transactions end before so many later ones have begun, and so never reach the hash table.
const YOUNG: usize = 256;

pub(super) struct Open {
    /// Each at its xid's remainder.
    young: [Option<Box<Work>>; YOUNG],
    old: HashMap<u32, Box<Work>>,
}

impl Default for Open {
    fn default() -> Self {
        Self { young: [const { None }; YOUNG], old: HashMap::default() }
    }
}

impl Open {
    #[inline]
    pub(super) fn get(&mut self, xid: u32) -> Option<&mut Work> {
        match &mut self.young[xid as usize % YOUNG] {
            Some(work) if work.job.xid == Some(xid) => Some(work),
            _ => self.old.get_mut(&xid).map(|work| &mut **work),
        }
    }

    /// For a transaction that is not there.
    #[inline]
    pub(super) fn add(&mut self, xid: u32, work: Box<Work>) -> &mut Work {
        let place = &mut self.young[xid as usize % YOUNG];
        if let Some(older) = place.take() {
            self.old.insert(older.job.xid.unwrap_or(0), older);
        }
        place.insert(work)
    }

    #[inline]
    pub(super) fn remove(&mut self, xid: u32) -> Option<Box<Work>> {
        self.young[xid as usize % YOUNG]
            .take_if(|work| work.job.xid == Some(xid))
            .or_else(|| self.old.remove(&xid))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Work> {
        self.young.iter().flatten().chain(self.old.values()).map(|work| &**work)
    }

    /// If there are more than `most` old ones, gives up half: first those that were rolled back, then the smallest.
    #[inline]
    pub(super) fn shed(&mut self, most: usize, each: impl FnMut((u32, Box<Work>))) {
        if self.old.len() > most {
            let mut old: Vec<_> = self.old.drain().collect();
            old.sort_unstable_by_key(|(xid, work)| (!work.job.aborted, work.job.wal_bytes, *xid));
            old.drain(..most / 2).for_each(each);
            self.old.extend(old);
        }
    }
}
