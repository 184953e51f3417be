//! Says what a lag has cost, what part prefetch has in it, and how far a recovery has come.

use evidence::units::{bytes, duration, least_bytes, least_duration, percent, share, time_of_day, timestamp};
use evidence::{SECOND, Time};

use super::diagnosis::{Explanation, HELD_RECEIVER};
use crate::findings::{Cause, Findings, Goal, Impact, Limit, Place, Progress, Stage, Summary, Verdict};
use crate::signs::REAL_BACKLOG;
use crate::words::outflow;

/// The paragraph that follows the headline.
pub fn situation(findings: &Findings, explanation: &Explanation) -> Vec<String> {
    let found = &findings.diagnosis;
    if findings.summary.figures.replay.promoting {
        return super::promotion::situation(findings);
    }
    if found.signs.primary || found.place == Some(Place::Retained) {
        return of_outflow(findings);
    }
    let Some(impact) = &findings.summary.impact else { return Vec::new() };
    // A server that is down or takes no logins need not be behind.
    if matches!(findings.diagnosis.place, Some(Place::Exit | Place::Logins | Place::Beside))
        && impact.behind_bytes.max(impact.backlog_bytes) < Some(REAL_BACKLOG)
    {
        return Vec::new();
    }
    let held = explanation.holds_walreceiver.then(|| HELD_RECEIVER.to_owned());
    let prefetch = prefetch(findings).map(str::to_owned);
    [Some(extent(impact, findings)), commits(impact), held, prefetch].into_iter().flatten().collect()
}

/// What waits, and how long is left.
fn of_outflow(Findings { summary, .. }: &Findings) -> Vec<String> {
    let now = summary.figures.primary.as_ref();
    let hanging =
        now.filter(|it| it.commits_hang() || it.lacks_standbys()).map(outflow::commits).unwrap_or_default();
    let earlier = summary.impact.as_ref().filter(|_| hanging.is_empty()).and_then(|impact| {
        let (from, to) = (moment(impact.from, summary), moment(impact.to, summary));
        Some(format!(
            "Between {from} and {to} UTC, a commit hung for at least {} (measured).",
            least_duration(impact.commits_hung_seconds?)
        ))
    });
    hanging.into_iter().chain(earlier).chain(now.and_then(outflow::time_left)).collect()
}

/// How far behind, from when to when.
fn extent(impact: &Impact, findings: &Findings) -> String {
    let (summary, size) = (&findings.summary, |amount: u64| bytes(amount as f64));
    let and = |words: fn(f64) -> String| {
        impact
            .lag_seconds
            .filter(|&age| age >= 1.0)
            .map_or(String::new(), |age| format!(" and {}", words(age)))
    };
    let (age, least_age) = (and(duration), and(least_duration));
    let is_standby = !findings.server.crash_recovery && findings.diagnosis.signs.setup.target.is_none();
    let how_far = match (impact.behind_bytes.filter(|&it| it > 0), impact.backlog_bytes.filter(|&it| it > 0))
    {
        _ if !is_standby => String::new(),
        (Some(behind), backlog) if Some(behind) >= backlog => {
            format!(", by up to {}{age} (measured)", size(behind))
        }
        (_, Some(backlog)) => format!(", by at least {}{least_age} (measured)", least_bytes(backlog as f64)),
        _ if findings.diagnosis.stage == Stage::Start => String::new(),
        _ => ". How far behind the primary it got is not known".to_owned(),
    };
    let state = match (is_standby, impact.ongoing) {
        (true, true) => "The standby has lagged",
        (true, false) => "The standby lagged",
        (false, true) => "Recovery has been under way",
        (false, false) => "Recovery was under way",
    };
    let (from, to) = (moment(impact.from, summary), moment(impact.to, summary));
    let (before, after) = (
        if impact.began_earlier { " or earlier" } else { "" },
        if impact.ongoing { "the end of the trace at " } else { "" },
    );
    let spread = impact.to.since(impact.from) as f64 / SECOND as f64;
    let at_times = if impact.seconds < 0.8 * spread {
        format!(" for {} in all", duration(impact.seconds))
    } else {
        String::new()
    };
    format!("{state}{at_times} from {from}{before} to {after}{to} UTC{how_far}.")
}

/// With its date if the trace has more than one.
fn moment(at: Time, summary: &Summary) -> String {
    let date = |at| Some(timestamp(at, summary.clock, 0)?.split_once('T')?.0.to_owned());
    let time = time_of_day(at, summary.clock, summary.figures.from);
    date(at)
        .filter(|_| date(summary.figures.from) != date(summary.figures.to))
        .map_or(time.clone(), |date| format!("{date} {time}"))
}

