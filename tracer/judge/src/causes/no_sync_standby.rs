//! Fewer of the standbys in `synchronous_standby_names` stream than a commit needs. One that is still catching up does not
//! count. The evidence has the names that are wanted, beside those that are connected.
//!
//! What to do: Get a wanted standby to stream: run fadvise-trace on its host. If it is connected under another name,
//! correct its `application_name`. Emptying `synchronous_standby_names` frees the commits, but a failover can then lose them.

use evidence::SenderState;

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::signs::outflow::{Outflow, Standby, SyncState};
use crate::vocabulary::{Place, Stage};
use crate::words::{outflow, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Commit,
    title: "Commits hang: too few synchronous standbys stream",
    particular: |signs| signs.outflow.as_ref().map(title),
    phrase: "the lack of a synchronous standby",
    fit,
    evidence: |signs| outflow::of(signs, evidence),
    remedy: Remedy::Depends(|signs, _| Advised::text(outflow::of(signs, |it| remedy(it, true)).join(" "))),
    prevention: Some(
        "Name one standby more in synchronous_standby_names than a commit needs, so that any one can be away. \
         For example, 'ANY 1 (a, b)' needs one of two.",
    ),
    is_prevented: |signs| {
        signs.outflow.iter().flat_map(|it| &it.quorum).any(|it| it.names.len() > it.needed as usize)
    },
    culprit,
    managed: Remedy::Depends(|signs, _| Advised::text(outflow::of(signs, |it| remedy(it, false)).join(" "))),
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let outflow = signs.outflow.as_ref()?;
    let would_wait = outflow.quorum.as_ref()?.step.is_some();
    Fit::whole(Place::Commits).only_if(outflow.lacks_standbys() && (would_wait || is_waiting(outflow)))
}

fn is_waiting(outflow: &Outflow) -> bool {
    outflow.commits.as_ref().is_some_and(|it| it.waiting > 0)
}

/// One that is wanted and streams, and does not count because it has never confirmed a flush.
fn unflushed(outflow: &Outflow) -> Option<&Standby> {
    let is_wanted = |it: &Standby| {
        outflow
            .quorum
            .iter()
            .flat_map(|it| &it.names)
            .any(|name| name == "*" || name.eq_ignore_ascii_case(&it.name))
    };
    outflow
        .standbys()
        .iter()
        .find(|it| it.state == SenderState::Streaming && it.flush_lsn.is_none() && is_wanted(it))
}

fn title(outflow: &Outflow) -> String {
    let lead = if is_waiting(outflow) { "Commits hang" } else { "The next commit will hang" };
    match outflow.absent()[..] {
        [_] if let Some(it) = unflushed(outflow) => {
            format!("{lead}: the synchronous standby {} confirms no flush", it.name)
        }
        [name] => format!("{lead}: the synchronous standby {name} does not stream"),
        _ => format!("{lead}: too few synchronous standbys stream"),
    }
}

fn evidence(outflow: &Outflow) -> Vec<String> {
    let wanted = outflow.quorum.as_ref().map(|it| {
        format!(
            "synchronous_standby_names needs {} of {}, and has {}.",
            it.needed,
            it.names.join(", "),
            outflow.deciders().count()
        )
    });
    let catching_up = outflow
        .standbys()
        .iter()
        .find(|it| it.state == SenderState::Catchup && it.sync_state != SyncState::Async);
    let catching_up =
        catching_up.map(|it| format!("{} counts only once it has been sent all the WAL.", it.name));
    let unflushed =
        unflushed(outflow).map(|it| format!("{} counts only once it has confirmed a flush.", it.name));
    sentences([wanted, Some(outflow::connected(outflow)), catching_up, unflushed])
}

/// A manager names its standbys itself, so they are not named `by_hand`.
fn remedy(outflow: &Outflow, by_hand: bool) -> Vec<String> {
    let absent = outflow.absent();
    let coming = outflow
        .standbys()
        .iter()
        .find(|it| it.state == SenderState::Catchup && it.sync_state != SyncState::Async);
    let first = match coming {
        Some(it) => format!("Let {} catch up. {}", it.name, outflow::next(it)),
        None if let Some(it) = unflushed(outflow) => format!(
            "Get {} to confirm what it flushes. If it is pg_receivewal, start it with --synchronous.",
            it.name
        ),
        None if absent.is_empty() => {
            "Get another standby to stream: run fadvise-trace on its host.".to_owned()
        }
        None => format!("Get {} to stream: run fadvise-trace on that host.", absent.join(" or ")),
    };
    let has_stranger = by_hand
        && coming.or(unflushed(outflow)).is_none()
        && outflow.standbys().iter().any(|it| it.sync_state == SyncState::Async);
    let misnamed =
        "If it is one of those connected, correct application_name in its primary_conninfo, and reload it.";
    sentences([Some(first), has_stranger.then(|| misnamed.to_owned()), Some(outflow::NO_QUORUM.to_owned())])
}

fn culprit(signs: &Signs) -> Culprit {
    let absent = signs.outflow.as_ref().map(Outflow::absent).filter(|names| names.len() == 1);
    Culprit { standby: absent.map(|names| names.concat()), ..Culprit::setting("synchronous_standby_names") }
}
