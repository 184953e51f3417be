//! Says what to do in the state at the end of a trace. The commands are for people to run: the tool changes nothing.

use evidence::{Pause, RecoveryPrefetch, Server, Walreceiver};
use serde::Serialize;

use super::{lag, notes, unnamed};
use crate::causes::{Advised, Remedy};
use crate::findings::{Cause, Findings, Limit, Place, Signs, Summary, Upstream, Verdict};
use crate::words::commands::{configure, names_query, obstacle, psql, reload};
use crate::words::manager;

/// How many of the top relations the query for names covers.
const QUERIED_RELATIONS: usize = 5;
/// The other way to turn prefetch off.
const BY_CONCURRENCY: &str = "maintenance_io_concurrency=0";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Advice {
    pub topic: Topic,
    pub text: String,
    /// Lines for root's shell, with every word quoted, or SQL where the text says so.
    pub commands: Vec<String>,
}

/// What a piece of advice is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// What to do about the cause of the lag, unless that is prefetch.
    Limit,
    Prevent,
    Primary,
    Names,
    Fix,
    Undo,
}

fn advise(topic: Topic, text: impl Into<String>, commands: impl IntoIterator<Item = String>) -> Advice {
    Advice { topic, text: text.into(), commands: commands.into_iter().collect() }
}

pub fn advice(findings: &Findings) -> Vec<Advice> {
    let queued = findings
        .ending
        .queued
        .map(|it| advise(Topic::Limit, format!("Replay has {}.", notes::queued(it)), []));
    let (rule, manager) = (findings.diagnosis.cause.rule(), findings.server.manager.as_ref());
    let is_needless = (rule.is_prevented)(&findings.diagnosis.signs)
        || manager.is_some() && !matches!(rule.managed, Remedy::None);
    let prevention = rule.prevention.filter(|_| !is_needless).map(|text| advise(Topic::Prevent, text, []));
    let others = [names(&findings.summary), primary(findings), queued, limit(findings), prevention];
    let adapt = |it: Advice| Advice {
        text: manager.map_or(it.text.clone(), |by| manager::adapt(&it.text, by)),
        ..it
    };
    others.into_iter().flatten().chain(prefetch(findings)).map(adapt).collect()
}

fn remedy(cause: Cause, signs: &Signs, server: &Server) -> Option<Advised> {
    let give = |remedy: &Remedy| match remedy {
        Remedy::None => None,
        Remedy::Always(text) => Some(Advised::text(*text)),
        Remedy::Depends(remedy) => Some(remedy(signs, server)),
    };
    if let managed @ Some(_) = server.manager.as_ref().and_then(|_| give(&cause.rule().managed)) {
        return managed;
    }
    let advised = give(&cause.rule().remedy)?;
    let setting = (cause.rule().culprit)(signs).setting.filter(|_| signs.replay.pause.is_none());
    let obstacle = setting.and_then(|setting| obstacle(server, &setting));
    Some(Advised { text: Vec::from_iter([advised.text].into_iter().chain(obstacle)).join(" "), ..advised })
}

fn limit(findings: &Findings) -> Option<Advice> {
    let (diagnosis, ending, earlier) =
        (&findings.diagnosis, &findings.ending, findings.summary.figures.limited_by);
    let was_held = diagnosis.signs.replay.limit.is_some_and(|limit| Limit::HOLDS.contains(&limit));
    let is_current = matches!(diagnosis.place, Some(Place::Exit | Place::Retained))
        || !was_held
        || diagnosis.signs.replay.limit == ending.limit;
    let holds =
        diagnosis.is_lagging() && is_current && (diagnosis.ongoing || diagnosis.cause == Cause::ReplayFails);
    let next =
        || unnamed::explain(diagnosis).next.filter(|_| diagnosis.cause == Cause::Unknown).map(Advised::text);
    let Advised { text, commands } = match ending.limit {
        _ if holds && diagnosis.cause == Cause::Unknown => next()?,
        _ if holds && diagnosis.cause != Cause::PrefetchWaste => {
            remedy(diagnosis.cause, &diagnosis.signs, &findings.server)?
        }
        None if findings.server.primary => next().filter(|_| diagnosis.doubt.is_some())?,
        None if diagnosis.exit.is_some() || ending.signs.down => return None,
        None => Advised::text(
            "The startup process has exited: recovery has ended, or the server has stopped. Its log says which.",
        ),
        // The comparison of the phases says as much, and prefetch has a fix of its own.
        Some(Limit::Nothing)
            if ending.cleared_in_seconds.is_some() || diagnosis.cause == Cause::PrefetchWaste =>
        {
            return None;
        }
        Some(Limit::Nothing) if !matches!(earlier, Limit::Nothing | Limit::Unknown) => {
            Advised::text(format!(
                "None is needed now: replay was limited by {} only earlier in the trace.",
                earlier.words().phrase
            ))
        }
        Some(Limit::Unknown) => next().or(ending.too_short.then(|| Advised::text(unnamed::TRACE_LONGER)))?,
        // A burst of work needs no remedy.
        Some(Limit::Cpu | Limit::Disk) if diagnosis.cause.is_healthy() => return None,
        Some(Limit::Disk) if ending.signs.replay.prefetch == crate::signs::PrefetchPart::Slows => {
            Advised::text(
                "Replay waits for the disk. Stop prefetch's needless reads before you buy more IOPS.",
            )
        }
        Some(now) => remedy(now.words().cause, &ending.signs, &findings.server)?,
    };
    Some(advise(Topic::Limit, text, commands))
}

