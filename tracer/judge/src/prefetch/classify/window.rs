//! Tracks which of the WAL's block references the startup process may have decoded, but not yet replayed.

use std::collections::VecDeque;

use evidence::{BlockId, Fork, Lsn, Reference, ReferenceFlags, Settings};

use crate::findings::Class;

/// PostgreSQL looks ahead this many block references for each prefetch that it may have in flight.
const REFERENCES_PER_CALL: u64 = 4;
/// The highest `maintenance_io_concurrency`. It stands in for an unknown one wherever too low would be wrong.
const MOST_CONCURRENCY: u64 = 1000;
/// The highest default. It stands in for an unknown one wherever too high would be wrong.
const USUAL_CONCURRENCY: u64 = 16;
/// Bounds the references held during a long look-back. Half of it must exceed one window and one page.
const MOST_REFERENCES: usize = 1 << 15;
const COVER_HINTS: usize = 1 << 10;

/// The limits on PostgreSQL's look-ahead.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    concurrency: Option<u64>,
    pub bytes: u64,
}

impl Limits {
    fn of(settings: &Settings) -> Self {
        Self {
            concurrency: settings.maintenance_io_concurrency.map(|n| u64::from(n).clamp(1, MOST_CONCURRENCY)),
            bytes: settings.wal_decode_buffer_size.unwrap_or(Settings::DEFAULT_DECODE_BUFFER).into(),
        }
    }

    pub(super) fn known(self) -> bool {
        self.concurrency.is_some()
    }

    /// The most calls that can be in flight.
    pub(super) fn calls(self) -> u64 {
        self.concurrency.unwrap_or(MOST_CONCURRENCY)
    }

    /// The block references in one window.
    pub(super) fn span(self) -> u64 {
        self.concurrency.unwrap_or(USUAL_CONCURRENCY) * REFERENCES_PER_CALL
    }
}

/// The reference that made the prefetcher call.
pub(super) struct Cause {
    pub index: u64,
    pub reference: Reference,
    /// `FpiCovered`, `InitCovered`, or `Unused` for no cover. `Unknown` if a cover may lie before the known WAL.
    pub cover: Class,
}

/// References are numbered as they come. Those of replayed records are dropped from the front.
pub(super) struct Window {
    references: VecDeque<Reference>,
    /// The number of the first reference held.
    first: u64,
    /// The references are complete from here on.
    known_from: Option<Lsn>,
    /// Every record that starts below this has been replayed.
    floor: Lsn,
    /// The first and last page on which the record being examined can end.
    pages: Option<(Lsn, Lsn)>,
    /// The prefetcher has examined every reference before this one.
    examined: u64,
    /// The causes of the latest calls.
    causes: VecDeque<u64>,
    /// By a block's hash, one more than the number of its latest cover. It saves most searches.
    cover_hints: Box<[u64; COVER_HINTS]>,
    limits: Limits,
    /// Tighter limits, and the reference from which they hold: what was decoded under the old ones stays.
    tighter: Option<(u64, Limits)>,
}

impl Window {
    pub(super) fn new() -> Self {
        Self {
            references: VecDeque::new(),
            first: 0,
            known_from: None,
            floor: Lsn(0),
            pages: None,
            examined: 0,
            causes: VecDeque::new(),
            cover_hints: Box::new([0; COVER_HINTS]),
            limits: Limits::of(&Settings::default()),
            tighter: None,
        }
    }

    pub(super) fn limits(&self) -> Limits {
        self.limits
    }

    /// Every reference below this number has been replayed.
    pub(super) fn replayed(&self) -> u64 {
        self.first
    }

    /// Every record that starts below this has been replayed.
    pub(super) fn floor(&self) -> Lsn {
        self.floor
    }

    pub(super) fn examined(&self) -> u64 {
        self.examined
    }

    pub(super) fn page(&self) -> Option<Lsn> {
        self.pages.map(|(_, last)| last)
    }

    pub(super) fn configure(&mut self, settings: &Settings) {
        let limits = Limits::of(settings);
        self.tighter = None;
        if self.limits.known() && limits.calls() < self.limits.calls() {
            self.tighter = Some((self.examined + 2 * self.limits.span(), limits));
        } else {
            self.limits = limits;
        }
    }

    /// Forgets all references. Those that follow are complete from `known_from` on.
    pub(super) fn restart(&mut self, known_from: Option<Lsn>) {
        self.first += self.references.len() as u64;
        self.references.clear();
        self.causes.clear();
        (self.known_from, self.floor, self.examined) = (known_from, Lsn(0), self.first);
    }

    #[inline]
    pub(super) fn push(&mut self, reference: &Reference) {
        if self.references.len() == MOST_REFERENCES {
            self.references.drain(..MOST_REFERENCES / 2);
            self.first += MOST_REFERENCES as u64 / 2;
        }
        self.references.push_back(*reference);
        if cover(reference.flags).is_some() {
            self.cover_hints[reference.block.scatter() % COVER_HINTS] = self.end();
        }
    }

