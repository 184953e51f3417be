//! What each cause says of itself.

use evidence::{Pid, Role, Server};
use serde::Serialize;

use super::Cause;
use crate::signs::outflow::{Archiving, Standby};
use crate::signs::{Halt, NamedSuspect, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::commands;

pub struct Rule {
    /// Where it lies as a rule.
    pub stage: Stage,
    /// The first line of a report, while it holds.
    pub title: &'static str,
    /// The same with what the signs add to it, if they do.
    pub particular: fn(&Signs) -> Option<String>,
    /// What follows "held back by".
    pub phrase: &'static str,
    pub fit: fn(&Signs) -> Option<Fit>,
    /// The causes that describe only its effect. They are not mentioned beside it.
    pub refines: &'static [Cause],
    pub evidence: fn(&Signs) -> Vec<String>,
    pub remedy: Remedy,
    /// What takes the place of that and of the prevention where a manager runs the server, if anything does. See `manager::adapt`.
    pub managed: Remedy,
    pub prevention: Option<&'static str>,
    /// Whether that is in place already.
    pub is_prevented: fn(&Signs) -> bool,
    pub culprit: fn(&Signs) -> Culprit,
}

impl Rule {
    /// What a cause may leave out.
    pub(super) const BASE: Self = Self {
        stage: Stage::Unknown,
        title: "",
        particular: |_| None,
        phrase: "",
        fit: |_| None,
        refines: &[],
        evidence: |_| Vec::new(),
        remedy: Remedy::None,
        managed: Remedy::None,
        prevention: None,
        is_prevented: |_| false,
        culprit: |_| Culprit::default(),
    };
}

/// How a cause fits the signs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    /// The trouble that it explains. `None` if it only adds to another cause, or would be next.
    pub place: Option<Place>,
    /// How much of that trouble, from 0 to 1.
    pub share: f64,
    /// If it is not the usual one.
    pub stage: Option<Stage>,
}

impl Fit {
    pub(super) const ASIDE: Self = Self { place: None, share: 0.0, stage: None };

    pub(super) fn whole(place: Place) -> Self {
        Self::part(place, 1.0)
    }

    pub(super) fn part(place: Place, share: f64) -> Self {
        Self { place: Some(place), share, stage: None }
    }

    /// For an archiver that is in this state.
    pub(super) fn of_archiver(signs: &Signs, state: Archiving) -> Option<Self> {
        let outflow = signs.outflow.as_ref().filter(|it| it.archiving() == Some(state))?;
        Some(Self::part(Place::Retained, outflow.share_of("archiver")))
    }

    pub(super) fn at(self, stage: Stage) -> Self {
        Self { stage: Some(stage), ..self }
    }

    pub(super) fn only_if(self, holds: bool) -> Option<Self> {
        holds.then_some(self)
    }
}

pub enum Remedy {
    /// There is nothing to do, or the advice on prefetch says what.
    None,
    Always(&'static str),
    Depends(fn(&Signs, &Server) -> Advised),
}

/// What to do, and the commands that do it. None of them promotes the server, or leaves it down.
pub struct Advised {
    pub text: String,
    pub commands: Vec<String>,
}

impl Advised {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), commands: Vec::new() }
    }

    /// With a command, or else with the statement by itself, where the server has no socket to print.
    pub(super) fn sql(lead: &str, server: &Server, statement: &str) -> Self {
        match commands::psql(server, &[statement]) {
            Some(command) => Self { text: format!("{lead}:"), commands: vec![command] },
            None => Self {
                text: format!("{lead}, by this SQL on the standby:"),
                commands: vec![format!("{statement};")],
            },
        }
    }

    pub(super) fn wake_checkpointer(signs: &Signs) -> Option<Self> {
        let is_stopped = |it: &&NamedSuspect| it.process.state == 'T' && it.process.certain;
        let seen =
            signs.activity(Role::Checkpointer).filter(|it| it.halt() == Some(Halt::Stopped)).map(|it| it.pid);
        Self::wake(seen.or(signs.replay.processes.iter().find(is_stopped).map(|it| it.process.pid)))
    }

    /// For processes that a signal has stopped, if there are any.
    pub(super) fn wake(stopped: impl IntoIterator<Item = Pid>) -> Option<Self> {
        let commands = Vec::from_iter(stopped.into_iter().map(|pid| format!("kill -CONT {pid}")));
        let text =
            "A signal has stopped that process. Unless somebody still needs that, let it go on:".to_owned();
        (!commands.is_empty()).then_some(Self { text, commands })
    }
}

/// The thing at fault. Serialised, it is part of the JSON: names stay.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Culprit {
    pub pid: Option<Pid>,
    pub relation: Option<String>,
    pub segment: Option<String>,
    pub setting: Option<String>,
    pub slot: Option<String>,
    /// By its `application_name`.
    pub standby: Option<String>,
    /// In the data directory, unless it is absolute.
    pub path: Option<String>,
}

impl Culprit {
    pub(super) fn setting(name: &str) -> Self {
        Self { setting: Some(name.to_owned()), ..Self::default() }
    }

    pub(super) fn standby(it: Option<&Standby>) -> Self {
        Self {
            standby: it.map(|it| it.name.clone()),
            pid: it.filter(|it| it.stopped).map(|it| it.pid),
            ..Self::default()
        }
    }

    pub(super) fn archiver(signs: &Signs) -> Self {
        let Some(it) = signs.archiver() else { return Self::default() };
        let pid = if it.stopped { it.pid } else { it.child.as_ref().map(|child| child.pid) };
        Self {
            pid: pid.filter(|_| it.state == Archiving::Hung),
            segment: it.oldest_segment.clone(),
            ..Self::setting("archive_command")
        }
    }

    /// The relation with most of the WAL.
    pub(super) fn busiest(signs: &Signs) -> Self {
        Self { relation: signs.replay.busiest.clone().map(|it| it.name), ..Self::default() }
    }

    /// The process that replay is known to wait for.
    pub(super) fn awaited(signs: &Signs) -> Self {
        Self {
            pid: signs.replay.processes.iter().find(|it| it.process.certain).map(|it| it.process.pid),
            ..Self::default()
        }
    }

    /// The path that the startup process works on, and the slot that it belongs to.
    pub(super) fn before_redo(signs: &Signs) -> Self {
        let path = signs.replay.working_on.clone();
        let slot = path.as_deref().and_then(|path| path.strip_prefix("pg_replslot/")?.split('/').next());
        Self { slot: slot.map(str::to_owned), path, ..Self::default() }
    }
}
