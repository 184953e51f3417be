//! Replay uses a whole core, or it or the walreceiver waits for one. The evidence names the relation with most of the
//! WAL, and any other process that takes the CPU.
//!
//! What to do: If it waits for a CPU, free one. Otherwise write less WAL for the named relation: replay is one
//! process.

use evidence::{Role, Server};

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::{MOST, Signs};
use crate::vocabulary::{Limit, Place, Stage};
use crate::words::{process, replay};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "Replay is limited by CPU",
    particular: |signs| {
        (signs.short_of_cpu() == Role::Walreceiver).then(|| "The walreceiver waits for a CPU".to_owned())
    },
    phrase: "a lack of CPU",
    fit,
    evidence: replay::cpu,
    remedy: Remedy::Depends(remedy),
    culprit: |signs| Culprit {
        pid: signs.cpu_taker(signs.short_of_cpu()).map(|it| it.pid),
        ..Culprit::busiest(signs)
    },
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    if signs.receiver_lacks_cpu() && !signs.replay.behind {
        return Some(Fit::part(Place::Supply, 0.7).at(Stage::Receive));
    }
    Fit::part(Place::Replay, 0.5).only_if(signs.work() == Some(Limit::Cpu))
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    let (shares, role) = (signs.replay.shares, signs.short_of_cpu());
    if role == Role::Walreceiver || shares.queued > shares.running {
        let load =
            signs.cpu_taker(role).map_or("other load".to_owned(), |taker| format!("process {}", taker.pid));
        return Advised::text(format!(
            "{} waits for a CPU. Move {load} off its CPUs, or give the server more of them.",
            process::name(role)
        ));
    }
    let busiest = signs
        .replay
        .busiest
        .as_ref()
        .filter(|it| it.share >= MOST)
        .map_or(String::new(), |it| format!(" for {}", it.name));
    Advised::text(format!(
        "Replay is one process, and it cannot use more than one core. Write less WAL on the primary{busiest}, or use a faster core."
    ))
}
