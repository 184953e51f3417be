//! A signal or a debugger has stopped the startup process, the walreceiver, the checkpointer, the postmaster or a
//! process that writes a primary's WAL, or its cgroup is frozen. The stage is that of the process.
//!
//! What to do: Find out who stopped it. Then let it go on with the printed command, or thaw its cgroup.

use evidence::{Role, Server};

use super::Cause;
use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::{Halt, LASTING, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::process;

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "A process on the WAL's way is stopped",
    particular: |signs| {
        halted(signs).map(|it| process::title(it.role, if it.last.frozen { "frozen" } else { "stopped" }))
    },
    phrase: "a process that was stopped",
    fit,
    refines: &[
        Cause::SilentLink,
        Cause::SlowTransfer,
        Cause::SlowWalDisk,
        Cause::PrimaryUnreachable,
        Cause::ProcessBlocked,
    ],
    evidence,
    remedy: Remedy::Depends(remedy),
    culprit: |signs| Culprit { pid: halted(signs).map(|it| it.pid), ..Culprit::default() },
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    Some(match halted(signs)?.role {
        Role::Startup => Fit::whole(Place::Replay),
        Role::Walreceiver => Fit::whole(Place::Supply).at(Stage::Receive),
        // It may hold what replay waits for, and only the postmaster starts a walreceiver.
        Role::Checkpointer if signs.replay.behind && signs.replay.still >= LASTING => {
            Fit::part(Place::Replay, 0.2)
        }
        Role::Checkpointer => Fit::whole(Place::Beside),
        Role::Postmaster if signs.is_cut_off() && signs.stream.wanted => {
            Fit::whole(Place::Supply).at(Stage::Stream)
        }
        Role::Postmaster => Fit::whole(Place::Logins).at(Stage::Start),
        Role::Flusher => Fit::whole(Place::Commits).at(Stage::Commit),
        Role::Walwriter => Fit::whole(Place::Beside).at(Stage::Commit),
    })
}

fn evidence(signs: &Signs) -> Vec<String> {
    let all =
        signs.processes.iter().filter(|it| it.halt().is_some()).map(|it| process::activity(signs, it.role));
    let effect = halted(signs).and_then(|it| process::effect(signs, it.role));
    all.chain([effect]).flatten().collect()
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    let with = |halt| signs.processes.iter().filter(move |it| it.halt() == Some(halt)).map(|it| it.pid);
    if with(Halt::Frozen).next().is_some() {
        return Advised::text(
            "Find out what froze it, such as a snapshot or docker pause, and have that thaw it: docker unpause, or \
         systemctl thaw. A signal does not wake it.",
        );
    }
    Advised::wake(with(Halt::Stopped)).unwrap_or_else(|| {
    Advised::text("A debugger holds it: TracerPid in its /proc/PID/status names that. Have the debugger detach. Do not use kill -9: that restarts the whole server.")
})
}

/// The one that matters most.
fn halted(signs: &Signs) -> Option<&crate::signs::Activity> {
    signs
        .processes
        .iter()
        .filter(|it| it.halt().is_some())
        .min_by_key(|it| (signs.primary && it.role == Role::Checkpointer, it.role))
}
