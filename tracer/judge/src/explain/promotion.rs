//! Says how long a promotion that has been asked for keeps writes down.

use evidence::units::{duration, percent};

use crate::findings::{Findings, Replay};
use crate::words::outflow::size;

/// `None` unless one is under way.
pub(crate) fn title(replay: &Replay) -> Option<String> {
    let until =
        replay.backlog_bytes.filter(|it| *it > 0).map(|it| format!("until {} of WAL is replayed", size(it)));
    let time =
        replay.promotion_seconds.map_or(String::new(), |it| format!(" for about {},", duration(it.ceil())));
    let until = until.unwrap_or("until replay ends".to_owned());
    replay.promoting.then(|| format!("A promotion is under way: writes are down{time} {until}"))
}

/// `None` unless much of the forecast rests on WAL that has not been read.
pub fn caveat(replay: &Replay) -> Option<String> {
    let read = percent(replay.partly_read()?);
    Some(format!(
        "The forecast has read only {read} of the WAL that waits, and takes the rest to be like it."
    ))
}

/// What follows that title.
pub(super) fn situation(findings: &Findings) -> Vec<String> {
    let time = match findings.summary.figures.replay.promotion_seconds {
        Some(_) => "That time is a forecast.",
        None => "How long that takes cannot be forecast yet.",
    };
    let cause = findings.diagnosis.is_lagging().then(|| super::diagnosis::title(&findings.diagnosis) + ".");
    let shorter =
        "Only quicker replay shortens it. A restart replays the same WAL again, and forgets the promotion.";
    [Some(time.to_owned()), caveat(&findings.summary.figures.replay), cause, Some(shorter.to_owned())]
        .into_iter()
        .flatten()
        .collect()
}
