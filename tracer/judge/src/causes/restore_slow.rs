//! `restore_command` takes most of replay's time, or one long run is still writing its file.
//!
//! What to do: Make the command fetch segments ahead and in parallel, or let the standby stream.

use evidence::{Redo, Server};

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::{LASTING, Signs};
use crate::vocabulary::{Limit, Place, Stage};
use crate::words::archive;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Archive,
    title: "restore_command is too slow",
    phrase: "a slow restore_command",
    fit,
    evidence: archive::slow,
    remedy: Remedy::Depends(remedy),
    culprit: |_| Culprit::setting("restore_command"),
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let (archive, replay) = (&signs.archive, &signs.replay);
    // A run that began before the trace has ended, and gave replay nothing. The next will show why.
    let gave_nothing = archive.last_seconds.is_some()
        && archive.fetched == 0
        && replay.redo != Some(Redo::NotBegun)
        && replay.still >= signs.traced - LASTING;
    let waits = replay.behind
        && replay.limit == Some(Limit::RestoreCommand)
        && !signs.fails_slowly()
        && !gave_nothing;
    // Replay may also run out of WAL between the runs.
    let takes_most = signs.archive_feeds_replay() && archive.share >= 0.6 && signs.traced >= 2.0 * LASTING;
    Fit::part(Place::Replay, archive.share.max(0.6))
        .only_if(waits || takes_most || signs.run_is_overdue() && archive.growing)
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    let text = "Replay waits for restore_command. Make it fetch segments ahead and in parallel";
    Advised::text(match archive::ends_recovery(signs) {
        Some(warning) => format!("{text}, and try the new command by hand first. {warning}"),
        None => format!("{text}, or let the standby stream."),
    })
}
