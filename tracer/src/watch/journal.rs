//! Writes `watch`'s lines to standard error, without letting a reader that has stalled stop anything.

use std::collections::HashSet;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use anyhow::Result;
use evidence::quote::printable;

use crate::output::say;

/// Bounds the lines that wait for a reader. Beyond it, lines are dropped.
const QUEUE: usize = 1024;
/// Bounds the lines remembered as said. Past it, each may be said once more.
const MOST_REMEMBERED: usize = 1024;
/// Bounds how long a reader delays the exit.
const PATIENCE: Duration = Duration::from_secs(2);

enum Job {
    Say(String),
    SayOnce(String),
    Confirm(SyncSender<()>),
}

#[derive(Clone)]
pub(super) struct Journal(SyncSender<Job>);

impl Journal {
    pub(super) fn start() -> Result<Self> {
        let (jobs, queue) = sync_channel(QUEUE);
        super::spawn("journal", move || {
            let mut said = HashSet::new();
            for job in queue {
                match job {
                    Job::SayOnce(line) if !said.insert(line.clone()) => {}
                    // A line break in a name must not begin a line of its own.
                    Job::Say(line) | Job::SayOnce(line) => say(&printable(&line)),
                    Job::Confirm(done) => drop(done.send(())),
                }
                if said.len() > MOST_REMEMBERED {
                    said.clear();
                }
            }
        })?;
        Ok(Self(jobs))
    }

    pub(super) fn say(&self, line: String) {
        let _ = self.0.try_send(Job::Say(line));
    }

    /// For what would otherwise be said at every attempt.
    pub(super) fn say_once(&self, line: String) {
        let _ = self.0.try_send(Job::SayOnce(line));
    }

    /// Waits until all so far is written.
    pub(super) fn settle(&self) {
        let (done, written) = sync_channel(1);
        if self.0.try_send(Job::Confirm(done)).is_ok() {
            let _ = written.recv_timeout(PATIENCE);
        }
    }
}
