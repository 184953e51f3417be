//! WAL that the primary announced a second ago has not arrived, or its messages take 2 seconds longer than they did.
//! The walreceiver waits on its socket.
//!
//! What to do: Look at the network, and at the primary's walsender.

use evidence::units::{least_duration, percent};

use super::rule::{Fit, Remedy, Rule};
use crate::signs::{NOTABLE, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::{sentences, stream};

/// A link that has delivered no message for so many seconds is not known to be merely slow.
const QUIET: f64 = 3.0;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Stream,
    title: "WAL arrives too slowly from the primary",
    phrase: "WAL that arrived too slowly",
    fit,
    evidence,
    remedy: Remedy::Always(
        "Look at the network's bandwidth and losses, and at whether the primary's walsender waits for a disk \
        or a CPU. wal_compression on the primary makes the WAL smaller.",
    ),
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let stream = &signs.stream;
    let delivers = signs.silence() < QUIET && stream.listening_share >= NOTABLE;
    Fit::part(Place::Supply, stream.listening_share.min(0.5))
        .only_if(stream.works && stream.is_owed() && delivers)
}

fn evidence(signs: &Signs) -> Vec<String> {
    let waited = format!(
        "The walreceiver waited on its socket for {} of the time.",
        percent(signs.stream.listening_share)
    );
    let delay = signs
        .stream
        .delay
        .map(|delay| format!("Each message spends at least {} on its way.", least_duration(delay)));
    sentences([stream::rates(signs), delay, Some(waited)])
}
