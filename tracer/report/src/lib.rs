//! A trace's findings together with their sentences. Serialised, it is the summary of `docs/json.md`: names stay.
//!
//! Text in it may come from a server or a log, and is not escaped. That is the renderer's job.
#![cfg_attr(
    not(test),
    deny(clippy::disallowed_methods, clippy::disallowed_types, clippy::print_stdout, clippy::print_stderr)
)]

mod assessment;
mod cluster;
mod comparison;
pub mod render;

use std::ops::Deref;

use evidence::units::timestamp;
use evidence::{Clock, Incident, Time};
use judge::explain;
use serde::Serialize;

pub use crate::assessment::Assessment;
pub use crate::cluster::{Cluster, Member, Row};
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
    /// With more than one, the sentences above are of the last if that goes on, and else say only how many there are.
    pub incidents: Vec<Listed>,
    #[serde(flatten)]
    pub summary: Summary,
}

/// An incident, as a list has it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Listed {
    /// From 1.
    pub number: usize,
    #[serde(skip)]
    pub from: Time,
    pub start: Option<String>,
    pub seconds: f64,
    pub cause: String,
    pub behind_bytes: Option<u64>,
    pub lag_seconds: Option<f64>,
    pub job: Option<String>,
}

impl Listed {
    pub fn all(incidents: &[Incident]) -> Vec<Self> {
        let listed = |(it, number): (&Incident, _)| Self {
            number,
            from: it.from,
            start: timestamp(it.from, Clock::Utc, 3),
            seconds: judge::incidents::length(it),
            cause: it.cause.clone(),
            behind_bytes: it.behind_bytes,
            lag_seconds: it.lag_seconds,
            job: it.job.clone(),
        };
        incidents.iter().zip(1..).map(listed).collect()
    }
}

impl Report {
    pub fn of(mut findings: Findings) -> Self {
        let (diagnosis, count) = (Explanation::of(&findings.diagnosis), findings.incidents.len());
        let (mut headline, mut advice) = (explain::headline(&findings), explain::advice(&findings));
        let mut situation = explain::situation(&findings, &diagnosis);
        if count > 1 && diagnosis.lagging && diagnosis.ongoing {
            // The usual headline and the impact are those of them all.
            if !findings.summary.figures.replay.promoting {
                headline = explain::diagnosis::title(&findings.diagnosis);
            }
            let impact = findings.summary.impact.take();
            situation = explain::situation(&findings, &diagnosis);
            situation.push(format!("This is the last of {count} incidents."));
            findings.summary.impact = impact;
        } else if count > 1 {
            headline = format!("There were {count} separate incidents, and none goes on");
            situation.clear();
            advice.clear();
        }
        Self {
            situation: Some(situation.join(" ")).filter(|it| !it.is_empty()),
            diagnosis,
            version: env!("CARGO_PKG_VERSION"),
            headline,
            reasons: if findings.server.primary { Vec::new() } else { explain::reasons(&findings) },
            advice,
            missing: explain::missing(&findings),
            timeline: findings.events.iter().map(Note::of).collect(),
            incidents: Listed::all(&findings.incidents),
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
