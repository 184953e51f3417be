//! One run of `archive_command` has taken 5 seconds, and three times as long as any other. Or the archiver is stopped.
//! `pg_stat_archiver` counts no failure for that.
//!
//! What to do: Find out what the named process waits for, such as the archive's host or a mount.

use evidence::units::least_duration;

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::signs::outflow::Archiving;
use crate::vocabulary::Stage;
use crate::words::{outflow, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Archive,
    title: "The archiver hangs",
    particular: |signs| Some(format!("{}{}", RULE.title, outflow::deadline(signs.outflow.as_ref()?))),
    phrase: "an archiver that hung",
    fit: |signs| Fit::of_archiver(signs, Archiving::Hung),
    evidence,
    remedy: Remedy::Depends(|signs, _| {
        let first = "Find out what that process waits for, such as the archive's host or a mount. If it fails, the archiver tries the segment again.";
        Advised::wake(signs.archiver().filter(|it| it.stopped).and_then(|it| it.pid))
            .unwrap_or_else(|| Advised::text(format!("{first} {}", outflow::NO_HOLE)))
    }),
    culprit: Culprit::archiver,
    ..Rule::BASE
};

fn evidence(signs: &Signs) -> Vec<String> {
    let Some(it) = signs.archiver() else { return Vec::new() };
    let stands =
        || format!("The archiver has not got past that segment for at least {}.", least_duration(it.still));
    let stopped = it.pid.filter(|_| it.stopped).map(|pid| format!("The archiver, pid {pid}, is stopped."));
    sentences([outflow::unarchived(it), Some(stopped.or(outflow::running(it)).unwrap_or_else(stands))])
}
