//! Replay is paused, and `pg_control` has a higher value of the primary's than the one in force.
//!
//! What to do: **Do not resume: that shuts the standby down.** Raise the setting where `Fix` says, and only then
//! restart the standby.

use evidence::{Pause, Server};

use super::Cause;
use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Limit, Place, Stage};
use crate::words::{commands, manager, replay};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "Replay is paused because a setting is below the primary's",
    phrase: "a setting below the primary's",
    fit: |signs| {
        Fit::whole(Place::Replay)
            .only_if(signs.replay.limit == Some(Limit::Pause) && !too_low(signs).is_empty())
    },
    refines: &[Cause::Pause],
    evidence,
    remedy: Remedy::Depends(remedy),
    prevention: Some("Raise such a setting on the standbys first, and on the primary last."),
    culprit: |signs| too_low(signs).first().map(|it| Culprit::setting(&it.name)).unwrap_or_default(),
    ..Rule::BASE
};

fn evidence(signs: &Signs) -> Vec<String> {
    let each = too_low(signs)
        .iter()
        .map(|it| format!("{} is {} here, and {} on the primary.", it.name, it.standby, it.primary));
    replay::waited(signs).into_iter().chain(each).collect()
}

fn remedy(signs: &Signs, server: &Server) -> Advised {
    let settings = too_low(signs);
    let each = settings
        .iter()
        .map(|it| format!("{} is {} here and {} on the primary", it.name, it.standby, it.primary));
    let text = format!(
        "Replay paused itself because {}. Do not resume it, or restart it with the old value: either leaves the standby down.",
        Vec::from_iter(each).join(", and ")
    );
    if let Some(it) = &server.manager {
        let text = format!(
            "{text} Restart it through {}, which starts it with the primary's value",
            manager::name(it)
        );
        let commands = Vec::from_iter(manager::restart(server, it));
        return Advised { text: text + if commands.is_empty() { "." } else { ":" }, commands };
    }
    if let Some(obstacle) = settings.iter().find_map(|it| commands::obstacle(server, &it.name)) {
        return Advised::text(format!("{text} {obstacle} Restart the standby only once it is raised there."));
    }
    let lines = Vec::from_iter(settings.iter().map(|it| format!("{}={}", it.name, it.primary)));
    Advised {
        text: text + " Raise the value with this command, and then restart it:",
        commands: Vec::from_iter(commands::configure(server, &lines)),
    }
}

fn too_low(signs: &Signs) -> &[evidence::LowSetting] {
    if let Some(Pause::SettingsTooLow(settings)) = &signs.replay.pause { settings } else { &[] }
}
