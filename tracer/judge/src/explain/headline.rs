//! Writes the first line of a report.

use evidence::Ending;
use evidence::units::{duration, least_bytes, percent, share};

use super::unprobed::{BY_PREDICTION, is_predicted};
use super::{diagnosis, lag};
use crate::findings::{Cause, Finding, Findings, Harm, Limit, Place, Upstream, Verdict};

pub fn headline(findings: &Findings) -> String {
    let (found, figures) = (&findings.diagnosis, &findings.summary.figures);
    if let Some(promotion) = super::promotion::title(&figures.replay) {
        return promotion;
    }
    let is_quiet =
        matches!(figures.verdict, Verdict::Idle | Verdict::Off) || findings.finding == Finding::Unprobed;
    let is_all = match found.cause {
        Cause::ReplayFails => true,
        _ if findings.server.primary => true,
        Cause::NoWrites => is_quiet && figures.limited_by == Limit::Nothing,
        Cause::PrefetchWaste => false,
        _ if found.place == Some(Place::Exit) || !found.ongoing => figures.verdict != Verdict::Harmful,
        _ => found.is_lagging(),
    };
    let (headline, tells_exit) = match outcome_of_change(findings) {
        Some(outcome) => (outcome, false),
        None if is_all => (diagnosis::title(found), found.place == Some(Place::Exit)),
        None => (with_prefetch(findings), false),
    };
    headline
        + match found.exit.filter(|_| !tells_exit) {
            Some(Ending::Promoted) => "; then recovery ended, and the server is now a primary",
            Some(Ending::ShutDown) => "; then the server was shut down",
            _ => "",
        }
}

/// Marks a sentence on prefetch that rests on the model.
fn judged(findings: &Findings, sentence: String) -> String {
    sentence + if is_predicted(&findings.summary.figures) { BY_PREDICTION } else { "" }
}

/// What replay does, and what part prefetch has in that.
fn with_prefetch(findings: &Findings) -> String {
    let (limit, summary) = (findings.summary.figures.limited_by, &findings.summary);
    let Some(replay) = replay(findings) else {
        let sentence = match (findings.finding, summary.figures.verdict) {
            (Finding::Harm(harm), _) => format!("Prefetch {}", waste(harm)),
            (Finding::TooShort, _) => return "The trace was too short to judge".to_owned(),
            (_, Verdict::Inconclusive) => without_verdict(findings),
            (_, Verdict::Off) => "Prefetch is off".to_owned(),
            (_, Verdict::Idle) => "Prefetch had nothing to fetch".to_owned(),
            _ => "Prefetch does no harm".to_owned(),
        };
        return judged(findings, sentence);
    };
    let (upstream, at_rest) =
        (summary.figures.lag.upstream, findings.ending.limit.is_none_or(|now| now == Limit::Nothing));
    let (free, level) = (at_rest && limit == Limit::Nothing, upstream.is_level());
    let sentence = match (findings.finding, summary.figures.verdict) {
        (Finding::Harm(harm), _) => match summary.hurts_now {
            Some(true) if findings.ending.limit.is_some_and(|now| harm.adds_to(now)) => {
                "Prefetch is slowing replay".to_owned()
            }
            Some(true) if findings.ending.limit == Some(Limit::Nothing) => {
                "Prefetch has filled the disk's queue with needless reads".to_owned()
            }
            Some(false) if at_rest && (level || findings.ending.limit.is_none()) => {
                match harm.adds_to(findings.grounds.limit) {
                    true => "Prefetch slowed replay, but does not hurt now".to_owned(),
                    false => format!("Prefetch {}, but does not hurt now", waste(harm)),
                }
            }
            Some(false) => format!("{replay}; prefetch is wasteful, but does not hurt now"),
            _ => format!("{replay}, and prefetch {}", waste(harm)),
        },
        (Finding::EarlierReads, _) if free && level && findings.ending.earlier_reads => {
            "The disk is busy with earlier reads; prefetch could not be judged".to_owned()
        }
        (Finding::Unprobed, _) if free && level => return replay,
        (_, Verdict::Inconclusive) => format!("{replay}; prefetch could not be judged"),
        (_, Verdict::Off) => format!("{replay}; prefetch is off"),
        (_, Verdict::Helpful) => format!("{replay}, and prefetch helps"),
        (_, Verdict::Idle) if free => format!("{replay}; prefetch had nothing to fetch"),
        _ if free && level => format!("{replay}, and prefetch does no harm"),
        _ if free || at_rest && upstream.starves() => format!("{replay}; prefetch is not the cause"),
        _ => format!("{replay}, not by prefetch"),
    };
    judged(findings, sentence)
}

