//! Redo is done, and that command runs.
//!
//! What to do: See what the command waits for.

use super::Cause;
use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::vocabulary::{Limit, Place, Stage};
use crate::words::archive;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Finish,
    title: "Redo is done, and the server waits for recovery_end_command",
    phrase: "recovery_end_command",
    fit: |signs| (signs.replay.limit == Some(Limit::RecoveryEndCommand)).then_some(Fit::whole(Place::Replay)),
    refines: &[Cause::FinalCheckpoint],
    evidence: archive::running,
    remedy: Remedy::Always(
        "Redo is done, and the server waits for recovery_end_command before it takes writes. See what that \
        command waits for.",
    ),
    culprit: |signs| Culprit {
        pid: signs.archive.child.as_ref().map(|child| child.pid),
        ..Culprit::setting("recovery_end_command")
    },
    ..Rule::BASE
};
