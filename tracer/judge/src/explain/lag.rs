//! Says how far behind a standby is, and for how long. Only a word from the primary gives an all-clear.

use evidence::units::{bytes, counted, duration, least_bytes, least_duration};

use crate::findings::{Figures, Replay, Trend, Upstream};

fn size(value: u64) -> String {
    bytes(value as f64)
}

/// What replay has done once it has run out of WAL.
pub(super) fn drained(upstream: Upstream) -> &'static str {
    if upstream.is_level() { "caught up" } else { "cleared its backlog" }
}

/// How long no new walreceiver would start, as the end of a sentence. `None` if replay is not in its way.
pub(crate) fn outage(replay: &Replay) -> Option<String> {
    let runs = replay.restore_commands_ahead.unwrap_or(0);
    let until = match replay.trend {
        Some(Trend::Stalled) => "until replay moves again and clears the backlog",
        _ => "until all the WAL at hand is replayed",
    };
    let restores = counted(runs, "run") + " of restore_command";
    Some(match (replay.drain_seconds, replay.restore_command_seconds) {
        (Some(..1.0), _) if replay.is_drained() => return None,
        (Some(..1.0), each) if runs == 0 || each.is_some() => return None,
        (Some(seconds), _) if replay.restore_commands_ahead.is_none() => {
            format!("for about {}, or longer if the standby has a restore_command", duration(seconds))
        }
        (Some(seconds), _) if runs == 0 => format!("for about {}", duration(seconds)),
        (Some(seconds), Some(each)) => {
            format!("for about {}, with {restores} at {} each", duration(seconds), duration(each))
        }
        (Some(seconds), None) => format!(
            "for at least {}. That is a lower bound: it leaves out {restores}, which has not been timed",
            least_duration(seconds)
        ),
        (None, _) if runs == 0 => until.to_owned(),
        (None, _) => format!("{until}, which takes {restores}"),
    })
}

/// The backlog, and what is known of the primary. `why` says why there is no backlog or no forecast.
pub fn lag(figures: &Figures, why: &str) -> String {
    let replay = &figures.replay;
    let rate = |rate: Option<u64>| rate.map_or("-".to_owned(), size) + "/s";
    let rates = format!(
        "replay {}, arriving {}",
        rate(replay.recent_bytes_per_second),
        rate(replay.recent_arrival_bytes_per_second)
    );
    let average = replay
        .bytes_per_second
        .filter(|rate| *rate > 0)
        .map(|rate| format!("Replay averaged {}/s.", size(rate)));
    let drained = replay.is_drained();
    let here = match (replay.backlog_bytes.map(size), replay.trend) {
        (None, _) => why.to_owned(),
        _ if drained && figures.lag.upstream.is_level() => "Caught up.".to_owned(),
        _ if drained => "All the WAL that is here has been replayed.".to_owned(),
        // A recovery with an end has a better estimate of its own.
        (Some(backlog), Some(Trend::Shrinking))
            if figures.progress.as_ref().is_some_and(|it| it.seconds_left.is_some()) =>
        {
            format!("{backlog} to replay, shrinking ({rates}).")
        }
        (Some(backlog), Some(Trend::Shrinking)) => {
            let left = replay.catch_up_seconds.map_or("-".to_owned(), duration);
            format!("{backlog} to replay, shrinking ({rates}): about {left} to clear it.")
        }
        (Some(backlog), Some(Trend::Growing)) => format!("{backlog} to replay, growing ({rates})."),
        (Some(backlog), Some(Trend::Stalled)) if replay.recent_arrival_bytes_per_second > Some(0) => {
            format!("{backlog} to replay, growing by {}. {why}", rate(replay.recent_arrival_bytes_per_second))
        }
        (Some(backlog), _) => format!("{backlog} to replay. {why}"),
    };
    let beyond = match figures.lag.upstream {
        Upstream::Ahead(more) => Some(format!(
            "The primary has at least {} more, which has not arrived.",
            least_bytes(more as f64)
        )),
        _ if let Some(more) =
            figures.lag.unreceived_bytes.filter(|_| figures.lag.last_heard_seconds.is_none()) =>
        {
            Some(format!("By SQL, the primary has {} more.", size(more)))
        }
        Upstream::Quiet(seconds) if drained => Some(format!(
            "That is by the primary's last message, {} ago. An idle primary and a dead link look alike.",
            duration(seconds)
        )),
        Upstream::Silent(seconds) => Some(format!(
            "The primary's last message came {} ago, so the link may be dead.",
            duration(seconds)
        )),
        Upstream::CutOff | Upstream::Doubted | Upstream::NoPrimary | Upstream::Unknown if drained => {
            Some("How far the primary is ahead is not known.".to_owned())
        }
        _ => None,
    };
    let average = average.filter(|_| drained || replay.backlog_bytes.is_none());
    Vec::from_iter([Some(here), beyond, average].into_iter().flatten()).join(" ")
}
