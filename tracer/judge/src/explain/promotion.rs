//! Says how long a promotion that has been asked for keeps writes down.

use evidence::units::{duration, percent};

use crate::findings::{Figures, Findings, Goal, Replay};
use crate::words::outflow::size;

/// `None` unless one is under way.
pub(crate) fn title(replay: &Replay) -> Option<String> {
    let until =
        replay.backlog_bytes.filter(|it| *it > 0).map(|it| format!("until {} of WAL is replayed", size(it)));
    let how =
        if replay.other_readers_share.is_some() || replay.unbounded.is_some() { "at least" } else { "about" };
    let time = replay.promotion_seconds.map_or(String::new(), |it| format!(" for {how} {},", duration(it)));
    let until = until.unwrap_or("until replay ends".to_owned());
    replay.promoting.then(|| format!("A promotion is under way: writes are down{time} {until}"))
}

/// Why a promotion may not end with a primary that has all of the WAL.
pub(crate) fn bar(figures: &Figures) -> Option<&'static str> {
    figures.progress.as_ref().filter(|it| it.bars_promotion).map(|it| match it.goal {
        Goal::RecoveryTarget => {
            "a recovery target is set: a promotion drops the WAL after it, or shuts the server down if the WAL ends first"
        }
        _ => "the server is not consistent yet, and a promotion shuts it down if the WAL ends before it is",
    })
}

/// Why there is a forecast that cannot be relied on.
pub(crate) fn doubt(replay: &Replay) -> Option<String> {
    let unread = replay.read_ahead_share.filter(|it| *it < 0.9);
    let unread = unread.map(|it| format!("only {} of the WAL that waits has been read so far", percent(it)));
    let crowded = replay.other_readers_share.map(|it| {
        format!(
            "other reads take {} of the disk's limit, and replay has not shown what it gets beside them",
            percent(it)
        )
    });
    let unbounded =
        replay.unbounded.map(|it| format!("the server takes no writes until {it}, which may take any time"));
    unread.or(crowded).or(unbounded).filter(|_| replay.promotion_seconds.is_some())
}

/// The same as a sentence.
pub fn caveat(replay: &Replay) -> Option<String> {
    doubt(replay).map(|why| format!("The forecast may be far off, because {why}."))
}

/// What follows that title.
pub(super) fn situation(findings: &Findings) -> Vec<String> {
    let figures = &findings.summary.figures;
    let time = match (figures.replay.promotion_seconds, bar(figures)) {
        (Some(_), _) => "That time is a forecast.".to_owned(),
        (None, Some(why)) => format!("There is no forecast, because {why}."),
        (None, None) => "How long that takes cannot be forecast yet.".to_owned(),
    };
    let cause = findings.diagnosis.is_lagging().then(|| super::diagnosis::title(&findings.diagnosis) + ".");
    let shorter =
        "Only quicker replay shortens it. A restart replays the same WAL again, and forgets the promotion.";
    [Some(time), caveat(&figures.replay), cause, Some(shorter.to_owned())].into_iter().flatten().collect()
}
