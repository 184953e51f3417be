//! Says why a report lacks some figures.

use evidence::{Evidence, Walreceiver};
use serde::Serialize;

use crate::findings::{Findings, Kind, Trend};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Missing {
    pub what: Lack,
    pub reason: String,
}

/// Evidence, or a figure, that a report is without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lack {
    Calls,
    Backlog,
    DrainSeconds,
    Trend,
    Lag,
    WalreceiverLatency,
    Jobs,
    Iops,
    Primary,
    #[serde(untagged)]
    Evidence(Evidence),
}

pub fn missing(findings: &Findings) -> Vec<Missing> {
    let (summary, mut lacks) = (&findings.summary, findings.lacks.clone());
    lacks.sort();
    let unnamed = summary.relations.iter().any(|relation| relation.name.is_none());
    let needed = lacks.into_iter().filter(|(evidence, _)| *evidence != Evidence::Names || unnamed);
    let mut missing =
        Vec::from_iter(needed.map(|(evidence, reason)| Missing { what: Lack::Evidence(evidence), reason }));
    let mut add = |what, reason: &str| missing.push(Missing { what, reason: reason.to_owned() });
    if !findings.timed {
        add(Lack::Evidence(Evidence::Input), "The log has no durations. Capture with strace -ttt -T.");
    }
    if findings.server.primary {
        let parts = summary.figures.primary.iter().flat_map(|it| {
            [
                ("The waiting commits", it.commits.is_none()),
                ("synchronous_standby_names", it.quorum.is_none()),
                ("The walsenders", it.standbys.is_none()),
                ("The slots", it.slots.is_none()),
                ("pg_wal", it.wal.bytes.is_none()),
            ]
        });
        parts.filter(|(_, lacks)| *lacks).for_each(|(part, _)| {
            add(Lack::Primary, &format!("{part} could not be read, or did not pass the checks."));
        });
        return missing;
    }
    super::unprobed::lack(summary).into_iter().for_each(|reason| add(Lack::Calls, &reason));
    super::jobs::lacks(summary).into_iter().for_each(|(what, reason)| add(what, reason));
    let (replay, receiver) = (&summary.figures.replay, summary.figures.walreceiver);
    let sees_state = summary.source.sight().state;
    match (replay.backlog_bytes, replay.trend) {
        (None, _) if !sees_state => add(Lack::Backlog, "A log does not show how much WAL has arrived."),
        (None, _) if findings.ending.limit.is_none() => add(Lack::Backlog, "The startup process has exited."),
        (None, _) if receiver != Some(Walreceiver::Streaming) => {
            add(Lack::Backlog, "No walreceiver is streaming, so the end of the WAL to replay is not known.");
        }
        (None, _) => add(Lack::Backlog, "The positions of replay and the walreceiver could not be read."),
        (_, Some(Trend::Stalled)) => {
            add(Lack::DrainSeconds, "Replay is not moving, so nothing can be forecast.");
        }
        (_, None) if replay.starved => {
            add(Lack::Trend, "Replay has run out of WAL, and more fails to arrive.");
        }
        (_, None) => add(Lack::DrainSeconds, "Replay has not run for long enough to show its speed."),
        _ => {}
    }
    if sees_state && summary.figures.lag.unreceived_bytes.is_none() {
        add(
            Lack::Lag,
            "No message from a primary could be read. One comes only while a walreceiver streams.",
        );
    }
    match [Kind::WalreceiverWrite, Kind::WalreceiverFlush].map(|kind| summary.latency[&kind].is_some()) {
        _ if !sees_state => {}
        [false, _] if summary.figures.probes.is_some_and(|it| it.seconds_off > 0.0) => {
            add(Lack::WalreceiverLatency, "The probes saw no write of the walreceiver.");
        }
        [false, _] if receiver == Some(Walreceiver::Down) => {
            add(Lack::WalreceiverLatency, "No walreceiver is running.");
        }
        [false, _] => add(Lack::WalreceiverLatency, "The walreceiver wrote no WAL during the trace."),
        [true, false] => add(
            Lack::WalreceiverLatency,
            "The walreceiver made no sync call: fsync is off, or wal_sync_method syncs with each write.",
        ),
        [true, true] => {}
    }
    missing
}
