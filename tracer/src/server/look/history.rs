//! Tells from the timelines' history files whether replay has gone past a fork.

use evidence::{TimelineFork, WalPage};

use crate::archive::Lineage;
use crate::server::root::Root;
use crate::server::segments::later_timelines;

/// The newest timeline that the server knows of, if replay cannot change to it.
pub(super) fn fork(root: &Root, replayed: WalPage) -> Option<TimelineFork> {
    let timeline = later_timelines(root, replayed.timeline).last()?;
    let history = Lineage::read(timeline, root.file(format!("pg_wal/{timeline:08X}.history")).ok()?).ok()?;
    let at = history.leaves(replayed.timeline);
    (at < Some(replayed.lsn)).then_some(TimelineFork { timeline, at })
}
