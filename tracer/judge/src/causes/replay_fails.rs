//! The startup process died of an error or a signal, or another process died and took it along. That may happen once,
//! or at each start. With `-D`, a trace follows the server through its restarts.
//!
//! What to do: Go by the quoted error. A restart meets the same record again, so first remove what it names.

use evidence::{Ending, Server};

use super::Cause;
use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};
use crate::words::{process, sentences, times};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "Replay has failed, and the server went down with it",
    particular: |signs| {
        signs
            .exit
            .as_ref()
            .filter(|it| it.failures > 1)
            .map(|_| "Replay fails again and again, and takes the server down each time".to_owned())
    },
    phrase: "the failure of replay",
    fit: |signs| {
        Fit::whole(Place::Exit).only_if(
            signs.exit.as_ref().is_some_and(|exit| exit.ending == Some(Ending::Failed) && !exit.of_primary),
        )
    },
    refines: &[Cause::ServerDown],
    evidence,
    remedy: Remedy::Depends(remedy),
    culprit: |signs| Culprit {
        pid: signs.exit.as_ref().and_then(|exit| Some(exit.killed.as_ref()?.pid)),
        ..Culprit::default()
    },
    ..Rule::BASE
};

fn evidence(signs: &Signs) -> Vec<String> {
    let Some(exit) = &signs.exit else { return Vec::new() };
    let killed = exit.killed.as_ref().map(|it| {
        let who = it.role.map_or("A process of the server", process::name);
        format!(
            "{who}, process {}, was killed by signal {}. PostgreSQL then ends all the others.",
            it.pid, it.signal
        )
    });
    let place = exit.position.map_or(String::new(), |position| format!(", with replay at {position}"));
    let died = format!("The startup process died {} during the trace{place}.", times(exit.failures));
    let said = exit.error.as_ref().map(|error| format!("Its last error was: \"{error}\""));
    let unheard = (said.is_none() && killed.is_none())
        .then(|| "Its error was not heard, and is in the server's log.".to_owned());
    sentences([killed, Some(died), said, unheard, process::control(signs)])
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    Advised::text(if signs.exit.as_ref().is_some_and(|exit| exit.killed.is_some() && exit.error.is_none()) {
        "Find out who sent the signal. For signal 9, the kernel's log says whether memory ran out. Start the server if it \
     has not restarted by itself."
    } else {
        "Each start meets the same record again, so first remove what the error names, such as a missing folder, a full \
     disk or a setting. If it names damaged data, this standby needs a new base backup. Do not use pg_resetwal."
    })
}
