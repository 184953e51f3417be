//! Checks that a tracer counts exactly on the running kernel. Guests run this, and so does `dist --check`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::cluster::{Meter, Options, Pair, Server};
use crate::process::wait_for;
use crate::scenario::{self, Setup};

/// The mock passes over its blocks twice: from disk, and then from the page cache.
const FILES: u64 = 3;
const BLOCKS: u64 = 200;
const CALLS: u64 = 2 * FILES * BLOCKS;
const WRITE_EVERY: u64 = 50;
const BLOCK_BYTES: u64 = 8192;

/// Low enough to hold back even an emulated standby.
const READ_IOPS: u32 = 200;

#[derive(clap::Args)]
pub struct Args {
    tracer: PathBuf,
    /// Trace this mock-startup
    #[arg(long, required_unless_present = "postgres")]
    mock: Option<PathBuf>,
    /// Trace a standby made with the programs in this folder
    #[arg(long)]
    postgres: Option<PathBuf>,
    /// Then move that standby to NFS, and trace it again. Only a guest can
    #[arg(long, requires = "postgres")]
    nfs: bool,
}

pub fn run(args: &Args) -> Result<()> {
    args.mock.iter().try_for_each(|program| mock(&args.tracer, program)).context("with the mock")?;
    let Some(bin) = &args.postgres else { return Ok(()) };
    let pair = standby(&args.tracer, bin).context("with a standby")?;
    if args.nfs {
        super::nfs::check(&args.tracer, &pair).context("with a standby on NFS")?;
    }
    Ok(())
}

fn mock(tracer: &Path, program: &Path) -> Result<()> {
    let data = tempfile::tempdir_in("/var/tmp")?;
    let flags =
        [("--calls", CALLS), ("--files", FILES), ("--blocks", BLOCKS), ("--write-every", WRITE_EVERY)];
    let mut mock = Command::new(program)
        .arg(data.path())
        .args(flags.iter().flat_map(|(flag, value)| [flag.to_string(), value.to_string()]))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut input, output) = mock.stdin.take().zip(mock.stdout.take()).context("no pipes")?;
    let mut lines = BufReader::new(output).lines();
    let mut line = || anyhow::Ok(lines.next().context("the mock ended early")??);
    let pid = line()?.trim_start_matches("ready ").parse()?;
    let trace = Trace::start(tracer, pid, &["--events"])?;
    writeln!(input)?;
    line()?;
    let (events, summary) = trace.stop()?;
    drop(input);
    ensure!(mock.wait()?.success(), "the mock failed");

    let mut surplus = BTreeMap::<String, i64>::new();
    for event in &events {
        let mut fields =
            ["syscall", "path", "block", "result", "disk_bytes"].map(|name| &event[name]).to_vec();
        // A write or a sync can read the file system's own blocks.
        fields.truncate(match event["syscall"].as_str() {
            Some("fdatasync") => 2,
            Some("pwrite64") => 4,
            _ => 5,
        });
        *surplus.entry(json!(fields).to_string()).or_default() += 1;
    }
    (0..CALLS).flat_map(calls_of_step).for_each(|call| *surplus.entry(call.to_string()).or_default() -= 1);
    let wrong: Vec<_> = surplus.iter().filter(|(_, count)| **count != 0).take(10).collect();
    ensure!(wrong.is_empty(), "calls seen too often (+) or too seldom (-): {wrong:?}");
    let (writes, disk_bytes) = (CALLS / WRITE_EVERY, FILES * BLOCKS * BLOCK_BYTES);
    for (field, value) in [
        ("/fadvise/total", CALLS),
        ("/fadvise/used", CALLS),
        ("/pread/relation", CALLS),
        ("/pwrite", writes),
        ("/sync", writes),
        ("/disk/relation_bytes", disk_bytes),
    ] {
        expect(&summary, field, value)?;
    }
    println!(
        "mock: {} calls with their files and blocks, and {disk_bytes} disk bytes, all exact",
        events.len()
    );
    Ok(())
}

fn calls_of_step(step: u64) -> Vec<Value> {
    let (path, block) = (format!("base/5/{}", 16384 + step % FILES), step / FILES % BLOCKS);
    let disk_bytes = if step < FILES * BLOCKS { BLOCK_BYTES } else { 0 };
    let mut calls = vec![
        json!(["fadvise64", path, block, 0, disk_bytes]),
        json!(["pread64", path, block, BLOCK_BYTES, 0]),
    ];
    if (step + 1).is_multiple_of(WRITE_EVERY) {
        calls.extend([json!(["pwrite64", path, block, BLOCK_BYTES]), json!(["fdatasync", path])]);
    }
    calls
}

