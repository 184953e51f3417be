//! Prefetch is `harmful`, and takes what replay or the walreceiver is short of. The reads that it has queued count
//! too, even after it is turned off.
//!
//! What to do: Run the commands under `Fix`. They turn prefetch off, and need no restart.

use super::Cause;
use super::rule::{Culprit, Fit, Rule};
use crate::signs::{PrefetchPart, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::replay;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "Prefetch is slowing replay",
    phrase: "prefetch's needless work",
    fit,
    refines: &[Cause::DiskReads, Cause::DiskWrites, Cause::Cpu, Cause::SlowWalDisk],
    evidence: replay::time,
    culprit: |signs| Culprit {
        relation: signs.replay.wasteful.clone().map(|(_, name)| name),
        ..Culprit::setting("recovery_prefetch")
    },
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    match signs.replay.prefetch {
        PrefetchPart::Slows if signs.work().is_some() && !signs.is_write_bound() && !signs.quota_binds() => {
            Some(Fit::part(Place::Replay, 0.8))
        }
        PrefetchPart::Slows => Fit::ASIDE.only_if(signs.replay.behind),
        PrefetchPart::Clogs if signs.receiver_waits_for_disk() => Some(Fit::part(Place::Supply, 0.8)),
        PrefetchPart::Clogs => Some(Fit::ASIDE),
        _ => None,
    }
}
