//! Either server says so, or the newest `.history` file leaves this timeline before the position of replay.
//!
//! What to do: Check that this is the right primary. Then use `pg_rewind` or a new base backup. **Both discard what
//! only this standby has.**

use pg::phrases::Meaning;

use super::rule::{Fit, Remedy, Rule};
use crate::signs::{LASTING, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::{sentences, stream};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Stream,
    title: "This standby is past the point where the primary's timeline forked",
    phrase: "a timeline that it cannot follow",
    fit,
    evidence,
    remedy: Remedy::Always(
        "Check that primary_conninfo leads to the right server. If it does, this standby needs pg_rewind or a \
        new base backup. Both discard the transactions that only it has, so first copy what you need.",
    ),
    prevention: Some("In a failover, promote the standby that has received the most WAL."),
    managed: Remedy::Always(
        "{manager} rewinds such a standby by itself if it may, so see its log. Otherwise rebuild this standby \
        with {rebuild}. Both discard the transactions that only it has, so first copy what you need.",
    ),
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    match signs.stream_error() {
        Some(Meaning::Diverged) => Some(Fit::whole(Place::Supply)),
        // The history file may be that of a copy, which has nothing to do with this standby's primary.
        _ => Fit::part(Place::Supply, 0.5)
            .only_if(signs.is_cut_off() && signs.stream.fork.is_some() && signs.replay.still >= LASTING),
    }
}

fn evidence(signs: &Signs) -> Vec<String> {
    let known = signs.stream.fork.zip(signs.replay.position.zip(signs.replay.timeline));
    let history = known.map(|(fork, (position, ours))| match fork.at {
        Some(at) => format!(
            "Timeline {} forked off timeline {ours} at {at}, and replay has reached {position}.",
            fork.timeline
        ),
        None => format!("Timeline {} does not descend from this standby's timeline {ours}.", fork.timeline),
    });
    [sentences([history]), stream::failure(signs)].concat()
}
