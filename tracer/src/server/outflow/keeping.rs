//! Reads what is in `pg_wal`, and what keeps it there. That may wait for a disk, so it has a thread of its own.

use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use evidence::{File, Keeping, Object, Sizes, Slot, WalPage};
use rustix::fs::{Mode, OFlags, RawDir};
use rustix::time::{ClockId, clock_gettime};

use super::archiver::{self, Archiving};
use super::shared::Shared;
use super::slots::Slots;
use super::writers;
use crate::server::background::Background;
use crate::server::files::Control;
use crate::server::root::Root;

/// How often it reads in trouble and at first, and how often otherwise. With each, it rests at least so many times as
/// long as a reading took on a CPU, which bounds the work for a huge folder.
const ALERT: (Duration, u32) = (Duration::from_millis(900), 20);
const CALM: (Duration, u32) = (Duration::from_millis(4900), 500);
/// So many readings count as the first.
const FIRST_READINGS: u32 = 10;
/// A reading that no sample has fetched for this long is dropped.
const STALE: Duration = Duration::from_secs(5);
/// Bounds the entries of one folder.
const MOST_ENTRIES: usize = 2_000_000;

pub(super) struct Keeper {
    shared: Arc<Shared>,
    readers: Arc<Mutex<(Slots, Archiving)>>,
    thread: Background<Reading>,
    readings: u32,
    /// Of the last reading.
    cost: Duration,
    is_troubled: bool,
}

struct Reading {
    keeping: Option<Keeping>,
    cost: Duration,
    ended: Instant,
}

impl Keeper {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: shared.clone(),
            readers: Arc::default(),
            thread: Background::default(),
            readings: 0,
            cost: Duration::ZERO,
            is_troubled: false,
        }
    }

    /// Gives a reading that has ended since the last call, and begins another if one is due.
    pub(super) fn turn(&mut self, commits_hang: bool) -> Option<Keeping> {
        let keeping = self.thread.finished().and_then(|reading| {
            self.readings = self.readings.saturating_add(1);
            self.cost = reading.cost;
            self.is_troubled = reading.keeping.as_ref().is_none_or(|it| is_troubled(it, &self.shared.sizes));
            reading.keeping.filter(|_| reading.ended.elapsed() < STALE)
        });
        let is_alert = commits_hang || self.is_troubled || self.readings < FIRST_READINGS;
        let (every, rest) = if is_alert { ALERT } else { CALM };
        if self.thread.is_due(every.max(self.cost * rest)) {
            let (shared, readers) = (self.shared.clone(), self.readers.clone());
            self.thread.start(move || {
                let (slots, archiving) = &mut *readers.lock().unwrap_or_else(PoisonError::into_inner);
                let keeping = read(&shared, slots, archiving);
                let cost = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
                Reading { keeping, cost, ended: Instant::now() }
            });
        }
        keeping
    }
}

fn is_troubled(keeping: &Keeping, sizes: &Sizes) -> bool {
    let retains = |slot: &Slot| {
        slot.restart
            .zip(keeping.redo)
            .is_some_and(|(from, redo)| redo.since(from) > sizes.wal_segment_bytes.into())
    };
    keeping.bytes - keeping.spare_bytes > keeping.max_wal_bytes + keeping.keep_bytes
        || keeping.free_bytes.is_some_and(|free| free < keeping.max_wal_bytes)
        || keeping.slots.iter().flatten().any(retains)
        || keeping.archiver.as_ref().is_some_and(|it| it.waiting > 0 || it.failed)
}

fn read(shared: &Shared, slots: &mut Slots, archiving: &mut Archiving) -> Option<Keeping> {
    let segment_bytes = u64::from(shared.sizes.wal_segment_bytes);
    // -1 is no limit.
    let setting = |name| Some(u64::try_from(shared.memory.integer(name)?.cast_signed()).ok()? << 20);
    let mut keeping = Keeping {
        redo: Control::read(&shared.root).map(|control| control.bounds.redo),
        max_wal_bytes: setting("max_wal_size_mb")?,
        keep_bytes: setting("wal_keep_size_mb")?,
        slot_limit_bytes: setting("max_slot_wal_keep_size_mb"),
        archiver: if archiver::applies(shared) { Some(archiving.read(shared)?) } else { None },
        slots: slots.read(shared),
        summarized: shared.summarized(),
        wal_end: shared.wal_end().map(|end| end.lsn),
        free_bytes: shared.root.free_bytes("pg_wal"),
        ..Keeping::default()
    };
    list(&shared.root, "pg_wal", |name| {
        if let Some(page) = segment(name.strip_suffix(".partial").unwrap_or(name), &shared.sizes) {
            keeping.bytes += segment_bytes;
            keeping.spare_bytes +=
                segment_bytes * u64::from(keeping.wal_end.is_some_and(|end| page.lsn >= end));
        }
    })?;
    let is_held_back = |slot: &Slot| {
        slot.confirmed.zip(slot.restart).is_some_and(|(to, from)| to.since(from) > segment_bytes)
    };
    if keeping.slots.iter().flatten().any(is_held_back)
        && let Some((xid, writer)) = writers::oldest(shared)
    {
        (keeping.oldest_xid, keeping.oldest_writer) = (Some(xid), writer);
    }
    Some(keeping)
}

/// Visits the names in a folder, and touches none of its files. `None` unless it has seen them all.
pub(super) fn list(root: &Root, path: &str, mut visit: impl FnMut(&str)) -> Option<()> {
    let (handle, flags) = (root.handle(path).ok()?, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC);
    let open = |more| rustix::fs::openat(&handle, ".", flags | more, Mode::empty());
    let mut buffer = vec![MaybeUninit::uninit(); 32 << 10];
    let mut entries =
        RawDir::new(open(OFlags::NOATIME).or_else(|_| open(OFlags::empty())).ok()?, &mut buffer);
    for _ in 0..MOST_ENTRIES {
        let Some(entry) = entries.next() else { return Some(()) };
        visit(entry.ok()?.file_name().to_str().unwrap_or_default());
    }
    None
}

/// The start of the segment that has this name.
pub(super) fn segment(name: &str, sizes: &Sizes) -> Option<WalPage> {
    if let Object::Wal(page) = File::at(name, |_| None)?.object(0, sizes) { Some(page) } else { None }
}
