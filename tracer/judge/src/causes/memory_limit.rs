//! A cgroup is near its limit on memory, and a tenth or more of replay's disk reads are of blocks that it had before.
//!
//! What to do: Raise the memory limit of the container or unit.

use evidence::units::{bytes, percent};

use super::Cause;
use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::signs::{NOTABLE, PrefetchPart, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::{replay, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "The memory limit makes replay read the same blocks again",
    phrase: "a memory limit",
    fit,
    refines: &[Cause::DiskReads, Cause::DiskWrites, Cause::Cpu],
    evidence,
    remedy: Remedy::Always(
        "Raise the memory limit of the server's container or unit. It also bounds the page cache.",
    ),
    culprit: Culprit::busiest,
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let waits = signs.replay.shares.reading + signs.replay.shares.storing() >= NOTABLE;
    let is_root = signs.work().is_some() && waits && signs.replay.prefetch != PrefetchPart::Suspected;
    if is_root { Fit::part(Place::Replay, 0.7) } else { Fit::ASIDE }
        .only_if(signs.replay.behind && signs.is_thrashing())
}

fn evidence(signs: &Signs) -> Vec<String> {
    let memory = signs.replay.memory.map(|it| {
    format!(
        "The server's cgroup is at its limit of {}, and {} of what replay read from disk had been in memory before.",
        bytes(it.limit_bytes as f64),
        percent(it.reread_share)
    )
});
    [sentences([memory]), replay::time(signs), sentences([replay::read_rate(signs)])].concat()
}
