//! Knows which file each descriptor of the startup process stands for, and how far a listing can be believed.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::entry::Descriptor;
use super::header::Shown;
use super::listing::Listing;
use super::succession::Succession;
use super::tablespaces::Tablespaces;
use crate::{File, Lsn, Object, Sizes, Source, WalPage};

/// The open descriptors that are remembered.
const MOST_DESCRIPTORS: usize = 1 << 16;

/// The descriptors of one process, as of the last call.
pub(super) struct Descriptors {
    pub tablespaces: Tablespaces,
    pub seeds: Seeds,
    sizes: Sizes,
    source: Source,
    open: HashMap<u32, Open>,
    /// The last read of WAL, while its descriptor is open.
    reading: Option<Reading>,
    /// Whether that descriptor is sure to be still the WAL's, so that no other one reads WAL.
    pub knows_wal: bool,
    succession: Option<Succession>,
}

#[derive(Clone, Copy)]
struct Open {
    file: File,
    listed: bool,
}

#[derive(Clone, Copy)]
struct Reading {
    descriptor: u32,
    page: WalPage,
    /// Whether the descriptor has moved on to another segment than its name says.
    stale: bool,
}

/// A listing, and what the log has shown about the moment that it was made.
#[derive(Default)]
pub(super) struct Seeds {
    files: HashMap<u32, File>,
    /// Those that a call relied on.
    used: BTreeSet<u32>,
    /// Those that were closed.
    closed: BTreeSet<u32>,
    /// Whether the listing shows a file that the log opens or reaches later.
    late: bool,
    /// The WAL's descriptor, and where its segment starts, or the last one that was counted on from it.
    wal: Option<(u32, Lsn)>,
    /// Whether the first segment that the log itself names follows the listed one.
    wal_follows: Option<bool>,
}

impl Seeds {
    /// The descriptors that calls relied on, and that may have stood for another file then.
    pub(super) fn doubtful(&self) -> impl Iterator<Item = u32> {
        self.used.iter().copied().filter(|descriptor| match (self.wal, self.wal_follows) {
            (Some((wal, _)), Some(follows)) if wal == *descriptor => !follows,
            _ => self.late && self.closed.contains(descriptor),
        })
    }

    /// Says that the WAL has shown the listed segment to be right.
    pub(super) fn confirm_wal(&mut self) {
        self.wal_follows = Some(true);
    }

    /// The WAL's descriptor, if calls relied on it and the log neither confirms nor refutes its segment.
    pub(super) fn unconfirmed_wal(&self) -> Option<u32> {
        Some(self.wal?.0).filter(|wal| self.used.contains(wal) && self.wal_follows.is_none())
    }
}

impl Descriptors {
    pub(super) fn new(source: Source, sizes: Sizes, listing: &Listing, mut tablespaces: Tablespaces) -> Self {
        let files: HashMap<_, _> = listing
            .iter()
            .filter_map(|(number, path)| Some((*number, tablespaces.file(path.as_bytes())?)))
            .collect();
        let wal = listing.keys().find_map(|number| match files.get(number)?.object(0, &sizes) {
            Object::Wal(first) => Some((*number, first.lsn)),
            _ => None,
        });
        let open = files.iter().map(|(number, file)| (*number, Open { file: *file, listed: true })).collect();
        Self {
            tablespaces,
            seeds: Seeds { files, wal, ..Seeds::default() },
            sizes,
            source,
            open,
            reading: None,
            knows_wal: false,
            succession: None,
        }
    }

    pub(super) fn open(&mut self, number: u32, path: &[u8], resolved: &[u8]) {
        let (asked, resolved) = (self.tablespaces.file(path), self.tablespaces.file(resolved));
        if let Some((asked, resolved)) = asked.zip(resolved) {
            self.tablespaces.opened(asked, resolved);
        }
        let file = asked.or(resolved);
        if let Some(listed) = self.seeds.files.get(&number) {
            self.seeds.late |= file.is_some_and(|file| alike(file, *listed));
        }
        self.replace(number, file.map(|file| Open { file, listed: false }));
    }

    pub(super) fn open_nameless(&mut self, number: u32) {
        self.replace(number, None);
        if let Some(succession) = &mut self.succession {
            succession.opened(number);
        }
    }

    pub(super) fn duplicate(&mut self, old: u32, new: u32) {
        self.replace(new, self.open.get(&old).copied());
    }

    pub(super) fn close(&mut self, number: u32) {
        self.replace(number, None);
    }

