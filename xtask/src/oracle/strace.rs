//! Records a startup process's fadvise and pread calls with strace, and reads that log.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{Block, PAGE};
use crate::process::wait_for;

/// The blocks in one file of a relation.
const SEGMENT_BLOCKS: u64 = (1 << 30) / PAGE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    /// A read of the WAL page with this number, counted from LSN 0.
    WalPage(u64),
    Advice(Block),
    FailedAdvice(Block),
    Read(Block),
}

pub(super) struct Strace {
    process: Child,
    log: PathBuf,
}

impl Strace {
    pub(super) fn attach(pid: u32, log: PathBuf) -> Result<Self> {
        let mut command = Command::new("strace");
        command
            .args(["-q", "-y", "-s0", "-e", "trace=fadvise64,pread64", "-p", &pid.to_string(), "-o"])
            .arg(&log);
        let mut strace = Self { process: command.spawn().context("cannot run strace: install it")?, log };
        wait_for("strace to attach", 60, || {
            ensure!(strace.process.try_wait()?.is_none(), "strace could not attach to {pid}");
            Ok(!fs::read_to_string(format!("/proc/{pid}/status"))?.contains("TracerPid:\t0\n"))
        })?;
        Ok(strace)
    }

    /// Detaches, and returns the log.
    pub(super) fn finish(mut self) -> Result<String> {
        kill_process(Pid::from_child(&self.process), Signal::INT)?;
        self.process.wait()?;
        Ok(fs::read_to_string(&self.log)?)
    }
}

impl Drop for Strace {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The calls on WAL segments of `segment` bytes and on main forks.
pub(super) fn events(log: &str, segment: u64) -> impl Iterator<Item = Event> {
    log.lines().filter_map(move |line| event(line, segment))
}

fn event(line: &str, segment: u64) -> Option<Event> {
    let (syscall, rest) = line.split_once('(')?;
    let (path, rest) = rest.split_once('<')?.1.split_once(">, ")?;
    let (arguments, result) = rest.rsplit_once(" = ")?;
    let mut arguments = arguments.trim_end().strip_suffix(')')?.split(", ");
    let result: i64 = result.split(' ').next()?.parse().ok()?;
    let is_advice = syscall == "fadvise64";
    let page = if is_advice { arguments.next() } else { arguments.last() }?.parse::<u64>().ok()? / PAGE;

    let (folder, file) = path.rsplit_once('/')?;
    if folder.ends_with("/pg_wal") {
        let field = |at: usize| u64::from_str_radix(file.get(at..at + 8)?, 16).ok();
        return Some(Event::WalPage(((field(8)? << 32) + field(16)? * segment) / PAGE + page));
    }
    let (relation, part) = file.split_once('.').unwrap_or((file, "0"));
    let block = Block {
        database: if folder.ends_with("/global") { 0 } else { folder.rsplit_once('/')?.1.parse().ok()? },
        relation: relation.parse().ok()?,
        number: part.parse::<u64>().ok()? * SEGMENT_BLOCKS + page,
    };
    match (is_advice, result) {
        (true, 0) => Some(Event::Advice(block)),
        (true, _) => Some(Event::FailedAdvice(block)),
        (false, 1..) => Some(Event::Read(block)),
        (false, _) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_become_pages_and_blocks() {
        let log = r#"pread64(4</d/pg_wal/000000010000000100000002>, ""..., 8192, 16384) = 8192
fadvise64(7</d/base/5/16396.2>, 24576, 8192, POSIX_FADV_WILLNEED) = 0
fadvise64(8</d/global/1262>, 0, 8192, POSIX_FADV_WILLNEED) = -1 EBADF (Bad file descriptor)
pread64(9</d/base/5/16396_vm>, ""..., 8192, 0) = 8192
--- SIGUSR1 {si_signo=SIGUSR1, si_code=SI_USER, si_pid=1, si_uid=1} ---
pread64(7</d/base/5/7>, ""..., 8192, 8192)    = 8192"#;
        let block = |database, relation, number| Block { database, relation, number };
        let expected = [
            Event::WalPage(0x1_0200_4000 / PAGE),
            Event::Advice(block(5, 16396, 262_147)),
            Event::FailedAdvice(block(0, 1262, 0)),
            Event::Read(block(5, 7, 1)),
        ];
        assert_eq!(events(log, 16 << 20).collect::<Vec<_>>(), expected);
    }
}
