//! The remedies that depend on what was seen. None of their commands stops or promotes the server.

use super::commands::{configure, psql};
use crate::analysis::findings::{Diagnosis, Doubt, Finding, Findings, Signs};
use crate::model::Pause;
use crate::units::duration;

/// What to do, and the commands that do it.
pub type Remedy = (String, Vec<String>);

fn say(text: impl Into<String>) -> Remedy {
    (text.into(), Vec::new())
}

fn said(signs: &Signs, part: &str) -> bool {
    signs.stream.failure.iter().flat_map(|it| &it.message.phrases).any(|phrase| phrase.contains(part))
}

pub fn login(_: &Findings, signs: &Signs) -> Remedy {
    say(match () {
        () if said(signs, "pg_hba.conf") => {
            "Allow this role and address a replication connection in the primary's pg_hba.conf, and reload the primary."
        }
        () if said(signs, "exceeds") || said(signs, "too many") || said(signs, "slots") => {
            "Free a connection on the primary: pg_stat_replication shows its walsenders. A higher max_wal_senders takes \
             a restart, and goes on the standbys first."
        }
        () if said(signs, "role") || said(signs, "sender") || said(signs, "permitted") => {
            "The user in primary_conninfo must exist on the primary, with LOGIN and REPLICATION."
        }
        () => {
            "Make the password or the certificate that primary_conninfo leads to agree with the primary's, and reload \
             this standby."
        }
    })
}

pub fn slot(_: &Findings, signs: &Signs) -> Remedy {
    let name = signs.setup.primary_slot_name.as_deref().unwrap_or("NAME").replace('\'', "''");
    let lead =
        if said(signs, "no longer") { "drop the slot, and create it again" } else { "create the slot" };
    say(format!(
        "On the primary, {lead} with pg_create_physical_replication_slot('{name}'), or correct primary_slot_name \
         here. If the WAL is gone by then, the standby needs an archive or a new base backup."
    ))
}

pub fn reads(findings: &Findings, _: &Signs) -> Remedy {
    let reads = findings.ending.lately.disk.relations;
    let one_by_one = (reads.relation_reads.zip(reads.relation_bytes))
        .is_some_and(|(reads, bytes)| reads > 0 && bytes / reads <= 16 << 10);
    let switched_off = matches!(findings.finding, Finding::SwitchedOff | Finding::NoConcurrency);
    let could_overlap =
        switched_off && findings.summary.settings.direct_io != Some(true) && !findings.ending.disk_capped;
    say(match findings.finding {
        Finding::Harm(_) if findings.summary.hurts_now != Some(false) => {
            "Replay waits for the disk. Stop prefetch's needless reads before you buy more IOPS."
        }
        Finding::Stalled | Finding::EarlierReads => EARLIER_READS,
        _ if could_overlap && one_by_one => {
            "Replay waits for the disk, one block at a time. Unless the disk is at its limit, prefetch can overlap \
             those reads: try it, and trace again. Otherwise raise the limit, or give the standby more memory."
        }
        _ => {
            "Replay waits for the disk. Raise its limit, move other load off it, or give the standby more memory."
        }
    })
}

pub const TRACE_LONGER: &str = "Trace for 10 seconds or more.";
const EARLIER_READS: &str = "Replay waits for the disk, perhaps behind prefetch's earlier reads. Trace for longer before you change anything.";

pub fn cpu(findings: &Findings, signs: &Signs) -> Remedy {
    let wasted = findings.ending.lately.time.and_then(|time| time.redundant_prefetch_share);
    say(match (findings.finding, &signs.replay.busiest) {
        (Finding::Harm(_), _) if wasted > Some(0.1) => {
            "Replay is using a whole core, part of it for prefetch. Stop that before you buy a faster one."
                .to_owned()
        }
        _ if signs.replay.shares.queued > signs.replay.shares.running => {
            "Replay waits for a CPU. Move other load off this host, or raise the server's CPU limit."
                .to_owned()
        }
        (_, busiest) => format!(
            "Replay is one process, and it is using a whole core. Write less WAL on the primary{}, or use a faster core.",
            busiest
                .iter()
                .filter(|it| it.share >= 0.5)
                .map(|it| format!(" for {}", it.name))
                .collect::<String>()
        ),
    })
}

