//! The standby is consistent, but a transaction that is open on the primary has more than 64 subtransactions. Until
//! it ends, the standby cannot tell what is visible.
//!
//! What to do: Let that transaction end on the primary. A restart of the standby does not help.

use evidence::Logins;

use super::rule::{Fit, Remedy, Rule};
use crate::vocabulary::{Place, Stage};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Start,
    title: "This standby takes no logins, because it has no snapshot yet",
    phrase: "the lack of a snapshot",
    fit: |signs| Fit::whole(Place::Logins).only_if(signs.logins == Some(Logins::SnapshotPending)),
    evidence: |_| {
        vec![
    "The standby is consistent, but the primary's list of running transactions is incomplete. That happens while an \
     open transaction has more than 64 subtransactions, as from savepoints."
        .to_owned(),
]
    },
    remedy: Remedy::Always(
        "On the primary, let the oldest transactions that write come to an end: pg_stat_activity lists them \
        by xact_start. A CHECKPOINT there then lets this standby open at once. A restart here does not help.",
    ),
    ..Rule::BASE
};
