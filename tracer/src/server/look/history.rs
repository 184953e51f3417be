//! Tells from the timelines' history files where later timelines leave that of replay.

use evidence::{TimelineFork, WalPage};
use pg::timeline::Lineage;

use crate::server::root::Root;
use crate::server::segments::later_timelines;

/// The newest timeline that the server knows of, if replay cannot change to it.
pub(super) fn fork(root: &Root, replayed: WalPage) -> Option<TimelineFork> {
    let newest = later_timelines(root, replayed.timeline).last()?;
    read(root, newest, replayed).filter(|fork| fork.at < Some(replayed.lsn))
}

/// The newest timeline that goes on from where replay is, or from further on.
pub(super) fn next_timeline(root: &Root, replayed: WalPage) -> Option<TimelineFork> {
    let forks =
        later_timelines(root, replayed.timeline).filter_map(|timeline| read(root, timeline, replayed));
    forks.filter(|fork| fork.at >= Some(replayed.lsn)).last()
}

fn read(root: &Root, timeline: u32, replayed: WalPage) -> Option<TimelineFork> {
    let history =
        Lineage::parse(timeline, &root.text(format!("pg_wal/{timeline:08X}.history")).ok()?).ok()?;
    Some(TimelineFork { timeline, at: history.leaves(replayed.timeline) })
}
