//! The server was shut down during the trace, or was not running when the trace began. With `-D`, the trace waits for
//! it, and says what `pg_control` shows.
//!
//! What to do: Start it, if it should run. If it does not stay up, the trace then quotes its error.

use evidence::Ending;

use super::rule::{Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};
use crate::words::{process, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "The server is down",
    particular: |signs| {
        (!signs.down).then(|| {
            if has_crashed(signs) { "The primary has crashed" } else { "The server was shut down" }.to_owned()
        })
    },
    phrase: "a server that was down",
    fit,
    evidence,
    remedy: Remedy::Always(
        "The server's log says why it stopped. If it should run, start it while this trace waits with -D: the \
        trace then hears any error.",
    ),
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    Fit::whole(Place::Exit).only_if(was_shut_down(signs) || has_crashed(signs) || signs.down)
}

fn was_shut_down(signs: &Signs) -> bool {
    signs.exit.as_ref().is_some_and(|exit| exit.ending == Some(Ending::ShutDown))
}

fn has_crashed(signs: &Signs) -> bool {
    signs.exit.as_ref().is_some_and(|exit| exit.of_primary && exit.ending == Some(Ending::Failed))
}

fn evidence(signs: &Signs) -> Vec<String> {
    let state = match () {
        () if has_crashed(signs) => "One of its processes died during the trace, and took the others along.",
        () if was_shut_down(signs) => "It was shut down during the trace.",
        () => "No server runs in this data directory.",
    };
    sentences([Some(state.to_owned()), process::control(signs)])
}
