//! The tracer as a child process, with its output on ours.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

pub(super) struct Tracer {
    process: Child,
    /// Copies its standard error to ours.
    relay: Option<JoinHandle<()>>,
}

impl Tracer {
    /// Returns once the probes are live.
    pub(super) fn attach(program: &Path, pid: u32, arguments: &[OsString]) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(["--pid", &pid.to_string()]).args(arguments).stdin(Stdio::null()).stderr(Stdio::piped());
        // Out of the terminal's reach, it gets just one SIGINT: ours.
        let process = command.process_group(0).spawn();
        let mut process = process.with_context(|| format!("cannot run {}", program.display()))?;
        let stderr = BufReader::new(process.stderr.take().context("the tracer has no standard error")?);
        let (tell, live) = mpsc::channel();
        let relay = thread::spawn(move || {
            for line in stderr.split(b'\n').map_while(Result::ok) {
                let _ = io::stderr().write_all(&[&line[..], b"\n"].concat());
                if line.starts_with(b"tracing") {
                    let _ = tell.send(());
                }
            }
        });
        let tracer = Self { process, relay: Some(relay) };
        match live.recv_timeout(Duration::from_mins(1)) {
            Ok(()) => Ok(tracer),
            Err(RecvTimeoutError::Disconnected) => bail!("the tracer ended before it began to trace"),
            Err(RecvTimeoutError::Timeout) => bail!("the tracer did not begin to trace within a minute"),
        }
    }

    pub(super) fn has_ended(&mut self) -> Result<bool> {
        Ok(self.process.try_wait()?.is_some())
    }

    /// Has it print its summary, and waits for that.
    pub(super) fn finish(mut self) -> Result<()> {
        if !self.has_ended()? {
            kill_process(Pid::from_child(&self.process), Signal::INT)?;
        }
        let status = self.process.wait()?;
        let _ = self.relay.take().map(JoinHandle::join);
        ensure!(status.success(), "the tracer ended with {status}");
        Ok(())
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