    /// The startup process last read a page from `first` to `last`.
    pub(super) fn read_page(&mut self, first: Lsn, last: Lsn) {
        self.pages = Some((first, last));
        let later = self.references.iter().rev().take_while(|reference| reference.last_page >= first).count();
        self.examined = self.end() - later as u64;
        self.tighten();
    }

    /// It may have read pages that we did not see.
    pub(super) fn lose_page(&mut self) {
        self.pages = None;
    }

    /// Finds the reference behind a prefetch of `block`.
    pub(super) fn examine(&mut self, block: BlockId) -> Option<Cause> {
        let (_, page) = self.pages?;
        let from = self.examined.max(self.causes.back().map_or(0, |cause| cause + 1)).max(self.first);
        let skipped = ReferenceFlags::IMAGE | ReferenceFlags::WILL_INIT;
        let index = self.find(from, page, |found| found.block == block && !found.flags.has(skipped))?;
        let reference = *self.get(index)?;
        self.examined = index;
        self.causes.push_back(index);
        if self.causes.len() > MOST_CONCURRENCY as usize + 1 {
            self.causes.pop_front();
        }
        self.tighten();
        Some(Cause { index, reference, cover: self.cover_of(block, index, page) })
    }

    /// Replay read `block`, so it has reached the first record that needs it.
    pub(super) fn replay(&mut self, block: BlockId) {
        let needs = |found: &Reference| found.block == block && cover(found.flags).is_none();
        let found = self.page().and_then(|page| self.find(self.first, page, needs));
        if let Some(&Reference { record, .. }) = found.and_then(|index| self.get(index)) {
            self.raise(record);
        }
    }

    /// The startup process waits for WAL, so it has replayed all that it examined. We may have read further.
    pub(super) fn drain(&mut self) {
        let last = self.examined.checked_sub(1).max(self.causes.back().copied());
        if let Some(&Reference { record, .. }) = last.and_then(|index| self.get(index)) {
            self.raise(Lsn(record.0.saturating_add(1)));
        }
    }

    fn end(&self) -> u64 {
        self.first + self.references.len() as u64
    }

    fn get(&self, index: u64) -> Option<&Reference> {
        self.references.get(index.checked_sub(self.first)? as usize)
    }

    fn find(&self, from: u64, page: Lsn, wanted: impl Fn(&Reference) -> bool) -> Option<u64> {
        let skip = ((from - self.first) as usize).min(self.references.len());
        let mut decoded = self.references.range(skip..).take_while(|reference| reference.last_page <= page);
        decoded.position(wanted).map(|offset| from + offset as u64)
    }

    fn cover_of(&self, block: BlockId, index: u64, page: Lsn) -> Class {
        let mut found = None;
        if block.fork == Fork::MAIN && self.cover_hints[block.scatter() % COVER_HINTS] > self.first {
            for earlier in self.references.range(..index.saturating_sub(self.first) as usize).rev() {
                if earlier.block == block {
                    found = cover(earlier.flags).or(found);
                    if found == Some(Class::FpiCovered) {
                        break;
                    }
                }
            }
        }
        // A record takes more room decoded than in the WAL, so a look-back that is a little short is enough.
        let complete = |from| self.floor >= from || page.since(from) >= self.limits.bytes / 8 * 7;
        found.unwrap_or(if self.known_from.is_some_and(complete) { Class::Unused } else { Class::Unknown })
    }

    /// Applies the three limits on the look-ahead: references, calls in flight, and bytes.
    fn tighten(&mut self) {
        if let Some((_, limits)) = self.tighter.take_if(|(from, _)| self.examined >= *from) {
            self.limits = limits;
        }
        let calls = self.limits.calls();
        let by_references = self.examined.checked_sub(calls * REFERENCES_PER_CALL);
        let by_calls = self.causes.len().checked_sub(calls as usize + 1).map(|at| self.causes[at]);
        let by_count =
            by_references.max(by_calls).and_then(|done| self.get(done + 1)).map(|next| next.record);
        // Measured from the record before, because one record may be larger than the whole buffer.
        let before = self.examined.checked_sub(1).and_then(|index| self.get(index)).zip(self.page());
        let by_bytes = before.map(|(it, page)| Lsn(it.record.min(page).0.saturating_sub(self.limits.bytes)));
        if let Some(floor) = by_count.max(by_bytes) {
            self.raise(floor);
        }
    }

    fn raise(&mut self, floor: Lsn) {
        self.floor = self.floor.max(floor);
        while self.references.pop_front_if(|reference| reference.record < self.floor).is_some() {
            self.first += 1;
        }
    }
}

/// How a reference spares replay the read of its block, if it does.
fn cover(flags: ReferenceFlags) -> Option<Class> {
    if flags.has(ReferenceFlags::IMAGE) && flags.has(ReferenceFlags::APPLY) {
        Some(Class::FpiCovered)
    } else {
        flags.has(ReferenceFlags::WILL_INIT).then_some(Class::InitCovered)
    }
}
