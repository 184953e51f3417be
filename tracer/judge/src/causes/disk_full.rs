//! The walreceiver says that there is no space. Or it or `restore_command` fails, and `pg_wal` has no room for a
//! segment.
//!
//! What to do: Enlarge the disk, or free space. **Never remove files from `pg_wal` by hand.**

use evidence::units::bytes;
use pg::phrases::Meaning;

use super::Cause;
use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};
use crate::words::{archive, sentences, stream};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Receive,
    title: "The disk of pg_wal is full",
    phrase: "a full disk",
    fit,
    refines: &[Cause::RestoreFailing],
    evidence,
    remedy: Remedy::Always(
        "Enlarge that disk, or free space on it. Never remove files from pg_wal by hand. An unused \
        replication slot on this standby may be what keeps them.",
    ),
    prevention: Some("Alert on the free space of pg_wal's disk."),
    culprit: |_| Culprit { path: Some("pg_wal".to_owned()), ..Culprit::default() },
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let stream = &signs.stream;
    let said = signs.stream_error() == Some(Meaning::NoSpace) && !stream.error_is_upstreams();
    let of_wal = stream.failure.as_ref().is_some_and(|it| it.text.contains("pg_wal"));
    match () {
        () if said || stream.full && signs.is_cut_off() && of_wal => Some(Fit::whole(Place::Supply)),
        () if !stream.full || stream.works => None,
        () if signs.is_cut_off() && (signs.archive.failure.is_some() || signs.unprobed) => {
            Some(Fit::part(Place::Supply, 0.9))
        }
        () => Some(Fit::ASIDE),
    }
}

fn evidence(signs: &Signs) -> Vec<String> {
    let room = signs
        .stream
        .free_bytes
        .map(|free| format!("The server has room for {} more there.", bytes(free as f64)));
    let run = archive::failed_run(signs).filter(|_| signs.stream.failure.is_none());
    [stream::failure(signs), sentences([run, room])].concat()
}
