//! A ping goes unanswered, the walreceiver has timed out, or the primary is known to have more WAL and has sent
//! nothing for 5 seconds.
//!
//! What to do: Check the network, any firewall or proxy, and the primary's walsender. The standby connects anew after
//! `wal_receiver_timeout`.

use evidence::Occupation;
use pg::phrases::Meaning;

use super::rule::{Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage, Upstream};
use crate::words::stream;

/// A link that owes WAL, and has delivered no message for so many seconds, is dead.
const DEAD: f64 = 5.0;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Stream,
    title: "The link to the primary is silent",
    phrase: "a silent link",
    fit,
    evidence: stream::silence,
    remedy: Remedy::Always(
        "Check the network, any firewall or proxy on the way, and whether the primary's walsender is stopped \
        or hangs. The walreceiver connects anew after wal_receiver_timeout.",
    ),
    prevention: Some("A lower wal_receiver_timeout makes the standby give up a dead link sooner."),
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let unanswered = matches!(signs.lag.upstream, Upstream::Silent(_));
    let is_dead = unanswered || signs.stream.is_owed() && signs.silence() >= DEAD;
    // A walreceiver that does not listen hears nothing, whatever the link does.
    let listens = signs.stream.occupation.is_none_or(|(it, _)| it == Occupation::Listening);
    Fit::whole(Place::Supply)
        .only_if(signs.stream.works && is_dead && listens || signs.stream_error() == Some(Meaning::TimedOut))
}
