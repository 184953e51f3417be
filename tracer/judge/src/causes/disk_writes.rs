//! Replay is limited by the disk, mostly in writes, syncs and the removal of files. The evidence names any other
//! process that takes much of that disk.
//!
//! What to do: Raise the limit on writes, or move other load off the disk.

use evidence::Role;

use super::rule::{Culprit, Fit, Remedy, Rule};
use crate::signs::{NOTABLE, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::{process, replay, sentences, stream};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "Replay waits for disk writes",
    phrase: "disk writes",
    fit,
    evidence,
    remedy: Remedy::Always(
        "Replay waits for the disk. Raise its limit on writes, or move other load off it. With more \
        shared_buffers, replay writes fewer blocks itself.",
    ),
    culprit: |signs| Culprit {
        pid: signs.disk_taker(Role::Startup).map(|it| it.pid),
        ..Culprit::busiest(signs)
    },
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let stores = signs.disk_is_to_blame() && signs.replay.shares.storing() >= NOTABLE;
    Fit::part(Place::Replay, 0.5).only_if(stores || signs.is_write_bound())
}

fn evidence(signs: &Signs) -> Vec<String> {
    [
        replay::time(signs),
        sentences([
            stream::write_limits(signs),
            process::disk_takers(signs, Role::Startup),
            replay::busiest(signs),
        ]),
    ]
    .concat()
}
