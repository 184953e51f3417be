//! Redo has not begun, and the time goes to removing files.
//!
//! What to do: Let it finish.

use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::signs::{Shares, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::replay;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Start,
    title: "The server removes old files before redo",
    phrase: "the removal of old files",
    fit,
    evidence: replay::before_redo,
    remedy: Remedy::Always("Let it finish. A restart saves no work."),
    prevention: Some(
        "Spill files in pg_replslot come from logical decoding of large transactions. A higher \
        logical_decoding_work_mem makes fewer.",
    ),
    culprit: Culprit::before_redo,
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let Shares { syncing, removing, .. } = signs.replay.shares;
    Fit::part(Place::Replay, removing).only_if(signs.is_before_redo() && removing >= syncing.max(0.05))
}
