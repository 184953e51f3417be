//! `recovery_target_timeline` is not `latest`, replay stands at the end of that timeline, and a later one goes on
//! from there. The standby has not diverged.
//!
//! What to do: Set `recovery_target_timeline` to `latest`, and restart the standby.

use super::Cause;
use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::signs::{LASTING, Signs};
use crate::vocabulary::{Limit, Place, Stage};
use crate::words::{replay, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Stream,
    title: "recovery_target_timeline keeps this standby on a timeline that has ended",
    phrase: "a recovery_target_timeline that had ended",
    fit,
    refines: &[Cause::PrimaryUnreachable, Cause::RestoreFailing, Cause::SilentLink],
    evidence,
    remedy: Remedy::Always(
        "If this standby should follow the new primary, set recovery_target_timeline to latest, and restart \
        it. It needs no rewind and no new base backup.",
    ),
    culprit: |_| Culprit::setting("recovery_target_timeline"),
    managed: Remedy::Always(crate::words::manager::OWNS_THE_SOURCE),
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let has_ended = signs.stream.next_timeline.is_some_and(|next| next.at == signs.replay.position);
    let stands = signs.replay.limit == Some(Limit::Nothing) && signs.replay.still >= LASTING;
    Fit::whole(Place::Supply).only_if(signs.setup.pinned_timeline == Some(true) && has_ended && stands)
}

fn evidence(signs: &Signs) -> Vec<String> {
    let next = signs.stream.next_timeline.zip(signs.replay.timeline).map(|(next, ours)| {
    format!(
        "Timeline {ours} ends where replay stands, and timeline {} goes on from there. recovery_target_timeline \
         is not latest, so this standby does not follow it.",
        next.timeline
    )
});
    sentences([replay::stood(signs, ""), next])
}
