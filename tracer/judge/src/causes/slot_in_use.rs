//! The primary says that the slot is active for another process. That may be another standby, `pg_receivewal`, or the
//! walsender of this standby's last connection.
//!
//! What to do: Find the other consumer in `pg_stat_replication` on the primary, and give each its own slot.

use pg::phrases::Meaning;

use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::vocabulary::{Place, Stage};
use crate::words::stream;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Stream,
    title: "Another consumer holds this standby's replication slot",
    phrase: "a replication slot that was in use",
    fit: |signs| Fit::whole(Place::Supply).only_if(signs.stream_error() == Some(Meaning::SlotInUse)),
    evidence: stream::slot,
    remedy: Remedy::Always(
        "Look up that PID in pg_stat_replication on the primary. If it serves this standby's last connection, \
        it ends after wal_sender_timeout. If it serves another consumer, give that one a slot of its own: it \
        moves this slot on, so the primary may remove WAL that this standby still needs.",
    ),
    culprit: |signs| Culprit {
        slot: signs.setup.primary_slot_name.clone(),
        ..Culprit::setting("primary_slot_name")
    },
    managed: Remedy::Always(
        "Look up that PID in pg_stat_replication on the primary. If it serves this standby's last connection, \
        it ends after wal_sender_timeout. Otherwise two members have one name in {manager}, or another program uses the slot.",
    ),
    ..Rule::BASE
};