fn prefetch(findings: &Findings) -> Vec<Advice> {
    let summary = &findings.summary;
    let harmful = summary.figures.verdict == Verdict::Harmful;
    let mut advice = match () {
        () if harmful && !summary.settings.allow_prefetch() => {
            vec![advise(Topic::Fix, outcome_of_fix(findings), [])]
        }
        () if harmful && !findings.ending.verdict.clears()
            || findings.ending.suspect
            || findings.diagnosis.cause == Cause::DoubleFetch =>
        {
            fix(findings)
        }
        () => return Vec::new(),
    };
    let settings = summary.phases.iter().map(|phase| &phase.settings).chain([&summary.settings]);
    let before = settings.filter_map(|it| it.recovery_prefetch).rfind(|it| *it != RecoveryPrefetch::Off);
    let undo = match before {
        _ if findings.server.manager.is_some() => "Set recovery_prefetch to try in the same way, {settings}.",
        _ if switch(&findings.server) == Ok(BY_CONCURRENCY) => {
            "Give maintenance_io_concurrency its old value again, and reload."
        }
        Some(RecoveryPrefetch::On) => "Set recovery_prefetch=on again, and reload.",
        _ => "Set recovery_prefetch=try, or run ALTER SYSTEM RESET recovery_prefetch. Then reload.",
    };
    advice.push(advise(Topic::Undo, undo, []));
    advice
}

fn outcome_of_fix(findings: &Findings) -> &'static str {
    let phases = findings.summary.phases.iter();
    let mut speeds = phases.rev().map(|phase| phase.figures.replay.busy_bytes_per_second);
    match speeds.next().flatten().zip(speeds.next().flatten()) {
        Some((after, before)) if after > before => "Prefetch is now off. Keep it so for this workload.",
        _ if findings.ending.queued.is_some() => "Prefetch is now off. Let the queued reads pass.",
        _ => {
            "Prefetch is now off, and replay has not been seen to run faster. Trace again before you keep it so."
        }
    }
}

fn fix(findings: &Findings) -> Vec<Advice> {
    let (server, summary, ending) = (&findings.server, &findings.summary, &findings.ending);
    if ending.limit.is_none() {
        let place = if server.manager.is_some() { "{settings}" } else { "in this server's configuration" };
        let text = format!("Set recovery_prefetch=off {place} before it next replays WAL of this kind.");
        return vec![advise(Topic::Fix, text, [])];
    }
    let lead = match (summary.figures.verdict, summary.hurts_now) {
        _ if findings.diagnosis.cause == Cause::DoubleFetch => "Turn prefetch off",
        (Verdict::Harmful, Some(false)) => "This is not urgent. To stop the waste, turn prefetch off",
        (Verdict::Harmful, _) => "Turn prefetch off",
        _ => "If replay is slow, try turning prefetch off",
    };
    if let Some(by) = &server.manager {
        let Advised { text, commands } = manager::set(lead, server, by, ("recovery_prefetch", "off"));
        return vec![advise(Topic::Fix, text, commands)];
    }
    let line = match switch(server) {
        Ok(line) => line,
        Err(obstacle) => {
            return vec![advise(Topic::Fix, format!("{lead}, with recovery_prefetch=off. {obstacle}"), [])];
        }
    };
    let first = |commands| advise(Topic::Fix, format!("{lead}. It takes no restart. Run as root:"), commands);
    let by_file =
        configure(server, &[line.to_owned()]).zip(reload(server)).map(|it| Vec::from(<[_; 2]>::from(it)));
    let takes_sql =
        !(server.crash_recovery || server.takes_logins == Some(false) || server.refuses_alter_system);
    let by_sql =
        psql(server, &[&format!("ALTER SYSTEM SET {line}"), "SELECT pg_reload_conf()"]).filter(|_| takes_sql);
    let slow_logins = summary.hurts_now != Some(false) && findings.diagnosis.cause != Cause::DoubleFetch
        || ending.limit == Some(Limit::Disk)
        || ending.disk_capped;
    match (by_file, by_sql) {
        (Some(by_file), Some(by_sql)) if slow_logins => {
            let text = "SQL does the same, but its login may hang behind the same reads:";
            vec![first(by_file), advise(Topic::Fix, text, [by_sql])]
        }
        (Some(by_file), Some(by_sql)) => {
            vec![first(vec![by_sql]), advise(Topic::Fix, "Or, without a login:", by_file)]
        }
        (Some(by_file), None) => vec![first(by_file)],
        (None, _) => {
            let text = format!("{lead}. It takes no restart. Run this SQL on the standby:");
            vec![advise(
                Topic::Fix,
                text,
                [format!("ALTER SYSTEM SET {line};"), "SELECT pg_reload_conf();".to_owned()],
            )]
        }
    }
}