/// What came of the last change of a setting, if anything.
fn outcome_of_change(findings: &Findings) -> Option<String> {
    let [.., before, after] = &findings.summary.phases[..] else { return None };
    // What is wrong now comes first.
    let held = findings.ending.limit.is_some_and(|limit| Limit::HOLDS.contains(&limit));
    let found = &findings.diagnosis;
    if held
        || found.ongoing
            && found.is_lagging()
            && !(found.place == Some(Place::Replay)
                && matches!(findings.ending.limit, Some(Limit::Disk | Limit::Cpu)))
        || after.figures.verdict == Verdict::Harmful
        || matches!(after.figures.lag.upstream, Upstream::Ahead(_))
    {
        return None;
    }
    let settings = before.settings.reloadable().into_iter().zip(after.settings.reloadable());
    let changed = settings
        .filter(|(old, new)| old != new)
        .filter_map(|(_, (name, value))| Some(format!("{name}={}", value?)));
    let change = Vec::from_iter(changed).join(" and ");
    if let Some(took) = findings.ending.cleared_in_seconds.map(duration) {
        return Some(match after.figures.lag.upstream {
            upstream if upstream.is_level() => format!("Caught up {took} after {change}"),
            upstream => format!("Replay {} {took} after {change}", lag::drained(upstream)),
        });
    }
    (before.figures.verdict == Verdict::Harmful && after.figures.verdict.clears())
        .then(|| judged(findings, format!("Prefetch was harmful until {change}")))
}

/// What replay does, in the tense that fits the end of the trace. `None` if that is not known.
fn replay(findings: &Findings) -> Option<String> {
    let figures = &findings.summary.figures;
    let named = |limit: &Limit| !matches!(limit, Limit::Nothing | Limit::Unknown);
    let starved = figures.lag.upstream.starves();
    Some(match (findings.ending.limit, figures.limited_by) {
        (Some(now), whole) if named(&now) && now != whole => {
            format!("Replay is now limited by {}", now.words().phrase)
        }
        (Some(now), _) if named(&now) => format!("Replay is limited by {}", now.words().phrase),
        (Some(Limit::Nothing), whole) if starved || whole == Limit::Nothing => {
            out_of_wal(figures.lag.upstream, findings.diagnosis.doubt.is_none())
        }
        (_, whole) if named(&whole) => format!("Replay was limited by {}", whole.words().phrase),
        (None, Limit::Nothing) => "Replay waited for WAL until the startup process exited".to_owned(),
        _ => return None,
    })
}

fn out_of_wal(upstream: Upstream, is_proved: bool) -> String {
    match upstream {
        Upstream::Level if is_proved => "Replay keeps up".to_owned(),
        Upstream::Level | Upstream::Quiet(_) => "Replay has applied all that the primary has sent".to_owned(),
        Upstream::Silent(seconds) => format!("The primary has sent nothing for {}", duration(seconds)),
        Upstream::Ahead(more) => {
            format!("At least {} of the primary's WAL has not arrived", least_bytes(more as f64))
        }
        Upstream::CutOff => "Replay waits for WAL, and the walreceiver is not streaming".to_owned(),
        Upstream::NoPrimary | Upstream::Doubted | Upstream::Unknown => {
            "Replay waits for WAL, and may be behind".to_owned()
        }
        Upstream::Local => "Replay waits for WAL".to_owned(),
    }
}

fn waste(harm: Harm) -> &'static str {
    if harm.on_disk() { "makes needless disk reads" } else { "burns CPU" }
}

fn without_verdict(findings: &Findings) -> String {
    let calls = findings.summary.figures.calls.fadvise;
    match share(calls.redundant() + findings.summary.unknown_but_redundant, calls.total) {
        Some(share) if share >= 0.5 => {
            format!(
                "At least {} of the prefetch calls were redundant",
                percent((share * 100.0).floor() / 100.0)
            )
        }
        _ => "Prefetch could not be judged".to_owned(),
    }
}
