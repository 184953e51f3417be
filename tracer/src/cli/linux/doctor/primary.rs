//! Says which parts of a primary can be read.

use evidence::units::counted;

use super::Checks;
use crate::server::Primary;

const UNKNOWN_LAYOUT: &str = "this part of the server's memory does not pass the checks: use a newer \
    fadvise-trace, or ask the server through SQL";
const UNLISTED: &str = "pg_wal could not be listed in time: try again, and check that it may be read";

impl Checks {
    pub(super) fn inspect_primary(&mut self, primary: &mut Primary) {
        let (outflow, unreadable) =
            (primary.first_sample().outflow.unwrap_or_default(), primary.why_unreadable());
        let (keeping, queues) = (outflow.keeping.as_ref(), outflow.commits.as_ref().map(|it| &it.queues));
        let mut check = |name, lost, found: Option<String>, why: &str| {
            self.wanted(name, lost, found.ok_or_else(|| unreadable.as_deref().unwrap_or(why).to_owned()));
        };
        let read = |count: usize, noun| format!("read {}", counted(count as u64, noun));
        let waiting =
            queues.map(|all| read(all.iter().map(|it| it.waiting as usize).sum(), "waiting commit"));
        check("commits", "the commits that wait", waiting, UNKNOWN_LAYOUT);
        let names =
            outflow.quorum.as_ref().map(|it| read(it.names.len(), "name") + " in synchronous_standby_names");
        check("quorum", "the standbys that commits need", names, UNKNOWN_LAYOUT);
        let senders = outflow.senders.as_ref().map(|all| read(all.len(), "walsender"));
        check("standbys", "how far each standby is behind", senders, UNKNOWN_LAYOUT);
        let slots = keeping.and_then(|it| it.slots.as_ref()).map(|all| read(all.len(), "slot"));
        check(
            "slots",
            "what each slot keeps",
            slots,
            if keeping.is_some() { UNKNOWN_LAYOUT } else { UNLISTED },
        );
        let archiver = keeping.map(|it| match &it.archiver {
            Some(archiver) => format!("found {} not yet archived", counted(archiver.waiting, "segment")),
            None => "archive_mode is off".to_owned(),
        });
        check("archiver", "the segments that are not archived", archiver, UNLISTED);
        let wal =
            keeping.and(outflow.wal_end).map(|end| format!("listed its segments; the WAL ends at {end}"));
        check(
            "pg_wal",
            "its size and its growth",
            wal,
            if keeping.is_some() { UNKNOWN_LAYOUT } else { UNLISTED },
        );
    }
}
