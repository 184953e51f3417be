//! The cgroup's quota runs out in half of its periods or more, and replay or the walreceiver waits for it.
//!
//! What to do: Raise the CPU limit of the container or unit.

use evidence::units::percent;

use super::Cause;
use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::signs::{MOST, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::{replay, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "The CPU quota throttles replay",
    phrase: "a CPU quota",
    fit,
    refines: &[Cause::Cpu, Cause::SlowTransfer],
    evidence,
    remedy: Remedy::Always(
        "Raise the CPU limit of the server's container or unit. Replay needs up to one whole core.",
    ),
    culprit: Culprit::busiest,
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let stream = &signs.stream;
    let starves_receiver =
        stream.works && stream.is_owed() && stream.listening_share < MOST && !signs.receiver_waits_for_disk();
    match () {
        () if signs.quota_binds() => Some(Fit::part(Place::Replay, 0.85)),
        () if !signs.is_throttled() => None,
        () if starves_receiver => Some(Fit::part(Place::Supply, 0.85)),
        () => Fit::ASIDE.only_if(signs.replay.behind),
    }
}

fn evidence(signs: &Signs) -> Vec<String> {
    let quota = signs.replay.quota.map(|(cores, share)| {
        format!(
            "The server's cgroup may use {cores} cores, and that ran out in {} of its periods.",
            percent(share)
        )
    });
    [sentences([quota]), replay::cpu(signs)].concat()
}
