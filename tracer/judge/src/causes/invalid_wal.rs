//! Replay stands at a record that fails the tracer's own checks, with valid ones after it. Or replay cannot read a
//! segment that it has just fetched. A segment that the archive holds only in part looks the same.
//!
//! What to do: Put a good copy of the named segment into the archive, or let the standby stream.

use evidence::Server;
use pg::phrases::Meaning;

use super::Cause;
use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::{LASTING, REAL_BACKLOG, Signs};
use crate::vocabulary::{Limit, Place, Stage};
use crate::words::{replay, sentences, stream, times};

/// Replay that has not asked for the next segment after so many seconds could not read the last.
const GIVEN_UP: f64 = 0.2;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "The next WAL record is damaged",
    phrase: "a damaged WAL record",
    fit,
    refines: &[Cause::RestoreSlow, Cause::Cpu],
    evidence,
    remedy: Remedy::Depends(remedy),
    culprit: |signs| Culprit { segment: signs.replay.segment.clone(), ..Culprit::default() },
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let Signs { archive, replay, stream, .. } = signs;
    // Replay complains at the end of the WAL too. It is damage only if the WAL is known to go on.
    let complaints = replay
        .complaint
        .as_ref()
        .filter(|it| it.meaning == Some(Meaning::BadRecord))
        .map_or(0, |it| it.times);
    let gave_up = archive.last_in_vain.is_some_and(|(_, ago)| ago >= GIVEN_UP || archive.fetched_in_vain > 2)
        && (replay.limit, &archive.child) == (Some(Limit::Nothing), &None)
        && !(signs.unprobed || stream.works);
    // A segment from the archive is whole, unless the next one is what a record lacks.
    let in_archive = archive.fetched_in_vain > 0
        && (replay.damaged || (complaints > 0 || gave_up) && archive.failure.is_none());
    // A walreceiver that works replaces a damaged copy.
    let in_stream = stream.failure.is_none()
        && (replay.damaged || complaints > 1 && replay.backlog_bytes >= Some(REAL_BACKLOG));
    let stuck = replay.still >= LASTING && !replay.limit.is_some_and(|limit| Limit::HOLDS.contains(&limit));
    if stuck && stream.fork.is_none() && (in_archive || in_stream) {
        return Some(Fit::part(Place::Replay, 0.95));
    }
    Fit::ASIDE.only_if(signs.is_cut_off() && replay.damaged)
}

fn evidence(signs: &Signs) -> Vec<String> {
    let place = match (&signs.replay.earlier_segment, &signs.replay.segment) {
        (Some(first), Some(last)) => {
            format!(", at a record that begins in {first} and fails its checks in {last}")
        }
        (_, segment) => segment.as_ref().map_or(String::new(), |segment| format!(", in {segment}")),
    };
    let checked = "The record there fails our own checks too, and valid ones follow it.";
    let alike = "A copy of a segment that was not yet full, or of a recycled one, looks the same.";
    let fetches = signs.archive.fetched_in_vain;
    sentences([
        replay::stood(signs, &place),
        signs.replay.complaint.as_ref().map(stream::quote),
        signs.replay.damaged.then_some(checked).or((fetches > 0).then_some(alike)).map(str::to_owned),
        (fetches > 0).then(|| format!("restore_command fetched a segment {} meanwhile.", times(fetches))),
    ])
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    let what = if signs.replay.earlier_segment.is_some() { "both segments" } else { "this segment" };
    Advised::text(format!(
        "Put a good copy of {what} into the archive: the primary's pg_wal or another standby may have one. A standby \
     that can stream fetches one by itself. With no good copy, take a new base backup."
    ))
}
