//! Replay waits for room in the checkpointer's queue. The evidence says what the checkpointer does meanwhile.
//!
//! What to do: Raise the disk's limit on writes, or wait.

use evidence::Server;

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::{NOTABLE, Signs};
use crate::vocabulary::{Limit, Place, Stage};
use crate::words::process;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "Replay waits for the checkpointer",
    phrase: "the checkpointer",
    fit,
    evidence: process::checkpointer,
    remedy: Remedy::Depends(remedy),
    culprit: Culprit::awaited,
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let share = signs.replay.shares.checkpointer;
    Fit::part(Place::Replay, share.max(0.9)).only_if(signs.work() == Some(Limit::Unknown) && share >= NOTABLE)
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    Advised::wake_checkpointer(signs).unwrap_or_else(|| {
    Advised::text(
        "Replay goes on when the checkpointer has emptied its queue, which it does between its writes and syncs. \
         Give it what it is short of: as a rule, a higher limit on writes, or less other load on the disk.",
    )
})
}
