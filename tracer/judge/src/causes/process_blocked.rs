//! The startup process, the walreceiver, the checkpointer or a process that writes a primary's WAL has stood in one call
//! for 2 seconds, and no disk is working for it. For example, it writes to a pipe that nobody reads, or to a file system
//! that is frozen. A checkpointer is also blocked once `archive_cleanup_command` has run for 10 seconds. The stage is
//! that of the process.
//!
//! What to do: Free what the call waits for. The evidence names its file, and whoever should read it. **`kill -9`
//! restarts the whole server.**

use evidence::{Role, Server};

use super::Cause;
use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};
use crate::words::{process, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "A process on the WAL's way is blocked in a call",
    particular: |signs| {
        blocked(signs).and_then(|it| {
            let state = match it.last.command {
                Some(_) => "blocked by archive_cleanup_command".to_owned(),
                None => format!("blocked in a call to {}", it.last.syscall?.name()),
            };
            Some(process::title(it.role, &state))
        })
    },
    phrase: "a process that was blocked in a call",
    fit,
    refines: &[
        Cause::DiskReads,
        Cause::DiskWrites,
        Cause::SlowWalDisk,
        Cause::SilentLink,
        Cause::SlowTransfer,
        Cause::SyncingFiles,
        Cause::RemovingFiles,
        Cause::CopyingDatabase,
    ],
    evidence,
    remedy: Remedy::Depends(remedy),
    culprit,
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    Some(match blocked(signs)?.role {
        Role::Startup => Fit::whole(Place::Replay),
        Role::Walreceiver => Fit::whole(Place::Supply).at(Stage::Receive),
        Role::Checkpointer | Role::Walwriter => Fit::whole(Place::Beside),
        Role::Flusher => Fit::whole(Place::Commits).at(Stage::Commit),
        Role::Postmaster => Fit::whole(Place::Logins).at(Stage::Start),
    })
}

fn evidence(signs: &Signs) -> Vec<String> {
    let role = blocked(signs).map_or(Role::Startup, |it| it.role);
    sentences([process::activity(signs, role), process::effect(signs, role)])
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    let state = blocked(signs).map(|it| &it.last);
    let file = state.and_then(|it| it.file.as_ref());
    let stopped = file.and_then(|file| file.reader.as_ref()).filter(|reader| reader.state == 'T');
    Advised::wake(stopped.map(|reader| reader.pid)).unwrap_or_else(|| {
        let what = match file.map(|file| file.kind) {
            _ if state.is_some_and(|it| it.command.is_some()) => {
                "Free what that command waits for, such as the archive's host or its file system."
            }
            Some(evidence::FileKind::Pipe | evidence::FileKind::Socket | evidence::FileKind::Terminal) => {
                "Get whatever reads the other end going again, such as the log's collector."
            }
            _ => "Look at that file system: it may be frozen for a snapshot, or its server may not answer.",
        };
        Advised::text(format!(
            "{what} The process then goes on by itself. Do not use kill -9: that restarts the whole server."
        ))
    })
}

fn culprit(signs: &Signs) -> Culprit {
    let (pid, file) = blocked(signs).map(|it| (it.pid, it.last.file.as_ref())).unzip();
    Culprit { pid, path: file.flatten().and_then(|file| file.path.clone()), ..Culprit::default() }
}

/// The one that matters most.
fn blocked(signs: &Signs) -> Option<&crate::signs::Activity> {
    signs.processes.iter().filter(|it| it.is_blocked()).min_by_key(|it| it.role)
}
