//! Runs the model of `assess` on the WAL that replay has just applied, for a trace without probes.

use evidence::{Lsn, Predicted, Sample, WalPage};
use judge::predict::{Prediction, Predictor, Standby};
use pg::PREFETCH_SINCE;
use pg::wal::Scanner;

use crate::server::{Segments, Target};

/// What the real page cache holds is not known, so the model's keeps little more than what was just read. The analysis
/// holds the result against the bytes that replay did read.
const PAGE_CACHE_BYTES: u64 = 32 << 20;
/// Bounds the model's memory. Like the small page cache, smaller buffers only add reads.
const MOST_BUFFER_BYTES: u64 = 1 << 30;
/// Bounds the work of one tick. The WAL before that is a gap.
const MOST_BYTES: u64 = 256 << 20;

pub(super) struct PrefetchModel {
    pub standby: Standby,
    predictor: Predictor,
    scanner: Scanner,
    /// The page that comes next.
    next: Option<Lsn>,
}

impl PrefetchModel {
    /// The standby to model. `None` if it does not prefetch.
    pub(super) fn standby(target: &Target) -> Option<Standby> {
        let standby = target.model(MOST_BUFFER_BYTES, PAGE_CACHE_BYTES)?;
        (standby.major >= PREFETCH_SINCE && target.settings().allow_prefetch()).then_some(standby)
    }

    pub(super) fn new(standby: Standby, from: Option<Lsn>) -> Self {
        let next = from.map(|lsn| page_of(lsn, &standby));
        Self { standby, predictor: Predictor::new(standby), scanner: Scanner::new(standby.sizes), next }
    }

    /// `None` if replay has finished no page since the last call.
    pub(super) fn follow(&mut self, sample: &Sample, segments: &mut Segments) -> Option<Predicted> {
        let (end, timeline) = (page_of(sample.replayed?, &self.standby), sample.timeline?);
        let first = self.next.replace(end).filter(|&first| first < end)?;
        let mut at = first.max(Lsn(end.0.saturating_sub(MOST_BYTES)));
        let mut gap_bytes = at.since(first);
        while at < end {
            let (pages, next) = segments.piece(WalPage { timeline, lsn: at }, end);
            let scanned = self.scanner.feed(at, &pages, &mut |record| self.predictor.feed(record));
            if scanned.is_err() || pages.is_empty() {
                gap_bytes += end.since(at);
                break;
            }
            at = next;
        }
        let prediction = self.predictor.take();
        if gap_bytes > 0 {
            self.predictor.gap();
        }
        Some(Predicted { wal_bytes: end.since(first) - gap_bytes, gap_bytes, ..figures(&prediction) })
    }
}

fn page_of(lsn: Lsn, standby: &Standby) -> Lsn {
    Lsn(lsn.0 - lsn.0 % u64::from(standby.sizes.wal_page_bytes))
}

fn figures(Prediction { classes, disk, relations, .. }: &Prediction) -> Predicted {
    Predicted {
        calls: classes.total,
        redundant_calls: classes.total - classes.used,
        reads: disk.reads.on,
        read_bytes: disk.bytes.on,
        wasted_reads: disk.wasted_reads,
        used_reads: disk.used_reads,
        reads_without_prefetch: disk.reads.off,
        relation: relations.first().filter(|it| it.reads.on > it.reads.off).map(|it| it.relation),
        ..Predicted::default()
    }
}
