//! Replay has all of the primary's WAL, and `pg_control` still requires the end of a backup.
//!
//! What to do: Call `pg_backup_stop()` in the session that started the backup, or take a new one. **Do not remove
//! `backup_label`.**

use super::rule::{Fit, Remedy, Rule};
use crate::signs::{LASTING, Signs};
use crate::vocabulary::{Limit, Place, Stage};
use crate::words::sentences;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Start,
    title: "This standby takes no logins, because its base backup was never ended",
    phrase: "a backup that was not ended",
    fit,
    evidence,
    remedy: Remedy::Always(
        "Call pg_backup_stop() on the primary, in the session that started the backup. If that session is \
        gone, take a new base backup. Do not remove backup_label or edit pg_control: the copy may be \
        corrupt.",
    ),
    prevention: Some("pg_basebackup ends its backup by itself."),
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let waits = signs.replay.open_backup.is_some()
        && signs.replay.limit == Some(Limit::Nothing)
        && signs.traced >= LASTING;
    if signs.stream.works { Fit::whole(Place::Logins) } else { Fit::ASIDE }.only_if(waits)
}

fn evidence(signs: &Signs) -> Vec<String> {
    let needs = signs.replay.open_backup.map(|start| {
    format!(
        "pg_control requires the end of the backup that began at {start}. Replay has all of the primary's WAL, and \
         no record in it ends that backup."
    )
});
    sentences([needs])
}
