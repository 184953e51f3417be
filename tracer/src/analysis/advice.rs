//! Says what to do. The commands are for people to run: the tool itself changes nothing.

use super::Analyzer;
use crate::explain::names_query;
use crate::model::{RecoveryPrefetch, Relation, Server, Walreceiver};
use crate::pg::PREFETCH_SINCE;
use crate::quote::shell;
use crate::report::{Advice, Figures, Limit, Report, Topic, Trend, Verdict};
use crate::units::duration;

/// How many of the top relations the query for names covers.
const QUERIED_RELATIONS: usize = 5;

fn advise(topic: Topic, text: impl Into<String>, commands: impl IntoIterator<Item = String>) -> Advice {
    Advice { topic, text: text.into(), commands: commands.into_iter().collect() }
}

impl Analyzer {
    pub(super) fn advice(&self, report: &Report) -> Vec<Advice> {
        let server = &self.start.server;
        let mut advice = Vec::from_iter(names_advice(report));
        advice.extend(primary_advice(server, report));
        advice
            .extend(self.queue_warning().map(|text| advise(Topic::Limit, format!("Replay has {text}."), [])));
        let now = report.phases.last().map_or(&report.figures, |phase| &phase.figures);
        if report.phases.is_empty() || now.replay.trend != Some(Trend::CaughtUp) {
            advice.extend(self.past_limit(now).or_else(|| limit_advice(server, now)));
        }
        let redundant = now.fadvise.redundant() + report.unknown_but_redundant;
        let suspect = now.verdict == Verdict::Inconclusive && redundant >= 64.max(now.fadvise.total / 2);
        let harmful = report.figures.verdict == Verdict::Harmful;
        if harmful && report.settings.recovery_prefetch == Some(RecoveryPrefetch::Off) {
            advice.push(advise(Topic::Fix, self.outcome_of_fix(report), []));
        } else if harmful && !now.verdict.clears() || suspect {
            advice.extend(fix(server, !harmful));
        } else {
            return advice;
        }
        let settings = report.phases.iter().map(|phase| &phase.settings).chain([&report.settings]);
        let before = settings.filter_map(|it| it.recovery_prefetch).rfind(|it| *it != RecoveryPrefetch::Off);
        let undo = match before {
            Some(RecoveryPrefetch::On) => "ALTER SYSTEM SET recovery_prefetch=on",
            _ => "ALTER SYSTEM RESET recovery_prefetch",
        };
        advice.push(advise(Topic::Undo, format!("{undo}; then reload."), []));
        advice
    }

    fn outcome_of_fix(&self, report: &Report) -> &'static str {
        let mut speeds = report.phases.iter().rev().map(|phase| phase.figures.replay.busy_bytes_per_second);
        match speeds.next().flatten().zip(speeds.next().flatten()) {
            Some((after, before)) if after > before => {
                "recovery_prefetch is now off. Keep it so for this workload."
            }
            _ if self.devices.queued_seconds() >= 1.0 => {
                "recovery_prefetch is now off. Let the queued reads pass."
            }
            _ => {
                "recovery_prefetch is now off, and replay has not been seen to run faster. Trace again before you keep it so."
            }
        }
    }

    /// There is nothing to end or resume if the hold is over.
    fn past_limit(&self, figures: &Figures) -> Option<Advice> {
        let lately = self.spans.latest.budget;
        let held = match figures.limited_by {
            Limit::RecoveryConflict => lately.recovery_conflict,
            Limit::Pause => lately.pause,
            _ => return None,
        };
        let text = format!("Replay was held by {}, which has ended.", figures.limited_by.phrase());
        (held == 0).then(|| advise(Topic::Limit, text, []))
    }
}

/// A command that runs `statements` on the server.
fn psql(server: &Server, statements: &[&str]) -> String {
    let mut command = "psql".to_owned();
    if let Some(folder) = &server.socket_directory {
        command += &format!(" -h {}", shell(folder));
    }
    if let Some(port) = server.port.filter(|&port| port != 5432) {
        command += &format!(" -p {port}");
    }
    if server.owner.as_ref().is_some_and(|owner| owner != "postgres") {
        command += " -d postgres";
    }
    statements.iter().fold(command, |command, statement| format!("{command} -c \"{statement}\""))
}

fn fix(server: &Server, only_suspected: bool) -> Vec<Advice> {
    let user = server.owner.as_deref().unwrap_or("the server's user");
    let place = if server.contained { format!("as {user}, in its container") } else { format!("as {user}") };
    let by_file = server.data_directory.iter().flat_map(|folder| {
        let pg_ctl =
            server.program_directory.as_ref().map_or("pg_ctl".to_owned(), |bin| format!("{bin}/pg_ctl"));
        [
            format!("echo \"recovery_prefetch=off\" >> {}", shell(&format!("{folder}/postgresql.auto.conf"))),
            format!("{} reload -D {}", shell(&pg_ctl), shell(folder)),
        ]
    });
    if server.crash_recovery {
        return vec![advise(Topic::Fix, format!("It takes no logins yet, so {place}; no restart:"), by_file)];
    }
    let lead = if only_suspected { "If replay is slow, try this on the standby" } else { "On this standby" };
    let by_sql = psql(server, &["ALTER SYSTEM SET recovery_prefetch=off", "SELECT pg_reload_conf()"]);
    let mut advice = vec![advise(Topic::Fix, format!("{lead}, {place}; no restart:"), [by_sql])];
    if server.data_directory.is_some() {
        advice.push(advise(Topic::Fix, "If psql hangs (logins queue behind the same reads):", by_file));
    }
    advice
}

