//! All that proves `none` holds, and no commit has come for 5 seconds.
//!
//! The primary may be idle. But an upstream that is itself a standby may be cut off, and a dead link looks the same
//! until half of `wal_receiver_timeout` has passed. With `--dsn` for the primary, the tracer tells these apart.
//!
//! What to do: Nothing, if the primary is idle. A monitor that goes by the age of the last commit then shows a lag
//! that is none.

use evidence::units::duration;

use super::rule::Rule;
use crate::signs::Signs;
use crate::vocabulary::{Stage, Upstream};
use crate::words::{millis, sentences, stream};

const ALIKE: &str = "An idle primary looks like this, and so does an upstream standby that is cut off.";

pub(super) const RULE: Rule = Rule {
    stage: Stage::None,
    title: "The upstream has sent nothing new, and this standby has replayed all that it sent",
    phrase: "nothing",
    evidence,
    ..Rule::BASE
};

fn evidence(signs: &Signs) -> Vec<String> {
    let last = signs.lag.last_commit_seconds.map(|age| format!("The last commit is {} old.", duration(age)));
    let doubt = match (signs.lag.upstream, signs.setup.wal_receiver_timeout) {
        _ if signs.stream.asked => "By SQL, the primary has nothing more.".to_owned(),
        (Upstream::Quiet(_), Some(0)) => {
            format!("{ALIKE} So would a dead link: wal_receiver_timeout is 0, so no ping tests it.")
        }
        (Upstream::Quiet(_), Some(timeout)) => {
            format!(
                "{ALIKE} So would a dead link, until a ping after {} of silence goes unanswered.",
                millis(timeout / 2)
            )
        }
        _ => ALIKE.to_owned(),
    };
    [stream::level(signs), sentences([last, Some(doubt)])].concat()
}
