//! Counts prefetches, reads and their disk reads: for the current step, by relation, and by WAL record type.

use std::cmp::Reverse;

use evidence::{BlockId, Call, Fork, Object, RecordKind, Relation};
use foldhash::HashMap;

use super::classify::Fate;
use super::readahead::{PageCache, Readahead, Stream};
use super::runs::Runs;
use super::verdict::converted;
use crate::findings::Class;
use crate::totals::Counts;

/// Bounds memory, at about 5 MiB. When it is reached, the less active half is merged into [`Relations::rest`].
pub const MOST_RELATIONS: usize = 16_384;

/// The disk reads that a call submitted. A read submits at most one window of readahead at a time.
#[inline]
pub fn disk_reads(call: &Call, readahead: Option<Readahead>) -> u64 {
    let (bytes, pieces) = (call.disk_bytes.unwrap_or(0), u32::from(call.splits) + 1);
    match readahead {
        _ if bytes == 0 => 0,
        Some(Readahead { bytes: most, blocks: 2.., .. }) if bytes > most => {
            bytes.div_ceil(most).max(pieces).into()
        }
        _ => pieces.into(),
    }
}

/// What makes one relation stand out among the others.
#[derive(Clone, Copy)]
pub enum Measure {
    Activity,
    NeedlessReads,
    RedundantCalls,
}

impl Measure {
    const ALL: [Self; 3] = [Self::Activity, Self::NeedlessReads, Self::RedundantCalls];

    fn of(self, counts: &Counts) -> u64 {
        match self {
            Self::Activity => counts.seen + counts.unseen + counts.disk_reads + counts.wasted_reads,
            Self::NeedlessReads => counts.wasted_reads + converted(counts),
            Self::RedundantCalls => counts.redundant,
        }
    }
}

pub struct Entry {
    pub relation: Relation,
    pub counts: Counts,
    /// Each of [`Measure::ALL`] when [`Relations::age`] was last called.
    old: [u64; Measure::ALL.len()],
    runs: Runs,
    stream: Stream,
}

#[derive(Default)]
pub struct Relations {
    entries: Vec<Entry>,
    positions: HashMap<Relation, usize>,
    /// The position used last.
    latest: usize,
    /// The relations that no longer have an entry.
    pub rest: Counts,
    pub record_kinds: HashMap<RecordKind, Counts>,
    cache: PageCache,
}

impl Relations {
    /// Sets the counts to zero, and keeps what is known of runs and the page cache.
    pub fn reset(&mut self) {
        self.entries.iter_mut().for_each(|entry| (entry.counts, entry.old) = Default::default());
        self.rest = Counts::default();
        self.record_kinds.clear();
    }

    /// The relations with any activity, the most costly first.
    pub fn ranked(&self) -> Vec<&Entry> {
        let mut entries: Vec<_> =
            self.entries.iter().filter(|it| it.counts.seen + it.counts.unseen > 0).collect();
        entries.sort_unstable_by_key(|entry| rank(entry));
        entries
    }

