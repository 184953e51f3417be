//! Adds up the figures of each relation's forks, and keeps those of the costliest relations.

use std::cmp::Reverse;

use evidence::Relation;
use foldhash::HashMap;

use super::prediction::RelationFigures;

/// Bounds the memory at a few MiB. Past twice this many relations, the cheapest are dropped.
const KEPT: usize = 8192;

#[derive(Clone, Default)]
pub(super) struct Relations(HashMap<Relation, RelationFigures>);

impl Relations {
    pub(super) fn add(&mut self, fork: &RelationFigures) {
        let RelationFigures { relation, classes, reads, wasted_reads } = *fork;
        if classes.total + reads.on + reads.off == 0 {
            return;
        }
        let sum =
            self.0.entry(relation).or_insert(RelationFigures { relation, ..RelationFigures::default() });
        sum.classes.total += classes.total;
        sum.classes.used += classes.used;
        sum.classes.fpi_covered += classes.fpi_covered;
        sum.classes.init_covered += classes.init_covered;
        sum.classes.repeat += classes.repeat;
        sum.classes.unused += classes.unused;
        sum.reads.on += reads.on;
        sum.reads.off += reads.off;
        sum.wasted_reads += wasted_reads;
        if self.0.len() > 2 * KEPT {
            self.0 = self.costliest(KEPT).into_iter().map(|figures| (figures.relation, figures)).collect();
        }
    }

    pub(super) fn costliest(&self, count: usize) -> Vec<RelationFigures> {
        let mut all: Vec<RelationFigures> = self.0.values().copied().collect();
        all.sort_unstable_by_key(|&RelationFigures { relation, classes, reads, wasted_reads }| {
            (
                Reverse((wasted_reads.max(reads.on.saturating_sub(reads.off)), reads.on, classes.total)),
                relation,
            )
        });
        all.truncate(count);
        all
    }
}
