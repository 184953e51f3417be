//! Adds one server's intervals up into counters that never fall.

use evidence::SECOND;
use report::{Class, Figures, Kind, Limit, ServerRole};

const MICROSECOND: u64 = SECOND / 1_000_000;

/// The upper bounds of the latency buckets, in microseconds. Dashboards depend on them, so they stay.
pub(super) const BOUNDS: [u64; 14] =
    [3, 10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000, 10_000_000];

#[derive(Clone, Copy, Default)]
pub(super) struct Histogram {
    /// The calls that each bound is the first to hold, and then the longer ones.
    pub calls: [u64; BOUNDS.len() + 1],
    pub nanos: u64,
}

impl Histogram {
    /// Most calls take microseconds, so the search ends within a few steps.
    #[inline]
    pub(super) fn record(&mut self, nanos: u64) {
        self.calls[BOUNDS.iter().take_while(|&&bound| bound * MICROSECOND < nanos).count()] += 1;
        self.nanos = self.nanos.saturating_add(nanos);
    }
}

pub(super) type Latencies = [Histogram; Kind::ALL.len()];

/// A counter is `None` until it has been measured once.
#[derive(Clone, Default)]
pub(super) struct Tally {
    /// Whether the server was ever seen in recovery. If not, nothing of replay was measured.
    pub has_replayed: bool,
    /// Whether the probes may come on, so that calls can be counted.
    pub has_probes: bool,
    pub probed_seconds: f64,
    pub predicted_needless_reads: Option<u64>,
    pub classes: [u64; Class::ALL.len()],
    pub lost_events: u64,
    pub relation_reads: Option<u64>,
    pub relation_bytes: Option<u64>,
    pub wal_reads: Option<u64>,
    pub wal_bytes: Option<u64>,
    pub wasted_reads: Option<u64>,
    pub wasted_bytes: Option<u64>,
    pub estimated_reads: Option<u64>,
    pub seconds: [f64; Limit::ALL.len()],
    pub latencies: Latencies,
}

impl Tally {
    pub(super) fn add(&mut self, figures: &Figures, latencies: &Latencies, role: ServerRole) {
        self.probed_seconds += figures.probes.map_or(0.0, |probes| probes.seconds);
        if role == ServerRole::Primary {
            return;
        }
        self.has_replayed = true;
        for class in Class::ALL {
            self.classes[class as usize] += figures.calls.fadvise.class(class);
        }
        self.has_probes |= figures.calls.seen;
        self.lost_events += figures.lost_events;
        self.add_reads(figures, |count| count);
        let causes = figures.time.and_then(|time| time.by_cause);
        for (sum, seconds) in self.seconds.iter_mut().zip(causes.iter().flat_map(|it| it.0)) {
            *sum += seconds;
        }
        for (sum, more) in self.latencies.iter_mut().zip(latencies) {
            sum.calls.iter_mut().zip(more.calls).for_each(|(sum, calls)| *sum += calls);
            sum.nanos = sum.nanos.saturating_add(more.nanos);
        }
    }

    /// Starts at 0 the counters that a trace can measure, so that a scrape sees their first rise.
    pub(super) fn open(&mut self, opening: &Figures, role: ServerRole) {
        if role != ServerRole::Primary {
            (self.has_replayed, self.has_probes) = (true, opening.calls.seen);
            self.add_reads(opening, |_| 0);
        }
    }

    fn add_reads(&mut self, figures: &Figures, weigh: fn(u64) -> u64) {
        let (disk, relations) = (figures.disk, figures.disk.relations);
        for (sum, more) in [
            (&mut self.relation_reads, relations.relation_reads),
            (&mut self.relation_bytes, relations.relation_bytes),
            (&mut self.wal_reads, disk.wal_reads),
            (&mut self.wal_bytes, disk.wal_bytes),
            (&mut self.wasted_reads, relations.wasted_reads),
            (&mut self.wasted_bytes, relations.wasted_bytes),
            (
                &mut self.predicted_needless_reads,
                figures.prediction.map(|it| it.wasted_reads + it.converted_reads),
            ),
            (&mut self.estimated_reads, relations.estimated_reads_without_prefetch),
        ] {
            if let Some(more) = more {
                *sum.get_or_insert(0) += weigh(more);
            }
        }
    }
}
