//! Attaches fadvise-trace or one of its peers to a process, and counts the calls that it saw.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;
use serde_json::Value;

use super::Bench;
use super::child::Child;
use super::kernel::{self, Usage};
use crate::process::{on_path, wait_for};
use crate::tools::apt;

const FADVISE: &str = "fadvise64";

/// What the peers trace, each with the argument that holds its offset, if it has one.
const CALLS: [(&str, &str); 6] = [
    (FADVISE, "args->offset"),
    ("pread64", "args->pos"),
    ("pwrite64", "args->pos"),
    ("fsync", "0"),
    ("fdatasync", "0"),
    ("sync_file_range", "args->offset"),
];

/// The size of each of a peer's buffers, in pages. With their defaults they drop calls.
const BUFFER_PAGES: &str = "4096";

/// Runs its arguments with tracefs mounted.
const WITH_TRACEFS: &str =
    r#"[ -d /sys/kernel/tracing/events ] || mount -t tracefs tracefs /sys/kernel/tracing && exec "$@""#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tool {
    Untraced,
    /// Nothing but the kernel's way to a probe and back: the least that timing each call can cost.
    EmptyProbes,
    Tracer,
    Recorder,
    Auto,
    Strace,
    Perf,
    BpftracePrinting,
    BpftraceCounting,
}

impl Tool {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Untraced => "untraced",
            Self::EmptyProbes => "empty probes",
            Self::Tracer => "fadvise-trace",
            Self::Recorder => "fadvise-trace --record",
            Self::Auto => "fadvise-trace --probes auto --record",
            Self::Strace => "strace",
            Self::Perf => "perf trace",
            Self::BpftracePrinting => "bpftrace, printing each call",
            Self::BpftraceCounting => "bpftrace, only counting",
        }
    }

    pub(super) fn is_peer(self) -> bool {
        self.sees_calls() && !self.is_ours()
    }

    pub(super) fn is_ours(self) -> bool {
        matches!(self, Self::Tracer | Self::Recorder)
    }

    pub(super) fn sees_calls(self) -> bool {
        !matches!(self, Self::Untraced | Self::EmptyProbes | Self::Auto)
    }

    /// Returns once the tool sees the calls of `pid`. Its files go in `folder`.
    pub(super) fn attach(self, bench: &Bench, pid: u32, folder: &Path) -> Result<Attached> {
        let output = folder.join("tool.out");
        let Some(mut command) = self.command(&bench.tracer, pid, &output, &recording_in(folder))? else {
            let probes = (self == Self::EmptyProbes).then(kernel::attach_empty_programs).transpose();
            let probes = probes.context("cannot attach empty probes")?;
            return Ok(Attached {
                tool: self,
                child: None,
                probes,
                output,
                at_start: Usage::default(),
                seconds: 0.0,
            });
        };
        let mut child = Child::spawn(self.name(), command.stdin(Stdio::null()))?;
        match self {
            Self::Tracer | Self::Recorder | Self::Auto => {
                child.wait_for_line(|line| line.starts_with("tracing"))?;
            }
            Self::Strace => child.wait_for_line(|line| line.ends_with(" attached"))?,
            _ => wait_for("a peer to attach", 120, || {
                child.ensure_running().map(|()| is_polling(child.pid()))
            })?,
        }
        let (seconds, at_start) = (child.seconds(), Usage::so_far(child.pid())?);
        Ok(Attached { tool: self, child: Some(child), probes: None, output, at_start, seconds })
    }

    fn command(self, tracer: &Path, pid: u32, output: &Path, recording: &Path) -> Result<Option<Command>> {
        let (pid, calls) = (pid.to_string(), CALLS.map(|(name, _)| name).join(","));
        let mut command = match self {
            Self::Untraced | Self::EmptyProbes => return Ok(None),
            Self::Tracer | Self::Recorder | Self::Auto => Command::new(tracer),
            Self::Strace => Command::new("strace"),
            _ => {
                let mut unshare = Command::new("unshare");
                unshare.args(["--mount", "--propagation=private", "sh", "-c", WITH_TRACEFS, "sh"]);
                unshare
            }
        };
        match self {
            Self::Strace => command.args(["-ttt", "-T", "-s0", "-e", &format!("trace={calls}"), "-p", &pid]),
            Self::Perf => command.args(["perf", "trace", "-m", BUFFER_PAGES, "-e", &calls, "-p", &pid]),
            Self::BpftracePrinting | Self::BpftraceCounting => command
                .env("BPFTRACE_PERF_RB_PAGES", BUFFER_PAGES)
                .args(["bpftrace", "-B", "full", "-e", &self.script(&pid)]),
            Self::Auto => command.args(["--format=json", "--probes=auto", "--pid", &pid]),
            _ => command.args(["--format=json", "--pid", &pid]),
        };
        if matches!(self, Self::Recorder | Self::Auto) {
            let _ = fs::remove_file(recording);
            command.arg("--record").arg(recording);
        }
        if self.is_peer() {
            let _ = fs::remove_file(output);
            command.arg("-o").arg(output).stdout(Stdio::null());
        } else {
            // The caller's PGHOST must not lead the tracer to a real server.
            command.env_clear().stdout(File::create(output)?);
        }
        Ok(Some(command))
    }

    /// It hooks only the entry of each call, which is bpftrace's cheapest way to log it.
    fn script(self, pid: &str) -> String {
        let probe = |(name, offset): (&str, &str)| {
            let action = match self {
                Self::BpftraceCounting => format!("@{name} = count()"),
                _ => format!(r#"printf("%llu {name}(%d, %lld)\n", nsecs, args->fd, {offset})"#),
            };
            let suffix = if name == FADVISE && cfg!(target_arch = "aarch64") { "_64" } else { "" };
            format!("tracepoint:syscalls:sys_enter_{name}{suffix} /pid == {pid}/ {{ {action}; }}\n")
        };
        CALLS.map(probe).concat()
    }
}

