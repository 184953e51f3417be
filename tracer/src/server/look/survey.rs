//! Counts the work in the WAL that waits for replay, with the model of `assess`. Its size alone says little: a VACUUM
//! names two hundred blocks in the bytes that one page image takes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evidence::{BlockId, Effort, Lsn, Milestone, Server, Turnover, WalPage};
use judge::predict::{Disk, Predictor, Standby};
use pg::wal::kinds::FPI_FOR_HINT;
use pg::wal::page::Layout;
use pg::wal::{Event, Record, Scanner};

use super::cached::{Cached, Sample, Whereabouts};
use super::sparing::{Piece, Sparing};
use super::turnover::{Adjustment, Cache, Modelled, Pool};
use crate::server::root::Root;
use crate::server::{Buffers, Segments};

/// These bound the model's buffers and its page cache, and so its memory.
pub(in crate::server) const MODEL_BUFFER_BYTES: u64 = 256 << 20;
const MODEL_CACHE_BYTES: u64 = 1 << 30;
/// Bounds the time of one look.
const STINT: Duration = Duration::from_millis(600);
/// A milestone follows so many new blocks or bytes.
const SPACING: (u64, u64) = (256, 512 << 10);
/// Bounds the milestones of one look.
const MOST_MILESTONES: usize = 96;
/// Bounds memory, at 4 MiB. With some millions of blocks, a few new ones pass for known.
const BITS: usize = 1 << 24;

pub(super) struct Survey {
    reader: Sparing,
    cached: Cached,
    run: Option<Run>,
    /// The last milestone, and its reads and bytes before they were rounded.
    sum: (Milestone, [f64; 4]),
    /// By [`Kind`], the share of the last stretch's blocks that is only on disk.
    shares: [Option<f64>; 3],
    pub primary_limits: Option<[u32; 5]>,
    pub copy_end: Option<Lsn>,
}

/// The survey of WAL without a gap.
struct Run {
    scanner: Scanner,
    /// The page that it needs next.
    next: Lsn,
    predictor: Predictor,
    /// For each block: whether a record has named it, and whether one has needed it.
    seen: Vec<u64>,
    open: Stretch,
    /// What the model had counted at the last milestone.
    counted: (Disk, Turnover),
    adjustment: Adjustment,
    block_bytes: u64,
    readahead_bytes: f64,
}

/// The WAL between two milestones.
#[derive(Default)]
struct Stretch {
    end: Lsn,
    bytes: u64,
    records: u64,
    cpu_nanos: u64,
    /// How often replay goes over all shared buffers, to forget those of what is dropped.
    searches: u64,
    modelled: Modelled,
    /// The blocks that it names for the first time.
    named: Sample,
    /// By [`Kind`].
    reads: [Reads; 3],
    /// Its own WAL, where that is not in the page cache, and the disk's time for it.
    wal_bytes: u64,
    wal_time: Duration,
}

/// Each kind of block may be cached to another degree.
enum Kind {
    /// Replay has to read it.
    Needed,
    /// Only prefetch may.
    Wasted,
    /// A page of a map. One read of those can make replay wait for all the prefetches that are queued.
    Map,
}

/// The reads with prefetch and without, and then their bytes.
type Counts = [u64; 4];

/// Those of one kind.
#[derive(Default)]
struct Reads {
    /// If none of the blocks is in memory.
    counts: Counts,
    sample: Sample,
}

impl Survey {
    pub(super) fn new(root: &Arc<Root>, server: &Server, buffers: Option<Buffers>) -> Self {
        Self {
            reader: Sparing::new(Segments::new(root.clone(), server.sizes)),
            cached: Cached::new(root.clone(), server.clone(), buffers),
            run: None,
            sum: Default::default(),
            shares: [None; 3],
            primary_limits: None,
            copy_end: None,
        }
    }

    pub(super) fn rest(&mut self) {
        self.run = None;
    }

