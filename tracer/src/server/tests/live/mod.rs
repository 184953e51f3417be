//! Tests of the whole module against real servers and file systems.

mod contained;
mod filesystems;
mod finding;
mod outflow;
mod processes;
mod sessions;
mod state;
mod usage;
mod wait_events;

use anyhow::{Context, Result};
use evidence::{Lsn, Sample};
use xtask::cluster::{Pair, Server, Settings};
use xtask::process::wait_for;

use crate::server::{Choice, Running as Found, Target, find};

/// A primary with a standby that has caught up.
fn pair(major: u32, settings: Settings<'_>) -> Result<Pair> {
    let pair = primary(major)?;
    pair.clone_standby(settings)?;
    pair.catch_up()?;
    Ok(pair)
}

/// With small segments, so that little WAL fills several.
fn primary(major: u32) -> Result<Pair> {
    xtask::cluster::Options::new(xtask::tools::postgres(major)?).initdb(&["--wal-segsize=1"]).start()
}

fn target_of(server: &Server) -> Result<Target> {
    target_at(server.data())
}

fn target_at(data: &std::path::Path) -> Result<Target> {
    match find(&Choice::DataDirectory(data.to_owned()))? {
        Found::Recovering(target) => Ok(*target),
        Found::Primary(_) => anyhow::bail!("it is a primary"),
    }
}

fn lsn(server: &Server, function: &str) -> Result<Lsn> {
    Lsn::parse(&server.sql(&format!("select {function}()"))?).context("not an LSN")
}

fn sample_until(target: &mut Target, what: &str, holds: impl Fn(&Sample) -> Result<bool>) -> Result<Sample> {
    let mut sample = Sample::default();
    let waited = wait_for(what, 60, || {
        sample = target.sample();
        holds(&sample)
    });
    waited.with_context(|| format!("the last sample was {sample:?}"))?;
    Ok(sample)
}

#[track_caller]
fn assert_refused<T>(found: Result<T>, words: &[&str]) {
    let message = format!("{:#}", found.err().expect("a target was found"));
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}

fn make_fifo(path: &std::path::Path) -> Result<()> {
    use rustix::fs::{CWD, Mode, chmod, mkfifoat};
    mkfifoat(CWD, path, Mode::empty())?;
    Ok(chmod(path, Mode::from_raw_mode(0o666))?)
}

/// A process that ends with the test.
struct Running(std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
