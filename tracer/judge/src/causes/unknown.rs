//! Health is not proved, and no other cause fits.
//!
//! The evidence still says which queue stands or grows, what the process that should drain it is doing, who takes
//! what it is short of, and the server's last error. It is also the answer when the trace is too short, or cannot see
//! the server's state.
//!
//! What to do: `Evidence` says what was seen, and `Fix` says what to look at next.

use super::rule::Rule;
use crate::vocabulary::Stage;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Unknown,
    title: "The cause is not known",
    phrase: "something that has no name here",
    evidence: |_| Vec::new(),
    ..Rule::BASE
};