    /// Replay has applied all before `from`, and the WAL that is here reaches to `end`.
    pub(super) fn go_on(&mut self, from: WalPage, end: Lsn, standby: Standby) -> Vec<Milestone> {
        let (began, layout) = (Instant::now(), Layout(standby.sizes));
        let first = self.sum.0.lsn.max(from.lsn);
        let mut run = self.run.take().unwrap_or_else(|| Run::new(standby));
        if run.open.end < first || run.next == Lsn(0) {
            (run.scanner, run.next, run.open.end) =
                (Scanner::new(standby.sizes), layout.page_of(first), first);
        }
        let nothing = Effort { turnover: Some(Turnover::default()), ..Effort::default() };
        self.sum.0 = Milestone { lsn: first, model: self.sum.0.model.or(Some(nothing)), ..self.sum.0 };
        let (mut stretches, mut timeline) = (Vec::new(), from.timeline);
        while began.elapsed() < STINT
            && let Some(Piece { pages, next, dropped }) =
                self.reader.piece(from.lsn, WalPage { timeline, lsn: run.next }, end)
        {
            if let Some(took) = dropped {
                run.open.wal_bytes += next.since(run.next);
                run.open.wal_time += took;
            }
            let mut scanner = std::mem::replace(&mut run.scanner, Scanner::new(standby.sizes));
            let scanned = scanner.feed(run.next, &pages, &mut |record: &Record| {
                if record.start >= run.open.end && record.end <= end {
                    match record.event {
                        Event::Parameters { limits, .. } => self.primary_limits = Some(limits),
                        Event::CopyDatabase { .. } => self.copy_end = Some(record.end),
                        _ => {}
                    }
                    stretches.extend(run.count(record));
                }
            });
            if scanned.is_ok() && !pages.is_empty() && next < end {
                (run.scanner, run.next) = (scanner, next);
                continue;
            }
            // The last page may grow, so it is read again.
            run.next = layout.page_of(run.open.end);
            match self.reader.segments.later_timeline(timeline).filter(|_| next < end || scanned.is_err()) {
                Some(later) => timeline = later,
                None => break,
            }
        }
        stretches.extend((run.open.records > 0).then(|| run.close(true)));
        let asked =
            stretches.iter().flat_map(|it| &it.reads).flat_map(|it| &it.sample.blocks).copied().collect();
        let found = self.cached.find(asked, stretches.iter().flat_map(|it| &it.named.blocks).copied());
        if let Some(held) = &found.held {
            run.adjustment.pool = Pool { buffers: held.buffers.into(), clean: held.clean };
        }
        let mut milestones = vec![self.sum.0];
        milestones.extend(stretches.iter().map(|stretch| self.add(stretch, &found, &mut run)));
        self.run = Some(run);
        let stride = milestones.len().div_ceil(MOST_MILESTONES);
        let mut kept = Vec::from_iter(milestones.into_iter().step_by(stride).chain([self.sum.0]));
        kept.dedup();
        kept
    }

    /// The model lags a little, so a stretch without a sample of some kind has the share of the one before.
    fn add(&mut self, stretch: &Stretch, found: &Whereabouts, run: &mut Run) -> Milestone {
        let (sum, exact) = &mut self.sum;
        let more = run.adjustment.of(stretch.modelled, found.unheld(&stretch.named.blocks).unwrap_or(1.0));
        let cached =
            stretch.reads.iter().map(|it| f64::from(it.sample.count) * found.cached(&it.sample.blocks));
        let pushed_out = run.adjustment.pushed_out(cached.sum());
        for (last, reads) in self.shares.iter_mut().zip(&stretch.reads) {
            let share = found.on_disk(&reads.sample.blocks);
            let share = share.or(std::mem::replace(last, share)).unwrap_or(0.0).max(pushed_out);
            exact.iter_mut().zip(reads.counts).for_each(|(all, more)| *all += more as f64 * share);
        }
        let (bytes, reads) = (stretch.wal_bytes as f64, stretch.wal_bytes as f64 / run.readahead_bytes);
        exact.iter_mut().zip([reads, reads, bytes, bytes]).for_each(|(all, more)| *all += more);
        let [on, off, bytes_on, bytes_off] = exact.map(|it| it.round() as u64);
        let searching = stretch.searches * judge::predict::search_nanos(run.adjustment.pool.buffers as u64);
        let before = sum.model.unwrap_or_default();
        *sum = Milestone {
            lsn: stretch.end,
            records: sum.records + stretch.records,
            new_blocks: sum.new_blocks + stretch.modelled.new_blocks,
            model: Some(Effort {
                cpu_micros: before.cpu_micros + (stretch.cpu_nanos + searching) / 1000,
                reads: [on, off],
                read_bytes: [bytes_on, bytes_off],
                turnover: Some(before.turnover.unwrap_or_default().zip(more, u64::saturating_add)),
                wal_micros: before.wal_micros + stretch.wal_time.as_micros() as u64,
            }),
        };
        *sum
    }
}