/// Where [`Tool::Recorder`] records.
pub(super) fn recording_in(folder: &Path) -> PathBuf {
    folder.join("recording")
}

pub(super) fn install_peers() -> Result<()> {
    let programs: [(&str, &[&str]); 3] = [
        ("strace", &["strace"]),
        ("perf", &["linux-perf", "linux-tools-generic"]),
        ("bpftrace", &["bpftrace"]),
    ];
    for (program, packages) in programs.into_iter().filter(|(program, _)| on_path(program).is_none()) {
        let package =
            apt::choose(packages)?.with_context(|| format!("install {program}, or give --no-peers"))?;
        apt::install(&[package])?;
    }
    Ok(())
}

/// perf and bpftrace do not say when they are attached, or when they have written all that they were sent.
/// At both times they sleep in a poll of their buffers.
fn is_polling(pid: u32) -> bool {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    read("wchan").contains("poll") && ["[perf_event]", "bpf-map"].iter().any(|it| read("maps").contains(it))
}

pub(super) struct Attached {
    tool: Tool,
    child: Option<Child>,
    /// Those that we hold ourselves.
    probes: Option<Vec<OwnedFd>>,
    output: PathBuf,
    at_start: Usage,
    /// From its start until it was attached.
    pub seconds: f64,
}

/// What a tool used from when it was attached to its end, and what it saw.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Outcome {
    pub usage: Usage,
    /// Before it was attached.
    pub start_cpu_seconds: f64,
    pub seen: Seen,
}

impl Attached {
    pub(super) fn pid(&self) -> Result<u32> {
        let own = self.probes.as_ref().map(|_| std::process::id());
        self.child.as_ref().map(Child::pid).or(own).context("nothing is attached")
    }

    pub(super) fn finish(self) -> Result<Outcome> {
        let Some(mut child) = self.child else { return Ok(Outcome::default()) };
        let is_peer = self.tool.is_peer();
        if is_peer && self.tool != Tool::Strace {
            // bpftrace overlooks a signal that comes between two polls.
            wait_for("a peer to end", 120, || {
                if is_polling(child.pid()) {
                    child.signal(Signal::INT)?;
                    return Ok(child.ends_within(Duration::from_secs(1)));
                }
                Ok(child.ends_within(Duration::ZERO))
            })?;
        } else {
            child.signal(Signal::INT)?;
        }
        let usage =
            child.wait_for_status(|it| it.success() || is_peer && it.signal() == Some(libc::SIGINT))?;
        let lines = BufReader::new(File::open(&self.output)?).split(b'\n').map_while(Result::ok);
        let lines = lines.map(|line| String::from_utf8_lossy(&line).into_owned());
        let seen =
            if is_peer { Seen::in_log(lines) } else { Seen::in_summary(&lines.last().unwrap_or_default())? };
        // Before the kernel spends time on writing it out.
        fs::remove_file(&self.output)?;
        Ok(Outcome { usage: usage.since(self.at_start), start_cpu_seconds: self.at_start.cpu_seconds, seen })
    }
}

