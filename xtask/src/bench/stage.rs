//! A stopped standby and its WAL, from which the same replay is run again and again.
//!
//! The standby has no primary. It sleeps until the segments are linked into its `pg_wal` and a signal wakes it,
//! and it logs the time at which it has run out of WAL again. So nothing polls while it replays.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Advice, fadvise, inotify};
use rustix::process::{Pid, Signal, kill_process};

use super::child::Child;
use super::tool::{Outcome, Tool};
use super::{Bench, kernel, say};
use crate::cluster::{Meter, Options, Pair, Settings, Shutdown};
use crate::process::Run;
use crate::scenario::Scenario;

const SEGMENT_BYTES: u64 = 16 << 20;

/// As in production, pgbench's tables do not fit in shared buffers, whatever the scale.
const BUFFER_MB_A_UNIT: u32 = 6;

/// Bounds a replay, even under strace at a large scale.
const PATIENCE: Timespec = Timespec { tv_sec: 1800, tv_nsec: 0 };

const STANDBY: Settings = &[
    ("primary_conninfo", ""),
    ("recovery_prefetch", "on"),
    ("wal_retrieve_retry_interval", "1h"),
    ("log_line_prefix", "%n "),
];

pub(super) struct Stage {
    pub name: &'static str,
    pair: Pair,
    /// The segments that make the base backup consistent.
    backup: Range<u64>,
    /// Where the WAL of each repeat of the workload ends, as the number of the next segment.
    ends: Vec<u64>,
}

/// One replay, by PostgreSQL's and the kernel's account.
#[derive(Clone, Copy, Debug)]
pub(super) struct Replay {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub fadvise: u64,
    /// Of fadvise, and of every kind of read and write: about twenty more than the tools are asked to
    /// see, as the signal that wakes replay has it read its settings.
    pub calls: u64,
}

impl Stage {
    /// Runs the scenario's workload `repeats` times, each after a checkpoint.
    pub(super) fn prepare(bench: &Bench, scenario: &Scenario, repeats: usize) -> Result<Self> {
        let scale = bench.args.scale;
        say(&format!("Writing WAL at scale {scale}: {}", scenario.about));
        let pair = Options::new(&bench.bin).settings(scenario.settings).start()?;
        let switch = || {
            pair.flush()?;
            let lsn = pair.primary.sql("select pg_switch_wal()")?;
            anyhow::Ok(position(&lsn).context("pg_switch_wal gave no LSN")?.div_ceil(SEGMENT_BYTES))
        };
        (scenario.load)(&pair, scale)?;
        let first = switch()?;
        pair.base_backup(&["--wal-method=none"])?;
        pair.standby.configure(STANDBY)?;
        pair.standby.configure(&[("shared_buffers", &format!("{}MB", BUFFER_MB_A_UNIT * scale))])?;
        let backup = first..switch()?;
        let repeat = |_| {
            pair.primary.sql("checkpoint")?;
            (scenario.workload)(&pair, scale)?;
            switch()
        };
        let ends = (0..repeats).map(repeat).collect::<Result<_>>()?;
        pair.primary.stop(Shutdown::Immediate)?;
        let stage = Self { name: scenario.name, pair, backup, ends };
        fs::rename(stage.pair.standby.data(), stage.template())?;
        Ok(stage)
    }

    /// A folder for files, which vanishes with the stage.
    pub(super) fn folder(&self) -> &Path {
        self.pair.root()
    }

    /// Replays the workload's first `repeats` on a new standby, under a tool.
    pub(super) fn run(&self, bench: &Bench, tool: Tool, repeats: usize) -> Result<(Replay, Outcome)> {
        let attached = tool.attach(bench, self.restore()?, self.folder())?;
        let (replay, _) = self.replay(repeats, || Ok(()))?;
        let outcome = attached.finish()?;
        ensure!(!tool.sees_calls() || outcome.seen.calls > 0, "{} saw no call of replay", tool.name());
        Ok((replay, outcome))
    }

    /// Starts a new copy of the standby, with warm files and nothing dirty. Returns its startup process.
    pub(super) fn restore(&self) -> Result<u32> {
        let standby = &self.pair.standby;
        standby.stop(Shutdown::Immediate)?;
        if standby.data().exists() {
            fs::remove_dir_all(standby.data())?;
        }
        // A reflink would leave the copy out of the page cache.
        Command::new("cp").args(["-a", "--reflink=never"]).arg(self.template()).arg(standby.data()).text()?;
        self.link(self.backup.clone())?;
        File::create(self.log())?;
        standby.start()?;
        self.wait_for_end(self.backup.end)?;
        rustix::fs::sync();
        standby.startup_pid()
    }

    /// Drops the relations, and the WAL that is yet to be replayed, from the page cache.
    pub(super) fn evict(&self) -> Result<()> {
        for name in (self.backup.end..self.ends[0]).map(segment_name) {
            fadvise(File::open(self.wal().join(name))?, 0, None, Advice::DontNeed)?;
        }
        self.pair.standby.evict()
    }

