//! WAL arrives, and replay keeps up.
//!
//! This is proved, and never assumed. The last sample is fresh, no WAL has waited a second on its way or for replay,
//! no process on the way is stopped, and the server takes logins if it should.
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
        signs
            .primary
            .then(|| "No commit waits for long, no standby is behind, and WAL is recycled".to_owned())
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
