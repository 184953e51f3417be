//! Starts servers and traces, and follows what a trace prints.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rustix::process::{Pid, Signal};
use serde_json::Value;
use xtask::cluster::{Options, Pair};
use xtask::process::{copy_program, wait_for};

pub(crate) use crate::program::{PROGRAM, Traced, program, real, report, whole};

/// Makes the waits for an interval short.
pub(crate) const BRISK: &str = "--interval=250ms";

/// The events that fit in the ring.
pub(crate) const RING: u64 = 131_072;

const INTERVAL: &str = r#"{"type":"interval""#;

/// How to make a pair of this major version.
pub(crate) fn postgres(major: u32) -> Result<Options> {
    Ok(Options::new(xtask::tools::postgres(major)?))
}

/// A primary, and a standby that has nothing to do.
pub(crate) fn idle_pair(major: u32) -> Result<Pair> {
    let pair = postgres(major)?.start()?;
    pair.clone_standby(&[])?;
    pair.catch_up()?;
    Ok(pair)
}

/// A copy of the program that the servers' user can run.
pub(crate) fn copy_of_program(pair: &Pair) -> Result<PathBuf> {
    let copy = pair.root().join("fadvise-trace");
    copy_program(PROGRAM.as_ref(), &copy)?;
    Ok(copy)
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
                .for_each(|line| shared.lock().unwrap().push(line));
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
pub(crate) struct Trace {
    child: Child,
    stdout: Lines,
    stderr: Lines,
}

impl Trace {
    /// Traces the pair's standby, with JSON output.
    pub(crate) fn json(pair: &Pair, arguments: &[&str]) -> Result<Self> {
        Self::text(pair, &[&["--format=json"], arguments].concat())
    }

    pub(crate) fn text(pair: &Pair, arguments: &[&str]) -> Result<Self> {
        Self::start(program().arg(format!("--pid={}", pair.standby.startup_pid()?)).args(arguments))
    }

    /// Returns once the probes are live.
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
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

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for a line of standard output.
    pub(crate) fn line(&self, what: &str, wanted: impl Fn(&str) -> bool) -> Result<String> {
        let last = || self.stdout.lines.lock().unwrap().last().cloned().unwrap_or_default();
        wait_for(what, 120, || Ok(self.stdout.find(&wanted).is_some())).with_context(last)?;
        self.stdout.find(&wanted).context("the line is gone")
    }

    /// Waits for an interval that has not been printed yet.
    pub(crate) fn interval(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        let (mut seen, mut found) = (self.stdout.lines.lock().unwrap().len(), Value::Null);
        let arrived = wait_for(what, 120, || {
            for line in &self.stdout.lines.lock().unwrap()[seen..] {
                seen += 1;
                if line.starts_with(INTERVAL) {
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

    /// Waits until the trace has caught up with the present, and has given a class to each call.
    pub(crate) fn await_classes(&self) -> Result<()> {
        let (now, mut seen, mut waiting) = (Timestamp::now(), 0, 0);
        wait_for("the class of each call", 120, || {
            for line in &self.stdout.lines.lock().unwrap()[seen..] {
                seen += 1;
                if line.starts_with(INTERVAL) {
                    let interval: Value = serde_json::from_str(line)?;
                    for (name, count) in interval["fadvise"].as_object().context("no calls")? {
                        waiting += count.as_i64().unwrap_or(0) * if name == "total" { 1 } else { -1 };
                    }
                    let start: Timestamp = interval["start"].as_str().context("no start")?.parse()?;
                    if waiting == 0 && start + Duration::from_secs_f64(real(&interval["seconds"])) > now {
                        return Ok(true);
                    }
                }
            }
            Ok(false)
        })
    }

    /// Stops the trace as soon as each call has its class. Names may be lacking.
    pub(crate) fn finish(self) -> Result<Traced> {
        self.await_classes()?;
        self.stop()
    }

    /// Like [`Self::finish`], but first leaves the time that names take, which no interval shows.
    pub(crate) fn settle(self) -> Result<Traced> {
        let quiet = std::cell::Cell::new(0.0);
        self.interval("a quiet standby", |interval| {
            let calm = interval["fadvise"]["total"] == 0;
            quiet.set(if calm { quiet.get() + real(&interval["seconds"]) } else { 0.0 });
            quiet.get() > 1.4
        })?;
        self.stop()
    }

    /// Ends the trace as Ctrl-C does, and requires status 0.
    pub(crate) fn stop(self) -> Result<Traced> {
        let traced = self.interrupt()?;
        ensure!(traced.status == Some(0), "status {:?}: {}", traced.status, traced.stderr);
        Ok(traced)
    }

    /// The same with any status.
    pub(crate) fn interrupt(self) -> Result<Traced> {
        signal(self.pid(), Signal::INT)?;
        self.wait()
    }

    /// Waits for the trace to end by itself.
    pub(crate) fn wait(mut self) -> Result<Traced> {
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

impl Traced {
    /// The objects of one type. Every line must be JSON.
    pub(crate) fn objects(&self, r#type: &str) -> Vec<Value> {
        let objects = self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
        objects.filter(|object| object["type"] == r#type).collect()
    }
}

pub(crate) fn signal(pid: u32, signal: Signal) -> Result<()> {
    Ok(rustix::process::kill_process(Pid::from_raw(pid.try_into()?).context("not a pid")?, signal)?)
}

/// A recording, followed by the plain text of each of its chunks.
pub(crate) fn unpacked(recording: &[u8]) -> Result<String> {
    let dictionary = include_bytes!("../../evidence/src/recording/dictionary.txt");
    let mut unpacked = recording.to_vec();
    for (at, _) in recording.windows(4).enumerate().filter(|(_, magic)| magic == b"\x28\xb5\x2f\xfd") {
        zstd::Decoder::with_dictionary(&recording[at..], dictionary)?
            .single_frame()
            .read_to_end(&mut unpacked)?;
    }
    Ok(String::from_utf8_lossy(&unpacked).into_owned())
}

/// A summary's advice on one topic.
pub(crate) fn advice<'a>(summary: &'a Value, topic: &str) -> Vec<&'a Value> {
    summary["advice"].as_array().unwrap().iter().filter(|advice| advice["topic"] == topic).collect()
}

/// Runs the commands of one piece of advice as they are printed, in a bare shell in root's home. Returns their output.
pub(crate) fn run_commands(advice: &Value) -> Result<String> {
    let commands = advice["commands"].as_array().filter(|commands| !commands.is_empty());
    let home = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
    let run = |command: &Value| {
        let mut shell = Command::new("bash");
        shell.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").current_dir(&home);
        let output = shell
            .env("PGPORT", "1")
            .args(["-o", "pipefail", "-c", command.as_str().unwrap_or("false")])
            .output()?;
        ensure!(output.status.success() && output.stderr.is_empty(), "{command}: {output:?}");
        Ok(String::from_utf8(output.stdout)?)
    };
    commands.with_context(|| format!("no commands in {advice}"))?.iter().map(run).collect()
}

/// A statement that writes about so many MiB of WAL, in records that touch no block.
pub(crate) fn filler(mebibytes: u32) -> String {
    format!(
        "select count(pg_logical_emit_message(true, 'x', repeat('x', 8000))) from generate_series(1, {mebibytes} * 130)"
    )
}

/// A process that runs until this is dropped.
pub(crate) struct Running(pub Child);

impl Running {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        Ok(Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }

    /// Runs a statement on the primary twenty times a second.
    pub(crate) fn writer(pair: &Pair, statement: &str) -> Result<Self> {
        let script = pair.root().join("writer.sql");
        std::fs::write(&script, format!("{statement};\n"))?;
        Self::start(
            pair.primary
                .client("pgbench")
                .args(["--no-vacuum", "--time=900", "--rate=20", "--file"])
                .arg(script),
        )
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