    /// Has the restored standby replay the workload's first `repeats`. Takes a reading just before and just after.
    pub(super) fn replay<T>(&self, repeats: usize, read: impl Fn() -> Result<T>) -> Result<(Replay, [T; 2])> {
        let (pid, end) = (self.pair.standby.startup_pid()?, self.ends[repeats - 1]);
        let transfers =
            || anyhow::Ok(kernel::counter(pid, "io", "syscr")? + kernel::counter(pid, "io", "syscw")?);
        let (meter, transfers_before) = (Meter::start(&self.pair.standby)?, transfers()?);
        self.link(self.backup.end..end)?;
        let before = read()?;
        let began = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64();
        kill_process(Pid::from_raw(pid.cast_signed()).context("0 is no pid")?, Signal::HUP)?;
        let seconds = self.wait_for_end(end)? - began;
        let readings = [before, read()?];
        let truth = meter.read()?;
        let fadvise = truth.counters.prefetch;
        let calls = fadvise + transfers()? - transfers_before;
        Ok((Replay { seconds, cpu_seconds: truth.cpu_seconds, fadvise, calls }, readings))
    }

    /// The CPU time that `pg_waldump --stats` takes for the workload's WAL.
    pub(super) fn waldump_seconds(&self) -> Result<f64> {
        // Not through the pair's wrappers, whose time would count.
        let mut waldump = Command::new(self.pair.bin().join("pg_waldump"));
        waldump.args(["--stats", "--path"]).arg(self.wal()).stdout(Stdio::null());
        waldump.args([self.backup.end, self.ends[0] - 1].map(segment_name));
        Ok(Child::spawn("pg_waldump", &mut waldump)?.wait()?.cpu_seconds)
    }

    /// The first segment comes last, so replay cannot begin with some of them missing.
    fn link(&self, segments: Range<u64>) -> Result<()> {
        let folder = self.pair.standby.data().join("pg_wal");
        for name in segments.rev().map(segment_name) {
            fs::hard_link(self.wal().join(&name), folder.join(&name))
                .with_context(|| format!("cannot link {name}"))?;
        }
        Ok(())
    }

    /// Sleeps until the standby waits for this segment, and returns since when it does.
    fn wait_for_end(&self, segment: u64) -> Result<f64> {
        let changes = inotify::init(inotify::CreateFlags::CLOEXEC)?;
        inotify::add_watch(&changes, self.log(), inotify::WatchFlags::MODIFY)?;
        loop {
            let log = self.pair.standby.log();
            if let Some(time) = waits_since(&log, segment) {
                return Ok(time);
            }
            ensure!(!log.contains("database system is shut down"), "the standby has stopped:\n{log}");
            let changed = poll(&mut [PollFd::new(&changes, PollFlags::IN)], Some(&PATIENCE))?;
            ensure!(changed > 0, "replay did not end:\n{log}");
            rustix::io::read(&changes, &mut [0; 4096])?;
        }
    }

    fn template(&self) -> PathBuf {
        self.folder().join("template")
    }

    fn wal(&self) -> PathBuf {
        self.pair.primary.data().join("pg_wal")
    }

    fn log(&self) -> PathBuf {
        self.pair.standby.data().with_extension("log")
    }
}

/// When the log first says that replay waits for this segment, in seconds since the epoch.
fn waits_since(log: &str, segment: u64) -> Option<f64> {
    log.lines().find_map(|line| {
        let (time, lsn) = line.split_once(" LOG:  waiting for WAL to become available at ")?;
        // The log cuts its times to whole milliseconds.
        (position(lsn)? / SEGMENT_BYTES >= segment).then_some(time.parse::<f64>().ok()? + 0.0005)
    })
}

fn position(lsn: &str) -> Option<u64> {
    let (high, low) = lsn.split_once('/')?;
    let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
    Some(half(high)? << 32 | half(low)?)
}

fn segment_name(segment: u64) -> String {
    let start = segment * SEGMENT_BYTES;
    format!("00000001{:08X}{:08X}", start >> 32, u64::from(start as u32) / SEGMENT_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replay_ends_at_the_first_wait_for_the_next_segment() {
        let log = "100.000 LOG:  waiting for WAL to become available at 0/FF002000\n\
                   100.100 LOG:  redo starts at 1/28\n\
                   101.250 LOG:  waiting for WAL to become available at 1/2000\n\
                   109.000 LOG:  waiting for WAL to become available at 1/2000\n";
        assert_eq!(waits_since(log, 0x100), Some(101.25 + 0.0005));
        assert_eq!(waits_since(log, 0x101), None);
    }

    #[test]
    fn segments_are_named_as_postgres_does() {
        assert_eq!(segment_name(0xFF), "0000000100000000000000FF");
        assert_eq!(segment_name(0x102), "000000010000000100000002");
    }
}
