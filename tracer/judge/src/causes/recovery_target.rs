//! Replay is paused, a recovery target is set, and replay is not known to be short of it.
//!
//! What to do: **Resuming may promote the server.** The server's log says whether the target was reached.

use evidence::{Pause, RecoveryTarget};

use super::Cause;
use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Limit, Place, Stage};
use crate::words::{replay, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "Replay is paused, and a recovery target is set",
    phrase: "a pause with a recovery target",
    fit,
    refines: &[Cause::Pause],
    evidence: |signs| {
        sentences([
            replay::waited(signs),
            replay::target(signs).map(|(name, value)| format!("{name} is {value}.")),
        ])
    },
    remedy: Remedy::Always(replay::RESUMING_PROMOTES),
    culprit: |signs| replay::target(signs).map(|(name, _)| Culprit::setting(name)).unwrap_or_default(),
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let replay = &signs.replay;
    let has_target =
        replay.pause == Some(Pause::RecoveryTarget) && signs.setup.target != Some(RecoveryTarget::EndOfWal);
    Fit::whole(Place::Replay)
        .only_if(replay.limit == Some(Limit::Pause) && has_target && !replay.short_of_target)
}
