//! One run has taken 5 seconds, and three times as long as the others, and its file does not grow.
//!
//! What to do: See what the named process waits for. **Do not kill it: that shuts the server down. Without
//! `standby.signal`, do not give it a time limit: a run that fails ends the recovery.**

use evidence::Server;
use evidence::units::duration;

use super::Cause;
use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};
use crate::words::{archive, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Archive,
    title: "restore_command does not return",
    phrase: "a restore_command that hung",
    fit: |signs| Fit::whole(Place::Replay).only_if(signs.run_is_overdue() && !signs.archive.growing),
    refines: &[Cause::RestoreSlow, Cause::DoubleFetch],
    evidence,
    remedy: Remedy::Depends(remedy),
    culprit,
    ..Rule::BASE
};

fn evidence(signs: &Signs) -> Vec<String> {
    let usual = signs.archive.mean_seconds.map(|mean| format!("Its earlier runs took {}.", duration(mean)));
    let segment = signs.replay.segment.as_ref().map(|segment| format!("Replay needs {segment}."));
    [archive::running(signs), sentences([usual, segment])].concat()
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    let text = "Find out what that process waits for, such as the archive's host or a mount. Do not kill it: the server \
    shuts down if a signal ends restore_command.";
    Advised::text(
        archive::ends_recovery(signs).map_or(text.to_owned(), |warning| format!("{text} {warning}")),
    )
}

fn culprit(signs: &Signs) -> Culprit {
    let pid = signs.archive.child.as_ref().map(|child| child.pid);
    Culprit { pid, segment: signs.replay.segment.clone(), ..Culprit::setting("restore_command") }
}
