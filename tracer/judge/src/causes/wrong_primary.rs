//! The stream or the archive is that of another cluster, by its system identifier. Or the standby streams from
//! itself, as when a virtual address has moved to it.
//!
//! What to do: Point `primary_conninfo` or `restore_command` at the right server. **Do not rebuild this standby
//! before you know that its data is not the last copy.**

use evidence::Server;
use pg::phrases::Meaning;

use super::Cause;
use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};
use crate::words::{sentences, stream};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Stream,
    title: "This standby's WAL does not come from its own primary",
    phrase: "a source of WAL that was not its primary",
    fit,
    refines: &[Cause::InvalidWal, Cause::RestoreFailing],
    evidence,
    remedy: Remedy::Depends(remedy),
    culprit: |signs| Culprit::setting(if is_archive(signs) { "restore_command" } else { "primary_conninfo" }),
    managed: Remedy::Always(
        "{manager} decides where this standby's WAL comes from, so see its log, and check the address that it \
        has for the primary. This standby may hold the last copy of the data: do not rebuild it before you know.",
    ),
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let is_foreign =
        signs.stream_error() == Some(Meaning::OtherCluster) || signs.is_cut_off() && is_archive(signs);
    Fit::whole(Place::Supply).only_if(is_foreign || signs.stream.from_itself)
}

fn evidence(signs: &Signs) -> Vec<String> {
    if signs.stream.from_itself {
        return vec![
            "The walreceiver is connected to this same standby, so no new WAL can ever come.".to_owned(),
        ];
    }
    let quoted = if is_archive(signs) { &signs.replay.complaint } else { &signs.stream.failure };
    let meaning = "That WAL has another system identifier, so it belongs to a different cluster.";
    sentences([quoted.as_ref().map(stream::quote), Some(meaning.to_owned())])
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    Advised::text(if signs.stream.from_itself {
        "Correct the host in primary_conninfo, or the name or address that it goes by, and reload."
    } else {
        "Point this standby at its own cluster's primary and archive. If that primary was made anew, this standby may \
     hold the last copy of the data: keep it, and do not rebuild it from the new one."
    })
}

fn is_archive(signs: &Signs) -> bool {
    signs.replay.complaint.as_ref().is_some_and(|it| it.meaning == Some(Meaning::OtherCluster))
}
