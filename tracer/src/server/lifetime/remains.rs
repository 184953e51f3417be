//! Tells how a startup process or a primary ended, from what it and its postmaster have left behind.

use std::cmp::Ordering;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use evidence::{ControlState, Ending, Exit, Killed, Role};
use pg::control::{IN_ARCHIVE_RECOVERY, IN_CRASH_RECOVERY, IN_PRODUCTION, SHUT_DOWN_IN_RECOVERY};

use crate::server::files::{LockFile, Status};

/// With this, the startup process tells the postmaster that a recovery target wants a shutdown.
const AT_TARGET: i32 = 3;

/// What is `None` is not known.
#[derive(Clone, Default)]
pub(crate) struct Remains {
    pub startup: Option<ExitStatus>,
    pub postmaster: Option<ExitStatus>,
    pub postmaster_lives: bool,
    /// Whether a startup process runs now.
    pub has_startup: bool,
    /// Another process than the startup process.
    pub killed: Option<Killed>,
    pub(super) lock_file: LockFile,
    pub control: Option<ControlState>,
}

impl Remains {
    pub(crate) fn is_primary(&self) -> bool {
        self.postmaster_lives
            && !self.has_startup
            && self.lock_file.status == Some(Status::Ready)
            && self.control.is_some_and(|control| control.state == IN_PRODUCTION)
    }

    /// A primary's shutdown waits for its sessions, its standbys and its archiver.
    pub(crate) fn is_closing_primary(&self) -> bool {
        let recovery = [IN_CRASH_RECOVERY, IN_ARCHIVE_RECOVERY, SHUT_DOWN_IN_RECOVERY];
        self.postmaster_lives
            && !self.has_startup
            && self.lock_file.status == Some(Status::Stopping)
            && self.control.is_some_and(|control| !recovery.contains(&control.state))
    }

    /// For a primary that has lost its postmaster or its checkpointer. `None` while it may still be shutting down.
    pub(crate) fn exit_of_primary(&self) -> Option<Exit> {
        let was_killed = self.killed.is_some_and(|it| it.role == Some(Role::Postmaster));
        let ending = match self.lock_file.status {
            _ if was_killed => Some(Ending::Failed),
            None | Some(Status::Stopping) if self.postmaster_lives => return None,
            Some(Status::Stopping) => Some(Ending::ShutDown),
            Some(_) => Some(Ending::Failed),
            None => None,
        };
        let killed = self.killed.filter(|_| ending == Some(Ending::Failed));
        Some(Exit { ending, killed, control: self.control })
    }

    /// Whether `pg_control` shows that a recovery has begun since the postmaster started.
    pub(crate) fn shows_recovery(&self) -> bool {
        self.control.zip(self.lock_file.started).is_some_and(|(control, started)| {
            control.written >= started && matches!(control.state, IN_CRASH_RECOVERY | IN_ARCHIVE_RECOVERY)
        })
    }

    /// `complained` says that the process was heard to give a FATAL or a PANIC.
    pub(crate) fn ending(&self, complained: bool) -> Option<Ending> {
        // These are the signals with which a postmaster ends its children.
        let is_crash = |signal| ![libc::SIGTERM, libc::SIGQUIT, libc::SIGKILL].contains(&signal);
        let (code, signal) = (self.startup.and_then(|it| it.code()), self.startup.and_then(|it| it.signal()));
        // Only a request to shut down writes this, and it does so before any child is told.
        let asked = self.lock_file.status.map(|status| status == Status::Stopping);
        match (code, self.postmaster) {
            (Some(0), _) => Some(Ending::Promoted),
            (Some(AT_TARGET), _) => Some(Ending::ShutDown),
            _ if complained || signal.is_some_and(is_crash) => Some(Ending::Failed),
            _ if asked == Some(true) => Some(Ending::ShutDown),
            (_, Some(status)) => Some(if status.success() { Ending::ShutDown } else { Ending::Failed }),
            _ if asked.is_none() => None,
            _ if self.startup.is_some() || self.has_startup => Some(Ending::Failed),
            _ if self.postmaster_lives => self.is_primary().then_some(Ending::Promoted),
            _ => self.ending_by_control(),
        }
    }

