//! The remedies that depend on what was seen. None of their commands stops or promotes the server.

use evidence::archiver::Failure;
use evidence::units::duration;
use evidence::{Pause, Server};

use super::commands::{configure, obstacle, psql};
use crate::findings::{Diagnosis, Doubt, Finding, Findings, Signs};

/// What to do, and the commands that do it.
pub(super) type Remedy = (String, Vec<String>);

fn say(text: impl Into<String>) -> Remedy {
    (text.into(), Vec::new())
}

fn said(signs: &Signs, part: &str) -> bool {
    signs.stream.failure.iter().flat_map(|it| &it.message.phrases).any(|phrase| phrase.contains(part))
}

pub(super) fn login(_: &Findings, signs: &Signs) -> Remedy {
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

pub(super) fn slot(_: &Findings, signs: &Signs) -> Remedy {
    let name = signs.setup.primary_slot_name.as_deref().unwrap_or("NAME").replace('\'', "''");
    let lead =
        if said(signs, "no longer") { "drop the slot, and create it again" } else { "create the slot" };
    say(format!(
        "On the primary, {lead} with pg_create_physical_replication_slot('{name}'), or correct primary_slot_name \
         here. If the WAL is gone by then, the standby needs an archive or a new base backup."
    ))
}

/// Without `standby.signal`, the server takes the first fetch that fails for the end of the WAL.
fn is_restore(signs: &Signs) -> bool {
    signs.setup.target.is_some() && signs.setup.has_primary != Some(true)
}

const ENDS_RECOVERY: &str = " One run that fails can end this recovery for good, without the rest of the WAL. So give the command no time limit.";

pub(super) fn slow_restore(_: &Findings, signs: &Signs) -> Remedy {
    let text = "Replay waits for restore_command. Make it fetch segments ahead and in parallel";
    say(match is_restore(signs) {
        true => format!("{text}, and try the new command by hand first.{ENDS_RECOVERY}"),
        false => format!("{text}, or let the standby stream."),
    })
}

pub(super) fn failing_restore(_: &Findings, signs: &Signs) -> Remedy {
    say(match signs.archive.failure.as_ref().map(|run| run.kind) {
        Some(Failure::Broken) => {
            "Repair restore_command, or its way to the archive, before you think of a new base backup. The server's log \
             has all that the command said. The standby keeps trying by itself."
        }
        _ => {
            "See whether the archive has this segment. If it has, the command looks in the wrong place or fails: the \
             server's log has all that it said. If not, the primary is idle or its archiving fails: see \
             pg_stat_archiver there."
        }
    })
}

pub(super) fn hung_restore(_: &Findings, signs: &Signs) -> Remedy {
    say(format!(
        "Find out what that process waits for, such as the archive's host or a mount. Do not kill it: the server shuts \
         down if a signal ends restore_command.{}",
        if is_restore(signs) { ENDS_RECOVERY } else { "" }
    ))
}

pub(super) fn damage(_: &Findings, signs: &Signs) -> Remedy {
    let what = if signs.replay.earlier_segment.is_some() { "both segments" } else { "this segment" };
    say(format!(
        "Put a good copy of {what} into the archive: the primary's pg_wal or another standby may have one. A standby \
         that can stream fetches one by itself. With no good copy, take a new base backup."
    ))
}

/// A command, or else the statement by itself, where the server has no socket to print.
fn run_sql(text: &str, server: &Server, statement: &str) -> Remedy {
    match psql(server, &[statement]) {
        Some(command) => (format!("{text}:"), vec![command]),
        None => (format!("{text}, by this SQL on the standby:"), vec![format!("{statement};")]),
    }
}

pub(super) fn reads(findings: &Findings, _: &Signs) -> Remedy {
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

pub(super) const TRACE_LONGER: &str = "Trace for 10 seconds or more.";
const EARLIER_READS: &str = "Replay waits for the disk, perhaps behind prefetch's earlier reads. Trace for longer before you change anything.";

pub(super) fn cpu(findings: &Findings, signs: &Signs) -> Remedy {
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

pub(super) fn conflict(findings: &Findings, signs: &Signs) -> Remedy {
    let text = match signs.replay.processes.first().filter(|it| it.process.certain) {
        Some(it) => format!(
            "A query on the standby blocks replay. Let it end, or end its session with pg_terminate_backend({}). List \
             the oldest",
            it.process.inner_pid
        ),
        None => {
            "A query on the standby blocks replay. Let it end, or end its session. List the oldest".to_owned()
        }
    };
    let oldest =
        "SELECT pid, xact_start, query FROM pg_stat_activity WHERE xact_start < now() ORDER BY 2 LIMIT 5";
    run_sql(&text, &findings.server, oldest)
}

pub(super) fn barrier(_: &Findings, signs: &Signs) -> Remedy {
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
pub(super) fn pause(findings: &Findings, signs: &Signs) -> Remedy {
    match &signs.replay.pause {
        Some(Pause::Requested) => run_sql(
            "Somebody paused replay. Once they no longer need the pause, resume it",
            &findings.server,
            "SELECT pg_wal_replay_resume()",
        ),
        Some(Pause::SettingsTooLow(settings)) => {
            let each = settings
                .iter()
                .map(|it| format!("{} is {} here and {} on the primary", it.name, it.standby, it.primary));
            let text = format!(
                "Replay paused itself because {}. Do not resume it, or restart it with the old value: either leaves \
                 the standby down.",
                Vec::from_iter(each).join(", and ")
            );
            if let Some(obstacle) = settings.iter().find_map(|it| obstacle(&findings.server, &it.name)) {
                return say(format!("{text} {obstacle} Restart the standby only once it is raised there."));
            }
            let lines = Vec::from_iter(settings.iter().map(|it| format!("{}={}", it.name, it.primary)));
            (
                text + " Raise the value with this command, and then restart it:",
                Vec::from_iter(configure(&findings.server, &lines)),
            )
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
pub(super) fn next(diagnosis: &Diagnosis) -> Option<String> {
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
