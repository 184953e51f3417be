//! Before it drops a database or a tablespace, replay waits for every process to acknowledge a barrier. One does not.
//!
//! What to do: See what the named process is stuck in. **`kill -9` restarts the whole server.**

use evidence::Server;

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::{NOTABLE, Signs};
use crate::vocabulary::{Limit, Place, Stage};
use crate::words::{process, replay, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "Replay waits for a process that does not respond",
    phrase: "a process that did not respond",
    fit,
    evidence,
    remedy: Remedy::Depends(remedy),
    culprit: Culprit::awaited,
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let share = signs.replay.shares.barrier;
    Fit::part(Place::Replay, share.max(0.9)).only_if(signs.work() == Some(Limit::Unknown) && share >= NOTABLE)
}

fn evidence(signs: &Signs) -> Vec<String> {
    let why = "Every process has to close its files before a database or a tablespace is dropped.";
    sentences([replay::waited(signs), process::awaited(signs), Some(why.to_owned())])
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    let stopped = signs.replay.processes.iter().filter(|it| it.process.state == 'T');
    Advised::wake(stopped.map(|it| it.process.pid)).unwrap_or_else(|| {
    Advised::text(
        "Find out what that process is stuck in. The server's log names it every 5 seconds. Do not use kill -9: \
         that restarts the whole server.",
    )
})
}
