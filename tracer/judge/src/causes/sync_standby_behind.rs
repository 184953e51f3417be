//! A commit has waited for a second on a standby that is connected. The evidence names the step that is late: sending,
//! the link and the write, the flush, or replay. WAL is sent in order, so the job that is queued ahead is named too.
//!
//! What to do: Run fadvise-trace on that standby's host, and slow the job down. Emptying `synchronous_standby_names` frees
//! the commits, but a failover can then lose them.

use evidence::Server;

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::signs::outflow::Standby;
use crate::vocabulary::{Place, Stage};
use crate::words::outflow;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Commit,
    title: "Commits hang: a synchronous standby is behind",
    particular: |signs| {
        awaited(signs)
            .map(|it| format!("Commits hang: the synchronous standby {} {}", it.name, outflow::how_far(it)))
    },
    phrase: "a synchronous standby that was behind",
    fit: |signs| awaited(signs).map(|_| Fit::whole(Place::Commits)),
    evidence: |signs| awaited(signs).map(outflow::late).unwrap_or_default(),
    remedy: Remedy::Depends(remedy),
    culprit,
    ..Rule::BASE
};

fn awaited(signs: &Signs) -> Option<&Standby> {
    signs.outflow.as_ref().filter(|it| it.commits_hang())?.awaited()
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    let it = awaited(signs);
    Advised::wake(it.filter(|it| it.stopped).map(|it| it.pid)).unwrap_or_else(|| {
        Advised::text(format!("{} {}", it.map(outflow::next).unwrap_or_default(), outflow::NO_QUORUM))
    })
}

fn culprit(signs: &Signs) -> Culprit {
    let job = signs.outflow.as_ref().and_then(|it| it.commits.as_ref()?.job.as_ref());
    Culprit { relation: job.map(|it| it.relation.clone()), ..Culprit::standby(awaited(signs)) }
}
