//! Keeps an even sample of the blocks that were asked for, for the relations that cost the most.

use evidence::{BlockId, Relation, Time};
use foldhash::HashMap;

use super::Outcome;

/// Bounds the points of one plot. With `MOST_RELATIONS` it bounds the memory, at 16 MiB.
pub(in crate::render) const MOST_POINTS: usize = 4096;
/// Bounds the relations followed. One with over 2 in this many of the cost is kept, however late it appears.
pub(in crate::render) const MOST_RELATIONS: usize = 256;
/// How many calls that find their page cached count as much as one that reads from disk.
const DISK_COST: u64 = 64;

#[derive(Clone, Copy)]
pub(in crate::render) struct Point {
    pub at: Time,
    pub block: u32,
    pub outcome: Outcome,
    /// It is kept while no more than this many halvings have been made.
    luck: u8,
}

#[derive(Default)]
pub(in crate::render) struct Sample {
    pub points: Vec<Point>,
    /// One call in two to the power of this is kept.
    pub halvings: u8,
    /// Whether calls before the first point may have been dropped to make room.
    pub late: bool,
    /// No less than the relation's true cost.
    cost: u64,
}

#[derive(Default)]
pub(in crate::render) struct Blocks {
    samples: HashMap<Relation, Sample>,
    /// The highest cost that was dropped. A newcomer starts from it, as in the Space-Saving algorithm.
    floor: u64,
    /// The state of a generator with a fixed seed. Every nth call would fall in step with a workload's pattern.
    dice: u64,
}

impl Blocks {
    #[inline]
    pub(in crate::render) fn add(&mut self, block: BlockId, at: Time, outcome: Outcome, from_disk: bool) {
        if self.samples.len() == MOST_RELATIONS {
            self.make_room();
        }
        let newcomer = || Sample { cost: self.floor, late: self.floor > 0, ..Sample::default() };
        let sample = self.samples.entry(block.relation).or_insert_with(newcomer);
        sample.cost += if from_disk { DISK_COST } else { 1 };
        self.dice = self.dice.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let luck = self.dice.leading_zeros() as u8;
        if luck >= sample.halvings {
            sample.points.push(Point { at, block: block.number, outcome, luck });
            while sample.points.len() == MOST_POINTS {
                sample.halvings += 1;
                sample.points.retain(|point| point.luck >= sample.halvings);
            }
        }
    }

    #[cold]
    fn make_room(&mut self) {
        let mut ranks: Vec<_> = self.samples.iter().map(|(relation, it)| (it.cost, *relation)).collect();
        let median = *ranks.select_nth_unstable(MOST_RELATIONS / 2).1;
        self.floor = median.0;
        self.samples.retain(|relation, sample| (sample.cost, *relation) > median);
    }

    pub(in crate::render) fn of(&self, relation: Relation) -> Option<&Sample> {
        self.samples.get(&relation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::staged::relation;

    #[test]
    fn a_latecomer_among_thousands_is_sampled_evenly() {
        let mut blocks = Blocks::default();
        let mut add = |which: u32, number: u32, outcome| {
            let block = BlockId { number, relation: relation(which), ..BlockId::default() };
            blocks.add(block, Time(number.into()), outcome, true);
            assert!(blocks.samples.len() <= MOST_RELATIONS);
        };
        (0..300_000).for_each(|call| add(1 + call / 30, call, Outcome::Used));
        for call in 0..20_000 {
            add(0, call, [Outcome::Used, Outcome::Wasted][call as usize % 2]);
            (0..10).for_each(|other| add(1 + (call * 10 + other) % 10_000, call, Outcome::Used));
        }
        let points = &blocks.of(relation(0)).unwrap().points;
        assert!((MOST_POINTS / 3..MOST_POINTS).contains(&points.len()));
        let percent = |wanted: fn(&&Point) -> bool| points.iter().filter(wanted).count() * 100 / points.len();
        assert!((45..55).contains(&percent(|point| point.block < 10_000)));
        assert!((45..55).contains(&percent(|point| point.outcome == Outcome::Wasted)));
    }
}
