//! Replay has run out of WAL, and neither `primary_conninfo` nor `restore_command` is set.
//!
//! What to do: Set one of them, and reload.

use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage, Upstream};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Stream,
    title: "This standby has no source of WAL",
    phrase: "the lack of a source of WAL",
    fit,
    evidence: |_| vec!["Neither primary_conninfo nor restore_command is set.".to_owned()],
    remedy: Remedy::Always(
        "Set primary_conninfo or restore_command, and reload. If a tool manages these settings, find out why \
        it took them away.",
    ),
    culprit: |_| Culprit::setting("primary_conninfo"),
    managed: Remedy::Always(crate::words::manager::OWNS_THE_SOURCE),
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let has_none = !signs.stream.wanted && !signs.archive.used && signs.lag.upstream != Upstream::Local;
    Fit::whole(Place::Supply).only_if(
        signs.is_cut_off() && has_none && signs.archive.fetched == 0 && signs.archive.failure.is_none(),
    )
}
