//! At least two of the recent fetches, and a fifth of them, were of a segment that had just been fetched. Look-ahead
//! goes back for a record that spans two segments.
//!
//! What to do: Run the commands under `Fix`. They turn prefetch off.

use evidence::units::count;

use super::Cause;
use super::rule::{Culprit, Fit, Rule};
use crate::signs::{NOTABLE, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::archive;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Archive,
    title: "Prefetch makes restore_command fetch segments twice",
    phrase: "segments that were fetched twice",
    fit,
    refines: &[Cause::RestoreSlow],
    evidence,
    culprit: |signs| Culprit {
        segment: signs.archive.repeated_segment.clone(),
        ..Culprit::setting("recovery_prefetch")
    },
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let archive = &signs.archive;
    let twice = archive.fetched_again >= (archive.fetched / 5).max(2);
    Fit::part(Place::Replay, 0.9).only_if(signs.archive_feeds_replay() && twice && archive.share >= NOTABLE)
}

fn evidence(signs: &Signs) -> Vec<String> {
    let example = signs
        .archive
        .repeated_segment
        .as_ref()
        .map_or(String::new(), |segment| format!(", such as {segment}"));
    let (again, all) = (count(signs.archive.fetched_again), count(signs.archive.fetched));
    let twice = format!(
        "{again} of the last {all} fetches were of a segment that had just been fetched{example}. Look-ahead goes back \
     for a record that spans two segments."
    );
    [vec![twice], archive::slow(signs)].concat()
}
