//! Accounts for the time without probes, and holds what was predicted for it against the bytes that replay did read.

use evidence::{Predicted, Relation, Sample, Time};
use foldhash::HashMap;

use crate::totals::{Modelled, Totals};

/// Prefetch reads ahead of replay, so this many bytes that the model has not explained may belong to the next step.
const AHEAD_BYTES: u64 = 1 << 20;
/// Bounds the relations kept. The one with the fewest needless reads makes room.
const MOST_RELATIONS: usize = 64;
/// Bounds each figure of a prediction, so that no sum overflows.
const MOST: u64 = 1 << 40;

#[derive(Default)]
pub struct Unprobed {
    off_since: Option<Time>,
    /// Of this step, before the probes came on.
    nanos: u64,
    read_bytes: Option<u64>,
    unexplained_bytes: u64,
    predicted: Predicted,
    /// By the needless reads that were predicted while each had the most.
    relations: HashMap<Relation, u64>,
    /// The one that had the most lately.
    pub latest: Option<Relation>,
}

impl Unprobed {
    pub fn is_off(&self) -> bool {
        self.off_since.is_some()
    }

    /// The step began at `step_start`.
    pub fn switch(&mut self, at: Time, attached: bool, step_start: Time) {
        self.nanos = self.nanos.saturating_add(self.off_for(at, step_start));
        self.off_since = (!attached).then_some(at);
    }

    fn off_for(&self, at: Time, step_start: Time) -> u64 {
        self.off_since.map_or(0, |since| at.since(since.max(step_start)))
    }

    /// Starts on a new process.
    pub fn restart(&mut self) {
        *self = Self { relations: std::mem::take(&mut self.relations), ..Self::default() };
    }

    pub fn reset(&mut self) {
        self.relations.clear();
    }

    pub fn predict(&mut self, predicted: &Predicted) {
        self.predicted = *predicted;
    }

    /// Those with needless reads.
    pub fn relations(&self) -> impl Iterator<Item = (u64, Relation)> {
        self.relations.iter().map(|(relation, reads)| (*reads, *relation))
    }

    /// Counts the time and the bytes of a step from `start` to `at`.
    pub fn close_step(&mut self, (start, at): (Time, Time), sample: Option<&Sample>, step: &mut Totals) {
        step.unprobed_nanos =
            std::mem::take(&mut self.nanos).saturating_add(self.off_for(at, start)).min(step.nanos);
        let Some(now) = sample.map(|sample| sample.read_bytes) else { return };
        let bytes =
            std::mem::replace(&mut self.read_bytes, now).zip(now).map(|(then, now)| now.saturating_sub(then));
        step.sampled_bytes = bytes.filter(|_| self.is_off());
    }

    /// The model caches next to nothing. Its reads happened only as far as the bytes that were read allow, and which of
    /// them did is not known.
    pub fn weigh(&mut self, step: &mut Totals) {
        let it = std::mem::take(&mut self.predicted);
        let [all, wasted, used, without, bytes] =
            [it.reads, it.wasted_reads, it.used_reads, it.reads_without_prefetch, it.read_bytes]
                .map(|it| it.min(MOST));
        let read = step.sampled_bytes.map(|read| read.saturating_add(self.unexplained_bytes));
        self.unexplained_bytes = read.map_or(0, |read| read.saturating_sub(bytes).min(AHEAD_BYTES));
        let (least, most) = match read {
            Some(read) if read < bytes => [(all as f64 * read as f64 / bytes as f64) as u64; 2].into(),
            Some(_) => (all, all),
            None => (0, all),
        };
        let needless = all.saturating_sub(without);
        let certain = needless.saturating_sub(all - least);
        let wasted_reads = wasted.saturating_sub(all - least).min(certain);
        step.modelled = Modelled {
            nanos: step.nanos,
            wal_bytes: it.wal_bytes,
            gap_bytes: it.gap_bytes,
            calls: it.calls.min(MOST),
            redundant_calls: it.redundant_calls.min(MOST),
            reads: most,
            wasted_reads,
            converted_reads: (certain - wasted_reads).min(used),
            needless_at_most: needless.min(most),
            used_reads: used.saturating_sub(all - least),
        };
        let Some(relation) = it.relation.filter(|_| certain > 0) else { return };
        if self.relations.len() == MOST_RELATIONS && !self.relations.contains_key(&relation) {
            self.relations().min().map(|(_, least)| self.relations.remove(&least));
        }
        let reads = self.relations.entry(relation).or_default();
        (*reads, self.latest) = (reads.saturating_add(certain), Some(relation));
    }
}
