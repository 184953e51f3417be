//! Twice `max_wal_size` has been written since the last checkpoint began, and no later one has ended. WAL is removed only
//! at the end of a checkpoint.
//!
//! What to do: Give the checkpointer what it is short of, as a rule writes to the disk, or write less for a while.

use evidence::{Role, Server};

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};
use crate::words::{outflow, process};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Retain,
    title: "A checkpoint is late, so no WAL is removed",
    particular: |signs| Some(format!("{}{}", RULE.title, outflow::deadline(signs.outflow.as_ref()?))),
    phrase: "a checkpoint that was late",
    fit: |signs| {
        signs
            .outflow
            .as_ref()
            .filter(|it| it.wal.checkpoint_is_late)
            .map(|it| Fit::part(Place::Retained, it.share_of("checkpoint") * 0.99))
    },
    evidence: |signs| {
        let late = "More than twice max_wal_size has been written since the last checkpoint that ended.";
        [vec![late.to_owned()], process::chain(signs, Role::Checkpointer)].concat()
    },
    remedy: Remedy::Depends(remedy),
    culprit: |signs| Culprit {
        pid: signs.activity(Role::Checkpointer).map(|it| it.pid),
        ..Culprit::default()
    },
    ..Rule::BASE
};

fn remedy(signs: &Signs, _: &Server) -> Advised {
    let text = "Give the checkpointer what it is short of, as a rule writes to the disk, or write less for a while. The server's log says if a checkpoint failed.";
    Advised::wake_checkpointer(signs).unwrap_or_else(|| Advised::text(text))
}