    /// For a server that is gone although nobody asked for that. A recovery target may have.
    fn ending_by_control(&self) -> Option<Ending> {
        let control = self.control?;
        match (control.state, control.written.cmp(&self.lock_file.started?)) {
            (IN_CRASH_RECOVERY | IN_ARCHIVE_RECOVERY, _) | (_, Ordering::Less) => Some(Ending::Failed),
            (SHUT_DOWN_IN_RECOVERY, Ordering::Greater) => Some(Ending::ShutDown),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use evidence::{Lsn, SECOND, Time};

    use super::*;

    /// A postmaster that started at second 100, and no exit status, as on a kernel before 6.15 without probes.
    fn files(lives: bool, status: &str, state: u32, written: u64) -> Remains {
        Remains {
            postmaster_lives: lives,
            lock_file: LockFile::parse(&format!("7\n/data\n100\n5432\n/tmp\n*\n  1  2\n{status}")),
            control: Some(ControlState { state, written: Time(written * SECOND), redo: Lsn(1), timeline: 1 }),
            ..Remains::default()
        }
    }

    #[test]
    fn the_files_alone_tell_the_ending_or_nothing() {
        for (remains, ending) in [
            (files(true, "ready   ", IN_PRODUCTION, 105), Some(Ending::Promoted)),
            (files(true, "starting", IN_PRODUCTION, 90), None),
            (files(true, "ready   ", IN_ARCHIVE_RECOVERY, 105), None),
            (files(false, "stopping", IN_ARCHIVE_RECOVERY, 105), Some(Ending::ShutDown)),
            (files(false, "ready   ", SHUT_DOWN_IN_RECOVERY, 105), Some(Ending::ShutDown)),
            (files(false, "starting", SHUT_DOWN_IN_RECOVERY, 100), None),
            (files(false, "starting", SHUT_DOWN_IN_RECOVERY, 90), Some(Ending::Failed)),
            (files(false, "ready   ", IN_ARCHIVE_RECOVERY, 105), Some(Ending::Failed)),
            (
                Remains { has_startup: true, ..files(true, "ready   ", IN_PRODUCTION, 90) },
                Some(Ending::Failed),
            ),
            (files(false, "", IN_ARCHIVE_RECOVERY, 105), None),
        ] {
            assert_eq!(remains.ending(false), ending, "{:?} {:?}", remains.lock_file, remains.control);
        }
    }

    #[test]
    fn a_primary_has_failed_unless_it_was_asked_to_stop() {
        let ending =
            |lives, status| files(lives, status, IN_PRODUCTION, 105).exit_of_primary().map(|it| it.ending);
        assert_eq!([ending(true, "ready   "), ending(false, "ready   ")], [Some(Some(Ending::Failed)); 2]);
        assert_eq!(
            [ending(true, "stopping"), ending(false, "stopping")],
            [None, Some(Some(Ending::ShutDown))]
        );
    }

    #[test]
    fn a_shutdown_that_follows_an_error_or_a_crash_does_not_hide_it() {
        let stopping = |raw| Remains {
            startup: Some(ExitStatus::from_raw(raw)),
            ..files(true, "stopping", IN_ARCHIVE_RECOVERY, 105)
        };
        assert_eq!(stopping(1 << 8).ending(false), Some(Ending::ShutDown));
        assert_eq!(stopping(libc::SIGKILL).ending(false), Some(Ending::ShutDown));
        assert_eq!(stopping(1 << 8).ending(true), Some(Ending::Failed));
        assert_eq!(stopping(libc::SIGSEGV).ending(false), Some(Ending::Failed));
    }
}
