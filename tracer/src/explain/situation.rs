//! Says in a line or two how far behind the server is, and what part prefetch has in it.

use super::diagnosis::{Explanation, HELD_RECEIVER};
use crate::analysis::findings::{Cause, Findings, Goal, Limit, Progress, Stage, Verdict};
use crate::units::{bytes, duration, percent, share};

pub fn situation(findings: &Findings, explanation: &Explanation) -> Vec<String> {
    let diagnosis = &findings.diagnosis;
    if !diagnosis.ongoing || !diagnosis.is_lagging() {
        return Vec::new();
    }
    let (signs, figures) = (&diagnosis.signs, &findings.summary.figures);
    let size = |amount: u64| bytes(amount as f64);
    let age = figures
        .lag
        .seconds
        .filter(|&age| age >= 1.0)
        .map_or(String::new(), |age| format!(" and {}", duration(age)));
    let idle = signs.replay.limit == Some(Limit::Nothing);
    let behind = match (figures.lag.behind_bytes.filter(|&bytes| bytes > 0), figures.replay.backlog_bytes) {
        _ if figures.progress.is_some() && !idle => None,
        (Some(behind), _) if figures.lag.last_heard_seconds > Some(1.0) => {
            Some(format!("It is at least {}{age} behind the primary.", size(behind)))
        }
        (Some(behind), _) => Some(format!("It is {}{age} behind the primary.", size(behind))),
        (None, Some(backlog @ 1..)) if !idle => {
            Some(format!("It is at least {}{age} behind.", size(backlog)))
        }
        _ => None,
    };
    let dry = (idle && signs.stream.dry >= 1.0)
        .then(|| format!("Nothing has arrived for at least {}.", duration(signs.stream.dry)));
    let is_prefetch = |cause: &Cause| matches!(cause, Cause::PrefetchWaste | Cause::DoubleFetch);
    let is_work = diagnosis.cause.stage() == Stage::Replay
        && matches!(signs.replay.limit, Some(Limit::Disk | Limit::Cpu));
    let prefetch = match figures.verdict {
        _ if diagnosis.also.iter().chain([&diagnosis.cause]).any(is_prefetch) => None,
        _ if idle && !signs.stream.works => Some("Replay is idle; prefetch is not involved."),
        _ if diagnosis.cause == Cause::Unknown => None,
        Verdict::Harmful => Some("Prefetch is wasteful too, but is not the cause."),
        Verdict::Inconclusive if is_work => Some("Prefetch could not be judged."),
        Verdict::Helpful => Some("Prefetch helps."),
        Verdict::Off => Some("Prefetch is off."),
        _ => Some("Prefetch is not the cause."),
    };
    let held = explanation.holds_walreceiver.then_some(HELD_RECEIVER);
    [behind, dry]
        .into_iter()
        .flatten()
        .chain([held, prefetch].into_iter().flatten().map(str::to_owned))
        .collect()
}

pub fn progress(progress: &Progress) -> String {
    let goal = match progress.goal {
        Goal::EndOfWal => "the end of the WAL",
        Goal::Consistency => "a consistent state",
        Goal::RecoveryTarget => "its target",
    };
    let size = |amount: u64| bytes(amount as f64);
    let mut text = match (progress.done_bytes, progress.total_bytes) {
        (Some(0), None) => format!("Recovery has all the way to {goal} still to go."),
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