impl Run {
    fn new(standby: Standby) -> Self {
        let block_bytes = standby.sizes.block_bytes.into();
        let real = standby.page_cache_bytes.unwrap_or(u64::MAX);
        let modelled = real.min(MODEL_CACHE_BYTES);
        let cache = Cache::new(real / block_bytes, modelled / block_bytes);
        Self {
            scanner: Scanner::new(standby.sizes),
            next: Lsn(0),
            predictor: Predictor::new(Standby { page_cache_bytes: Some(modelled), ..standby }),
            seen: vec![0; 2 * BITS / 64],
            open: Stretch::default(),
            counted: Default::default(),
            adjustment: Adjustment::new(standby.shared_buffers, cache),
            block_bytes,
            readahead_bytes: standby.readahead_bytes.max(standby.sizes.wal_page_bytes).into(),
        }
    }

    /// Gives the stretch that the record ends, if it does.
    fn count(&mut self, record: &Record) -> Option<Stretch> {
        self.predictor.feed(record);
        let open = &mut self.open;
        for it in record.blocks {
            let (word, named, needed) = place(it.block);
            let word = &mut self.seen[word];
            if *word & named == 0 {
                open.named.offer(it.block);
                open.modelled.new_blocks += 1;
                open.modelled.new_reads += u64::from(it.flags.0 == 0);
            }
            if it.flags.0 == 0 && *word & needed == 0 {
                let kind = if *word & named == 0 { Kind::Needed } else { Kind::Wasted };
                open.reads[kind as usize].sample.offer(it.block);
                // Redo ignores a hint without an image, so its block may be of either kind.
                if record.kind == FPI_FOR_HINT && *word & named == 0 {
                    open.reads[Kind::Wasted as usize].sample.offer(it.block);
                }
                *word |= needed;
            }
            *word |= named;
        }
        // Replay looks up the buffers of a small table whose size it knows. For any other, it searches them all.
        let is_unknown = |&relation| {
            let (word, named, _) = place(BlockId { relation, ..BlockId::default() });
            self.seen[word] & named == 0
        };
        open.searches += u64::from(match record.event {
            Event::End { dropped, .. } => dropped.iter().any(is_unknown),
            event => matches!(event, Event::DropDatabase { .. }),
        });
        open.cpu_nanos += judge::predict::cpu_nanos(record);
        (open.end, open.records, open.bytes) =
            (record.end, open.records + 1, open.bytes + u64::from(record.length));
        (open.modelled.new_blocks >= SPACING.0 || open.bytes >= SPACING.1).then(|| self.close(false))
    }

    fn close(&mut self, is_last: bool) -> Stretch {
        let (now, turnover, maps) = self.predictor.reads(is_last);
        maps.iter().for_each(|block| self.open.reads[Kind::Map as usize].sample.offer(*block));
        let (before, earlier) = std::mem::replace(&mut self.counted, (now, turnover));
        self.open.modelled.turnover = turnover.zip(earlier, u64::saturating_sub);
        let each = |on: u64, off: u64| [on, off, on * self.block_bytes, off * self.block_bytes];
        let (wasted, maps) =
            (each(now.wasted_reads - before.wasted_reads, 0), each(maps.len() as u64, maps.len() as u64));
        let all = |it: Disk| [it.reads.on, it.reads.off, it.bytes.on, it.bytes.off];
        let rest = |at: usize| (all(now)[at] - all(before)[at]).saturating_sub(wasted[at] + maps[at]);
        for (kind, counts) in
            [(Kind::Needed, std::array::from_fn(rest)), (Kind::Wasted, wasted), (Kind::Map, maps)]
        {
            self.open.reads[kind as usize].counts = counts;
        }
        let next = Stretch { end: self.open.end, ..Stretch::default() };
        std::mem::replace(&mut self.open, next)
    }
}

/// The word of [`Run::seen`] for a block, and its bits for named and for needed.
fn place(block: BlockId) -> (usize, u64, u64) {
    let place = 2 * ((block.scatter() + (usize::from(block.fork.0) << 22)) % BITS);
    (place / 64, 1 << (place % 64), 2 << (place % 64))
}
