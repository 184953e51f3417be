//! WAL arrives, and replay keeps up.
//!
//! This is proved, and never assumed. The last sample is fresh, no WAL has waited a second on its way or for replay,
//! no process on the way is stopped or blocked, and the server takes logins if it should.
//!
//! What to do: Nothing.

use super::rule::Rule;
use crate::vocabulary::Stage;
use crate::words::{outflow, stream};

pub(super) const RULE: Rule = Rule {
    stage: Stage::None,
    title: "Replay keeps up",
    phrase: "nothing",
    particular: |signs| {
        let is_alone = signs.outflow.as_ref().filter(|_| signs.primary)?.standbys().is_empty();
        Some(format!(
            "No commit waits for long, no standby is {}, and WAL is recycled",
            if is_alone { "connected" } else { "behind" }
        ))
    },
    evidence: |signs| {
        if signs.primary {
            outflow::of(signs, |it| vec![outflow::connected(it)])
        } else {
            stream::level(signs)
        }
    },
    ..Rule::BASE
};
