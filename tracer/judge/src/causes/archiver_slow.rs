//! Each run of `archive_command` succeeds, but three or more segments wait, and WAL is written faster than it is archived.
//!
//! What to do: Archive several segments at once, or write less WAL.

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::signs::outflow::Archiving;
use crate::vocabulary::Stage;
use crate::words::{outflow, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Archive,
    title: "The archiver is too slow",
    particular: |signs| Some(format!("{}{}", RULE.title, outflow::deadline(signs.outflow.as_ref()?))),
    phrase: "an archiver that was too slow",
    fit: |signs| Fit::of_archiver(signs, Archiving::Slow),
    evidence,
    remedy: Remedy::Depends(|_, _| {
        let first = "Archive several segments at once, as pgBackRest and WAL-G can, or write less WAL.";
        Advised::text(format!("{first} {}", outflow::NO_HOLE))
    }),
    culprit: Culprit::archiver,
    ..Rule::BASE
};

fn evidence(signs: &Signs) -> Vec<String> {
    let Some(it) = signs.archiver() else { return Vec::new() };
    let rates = it
        .bytes_per_second
        .zip(signs.outflow.as_ref().and_then(|outflow| outflow.wal.bytes_per_second))
        .map(|(archived, written)| {
            format!(
                "It archives {}/s, while WAL is written at {}/s.",
                outflow::size(archived),
                outflow::size(written)
            )
        });
    sentences([outflow::unarchived(it), rates])
}
