//! The primary refuses the password, the role or the address, or has no walsender free.
//!
//! What to do: Go by the quoted error: correct the password, the role or `pg_hba.conf`, or free a walsender.

use evidence::Server;
use pg::phrases::Meaning;

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};
use crate::words::stream;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Stream,
    title: "The primary refuses this standby's login",
    phrase: "a refused login",
    fit: |signs| Fit::whole(Place::Supply).only_if(signs.stream_error() == Some(Meaning::LoginRefused)),
    evidence: stream::failure,
    remedy: Remedy::Depends(remedy),
    culprit: |signs| {
        Culprit::setting(if signs.stream.said("exceeds") { "max_wal_senders" } else { "primary_conninfo" })
    },
    managed: Remedy::Always(
        "Go by the quoted error. {manager} writes primary_conninfo and may write pg_hba.conf, so correct the \
        replication user, its password or the rule in the settings of {manager}, and not in the server's files.",
    ),
    ..Rule::BASE
};

fn remedy(signs: &Signs, _: &Server) -> Advised {
    let said = |parts: &[&str]| parts.iter().any(|part| signs.stream.said(part));
    Advised::text(if said(&["pg_hba.conf"]) {
        "Allow this role and address a replication connection in the primary's pg_hba.conf, and reload the primary."
    } else if said(&["exceeds", "too many", "slots"]) {
        "Free a connection on the primary: pg_stat_replication shows its walsenders. A higher max_wal_senders takes \
     a restart, and goes on the standbys first."
    } else if said(&["role", "sender", "permitted"]) {
        "The user in primary_conninfo must exist on the primary, with LOGIN and REPLICATION."
    } else {
        "Make the password or the certificate that primary_conninfo leads to agree with the primary's, and reload \
     this standby."
    })
}
