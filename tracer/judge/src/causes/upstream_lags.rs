//! The upstream's messages are fresh and it sends all that it has, yet commits are 3 seconds old or more when it
//! sends them. Or `--dsn` shows that the primary has WAL which the upstream does not announce.
//!
//! What to do: Trace the server that this standby streams from.

use evidence::units::{bytes, duration};

use super::Cause;
use super::rule::{Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};
use crate::words::sentences;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Stream,
    title: "This standby's upstream is itself behind",
    phrase: "an upstream that was itself behind",
    fit: |signs| Fit::part(Place::Supply, 0.6).only_if(signs.stream.works && signs.stream.upstream_lags()),
    refines: &[Cause::SlowTransfer],
    evidence,
    remedy: Remedy::Always(
        "Nothing is wrong here. Run fadvise-trace on the server that this standby streams from.",
    ),
    ..Rule::BASE
};

fn evidence(signs: &Signs) -> Vec<String> {
    let old = signs.stream.stale_commits.map(|age| {
    format!(
        "The upstream's messages are fresh, and it sends all that it has. Yet commits are {} old when it sends them, \
         as with a cascade whose upstream standby is behind. A primary behind it whose clock is that slow looks the same.",
        duration(age)
    )
});
    let asked = signs.stream.unannounced.then_some(signs.lag.unreceived_bytes).flatten().map(|more| {
        format!(
            "{} has {} more, which the upstream's last message did not announce.",
            if signs.stream.asked { "By SQL, the primary" } else { "The primary" },
            bytes(more as f64)
        )
    });
    sentences([old, asked])
}
