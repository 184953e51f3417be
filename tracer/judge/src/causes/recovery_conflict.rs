//! Replay waits for a query's snapshot, lock or buffer pin. The evidence names the session that holds it, with its
//! application, its user and the age of its transaction. It never has the query.
//!
//! What to do: Let the session finish, or end it with the printed command. To bound such waits, lower the
//! `max_standby_*_delay` setting that the evidence names.

use evidence::units::timestamp;
use evidence::{Clock, Server};

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Limit, Place, Stage};
use crate::words::{millis, process, replay, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "A query on this standby blocks replay",
    phrase: "a recovery conflict",
    fit: |signs| signs.is_held_by(Limit::RecoveryConflict).then_some(Fit::whole(Place::Replay)),
    evidence,
    remedy: Remedy::Depends(remedy),
    prevention: Some(
        "A lower limit on the delay bounds the wait, and cancels such queries sooner. hot_standby_feedback \
        avoids most conflicts with snapshots, and lets the primary's tables bloat.",
    ),
    culprit: Culprit::awaited,
    ..Rule::BASE
};

fn evidence(signs: &Signs) -> Vec<String> {
    let limit = |name: &str, delay: Option<i32>| {
        delay.map(|delay| match u32::try_from(delay) {
            Ok(delay) => format!("{name} is {}", millis(delay)),
            Err(_) => format!("{name} is -1, which waits for ever"),
        })
    };
    let streaming = limit("max_standby_streaming_delay", signs.setup.max_standby_streaming_delay);
    let archive = limit("max_standby_archive_delay", signs.setup.max_standby_archive_delay);
    let delay = match signs.replay.streamed {
    Some(true) => streaming.map(|it| format!("This WAL was streamed, and {it}.")),
    Some(false) => archive.map(|it| format!("This WAL was not streamed to replay, and {it}.")),
    None => streaming.zip(archive).map(|(streaming, archive)| {
        format!("One of two limits applies, by whether replay began this segment while a walreceiver streamed. If it did, {streaming}. If not, {archive}.")
    }),
};
    sentences([replay::waited(signs), process::awaited(signs), delay])
}

fn remedy(signs: &Signs, server: &Server) -> Advised {
    // The time of its start keeps a later session with the same pid safe.
    let is_it = |it: &evidence::Suspect| match it.began.and_then(|began| timestamp(began, Clock::Utc, 6)) {
        Some(began) => format!("pid = {} AND backend_start = '{began}'", it.inner_pid),
        None => format!("pid = {}", it.inner_pid),
    };
    let holders = Vec::from_iter(
        signs.replay.processes.iter().filter(|it| it.process.certain).map(|it| is_it(&it.process)),
    );
    if holders.is_empty() {
        return Advised::text(
            "A query on the standby blocks replay, and which one could not be seen. Let it end. pg_stat_activity there lists the sessions.",
        );
    }
    let which = if holders.len() == 1 { "that session" } else { "those sessions" };
    let statement =
        format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {}", holders.join(" OR "));
    Advised::sql(
        &format!("Let {which} finish. Or, if the work may be lost, end {which} and no other"),
        server,
        &statement,
    )
}
