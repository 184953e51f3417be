//! The walreceiver cannot connect, has been connecting for 3 seconds, or hears that the primary is starting or
//! stopping.
//!
//! What to do: Check that the primary is up, and check the host and the port in `primary_conninfo`.

use evidence::Occupation;
use pg::phrases::Meaning;

use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};
use crate::words::stream;

/// A connection that is not made within so many seconds will hardly be.
const CONNECTING: f64 = 3.0;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Stream,
    title: "This standby cannot connect to its primary",
    phrase: "a primary that it could not reach",
    fit,
    evidence: stream::failure,
    remedy: Remedy::Always(
        "Check that the primary is up, and that the host and the port in primary_conninfo lead to it from \
        here. If the error names another of its options, correct that. The standby keeps trying by itself.",
    ),
    culprit: |_| Culprit::setting("primary_conninfo"),
    managed: Remedy::Always(
        "Check that the cluster has a primary, and that this host can reach it. {manager} points this standby \
        at it, so leave primary_conninfo alone. The standby keeps trying by itself.",
    ),
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let fails = match signs.stream_error() {
        Some(Meaning::NotReady) => true,
        // With a severity in it, the error quotes a server that did answer.
        Some(Meaning::NoConnection) if !signs.stream.error_is_upstreams() => true,
        Some(_) => false,
        None => signs.is_cut_off() && signs.stream.has_been(Occupation::Connecting, CONNECTING),
    };
    Fit::whole(Place::Supply).only_if(fails)
}
