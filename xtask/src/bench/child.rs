//! A child process whose use of the machine is measured, and which does not outlive us.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::kernel::{self, Usage};

/// Bounds each wait for a line, so that a child that hangs does not hang the benchmark.
const PATIENCE: Duration = Duration::from_mins(2);

pub(super) struct Child {
    process: process::Child,
    name: String,
    began: Instant,
    /// Its standard error, and what has been taken of that.
    lines: Receiver<String>,
    said: Vec<String>,
    is_reaped: bool,
}

impl Child {
    pub(super) fn spawn(name: &str, command: &mut Command) -> Result<Self> {
        let began = Instant::now();
        let process = kernel::end_with_us(command).stderr(Stdio::piped()).process_group(0).spawn();
        let mut process = process.with_context(|| format!("cannot run {name}"))?;
        let stderr = BufReader::new(process.stderr.take().context("a child has no standard error")?);
        let (tell, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = stderr.split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| tell.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Ok(Self { process, name: name.to_owned(), began, lines, said: Vec::new(), is_reaped: false })
    }

    pub(super) fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The time since it was started.
    pub(super) fn seconds(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    /// Waits for a line on its standard error.
    pub(super) fn wait_for_line(&mut self, is_awaited: impl Fn(&str) -> bool) -> Result<()> {
        while !self.said.last().is_some_and(|line| is_awaited(line)) {
            ensure!(self.listen()?, "{} ended early: {}", self.name, self.said.join("\n"));
        }
        Ok(())
    }

    /// Takes one more line. False if there will be none.
    fn listen(&mut self) -> Result<bool> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => self.said.push(line),
            Err(RecvTimeoutError::Disconnected) => return Ok(false),
            Err(RecvTimeoutError::Timeout) => bail!("{} hangs: {}", self.name, self.said.join("\n")),
        }
        Ok(true)
    }

    pub(super) fn ensure_running(&mut self) -> Result<()> {
        let Some(status) = self.process.try_wait()? else { return Ok(()) };
        self.is_reaped = true;
        while self.listen()? {}
        bail!("{} ended early ({status}): {}", self.name, self.said.join("\n"))
    }

    pub(super) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.process), signal)?)
    }

    /// Waits a while for its standard error to close, which it does as it ends.
    pub(super) fn ends_within(&mut self, time: Duration) -> bool {
        let deadline = Instant::now() + time;
        loop {
            match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => self.said.push(line),
                Err(error) => return error == RecvTimeoutError::Disconnected,
            }
        }
    }

    /// Waits for it to succeed.
    pub(super) fn wait(self) -> Result<Usage> {
        self.wait_for_status(|status| status.success())
    }

    pub(super) fn wait_for_status(mut self, is_good: impl Fn(ExitStatus) -> bool) -> Result<Usage> {
        while self.listen()? {}
        let (status, usage) = kernel::reap(self.pid())?;
        self.is_reaped = true;
        ensure!(is_good(status), "{} failed ({status}): {}", self.name, self.said.join("\n"));
        Ok(usage)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.is_reaped {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}