pub fn conflict(findings: &Findings, signs: &Signs) -> Remedy {
    let text = match signs.replay.processes.first().filter(|it| it.process.certain) {
        Some(it) => format!(
            "A query on the standby blocks replay. Let it end, or end its session with pg_terminate_backend({}). The \
             oldest are:",
            it.process.inner_pid
        ),
        None => {
            "A query on the standby blocks replay. Let it end, or end its session. The oldest are:".to_owned()
        }
    };
    let oldest =
        "SELECT pid, xact_start, query FROM pg_stat_activity WHERE xact_start < now() ORDER BY 2 LIMIT 5";
    (text, vec![psql(&findings.server, &[oldest])])
}

pub fn barrier(_: &Findings, signs: &Signs) -> Remedy {
    let stopped = signs.replay.processes.iter().filter(|it| it.process.state == 'T');
    let commands = Vec::from_iter(stopped.map(|it| format!("kill -CONT {}", it.process.pid)));
    match commands.is_empty() {
        true => say(
            "Find out what that process is stuck in. The server's log names it every 5 seconds. Do not use kill -9: \
             that restarts the whole server.",
        ),
        false => ("A signal has stopped that process. Let it go on:".to_owned(), commands),
    }
}

/// Resuming is offered only where it is known to be safe.
pub fn pause(findings: &Findings, signs: &Signs) -> Remedy {
    match &signs.replay.pause {
        Some(Pause::Requested) => (
            "Somebody paused replay. Once they no longer need the pause, resume it:".to_owned(),
            vec![psql(&findings.server, &["SELECT pg_wal_replay_resume()"])],
        ),
        Some(Pause::SettingsTooLow(settings)) => {
            let each = settings
                .iter()
                .map(|it| format!("{} is {} here and {} on the primary", it.name, it.standby, it.primary));
            let text = format!(
                "Replay paused itself because {}. Do not resume it: that shuts the standby down. It stays paused, and \
                 the backlog grows, until you raise the value with this command and restart the standby:",
                Vec::from_iter(each).join(", and ")
            );
            let lines = Vec::from_iter(settings.iter().map(|it| format!("{}={}", it.name, it.primary)));
            (text, Vec::from_iter(configure(&findings.server, &lines)))
        }
        Some(Pause::RecoveryTarget) => say(
            "Replay is paused, and recovery is set to end: at a recovery target, or at the end of the archive. There, \
             resuming promotes the server, which cannot be undone. The server's log says why replay paused.",
        ),
        None => say(
            "Replay is paused, and why could not be read. See the server's log before you resume it: that shuts the \
             server down if a setting is below the primary's, and promotes it at a recovery target.",
        ),
    }
}

/// What to look at next, where the cause is not known.
pub fn next(diagnosis: &Diagnosis) -> Option<String> {
    let retry =
        diagnosis.signs.setup.wal_retrieve_retry_interval.map(|millis| duration(f64::from(millis) / 1000.0));
    Some(match diagnosis.doubt? {
        Doubt::Unseen => return None,
        Doubt::TooEarly => TRACE_LONGER.to_owned(),
        Doubt::EarlierReads => EARLIER_READS.to_owned(),
        Doubt::Replay if diagnosis.signs.unprobed => {
            "Samples do not show what holds replay back. A trace with the probes shows its system calls."
                .to_owned()
        }
        Doubt::Replay => {
            "What holds replay back could not be named. Its wait events and system calls show where to look."
                .to_owned()
        }
        Doubt::NoSource => "Set primary_conninfo or restore_command, and reload.".to_owned(),
        Doubt::Unpredictable => {
            "Trace with the probes, or see whether recovery_prefetch=off helps.".to_owned()
        }
        Doubt::NoAttempt if diagnosis.signs.unprobed => "The server's log says why no WAL comes.".to_owned(),
        Doubt::NoAttempt => format!(
            "The server's log says why no WAL comes. Or trace until its next attempt{}.",
            retry.map_or(String::new(), |retry| format!(": it makes one every {retry}"))
        ),
        Doubt::OtherError => {
            "Go by the walreceiver's error, and see the primary's log for the same moment.".to_owned()
        }
        Doubt::Walreceiver => {
            "See what the walreceiver process is doing, and check the link to the primary.".to_owned()
        }
    })
}
