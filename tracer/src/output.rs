//! Writes to standard output and standard error, without letting a slow or absent reader stop a trace.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result};
use evidence::quote::printable;
use tokio::sync::SetOnce;

/// Bounds the pieces that wait for a reader. Beyond it the writer waits, and a trace loses events and says so.
const QUEUE: usize = 1024;

/// Writes a message to standard error, if anyone is there.
pub(crate) fn say(message: &str) {
    let lines: String = message.lines().map(|line| printable(line).into_owned() + "\n").collect();
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// Whether standard output should get colours.
pub(crate) fn colourful() -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    io::stdout().is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}

/// Whether a write failed only because its reader has gone, as `head` and a closed terminal do.
pub(crate) fn reader_left(error: &io::Error) -> bool {
    error.kind() == ErrorKind::BrokenPipe || error.raw_os_error() == Some(libc::EIO) && is_device()
}

fn is_device() -> bool {
    let kind = |stat: rustix::fs::Stat| rustix::fs::FileType::from_raw_mode(stat.st_mode);
    rustix::fs::fstat(io::stdout()).is_ok_and(|stat| kind(stat).is_char_device())
}

enum Job {
    Write(String),
    Confirm(SyncSender<()>),
}

/// Standard output, written by a thread of its own.
#[derive(Clone)]
pub(crate) struct Output {
    jobs: SyncSender<Job>,
    failure: Arc<SetOnce<io::Error>>,
}

impl Output {
    pub(crate) fn start() -> Result<Self> {
        let (jobs, queue) = sync_channel(QUEUE);
        let output = Self { jobs, failure: Arc::default() };
        let failure = output.failure.clone();
        let write = move || {
            for job in queue {
                match job {
                    Job::Write(text) if !failure.initialized() => {
                        let mut stdout = io::stdout().lock();
                        if let Err(error) = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
                            let _ = failure.set(error);
                        }
                    }
                    Job::Write(_) => {}
                    Job::Confirm(done) => drop(done.send(())),
                }
            }
        };
        std::thread::Builder::new()
            .name("output".to_owned())
            .spawn(write)
            .context("cannot start a thread")?;
        Ok(output)
    }

    pub(crate) fn write(&self, text: String) {
        if !text.is_empty() {
            let _ = self.jobs.send(Job::Write(text));
        }
    }

    /// Waits until all so far is written, for at most `patience`.
    pub(crate) fn settle(&self, patience: Duration) {
        let (done, written) = sync_channel(1);
        if self.jobs.send(Job::Confirm(done)).is_ok() {
            let _ = written.recv_timeout(patience);
        }
    }

    /// Ends when nothing more can be written.
    pub(crate) async fn closed(&self) {
        self.failure.wait().await;
    }

    /// Waits until all is written, or cannot be.
    pub(crate) fn finish(&self) -> Result<()> {
        self.settle(Duration::MAX);
        match self.failure.get().filter(|error| !reader_left(error)) {
            Some(error) => {
                anyhow::bail!("cannot write to standard output: {error}. Send it somewhere with room")
            }
            None => Ok(()),
        }
    }
}
