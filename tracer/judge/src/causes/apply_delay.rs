//! Replay waits out `recovery_min_apply_delay`. The delay counts from the primary's time of each commit, so a primary
//! whose clock is ahead stretches it.
//!
//! What to do: If the clocks differ, set them right. If the delay is not wanted, set it to 0 and reload.

use evidence::Server;
use evidence::units::duration;

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Limit, Place, Stage};
use crate::words::{millis, replay, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "recovery_min_apply_delay holds replay back",
    phrase: "recovery_min_apply_delay",
    fit: |signs| signs.is_held_by(Limit::ApplyDelay).then_some(Fit::whole(Place::Replay)),
    evidence,
    remedy: Remedy::Depends(remedy),
    culprit: |_| Culprit::setting("recovery_min_apply_delay"),
    managed: Remedy::Always(
        "recovery_min_apply_delay holds replay back on purpose. If that is not wanted, take it out of the \
        settings of {manager}. That applies at once all that it holds back, including any mistake that it was meant to undo.",
    ),
    ..Rule::BASE
};

fn evidence(signs: &Signs) -> Vec<String> {
    let delay = signs.setup.recovery_min_apply_delay.map(|delay| match signs.stream.clock_ahead {
        Some(ahead) if ahead > 0.0 => format!(
            "recovery_min_apply_delay is {}, but the primary's clock stretches it to {}.",
            millis(delay),
            duration(f64::from(delay) / 1000.0 + ahead)
        ),
        _ => format!("recovery_min_apply_delay is {}.", millis(delay)),
    });
    sentences([replay::waited(signs), delay])
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    let clocks =
        if signs.stream.clock_ahead > Some(0.0) { "Set the clocks of both hosts right. " } else { "" };
    Advised::text(format!(
        "{clocks}recovery_min_apply_delay holds replay back on purpose. If that is not wanted, set it to 0 and reload. \
     That applies at once all that it holds back, including any mistake that it was meant to undo."
    ))
}