fn limit_advice(server: &Server, figures: &Figures) -> Option<Advice> {
    let say = |text: &str, statements: &[&str]| {
        Some(advise(Topic::Limit, text, (!statements.is_empty()).then(|| psql(server, statements))))
    };
    let time = figures.time?;
    let running = time.user_seconds.unwrap_or(0.0) + time.kernel_seconds.unwrap_or(0.0);
    match figures.limited_by {
        Limit::Nothing => None,
        Limit::Disk if figures.verdict == Verdict::Harmful => {
            say("Replay waits for the disk. Stop prefetch's needless reads before you buy more IOPS.", &[])
        }
        Limit::Disk
            if figures.verdict == Verdict::Off
                && server.major >= Some(PREFETCH_SINCE)
                && reads_at_random(figures) =>
        {
            say(
                "Replay waits for the disk, one block at a time. Unless the disk is at its limit, prefetch can overlap \
             those reads: try it, and trace again. Otherwise raise the limit, or give the standby more memory.",
                &[],
            )
        }
        Limit::Disk => say(
            "Replay waits for the disk. Raise its limit, move other load off it, or give the standby more memory.",
            &[],
        ),
        Limit::Cpu if figures.verdict == Verdict::Harmful && time.redundant_prefetch_share > Some(0.1) => {
            say(
                "Replay is using a whole core, part of it for prefetch. Stop that before you buy a faster one.",
                &[],
            )
        }
        Limit::Cpu if time.cpu_wait_seconds > Some(running) => say(
            "Replay waits for a CPU. Move other load off this host, or raise the server's CPU limit.",
            &[],
        ),
        Limit::Cpu => say(
            "Replay is one process, and it is using a whole core. Write less WAL on the primary, or use a faster core.",
            &[],
        ),
        Limit::RecoveryConflict => say(
            "A query on the standby blocks replay. End it, or lower max_standby_streaming_delay (without a \
             walreceiver, max_standby_archive_delay). The oldest are:",
            &[
                "SELECT pid, xact_start, query FROM pg_stat_activity WHERE xact_start < now() ORDER BY 2 LIMIT 5",
            ],
        ),
        Limit::RestoreCommand => say(
            "Replay waits for restore_command. Make it fetch segments ahead and in parallel, or let the standby stream.",
            &[],
        ),
        Limit::ApplyDelay => say(
            "recovery_min_apply_delay holds replay back on purpose. If that is not wanted, set it to 0 and reload.",
            &[],
        ),
        Limit::Pause => say(
            "Replay was paused. See the server's log for why (at a recovery target, resuming promotes). To resume:",
            &["SELECT pg_wal_replay_resume()"],
        ),
        Limit::Unknown if time.by_cause.is_none() => None,
        Limit::Unknown => say(
            "What holds replay back could not be named. Look at its wait event:",
            &["SELECT wait_event FROM pg_stat_activity WHERE backend_type = 'startup'"],
        ),
    }
}

fn reads_at_random(figures: &Figures) -> bool {
    let disk = figures.disk.relations;
    disk.relation_reads
        .zip(disk.relation_bytes)
        .is_some_and(|(reads, bytes)| reads > 0 && bytes / reads <= 16 << 10)
}

fn primary_advice(server: &Server, report: &Report) -> Option<Advice> {
    let replay = &report.figures.replay;
    let state =
        report.figures.walreceiver.filter(|_| !server.crash_recovery && server.has_primary != Some(false))?;
    let down = state == Walreceiver::Down;
    let wait = match (replay.drain_seconds, replay.trend) {
        _ if state == Walreceiver::Connecting || down && replay.drain_seconds.is_some_and(|it| it < 1.0) => {
            let text = "No walreceiver is streaming, and no backlog is in its way: see the standby's log for why. \
                        If this standby is synchronous, commits on the primary hang until one does.";
            return Some(advise(Topic::Primary, text, []));
        }
        (Some(seconds @ 1.0..), _) => format!("for about {}", duration(seconds)),
        (Some(_), _) => {
            let text = "The walreceiver is up, and no backlog would delay a new one.";
            return Some(advise(Topic::Primary, text, []));
        }
        (None, Some(Trend::Stalled)) => "until replay moves again and clears the backlog".to_owned(),
        (None, _) => "until all the WAL at hand is replayed".to_owned(),
    };
    let state = match down {
        true => format!("The walreceiver is down, and none starts {wait}."),
        false => format!("The walreceiver is up. If it drops, none starts {wait}."),
    };
    let text = format!(
        "{state} If this standby is synchronous, commits on the primary hang that long. Do not restart it. The \
         lasting remedy is a second standby with quorum commit: synchronous_standby_names = 'ANY 1 (a, b)'. \
         Check on the primary:"
    );
    Some(advise(
        Topic::Primary,
        text,
        ["SELECT application_name, sync_state FROM pg_stat_replication;".to_owned()],
    ))
}

fn names_advice(report: &Report) -> Option<Advice> {
    let top = report.relations.iter().take(QUERIED_RELATIONS);
    let unnamed: Vec<Relation> = top.filter(|it| it.name.is_none()).map(|it| it.relation).collect();
    let text = "To find the names, run this here or on the primary, in the database that it shows:";
    (!unnamed.is_empty()).then(|| advise(Topic::Names, text, [names_query(&unnamed)]))
}
