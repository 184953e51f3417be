//! WAL is overdue, and the walreceiver spends half its time or more in writes and syncs. On a primary, no WAL has been
//! flushed for a second, while a process is in a write or a sync of it. The stage is then `commit`.
//!
//! What to do: Raise the limit on writes to the disk of `pg_wal`, or move other load off it.

use evidence::Role;
use evidence::units::percent;

use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::signs::{MOST, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::{outflow, process, sentences, stream};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Receive,
    title: "The disk is too slow to take the WAL",
    particular: |signs| {
        Some(
            if signs.primary {
                "Commits hang: this primary's disk is too slow to take the WAL"
            } else {
                "This standby's disk is too slow to take the WAL"
            }
            .to_owned(),
        )
    },
    phrase: "a slow disk for WAL",
    fit,
    evidence,
    remedy: Remedy::Always("Raise the limit on writes to the disk of pg_wal, or move other load off it."),
    culprit: |_| Culprit { path: Some("pg_wal".to_owned()), ..Culprit::default() },
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    if signs.outflow.as_ref().is_some_and(|it| it.flush_stands().is_some()) {
        let waits = signs.activity(Role::Flusher).is_some_and(|it| it.queued < MOST && it.running < MOST);
        return Fit::part(Place::Commits, 0.9).at(Stage::Commit).only_if(waits);
    }
    Fit::part(Place::Supply, signs.stream.writing_share.max(MOST)).only_if(signs.receiver_waits_for_disk())
}

fn evidence(signs: &Signs) -> Vec<String> {
    if signs.primary {
        return [outflow::flush(signs), process::chain(signs, Role::Flusher)].concat();
    }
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
