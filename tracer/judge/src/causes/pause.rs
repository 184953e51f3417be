//! Replay is paused, and neither `parameter_mismatch` nor `recovery_target` holds. The evidence names the sessions
//! that resuming may cancel.
//!
//! What to do: **Resume only if `Fix` prints the command.**

use evidence::{Pause, Server};

use super::rule::{Advised, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Limit, Place, Stage};
use crate::words::{process, replay, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "Replay is paused",
    phrase: "a pause",
    fit: |signs| (signs.replay.limit == Some(Limit::Pause)).then_some(Fit::whole(Place::Replay)),
    evidence,
    remedy: Remedy::Depends(remedy),
    ..Rule::BASE
};

fn evidence(signs: &Signs) -> Vec<String> {
    sentences([
        replay::waited(signs),
        replay::target(signs).map(|(name, value)| format!("{name} is {value}.")),
        process::open_sessions(signs),
    ])
}

fn remedy(signs: &Signs, server: &Server) -> Advised {
    match (&signs.replay.pause, signs.replay.processes.is_empty()) {
        (Some(Pause::Requested), alone) => {
            let until = if alone {
                "they no longer need the pause"
            } else {
                "those sessions have finished, or may be cancelled"
            };
            Advised::sql(
                &format!("Somebody paused replay. Once {until}, resume it"),
                server,
                "SELECT pg_wal_replay_resume()",
            )
        }
        (Some(_), _) => Advised::text(replay::RESUMING_PROMOTES),
        (None, _) => Advised::text(
            "Replay is paused, and why could not be read. See the server's log before you resume it: that shuts the \
         server down if a setting is below the primary's, and promotes it at a recovery target.",
        ),
    }
}