    /// From here on, only what comes later counts as lately.
    pub fn age(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.old = Measure::ALL.map(|it| it.of(&entry.counts)));
    }

    /// The relations that had some of a measure lately, and how much.
    pub fn lately(&self, measure: Measure) -> impl Iterator<Item = (u64, Relation)> {
        let more = move |entry: &Entry| measure.of(&entry.counts).saturating_sub(entry.old[measure as usize]);
        self.entries.iter().map(move |entry| (more(entry), entry.relation)).filter(|(more, _)| *more > 0)
    }

    pub fn prefetch(&mut self, call: &Call, readahead: Option<Readahead>, step: &mut Counts) {
        let from_disk = call.disk_bytes.is_some_and(|bytes| bytes > 0);
        let count = |counts: &mut Counts| {
            counts.calls += 1;
            count_disk(counts, call, from_disk.into(), readahead);
        };
        count(step);
        let Object::Block(block) = call.object else { return };
        if from_disk {
            self.cache.fetch(block);
        }
        let position = self.position(block.relation);
        let entry = &mut self.entries[position];
        count(&mut entry.counts);
        if call.result >= 0 && call.disk_bytes != Some(0) {
            let growth = entry.runs.add(block.number, readahead.map_or(1, |size| size.blocks));
            for counts in [step, &mut entry.counts] {
                counts.fetched += 1;
                counts.sequential += growth.sequential;
                counts.pieces += u64::from(growth.new_piece);
            }
        }
    }

    pub fn read(
        &mut self,
        call: &Call,
        block: BlockId,
        reads: u64,
        readahead: Option<Readahead>,
        step: &mut Counts,
    ) {
        let position = self.position(block.relation);
        let entry = &mut self.entries[position];
        let main = block.fork == Fork::MAIN && call.result > 0;
        let modelled = match readahead {
            Some(size) if main => self.cache.read(block, &mut entry.stream, size),
            _ => 0,
        };
        for counts in [step, &mut entry.counts] {
            counts.preads += u64::from(block.fork == Fork::MAIN);
            counts.estimated_reads += reads.max(modelled);
            count_disk(counts, call, reads, readahead);
        }
    }

    /// Tells the model of the page cache about a call, counted or not.
    pub fn learn(&mut self, fate: &Fate) {
        if let (Object::Block(block), true) = (fate.call.object, fate.wasted && fate.class.is_covered()) {
            self.cache.rebuild(block);
        }
    }

    pub fn decide(&mut self, fate: &Fate, step: &mut Counts) {
        step.decide(fate);
        if let Object::Block(block) = fate.call.object {
            // A call that was counted before its entry was merged into the rest gets its class there too.
            let counts = self.find(block.relation).map(|position| &mut self.entries[position].counts);
            let awaits = |counts: &&mut Counts| counts.classes.iter().sum::<u64>() < counts.calls;
            counts.filter(awaits).unwrap_or(&mut self.rest).decide(fate);
        }
        if let Some((_, kind)) = fate.record {
            let count = |counts: &mut Counts| {
                counts.calls += 1;
                counts.decide(fate);
            };
            match self.record_kinds.get_mut(&kind) {
                Some(counts) => count(counts),
                None => count(self.record_kinds.entry(kind).or_default()),
            }
        }
    }

    #[inline]
    fn position(&mut self, relation: Relation) -> usize {
        self.find(relation).unwrap_or_else(|| self.insert(relation))
    }

    #[inline]
    fn find(&mut self, relation: Relation) -> Option<usize> {
        if self.entries.get(self.latest).is_none_or(|entry| entry.relation != relation) {
            self.latest = *self.positions.get(&relation)?;
        }
        Some(self.latest)
    }

    #[cold]
    fn insert(&mut self, relation: Relation) -> usize {
        if self.entries.len() == MOST_RELATIONS {
            self.entries.sort_unstable_by_key(rank);
            self.entries.drain(MOST_RELATIONS / 2..).for_each(|entry| self.rest += &entry.counts);
            self.positions = self.entries.iter().zip(0..).map(|(entry, at)| (entry.relation, at)).collect();
        }
        self.positions.insert(relation, self.entries.len());
        let (counts, old, runs, stream) = Default::default();
        self.entries.push(Entry { relation, counts, old, runs, stream });
        self.entries.len() - 1
    }
}

fn rank(entry: &Entry) -> impl Ord + use<> {
    let Counts { wasted_reads, disk_reads, calls, preads, .. } = entry.counts;
    (Reverse((wasted_reads + disk_reads, calls, preads)), entry.relation)
}

#[inline]
fn count_disk(counts: &mut Counts, call: &Call, reads: u64, readahead: Option<Readahead>) {
    match call.disk_bytes {
        None => counts.unseen += 1,
        Some(bytes) => {
            counts.seen += 1;
            counts.disk_reads += reads;
            counts.disk_bytes += u64::from(bytes);
            counts.unmodelled += u64::from(bytes > 0 && readahead.is_none());
        }
    }
}

impl Counts {
    #[inline]
    pub fn decide(&mut self, fate: &Fate) {
        let bytes = u64::from(fate.call.disk_bytes.unwrap_or(0));
        self.classes[fate.class as usize] += 1;
        if fate.redundant {
            self.redundant += 1;
            self.redundant_nanos = self.redundant_nanos.saturating_add(fate.call.nanos);
        }
        if fate.wasted {
            self.wasted_reads += 1;
            self.wasted_bytes += bytes;
        }
        self.used_reads += u64::from(fate.class == Class::Used && bytes > 0);
    }
}