    /// After lost calls, any descriptor may stand for another file.
    pub(super) fn forget(&mut self) {
        self.open.clear();
        (self.knows_wal, self.succession) = (false, None);
    }

    fn replace(&mut self, number: u32, open: Option<Open>) {
        if self.seeds.files.contains_key(&number) {
            self.seeds.closed.insert(number);
        }
        if let Some(succession) = &mut self.succession {
            succession.closed(number);
        }
        if let Some(reading) = self.reading.take_if(|reading| reading.descriptor == number) {
            let listed = self.open.get(&number).is_some_and(|open| open.listed);
            let known = std::mem::take(&mut self.knows_wal);
            self.succession = known.then(|| Succession::after(reading.page, listed));
        }
        match open {
            Some(open) if self.open.len() < MOST_DESCRIPTORS => self.open.insert(number, open),
            _ => self.open.remove(&number),
        };
    }

    /// What a call at `offset` is about. `data` is what the log shows of a read's buffer.
    pub(super) fn object(&mut self, descriptor: Descriptor, offset: u64, data: &[u8]) -> Object {
        let Descriptor { number, path } = descriptor;
        let unknown = Object::Unknown { offset };
        let open = match path {
            [] => self.open.get(&number).copied().or_else(|| self.successor(number, offset)),
            _ => self.tablespaces.file(path).map(|file| Open { file, listed: false }),
        };
        let named =
            open.map_or(unknown, |open| self.tablespaces.resolve(open.file).object(offset, &self.sizes));
        let listed = open.is_some_and(|open| open.listed);
        let shown = if path.is_empty() { Shown::of(data) } else { None };
        let header = shown.as_ref().and_then(|shown| shown.wal_page(offset));
        let last = self.reading.filter(|reading| reading.descriptor == number);
        self.knows_wal &= last.is_none();
        let (page, proven) = match (named, header) {
            // A recycled segment holds pages with old addresses, so its name counts for more than they do.
            (Object::Wal(page), Some(header)) if !listed && page.lsn >= header.lsn => (page, true),
            (_, Some(header)) => {
                let segment = u64::from(self.sizes.wal_segment_bytes);
                self.open.remove(&number);
                if last.is_some_and(|last| last.page.lsn.since(header.lsn) >= segment) {
                    return unknown;
                }
                (header, true)
            }
            (Object::Wal(_), None) if listed && shown.is_some() => return unknown,
            (Object::Wal(page), None) => (page, !listed),
            (other, None) => {
                self.seeds.used.extend(listed.then_some(number));
                return other;
            }
        };
        // Only `strace -y` looks a path up at each call. Other names outlive a `close` that the log omits.
        let fresh = header.is_some() || (self.source == Source::Strace && !path.is_empty());
        let same_name = |last: &Reading| self.segment_of(last.page) == self.segment_of(page);
        let stale =
            !fresh && last.filter(same_name).is_some_and(|last| last.stale || page.lsn < last.page.lsn);
        self.reading = Some(Reading { descriptor: number, page, stale });
        (self.knows_wal, self.succession) = (!stale, None);
        if stale {
            return unknown;
        }
        let segment = self.segment_of(page);
        if !proven {
            self.seeds.used.insert(number);
            self.seeds.wal = self.seeds.wal.map(|(listed, _)| (listed, segment));
        } else if let (Some((_, listed)), None) = (self.seeds.wal, self.seeds.wal_follows) {
            self.seeds.wal_follows = Some(segment.since(listed) == u64::from(self.sizes.wal_segment_bytes));
            self.seeds.late |= listed > segment;
        }
        Object::Wal(page)
    }

    fn successor(&mut self, number: u32, offset: u64) -> Option<Open> {
        let succession = self.succession.as_mut()?;
        let open = Open { file: succession.read(number, offset, &self.sizes)?, listed: succession.listed };
        self.replace(number, Some(open));
        Some(open)
    }

    fn segment_of(&self, page: WalPage) -> Lsn {
        Lsn(page.lsn.0 & !(u64::from(self.sizes.wal_segment_bytes) - 1))
    }
}

/// Whether two of a server's files are the same, but for a tablespace that may be a stand-in.
fn alike(mut file: File, other: File) -> bool {
    if let (File::Relation { relation, .. }, File::Relation { relation: other, .. }) = (&mut file, other) {
        relation.tablespace = other.tablespace;
    }
    file == other && file != File::Other
}
