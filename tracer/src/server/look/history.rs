//! Tells from the timelines' history files whether replay has gone past a fork.

use super::super::root::Root;
use super::super::segments::later_timelines;
use crate::model::{Lsn, TimelineFork, WalPage};

/// The newest timeline that the server knows of, if replay cannot change to it.
pub fn fork(root: &Root, replayed: WalPage) -> Option<TimelineFork> {
    let timeline = later_timelines(root, replayed.timeline).last()?;
    let history =
        root.text(format!("pg_wal/{timeline:08X}.history")).ok().filter(|it| !it.trim().is_empty())?;
    let at = switch_point(&history, replayed.timeline);
    (at < Some(replayed.lsn)).then_some(TimelineFork { timeline, at })
}

/// Where a history leaves a timeline. Each line has a timeline, that position, and a reason.
pub fn switch_point(history: &str, timeline: u32) -> Option<Lsn> {
    history.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()?.parse() == Ok(timeline)).then(|| Lsn::parse(words.next()?))?
    })
}
