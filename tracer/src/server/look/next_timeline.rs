//! Finds a timeline that replay could go on with.

use evidence::{TimelineFork, WalPage};

use crate::archive::Lineage;
use crate::server::root::Root;
use crate::server::segments::later_timelines;

/// The newest one with a history file that leaves replay's timeline at replay's position, or after it.
pub(super) fn after(root: &Root, replayed: WalPage) -> Option<TimelineFork> {
    let forks = later_timelines(root, replayed.timeline).filter_map(|timeline| {
        let history =
            Lineage::read(timeline, root.file(format!("pg_wal/{timeline:08X}.history")).ok()?).ok()?;
        Some(TimelineFork { timeline, at: history.leaves(replayed.timeline) })
    });
    forks.filter(|fork| fork.at >= Some(replayed.lsn)).last()
}
