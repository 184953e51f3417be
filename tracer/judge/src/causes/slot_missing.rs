//! The primary says that the slot in `primary_slot_name` does not exist, or is no longer valid.
//!
//! What to do: Create the slot on the primary, or correct `primary_slot_name`.

use evidence::Server;
use pg::phrases::Meaning;

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};
use crate::words::stream;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Stream,
    title: "The primary has no usable replication slot for this standby",
    phrase: "a missing replication slot",
    fit: |signs| Fit::whole(Place::Supply).only_if(signs.stream_error() == Some(Meaning::SlotMissing)),
    evidence: stream::slot,
    remedy: Remedy::Depends(remedy),
    prevention: Some(
        "A failover does not copy a physical slot. Create it on each server that may become the primary.",
    ),
    culprit: |signs| Culprit {
        slot: signs.setup.primary_slot_name.clone(),
        ..Culprit::setting("primary_slot_name")
    },
    managed: Remedy::Always(
        "{manager} makes this slot by itself, soon after the primary takes writes, so do not create it. If this \
        lasts, see its log on the primary's host. If the slot has lost its WAL, rebuild this standby with {rebuild}.",
    ),
    ..Rule::BASE
};

fn remedy(signs: &Signs, _: &Server) -> Advised {
    let name = signs.setup.primary_slot_name.as_deref().unwrap_or("NAME").replace('\'', "''");
    let lead =
        if signs.stream.said("no longer") { "drop the slot, and create it again" } else { "create the slot" };
    Advised::text(format!(
        "On the primary, {lead} with pg_create_physical_replication_slot('{name}'), or correct primary_slot_name \
     here. If the WAL is gone by then, the standby needs an archive or a new base backup."
    ))
}
