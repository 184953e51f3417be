//! A trace's findings together with their sentences. Serialised, it is the summary of `docs/json.md`: names stay.
//!
//! Text in it may come from a server or a log, and is not escaped. That is the renderer's job.
#![cfg_attr(
    not(test),
    deny(clippy::disallowed_methods, clippy::disallowed_types, clippy::print_stdout, clippy::print_stderr)
)]

mod assessment;
mod comparison;
pub mod render;

use std::ops::Deref;

use judge::explain;
use serde::Serialize;

pub use crate::assessment::Assessment;
pub use crate::comparison::{Comparison, PerGib, Sides};
pub use judge::explain::{Advice, Change, Explanation, Lack, Missing, Note, Topic};
pub use judge::findings::*;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    pub version: &'static str,
    /// The finding, in one sentence without a full stop.
    pub headline: String,
    /// The impact in words, if there was a lag.
    pub situation: Option<String>,
    pub diagnosis: Explanation,
    /// Why the verdict is what it is.
    pub reasons: Vec<String>,
    pub advice: Vec<Advice>,
    /// Why figures are `None`.
    pub missing: Vec<Missing>,
    pub timeline: Vec<Note>,
    #[serde(flatten)]
    pub summary: Summary,
}

impl Report {
    pub fn of(findings: Findings) -> Self {
        let diagnosis = Explanation::of(&findings.diagnosis);
        Self {
            situation: Some(explain::situation(&findings, &diagnosis).join(" ")).filter(|it| !it.is_empty()),
            diagnosis,
            version: env!("CARGO_PKG_VERSION"),
            headline: explain::headline(&findings),
            reasons: if findings.server.primary { Vec::new() } else { explain::reasons(&findings) },
            advice: explain::advice(&findings),
            missing: explain::missing(&findings),
            timeline: findings.events.iter().map(Note::of).collect(),
            summary: findings.summary,
        }
    }
}

impl Deref for Report {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.summary
    }
}
