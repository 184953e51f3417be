//! How a job's work is spread over relations, in a fixed amount of memory.

use std::cmp::Reverse;

use evidence::Relation;

use super::job::{Cost, Kind};
use super::step::Step;

const KEPT: usize = 8;
/// A disk read counts for as much as so many changed blocks.
const READ_WEIGHT: u64 = 16;

/// What a record counts for in choosing a job's relation.
#[inline]
pub(super) fn weight(step: &Step, cost: Cost) -> u64 {
    step.blocks() + READ_WEIGHT * cost.disk_reads
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Part {
    pub relation: Relation,
    pub kind: Kind,
    /// 0 if the place is free.
    pub weight: u32,
}

/// Exact for a few relations. Of more it is a sample by weight, in which a light part also stands for others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Parts([Part; KEPT]);

impl Default for Parts {
    fn default() -> Self {
        Self([Part { relation: Relation::default(), kind: Kind::Other, weight: 0 }; KEPT])
    }
}

impl Parts {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Part> {
        self.0.iter().take_while(|part| part.weight > 0)
    }

    #[inline]
    pub(super) fn add(&mut self, relation: Relation, kind: Kind, weight: u64) {
        let new = Part { relation, kind, weight: weight.try_into().unwrap_or(u32::MAX) };
        match self.0.iter_mut().find(|own| own.weight == 0 || own.relation == relation) {
            Some(own) => {
                let kind = if new.weight > own.weight { kind } else { own.kind };
                *own = Part { relation, kind, weight: own.weight.saturating_add(new.weight) };
            }
            None => self.squeeze_in(new),
        }
    }

    /// The two lightest become one. A lot that is drawn by weight says which, the same way in every run.
    #[cold]
    fn squeeze_in(&mut self, new: Part) {
        let mut all = [new; KEPT + 1];
        all[..KEPT].copy_from_slice(&self.0);
        all.sort_by_key(|part| Reverse(part.weight));
        let [.., one, other] = all;
        let weight = one.weight.saturating_add(other.weight);
        let seed = u64::from(new.relation.filenumber) << 32 | u64::from(weight);
        let mix = |it: u64| (it ^ it >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let lot = (mix(mix(seed)) >> 32) as u32 % weight;
        all[KEPT - 1] = Part { weight, ..if lot < one.weight { one } else { other } };
        self.0.copy_from_slice(&all[..KEPT]);
    }

    #[inline]
    pub(super) fn merge(&mut self, other: &Self) {
        other.iter().for_each(|part| self.add(part.relation, part.kind, part.weight.into()));
    }
}
