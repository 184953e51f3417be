//! Tells whether two traces replayed the same kind of work, so that their figures can be set side by side.

use std::collections::BTreeMap;

use crate::findings::{Summary, Workload};
use crate::jobs::{Kind, Subject};

/// Two mixes are alike if they have so much in common.
const COMMON_SHARE: f64 = 0.7;
/// The most by which the block references in a byte of WAL may differ. Full-page images change them most.
const DENSITY_RATIO: f64 = 1.5;
/// The same for transactions, once either side has `MANY` of them.
const TRANSACTION_RATIO: f64 = 3.0;
const MANY: u64 = 100;
/// Less WAL than this says little.
const LEAST_BYTES: u64 = 1 << 20;

/// A reason not to trust a comparison.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unlike {
    /// A side has no transactions, so nothing is known.
    Unknown,
    TooLittle,
    /// Only this share of the WAL is of the same kinds of job.
    Kinds(f64),
    /// Or of jobs on the same relations.
    Relations(f64),
    Density,
    Transactions,
}

pub fn unlike(sides: [&Summary; 2]) -> Vec<Unlike> {
    let [Some(one), Some(other)] = sides.map(|it| it.workload) else { return vec![Unlike::Unknown] };
    if one.bytes.min(other.bytes) < LEAST_BYTES {
        return vec![Unlike::TooLittle];
    }
    let ratio = |count: fn(Workload) -> u64| {
        let [one, other] = [one, other].map(|it| count(it).max(1) as f64 / it.bytes as f64);
        (one / other).max(other / one)
    };
    // An update's scan prunes pages or not, by what came before it.
    let kinds =
        common(sides, |job| Some(if job.kind == Kind::Read { Kind::Update } else { job.kind }.word()));
    // Two clusters share names, and two standbys of one share files even where names are lacking.
    let relations =
        common(sides, |job| job.relation.as_deref()).max(common(sides, |job| job.path.as_deref()));
    let many = one.transactions.max(other.transactions) >= MANY;
    let signs = [
        (kinds < COMMON_SHARE, Unlike::Kinds(kinds)),
        (relations < COMMON_SHARE, Unlike::Relations(relations)),
        (ratio(|it| it.references) > DENSITY_RATIO, Unlike::Density),
        (many && ratio(|it| it.transactions) > TRANSACTION_RATIO, Unlike::Transactions),
    ];
    signs.into_iter().filter_map(|(holds, sign)| holds.then_some(sign)).collect()
}

/// The share of the jobs' WAL that falls under the same keys on both sides.
fn common<'a>(sides: [&'a Summary; 2], key: fn(&'a Subject) -> Option<&'a str>) -> f64 {
    let [one, other] = sides.map(|side| {
        let whole = side.jobs.iter().map(|job| job.wal_bytes).sum::<u64>().max(1) as f64;
        let mut shares = BTreeMap::<&str, f64>::new();
        for (key, job) in side.jobs.iter().filter_map(|job| Some((key(&job.subject)?, job))) {
            *shares.entry(key).or_default() += job.wal_bytes as f64 / whole;
        }
        shares
    });
    one.iter().filter_map(|(key, share)| Some(share.min(*other.get(key)?))).fold(0.0, |sum, it| sum + it)
}
