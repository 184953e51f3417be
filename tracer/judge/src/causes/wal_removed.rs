//! The primary says that it has removed the next segment. If the archive is broken too, `restore_failing` comes
//! first, because the archive may well have the segment.
//!
//! What to do: Have `restore_command` fetch the segment from an archive or another server. Only if none has it, take
//! a new base backup.

use pg::phrases::Meaning;

use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};
use crate::words::stream;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Stream,
    title: "The primary no longer has the WAL that this standby needs",
    phrase: "WAL that the primary had removed",
    fit,
    evidence: stream::failure,
    remedy: Remedy::Always(
        "If an archive or another server still has this segment, have restore_command fetch it from there. \
        Only if none has it, take a new base backup.",
    ),
    prevention: Some("Use a replication slot, and bound it with max_slot_wal_keep_size."),
    is_prevented: |signs| signs.setup.primary_slot_name.is_some(),
    culprit,
    managed: Remedy::Always(
        "If an archive still has this segment, give the cluster a way to fetch it, {settings}. Only if none \
        has it, rebuild this standby with {rebuild}.",
    ),
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let fit = if signs.archive.is_broken() { Fit::ASIDE } else { Fit::whole(Place::Supply) };
    fit.only_if(signs.stream_error() == Some(Meaning::WalRemoved))
}

fn culprit(signs: &Signs) -> Culprit {
    let words = signs.stream.failure.iter().flat_map(|it| it.text.split(|it: char| !it.is_ascii_hexdigit()));
    let named = words.filter(|word| word.len() == 24).map(str::to_owned).next();
    Culprit { segment: named.or(signs.replay.segment.clone()), ..Culprit::default() }
}