fn standby(tracer: &Path, bin: &Path) -> Result<Pair> {
    let setup = Setup { scale: 2, iops: Some(READ_IOPS), ..Setup::default() };
    let (pair, backlog) = scenario::named("update-5pct")?.queue(Options::new(bin), &setup)?;
    // The catalogs that our own queries need are read before the count begins.
    pair.wait_replayed(&backlog.start)?;
    pair.pause()?;
    let trace = Trace::start(tracer, pair.standby.startup_pid()?, &[])?;
    let meter = Meter::start(&pair.standby)?;
    pair.resume()?;
    pair.wait_replayed(&backlog.end)?;
    drain(&pair.standby)?;
    let truth = meter.read()?;
    let (_, summary) = trace.stop()?;

    ensure!(truth.counters.prefetch > 0, "the standby did not prefetch");
    expect(&summary, "/fadvise/total", truth.counters.prefetch)?;
    expect(&summary, "/fadvise/unknown", 0)?;
    expect(&summary, "/devices/0/read_iops_limit", READ_IOPS)?;
    expect(&summary, "/verdict", "harmful")?;
    let counted = truth.reads.context("the standby has no cgroup")?;
    let traced = |unit| {
        ["relation", "wal"]
            .iter()
            .filter_map(|of| summary["disk"][format!("{of}_{unit}")].as_u64())
            .sum::<u64>()
    };
    let figures = format!(
        "{} disk reads of {} bytes, and its cgroup counted {} of {}",
        traced("reads"),
        traced("bytes"),
        counted.count,
        counted.bytes
    );
    for (traced, counted) in [(traced("reads"), counted.count), (traced("bytes"), counted.bytes)] {
        ensure!(traced.abs_diff(counted) * 50 <= counted, "more than 2% apart: the tracer saw {figures}");
    }
    println!("standby: harmful; {} fadvise calls, as PostgreSQL counted; {figures}", truth.counters.prefetch);
    Ok(pair)
}

/// Waits for the reads that are still queued behind the cap. A cgroup may count them only as they leave.
fn drain(standby: &Server) -> Result<()> {
    let (mut last, mut since) = (standby.reads()?, Instant::now());
    wait_for("the queued reads", 300, || {
        let now = standby.reads()?;
        if now != last {
            (last, since) = (now, Instant::now());
        }
        Ok(since.elapsed() > Duration::from_secs(3))
    })
}

pub(super) fn expect(summary: &Value, field: &str, wanted: impl Into<Value>) -> Result<()> {
    let (found, wanted) = (summary.pointer(field).unwrap_or(&Value::Null), wanted.into());
    ensure!(*found == wanted, "{field} is {found} and should be {wanted}, in {summary}");
    Ok(())
}

/// A running tracer. It is killed if it is dropped.
pub(super) struct Trace {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Trace {
    /// Returns once the probes are live. If the verifier refuses them, the error holds its log.
    pub(super) fn start(tracer: &Path, pid: u32, arguments: &[&str]) -> Result<Self> {
        let (stdout, stderr) = (NamedTempFile::new()?, NamedTempFile::new()?);
        let child = Command::new(tracer)
            .args([&format!("--pid={pid}"), "--format=json", "--no-sql", "--verbose"])
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(stdout.reopen()?)
            .stderr(stderr.reopen()?)
            .spawn()?;
        let mut trace = Self { child, stdout, stderr };
        wait_for("the probes", 180, || {
            ensure!(trace.child.try_wait()?.is_none(), "the tracer did not start: {}", trace.said());
            Ok(trace.said().lines().any(|line| line.starts_with("tracing")))
        })?;
        Ok(trace)
    }

    fn said(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap_or_default()
    }

    /// What the tracer itself has read from storage.
    pub(super) fn own_read_bytes(&self) -> Result<u64> {
        let counters = fs::read_to_string(format!("/proc/{}/io", self.child.id()))?;
        Ok(counters
            .lines()
            .find_map(|line| line.strip_prefix("read_bytes: "))
            .context("no count")?
            .parse()?)
    }

    /// The events and the summary.
    pub(super) fn stop(mut self) -> Result<(Vec<Value>, Value)> {
        kill_process(Pid::from_child(&self.child), Signal::INT)?;
        wait_for("the summary", 180, || Ok(self.child.try_wait()?.is_some()))?;
        ensure!(self.child.wait()?.success(), "the tracer failed: {}", self.said());
        ensure!(!self.said().contains("probe:"), "the probes complained: {}", self.said());
        let output = fs::read_to_string(&self.stdout)?;
        let mut objects = output.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        let summary = objects.pop().context("the tracer printed nothing")?;
        expect(&summary, "/lost_events", 0)?;
        objects.retain(|object| object["type"] == "event");
        Ok((objects, summary))
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
