//! Redo has not begun, and the time goes to syncs.
//!
//! What to do: Let it finish. A restart would begin the sync again.

use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::signs::{Shares, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::replay;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Start,
    title: "The server syncs its data directory before redo",
    phrase: "the sync of the data directory",
    fit,
    evidence: replay::before_redo,
    remedy: Remedy::Always("Let it finish: a restart would begin the sync again."),
    prevention: Some(
        "recovery_init_sync_method=syncfs makes this quicker where the data has a file system of its own.",
    ),
    culprit: Culprit::before_redo,
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let Shares { syncing, removing, .. } = signs.replay.shares;
    Fit::part(Place::Replay, syncing).only_if(signs.is_before_redo() && syncing > removing && syncing >= 0.05)
}
