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
    particular: |signs| (!signs.down).then(|| "The server was shut down".to_owned()),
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
    let was_shut_down = signs.exit.as_ref().is_some_and(|exit| exit.ending == Some(Ending::ShutDown));
    Fit::whole(Place::Exit).only_if(was_shut_down || signs.down)
}

fn evidence(signs: &Signs) -> Vec<String> {
    let was_shut_down = signs.exit.as_ref().is_some_and(|exit| exit.ending == Some(Ending::ShutDown));
    let state = if was_shut_down {
        "It was shut down during the trace."
    } else {
        "No server runs in this data directory."
    };
    sentences([Some(state.to_owned()), process::control(signs)])
}
