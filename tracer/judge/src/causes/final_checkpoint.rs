//! Redo is done, and the startup process waits for its checkpoint.
//!
//! What to do: Let it finish. A restart would begin redo again.

use evidence::Redo;

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::{NOTABLE, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::process;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Finish,
    title: "Redo is done, and its closing checkpoint is running",
    phrase: "the closing checkpoint",
    fit,
    evidence: process::checkpointer,
    remedy: Remedy::Depends(|signs, _| {
        let text = "Let it finish: a restart would begin redo again. More writes or CPU for the checkpointer make it quicker.";
        Advised::wake_checkpointer(signs).unwrap_or_else(|| Advised::text(text))
    }),
    culprit: Culprit::awaited,
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let replay = &signs.replay;
    // Up to PostgreSQL 14, the startup process makes the checkpoint after a crash itself.
    let share = replay.shares.checkpointer + replay.shares.writing + replay.shares.syncing;
    Fit::part(Place::Replay, share.min(0.9))
        .only_if(replay.behind && replay.redo == Some(Redo::Done) && share >= NOTABLE)
}