/// A standby cannot tell whether commits need it.
fn commits(impact: &Impact) -> Option<String> {
    let silent = impact.commits_hung_seconds.map(least_duration).map(|time| match impact.ongoing && impact.confirms_nothing {
        true => format!("It has confirmed no WAL for at least {time} (measured). Synchronous commits hang now, unless another standby can take its place."),
        false => format!("It confirmed no WAL for at least {time} (measured). Synchronous commits waited for that only if no other standby could take its place."),
    });
    let would = impact.commits_would_hang_seconds.filter(|&it| it >= 1.0);
    let more =
        if impact.forecast_is_lower_bound { ", and longer by the runs of any restore_command" } else { "" };
    silent.or(match would {
        Some(it) if impact.would_hang_is_forecast => Some(format!(
            "A dropped connection would now hang the commits that need this standby for about {}{more} (forecast).",
            duration(it)
        )),
        _ if impact.stalled && impact.ongoing => {
            Some("A dropped connection would hang the commits that need this standby until replay moves again.".to_owned())
        }
        Some(it) => Some(format!(
            "WAL waited up to {} for replay. A dropped connection would have hung the commits that need this standby \
             that long{more}.",
            duration(it)
        )),
        None => None,
    })
}

fn prefetch(findings: &Findings) -> Option<&'static str> {
    let (diagnosis, signs) = (&findings.diagnosis, &findings.diagnosis.signs);
    let idle = signs.replay.limit == Some(Limit::Nothing);
    let predicted = super::unprobed::is_predicted(&findings.summary.figures);
    let is_prefetch = |cause: &Cause| matches!(cause, Cause::PrefetchWaste | Cause::DoubleFetch);
    let is_work =
        diagnosis.stage == Stage::Replay && matches!(signs.replay.limit, Some(Limit::Disk | Limit::Cpu));
    match findings.summary.figures.verdict {
        _ if diagnosis.also.iter().chain([&diagnosis.cause]).any(is_prefetch) => None,
        _ if idle && !signs.stream.works && diagnosis.ongoing => {
            Some("Replay is idle; prefetch is not involved.")
        }
        _ if matches!(diagnosis.cause, Cause::Unknown | Cause::ReplayFails | Cause::ServerDown)
            || diagnosis.stage == Stage::None =>
        {
            None
        }
        Verdict::Harmful if predicted => {
            Some("By prediction, prefetch is wasteful too, but it is not the cause.")
        }
        _ if predicted && is_work => Some("By prediction, prefetch is not the cause."),
        Verdict::Harmful => Some("Prefetch is wasteful too, but is not the cause."),
        Verdict::Inconclusive if is_work => Some("Prefetch could not be judged."),
        Verdict::Helpful if !predicted => Some("Prefetch helps."),
        Verdict::Off => Some("Prefetch is off."),
        _ => Some("Prefetch is not the cause."),
    }
}

pub fn progress(progress: &Progress) -> String {
    let goal = match progress.goal {
        Goal::EndOfWal => "the end of the WAL",
        Goal::Consistency => "a consistent state",
        Goal::RecoveryTarget => "its target",
    };
    let size = |amount: u64| bytes(amount as f64);
    let mut text = match (progress.done_bytes, progress.total_bytes) {
        (Some(0), None) => format!("Recovery is at its start, and runs to {goal}."),
        (_, Some(0)) => format!("Recovery has reached {goal}."),
        (Some(done), Some(total)) => {
            let part = percent(share(done, total).unwrap_or(1.0));
            format!("Recovery is {part} of the way to {goal}: {} of {}.", size(done), size(total))
        }
        (Some(done), None) => format!(
            "Recovery has replayed {} on its way to {goal}. How much WAL is left is not known.",
            size(done)
        ),
        (None, _) => format!("Recovery is on its way to {goal}."),
    };
    text.extend(
        progress.seconds_left.map(|left| format!(" About {} are left (estimate).", duration(left.ceil()))),
    );
    if progress.total_bytes.is_none() {
        text.extend(progress.bytes_per_second.map(|rate| format!(" It replays {}/s.", size(rate))));
        text.extend(
            progress.commit_time.as_ref().map(|time| format!(" It has reached the commits of {time}.")),
        );
    }
    text
}
