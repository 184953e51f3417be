//! Puts a diagnosis into words. Serialised, it is the `diagnosis` of `docs/json.md`: names stay.

use evidence::units::duration;
use evidence::{Ending, Redo, Walreceiver};
use serde::Serialize;

use super::unnamed;
use super::unprobed::BY_PREDICTION;
use crate::findings::{Cause, Culprit, Diagnosis, Limit, Place, Stage};
use crate::words::{archive, stream};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub stage: Stage,
    pub cause: Cause,
    pub text: String,
    pub evidence: Vec<String>,
    pub also: Vec<Cause>,
    pub culprit: Culprit,
    pub ongoing: bool,
    /// Whether the walreceiver is down because replay has not got to where it would start one.
    pub holds_walreceiver: bool,
    pub queue: Option<Place>,
    pub exit: Option<Ending>,
    #[serde(skip)]
    pub lagging: bool,
}

pub(super) const HELD_RECEIVER: &str =
    "The walreceiver is down as a result, so synchronous commits on the primary may hang now.";

impl Explanation {
    pub fn of(diagnosis: &Diagnosis) -> Self {
        let (cause, signs) = (diagnosis.cause, &diagnosis.signs);
        let holds_walreceiver = diagnosis.ongoing && holds_walreceiver(diagnosis);
        let mut evidence = if cause == Cause::Unknown {
            unnamed::explain(diagnosis).evidence
        } else {
            (cause.rule().evidence)(signs)
        };
        if !diagnosis.also.is_empty() {
            let others = Vec::from_iter(diagnosis.also.iter().map(|other| other.rule().phrase));
            evidence.push(if signs.primary {
                format!("There is also trouble from {}.", others.join(", and from "))
            } else {
                format!("It is also held back by {}.", others.join(", and by "))
            });
        }
        evidence
            .extend(archive::failed_run(signs).filter(|_| diagnosis.also.contains(&Cause::RestoreFailing)));
        evidence.extend(stream::clocks(signs));
        let predicted =
            if cause == Cause::PrefetchWaste && signs.replay.predicted { BY_PREDICTION } else { "" };
        let held = if holds_walreceiver { format!(" {HELD_RECEIVER}") } else { String::new() };
        Self {
            stage: diagnosis.stage,
            cause,
            text: format!("{}{predicted}.{held}", title(diagnosis)),
            evidence,
            also: diagnosis.also.clone(),
            culprit: if cause == Cause::Unknown {
                unnamed::culprit(diagnosis)
            } else {
                (cause.rule().culprit)(signs)
            },
            ongoing: diagnosis.ongoing,
            holds_walreceiver,
            queue: diagnosis.place.filter(|_| diagnosis.is_lagging()),
            exit: diagnosis.exit,
            lagging: diagnosis.is_lagging(),
        }
    }

    /// Whether the server was shown to be well throughout, or ended its recovery without a lag.
    pub fn is_clear(&self) -> bool {
        self.cause.is_healthy() || self.cause == Cause::Promoted
    }
}

/// A title, for the middle of a sentence.
pub(crate) fn clause(title: &str) -> String {
    let (first, rest) = title.split_at(1);
    if rest.starts_with(char::is_uppercase) { [first, rest].concat() } else { first.to_lowercase() + rest }
}

/// One sentence, without a full stop.
pub fn title(diagnosis: &Diagnosis) -> String {
    let rule = diagnosis.cause.rule();
    match diagnosis.cause {
        Cause::ReplayFails if !diagnosis.ongoing => "Replay failed, and the server was restarted".to_owned(),
        _ if !diagnosis.ongoing => {
            let effect = match diagnosis.place {
                Some(Place::Commits) => "Commits were held up",
                Some(Place::Retained) => "WAL was kept",
                _ if diagnosis.signs.primary => "Replication was held back",
                _ => "Replay was held back",
            };
            format!("{effect} by {} for {}", rule.phrase, duration(diagnosis.seconds))
        }
        Cause::Unknown => unnamed::explain(diagnosis).title.to_owned(),
        _ => (rule.particular)(&diagnosis.signs).unwrap_or_else(|| rule.title.to_owned()),
    }
}

fn holds_walreceiver(Diagnosis { cause, stage, place, signs, .. }: &Diagnosis) -> bool {
    let is_busy =
        *place == Some(Place::Replay) && signs.replay.limit != Some(Limit::Nothing) && *stage != Stage::Start;
    (is_busy || *cause == Cause::RestoreHung)
        && signs.stream.wanted
        && signs.stream.state == Some(Walreceiver::Down)
        && signs.replay.redo != Some(Redo::Done)
}
