//! Makes the prediction from what the model has counted.

use super::model::Model;
use super::pace::Totals;
use super::prediction::{Change, Disk, OnOff, Prediction, Wal, WhatIf};
use super::standby::Standby;
use super::storage::buffers_of;
use super::variants::{LARGER, MORE, OFF, ON, PATCHED, SMALLER, VARIANTS};
use crate::findings::Finding;
use crate::prefetch::verdict::{Predicted, SOME_READS, judge_predicted};

const RELATIONS: usize = 100;
/// A tenth more shared buffers saves about a tenth of the reads at most, unless the data then just fits.
const CLIFF_SHARE: f64 = 0.25;

impl<T: Copy> OnOff<T> {
    pub(super) fn of(variants: [T; VARIANTS]) -> Self {
        Self { on: variants[ON], off: variants[OFF] }
    }
}

/// The used reads that there would not be without prefetch.
fn converted(totals: &Totals) -> u64 {
    totals.needless().saturating_sub(totals.wasted_reads).min(totals.used_reads)
}

/// `timed` has the figures that need a clock.
pub(super) fn judge(totals: &Totals, timed: Predicted, standby: &Standby) -> Finding {
    let predicted = Predicted {
        calls: totals.calls,
        disk_reads: totals.reads[ON],
        // A wasted read that spares a read much later does no harm.
        wasted_reads: totals.wasted_reads.min(totals.needless()),
        used_reads: totals.used_reads,
        converted_reads: converted(totals),
        ..timed
    };
    let finding = judge_predicted(&predicted);
    let is_off = standby.maintenance_io_concurrency == 0 && !matches!(finding, Finding::Harm(_));
    if is_off { Finding::NoConcurrency } else { finding }
}

impl Model {
    pub(super) fn disk(&self) -> Disk {
        let (totals, reads) = (self.totals(), self.storage.reads);
        Disk {
            reads: OnOff::of(reads.count),
            bytes: OnOff::of(reads.blocks.map(|blocks| blocks * u64::from(self.standby.sizes.block_bytes))),
            wasted_reads: totals.wasted_reads,
            used_reads: totals.used_reads,
            converted_reads: converted(&totals),
        }
    }

    /// Replays what is left first. It has no jobs yet.
    pub(super) fn prediction(&mut self, wal: Wal) -> Prediction {
        self.catch_up();
        let (totals, reads, standby) = (self.totals(), self.storage.reads, &self.standby);
        let timing = self.clock.clone().finish(totals);
        let whole = judge(&totals, timing.as_ref().map(|timing| timing.timed).unwrap_or_default(), standby);
        let part =
            timing.as_ref().and_then(|timing| timing.worst).filter(|_| !matches!(whole, Finding::Harm(_)));
        let mut relations = self.relations.clone();
        self.storage.files.ids().into_iter().for_each(|id| relations.add(&self.storage.files[id].figures));
        let changes = [
            (OFF, Change::PrefetchOff),
            (MORE, Change::SharedBuffers(buffers_of(MORE, standby))),
            (PATCHED, Change::UpstreamPatch),
        ];
        let what_if = changes.map(|(variant, change)| WhatIf {
            change,
            reads: reads.count[variant],
            wasted_reads: self.tally.wasted_reads[variant],
            peak_iops: timing.as_ref().map(|timing| timing.peaks[variant].iops),
            behind_seconds: timing.as_ref().and_then(|timing| Some(timing.backlogs?[variant].seconds)),
        });
        let nearby = [reads.count[SMALLER], reads.count[LARGER]];
        let jump = nearby[0].abs_diff(nearby[1]);
        Prediction {
            wal: Wal { times: self.clock.times, ..wal },
            finding: if wal.records == 0 {
                Finding::TooShort
            } else {
                part.map_or(whole, |(finding, _)| finding)
            },
            harmful_part: part.map(|(_, span)| span),
            counters: self.tally.counters,
            classes: self.tally.classes,
            disk: self.disk(),
            reads_without_cache: OnOff {
                on: reads.uncached.on.max(reads.count[ON]),
                off: reads.uncached.off.max(reads.count[OFF]),
            },
            reads_nearby: nearby,
            cliff: jump >= SOME_READS && jump as f64 > CLIFF_SHARE * nearby[0].max(nearby[1]) as f64,
            pace: timing.map(|timing| timing.pace),
            relations: relations.costliest(RELATIONS),
            jobs: Vec::new(),
            what_if: what_if.into(),
            forgot: self.memory.forgot,
        }
    }
}
