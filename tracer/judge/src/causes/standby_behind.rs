//! A standby of this primary has lacked WAL for two seconds, and no commit waits for it. The evidence names the step that
//! is late. A logical consumer and `pg_receivewal` confirm only now and then, so for them only unsent WAL counts.
//!
//! What to do: Run fadvise-trace on that standby's host.

use evidence::Server;

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::signs::outflow::{Outflow, Standby};
use crate::vocabulary::{Place, Stage};
use crate::words::outflow;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Send,
    title: "A standby is behind, and no commit waits for it",
    particular: |signs| {
        worst(signs).map(|it| {
            format!(
                "The standby {} {}{}",
                it.name,
                outflow::how_far(it),
                if it.stopped { "" } else { ", and no commit waits for it" }
            )
        })
    },
    phrase: "a standby that was behind",
    fit: |signs| worst(signs).map(|_| Fit::whole(Place::Standbys)),
    evidence: |signs| {
        outflow::of(signs, |it| it.laggards().into_iter().take(3).flat_map(outflow::late).collect())
    },
    remedy: Remedy::Depends(remedy),
    culprit: |signs| Culprit::standby(worst(signs)),
    ..Rule::BASE
};

fn worst(signs: &Signs) -> Option<&Standby> {
    signs.outflow.as_ref().map(Outflow::laggards)?.first().copied()
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    let it = worst(signs);
    Advised::wake(it.filter(|it| it.stopped).map(|it| it.pid))
        .unwrap_or_else(|| Advised::text(it.map(outflow::next).unwrap_or_default()))
}
