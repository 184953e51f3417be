//! Segments wait for the archiver, which has exited, or whose `archive_command` fails or is not set. So no WAL is recycled,
//! and no backup can be restored to the present. Of the command, only its exit status and the reasons that are recognised
//! are kept.
//!
//! What to do: Repair what the evidence or the server's log names, and reload. A command that only succeeds leaves a hole in the archive.

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::signs::outflow::Archiving;
use crate::vocabulary::Stage;
use crate::words::{outflow, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Archive,
    title: "The archiver fails",
    particular: |signs| Some(format!("{}{}", RULE.title, outflow::deadline(signs.outflow.as_ref()?))),
    phrase: "an archiver that failed",
    fit: |signs| Fit::of_archiver(signs, Archiving::Failing),
    evidence,
    remedy: Remedy::Depends(|signs, _| {
        let first = match signs.archiver().filter(|it| it.has_command) {
            None => "Set archive_command, and reload.",
            Some(it) if it.pid.is_none() && outflow::failed_run(it).is_none() => {
                "Repair what makes the archiver exit. The server's log says what that is."
            }
            Some(_) => "Repair archive_command, or what it writes to. The server's log has all that it said.",
        };
        Advised::text(format!("{first} The archiver tries again within a minute. {}", outflow::NO_HOLE))
    }),
    culprit: Culprit::archiver,
    ..Rule::BASE
};

fn evidence(signs: &Signs) -> Vec<String> {
    let Some(it) = signs.archiver() else { return Vec::new() };
    let why = match outflow::failed_run(it) {
        _ if !it.has_command => {
            "archive_mode is on, and neither archive_command nor archive_library is set.".to_owned()
        }
        Some(failure) => failure,
        None if it.pid.is_none() => {
            "No archiver runs. It exits at an error of its own, and when archive_command is not found or is ended by a signal."
                .to_owned()
        }
        None => {
            "The last attempt for that segment failed. Its reason was not heard, and is in the server's log."
                .to_owned()
        }
    };
    sentences([outflow::unarchived(it), Some(why)])
}