/// Numbers of calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Seen {
    pub fadvise: u64,
    pub pread: u64,
    /// Of fadvise, pread, pwrite and the syncs.
    pub calls: u64,
    /// Of any kind, by fadvise-trace's account.
    pub syscalls: u64,
    /// By fadvise-trace's account.
    pub lost: u64,
}

impl Seen {
    pub(super) fn in_summary(line: &str) -> Result<Self> {
        let summary: Value = serde_json::from_str(line).context("fadvise-trace printed no summary")?;
        let count = |path: &str| {
            summary
                .pointer(path)
                .and_then(Value::as_u64)
                .with_context(|| format!("the summary has no {path}"))
        };
        let fadvise = count("/fadvise/total")?;
        let pread = count("/pread/relation")? + count("/pread/wal")? + count("/pread/other")?;
        let syscalls = summary["syscalls"].as_array().context("the summary has no /syscalls")?;
        Ok(Self {
            fadvise,
            pread,
            calls: fadvise + pread + count("/pwrite")? + count("/sync")?,
            syscalls: syscalls.iter().filter_map(|syscall| syscall["calls"].as_u64()).sum(),
            lost: count("/lost_events")?,
        })
    }

    /// Counts lines that show a call, and the counts that bpftrace prints at its end.
    fn in_log(lines: impl Iterator<Item = String>) -> Self {
        let mut seen = Self::default();
        // perf prints a call again as it ends, if something else came between.
        for line in lines.filter(|line| !line.contains("[continued]")) {
            let is_word = |word: &str, name| word.split_once('(').is_some_and(|(call, _)| call == name);
            let count = |(name, _)| match line.strip_prefix('@') {
                Some(map) => Some((name, kernel::field(map, name)?)),
                None => line.split(' ').any(|word| is_word(word, name)).then_some((name, 1)),
            };
            if let Some((name, count)) = CALLS.into_iter().find_map(count) {
                seen.calls += count;
                seen.fadvise += if name == FADVISE { count } else { 0 };
                seen.pread += if name == "pread64" { count } else { 0 };
            }
        }
        seen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(log: &str) -> [u64; 3] {
        let seen = Seen::in_log(log.lines().map(str::to_owned));
        [seen.fadvise, seen.pread, seen.calls]
    }

    #[test]
    fn each_peers_calls_are_counted() {
        let strace = "1.5 --- SIGHUP {si_signo=SIGHUP} ---\n\
                      1.6 fadvise64(7, 0, 8192, POSIX_FADV_WILLNEED) = 0 <0.000010>\n\
                      1.7 fdatasync(7) = 0 <0.000010>";
        assert_eq!(counts(strace), [1, 0, 2]);
        let perf = " 0.348 (         ): pread64(fd: 3, count: 10) ...\nLOST 12 events!\n\
                    0.348 ( 0.098 ms):  ... [continued]: pread64())  = 10";
        assert_eq!(counts(perf), [0, 1, 1]);
        assert_eq!(counts("Attaching 6 probes...\n316 pwrite64(3, 0)\nLost 5 events"), [0, 0, 1]);
        assert_eq!(
            counts("Attaching 6 probes...\n\n@fadvise64: 20\n@fsync: 1\n@pread64: 300"),
            [20, 300, 321]
        );
    }

    #[test]
    fn a_summary_must_have_every_count() {
        let summary = r#"{"fadvise": {"total": 1}, "pread": {"relation": 2, "wal": 4, "other": 8}, "pwrite": 16,
                          "sync": 32, "syscalls": [{"calls": 60}, {"calls": 40}], "lost_events": 5}"#;
        let seen = Seen { fadvise: 1, pread: 14, calls: 63, syscalls: 100, lost: 5 };
        assert_eq!(Seen::in_summary(summary).unwrap(), seen);
        assert!(Seen::in_summary(&summary.replace("16", "null")).is_err());
        assert!(Seen::in_summary("").is_err());
    }
}