/// The line that turns prefetch off at a reload, or why none does.
fn switch(server: &Server) -> Result<&'static str, String> {
    match (obstacle(server, "recovery_prefetch"), obstacle(server, "maintenance_io_concurrency")) {
        (None, _) => Ok("recovery_prefetch=off"),
        (Some(_), None) => Ok(BY_CONCURRENCY),
        (Some(obstacle), Some(_)) => Err(obstacle),
    }
}

/// The risk to synchronous commits.
fn primary(findings: &Findings) -> Option<Advice> {
    let (server, figures) = (&findings.server, &findings.summary.figures);
    let replaying = findings.ending.limit.is_some_and(|limit| limit != Limit::RecoveryEndCommand);
    let state = figures.walreceiver.filter(|_| {
        replaying && !figures.replay.promoting && !server.crash_recovery && server.has_primary != Some(false)
    })?;
    let say = |text: &str| Some(advise(Topic::Primary, text, []));
    let waits_for_wal =
        findings.ending.limit == Some(Limit::Nothing) && figures.replay.backlog_bytes.is_none();
    let Some(wait) =
        lag::outage(&figures.replay).filter(|_| state != Walreceiver::Connecting && !waits_for_wal)
    else {
        return match (state, figures.lag.upstream) {
            (Walreceiver::Streaming, Upstream::Ahead(_)) => say(
                "The primary has WAL that has not arrived here. If this standby is synchronous, commits wait for it.",
            ),
            (Walreceiver::Streaming, Upstream::Silent(_)) => say(
                "The walreceiver is up, but hears nothing. If the link is dead and this standby is synchronous, commits \
                 on the primary hang. The walreceiver connects anew after wal_receiver_timeout.",
            ),
            (Walreceiver::Streaming, Upstream::Doubted) => say(
                "The walreceiver is up, but WAL does not arrive. If this standby is synchronous, commits on the primary wait for it.",
            ),
            (Walreceiver::Streaming, _) if figures.replay.restore_commands_ahead > Some(0) => {
                say("The walreceiver is up. If it drops, a new one starts once restore_command has run.")
            }
            (Walreceiver::Streaming, _) => {
                say("The walreceiver is up. If it drops, a new one can start at once.")
            }
            _ => say(
                "No walreceiver is streaming, and no backlog is in its way. If this standby is synchronous, commits on \
                 the primary hang until one does.",
            ),
        };
    };
    let state = match state {
        Walreceiver::Down => format!("The walreceiver is down, and none starts {wait}."),
        _ => format!("The walreceiver is up. If it drops, none starts {wait}."),
    };
    // A pause over a setting ends only with a restart.
    let must_restart = matches!(findings.ending.signs.replay.pause, Some(Pause::SettingsTooLow(_)));
    let restart = if must_restart { "" } else { " Do not restart the standby." };
    let quorum = match server.manager {
        Some(_) => "",
        None => " With two standbys and synchronous_standby_names = 'ANY 1 (a, b)', either can be away.",
    };
    let text = format!(
        "{state} If this standby is synchronous, commits on the primary hang that long.{restart}{quorum} Check with this \
         SQL on the primary:"
    );
    Some(advise(
        Topic::Primary,
        text,
        ["SELECT application_name, sync_state FROM pg_stat_replication;".to_owned()],
    ))
}

/// A query on a standby that is behind can hold up its replay.
fn names(summary: &Summary) -> Option<Advice> {
    let top = summary.relations.iter().take(QUERIED_RELATIONS);
    let unnamed = Vec::from_iter(top.filter(|it| it.name.is_none()).map(|it| it.relation));
    let place = if summary.server.crash_recovery { "once the server is up" } else { "on the primary" };
    let text = format!("To find the names, run this SQL {place}, in the database that it shows:");
    (!unnamed.is_empty()).then(|| advise(Topic::Names, text, [names_query(&unnamed)]))
}
