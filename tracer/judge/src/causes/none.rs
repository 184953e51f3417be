//! WAL arrives, and replay keeps up.
//!
//! This is proved, and never assumed. The last sample is fresh, no WAL has waited a second on its way or for replay,
//! no process on the way is stopped, and the server takes logins if it should.
//!
//! What to do: Nothing.

use super::rule::Rule;
use crate::vocabulary::Stage;
use crate::words::stream;

pub(super) const RULE: Rule = Rule {
    stage: Stage::None,
    title: "Replay keeps up",
    phrase: "nothing",
    evidence: stream::level,
    ..Rule::BASE
};
