//! The server was promoted, or its recovery came to its end. This is no trouble, and `--fail-on lagging` does not
//! match it.
//!
//! What to do: Nothing, if that was meant.

use evidence::Ending;

use super::rule::{Fit, Rule};
use crate::vocabulary::{Place, Stage};
use crate::words::{process, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Finish,
    title: "Recovery has ended, and the server is now a primary",
    phrase: "the end of recovery",
    fit: |signs| {
        Fit::whole(Place::Exit)
            .only_if(signs.exit.as_ref().is_some_and(|exit| exit.ending == Some(Ending::Promoted)))
    },
    evidence: |signs| sentences([process::control(signs)]),
    ..Rule::BASE
};
