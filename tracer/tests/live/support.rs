//! Runs the program, and reads what it prints.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal};
use serde_json::Value;
use xtask::cluster::{Options, Pair};
use xtask::process::wait_for;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_fadvise-trace");

/// The program, without the variables that would send its SQL elsewhere.
pub fn program() -> Command {
    let mut command = Command::new(PROGRAM);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    command
}

/// How to make a pair of this major version.
pub fn postgres(major: u32) -> Result<Options> {
    Ok(Options::new(xtask::tools::postgres(major)?))
}

/// A primary, and a standby that has nothing to do.
pub fn idle_pair(major: u32) -> Result<Pair> {
    let pair = postgres(major)?.start()?;
    pair.clone_standby(&[])?;
    pair.catch_up()?;
    Ok(pair)
}

/// The lines that a child has written so far.
struct Lines {
    lines: Arc<Mutex<Vec<String>>>,
    reader: Option<JoinHandle<()>>,
}

impl Lines {
    fn read(pipe: impl Read + Send + 'static) -> Self {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let shared = lines.clone();
        let read = move || {
            BufReader::new(pipe)
                .lines()
                .map_while(Result::ok)
                .for_each(|line| shared.lock().unwrap().push(line))
        };
        Self { lines, reader: Some(std::thread::spawn(read)) }
    }

    fn find(&self, wanted: &impl Fn(&str) -> bool) -> Option<String> {
        self.lines.lock().unwrap().iter().find(|line| wanted(line)).cloned()
    }

    fn finish(&mut self) -> String {
        self.reader.take().map(JoinHandle::join);
        self.lines.lock().unwrap().iter().flat_map(|line| [line, "\n"]).collect()
    }
}

/// A running trace. It is killed if it is dropped.
pub struct Trace {
    child: Child,
    stdout: Lines,
    stderr: Lines,
}

impl Trace {
    /// Traces the pair's standby, with JSON output.
    pub fn json(pair: &Pair, arguments: &[&str]) -> Result<Self> {
        Self::text(pair, &[&["--format=json"], arguments].concat())
    }

    pub fn text(pair: &Pair, arguments: &[&str]) -> Result<Self> {
        Self::start(program().arg(format!("--pid={}", pair.standby.startup_pid()?)).args(arguments))
    }

    /// Returns once the probes are live.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).context("no pipes")?;
        let mut trace = Self { child, stdout: Lines::read(stdout), stderr: Lines::read(stderr) };
        let live = |line: &str| line.starts_with("tracing");
        wait_for("the probes", 60, || {
            Ok(trace.stderr.find(&live).is_some() || trace.child.try_wait()?.is_some())
        })?;
        if trace.stderr.find(&live).is_none() {
            let said = trace.stderr.finish();
            ensure!(said.lines().any(live), "the trace did not start: {said}");
        }
        Ok(trace)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for a line of standard output.
    pub fn line(&self, what: &str, wanted: impl Fn(&str) -> bool) -> Result<String> {
        let last = || self.stdout.lines.lock().unwrap().last().cloned().unwrap_or_default();
        wait_for(what, 120, || Ok(self.stdout.find(&wanted).is_some())).with_context(last)?;
        self.stdout.find(&wanted).context("the line is gone")
    }

    /// Waits for an interval that has not been printed yet.
    pub fn interval(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        let (mut seen, mut found) = (self.stdout.lines.lock().unwrap().len(), Value::Null);
        let arrived = wait_for(what, 120, || {
            for line in &self.stdout.lines.lock().unwrap()[seen..] {
                seen += 1;
                if line.starts_with(r#"{"type":"interval""#) {
                    found = serde_json::from_str(line)?;
                    if wanted(&found) {
                        return Ok(true);
                    }
                }
            }
            Ok(false)
        });
        arrived.with_context(|| format!("the last interval was {found}"))?;
        Ok(found)
    }

    /// Waits until replay has been idle for long enough that every call is decided, and stops the trace.
    pub fn settle(self) -> Result<Traced> {
        let quiet = std::cell::Cell::new(0.0);
        self.interval("a quiet standby", |interval| {
            let calm = interval["fadvise"]["total"] == 0;
            quiet.set(if calm { quiet.get() + real(&interval["seconds"]) } else { 0.0 });
            quiet.get() > 1.4
        })?;
        self.stop()
    }

    /// Ends the trace as Ctrl-C does, and requires status 0.
    pub fn stop(self) -> Result<Traced> {
        signal(self.pid(), Signal::INT)?;
        let traced = self.wait()?;
        ensure!(traced.status == Some(0), "status {:?}: {}", traced.status, traced.stderr);
        Ok(traced)
    }

    /// Waits for the trace to end by itself.
    pub fn wait(mut self) -> Result<Traced> {
        wait_for("the end of the trace", 120, || Ok(self.child.try_wait()?.is_some()))?;
        Ok(Traced {
            status: self.child.wait()?.code(),
            stdout: self.stdout.finish(),
            stderr: self.stderr.finish(),
        })
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a run printed, and how it ended.
#[derive(Debug)]
pub struct Traced {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Traced {
    pub fn of(command: &mut Command) -> Result<Self> {
        let Output { status, stdout, stderr } = command.output()?;
        Ok(Self {
            status: status.code(),
            stdout: String::from_utf8(stdout)?,
            stderr: String::from_utf8(stderr)?,
        })
    }

    /// The objects of one type. Every line must be JSON.
    pub fn objects(&self, r#type: &str) -> Vec<Value> {
        let objects = self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
        objects.filter(|object| object["type"] == r#type).collect()
    }

    pub fn summary(&self) -> Value {
        let last = self.stdout.lines().last().unwrap_or_else(|| panic!("no output: {}", self.stderr));
        let summary: Value = serde_json::from_str(last).expect(last);
        assert_eq!(summary["type"], "summary");
        summary
    }
}

/// Runs `fadvise-trace report`.
pub fn report(path: impl AsRef<OsStr>, arguments: &[&str]) -> Result<Traced> {
    Traced::of(program().arg("report").arg(path).args(arguments))
}

pub fn signal(pid: u32, signal: Signal) -> Result<()> {
    Ok(rustix::process::kill_process(Pid::from_raw(pid.try_into()?).context("not a pid")?, signal)?)
}

#[track_caller]
pub fn whole(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

#[track_caller]
pub fn real(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// A summary's advice on one topic.
pub fn advice<'a>(summary: &'a Value, topic: &str) -> Vec<&'a Value> {
    summary["advice"].as_array().unwrap().iter().filter(|advice| advice["topic"] == topic).collect()
}
