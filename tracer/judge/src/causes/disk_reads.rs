//! Replay is limited by the disk, mostly in reads, or the disk is at its limit for reads. The evidence names any
//! other process that takes much of that disk.
//!
//! What to do: Raise the limit, move other load off the disk, or add memory.

use evidence::{Role, Server};

use super::Cause;
use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::{NOTABLE, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::{process, replay, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "Replay waits for disk reads",
    phrase: "disk reads",
    fit,
    refines: &[Cause::DiskWrites],
    evidence,
    remedy: Remedy::Depends(remedy),
    culprit: |signs| Culprit {
        pid: signs.disk_taker(Role::Startup).map(|it| it.pid),
        ..Culprit::busiest(signs)
    },
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let (replay, shares) = (&signs.replay, signs.replay.shares);
    // A write of part of a block, or one to a block that is being read, waits behind the reads.
    let capped = replay.reads_capped
        && replay.reads_per_second + replay.read_bytes_per_second > 0.0
        && shares.syncing < NOTABLE;
    let mostly = capped || shares.reading >= shares.storing().max(NOTABLE);
    Fit::part(Place::Replay, 0.5).only_if(signs.disk_is_to_blame() && mostly && !signs.is_write_bound())
}

fn evidence(signs: &Signs) -> Vec<String> {
    [
        replay::time(signs),
        sentences([
            replay::read_rate(signs),
            process::disk_takers(signs, Role::Startup),
            replay::busiest(signs),
        ]),
    ]
    .concat()
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    Advised::text(match signs.disk_taker(Role::Startup) {
    Some(taker) => format!("Replay waits for the disk, and process {} takes much of it. Slow that down, run it elsewhere, or raise the disk's limit.", taker.pid),
    None if signs.replay.prefetch_could_help => {
        "Replay waits for the disk, one block at a time. Unless the disk is at its limit, prefetch can overlap \
         those reads: try it, and trace again. Otherwise raise the limit, or give the standby more memory."
            .to_owned()
    }
    None => "Replay waits for the disk. Raise its limit, move other load off it, or give the standby more memory.".to_owned(),
})
}
