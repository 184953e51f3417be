//! Tells from the startup process's calls how each run of `restore_command` ended, and which segment it was for.
//!
//! After a run that gave a segment, the process opens that file, to rename it. After any run it tries to open the
//! file that it had asked for.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use evidence::{File, Object, Outcome, Sizes, WalPage};
use fadvise_trace_common::{Event, kind};

use super::feed::Opened;

/// Bounds the runs that wait for a tick.
const MOST_RUNS: usize = 256;

pub(super) struct Run {
    /// The stamp of its end.
    pub ended: u64,
    /// `None` if it was for a timeline's history, or was another command.
    pub segment: Option<WalPage>,
    pub outcome: Outcome,
}

/// How the child ended, if the event is a wait for one and has its status.
pub(super) fn outcome_of(event: &Event) -> Option<Outcome> {
    let status = ExitStatus::from_raw(i32::try_from(event.offset).ok().filter(|_| event.kind == kind::WAIT)?);
    let exit = status.code().map(|code| Outcome::Exit(code as u8));
    exit.or(status.signal().map(|signal| Outcome::Signal(signal as u8)))
}

#[derive(Default)]
pub(super) struct Restores {
    /// The last run, until the file that it was for is known.
    latest: Option<Run>,
    pub runs: Vec<Run>,
}

impl Restores {
    /// A wait for a child has ended. One that began before the trace has no status.
    pub(super) fn waited(&mut self, event: &Event) {
        self.close(None);
        self.latest = Some(Run {
            ended: event.end,
            segment: None,
            outcome: outcome_of(event).unwrap_or(Outcome::Failed),
        });
    }

    pub(super) fn opened(&mut self, opened: Opened, sizes: &Sizes) {
        let Some(run) = &mut self.latest else { return };
        match opened {
            Opened::Restored => run.outcome = Outcome::Fetched,
            Opened::File(file @ File::Wal { .. }) => {
                self.close(if let Object::Wal(page) = file.object(0, sizes) { Some(page) } else { None });
            }
            _ => self.close(None),
        }
    }

    fn close(&mut self, segment: Option<WalPage>) {
        let run = self.latest.take().filter(|_| self.runs.len() < MOST_RUNS);
        self.runs.extend(run.map(|run| Run { segment, ..run }));
    }
}
