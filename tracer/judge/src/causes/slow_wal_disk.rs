//! WAL is overdue, and the walreceiver spends half its time or more in writes and syncs.
//!
//! What to do: Raise the limit on writes to the disk of `pg_wal`, or move other load off it.

use evidence::Role;
use evidence::units::percent;

use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::signs::{MOST, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::{process, sentences, stream};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Receive,
    title: "This standby's disk is too slow to take the WAL",
    phrase: "a slow disk for WAL",
    fit: |signs| {
        Fit::part(Place::Supply, signs.stream.writing_share.max(MOST))
            .only_if(signs.receiver_waits_for_disk())
    },
    evidence,
    remedy: Remedy::Always("Raise the limit on writes to the disk of pg_wal, or move other load off it."),
    culprit: |_| Culprit { path: Some("pg_wal".to_owned()), ..Culprit::default() },
    ..Rule::BASE
};

fn evidence(signs: &Signs) -> Vec<String> {
    let waited = format!(
        "The walreceiver waited in writes and syncs for {} of the time.",
        percent(signs.stream.writing_share)
    );
    sentences([
        Some(waited),
        stream::write_limits(signs),
        stream::rates(signs),
        process::disk_takers(signs, Role::Walreceiver),
    ])
}
