//! `top`, driven in tmux as a user would.

use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::Signal;
use tempfile::TempDir;
use xtask::process::{Run, wait_for};
use xtask::versions::one;

use super::{named_pair, path};
use crate::support::{PROGRAM, filler, postgres, signal};

const CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/cluster");

/// A tmux server of our own, with one window of 80 by 24.
struct Terminal(TempDir);

impl Terminal {
    /// After `top`, the shell shows its status and whether the terminal echoes again.
    fn open(variables: &str, arguments: &str) -> Result<Self> {
        let terminal = Self(tempfile::tempdir()?);
        let script = format!(
            "{variables} {PROGRAM} top {arguments}; echo status $?; stty -a | grep -o ' echo '; sleep 600"
        );
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", &script])?;
        Ok(terminal)
    }

    fn tmux(&self, arguments: &[&str]) -> Result<String> {
        Command::new("tmux")
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"))
            .args(arguments)
            .text()
    }

    fn top(&self) -> Result<u32> {
        let shell = self.tmux(&["display-message", "-p", "#{pane_pid}"])?;
        Ok(Command::new("pgrep").args(["-P", &shell]).text()?.parse()?)
    }

    /// Presses keys, and returns the screen once it has these words.
    fn press(&self, keys: &[&str], words: &str) -> Result<String> {
        self.tmux(&[&["send-keys"], keys].concat())?;
        let screen = || self.tmux(&["capture-pane", "-p", "-J"]);
        wait_for(words, 60, || Ok(screen()?.contains(words)))
            .with_context(|| screen().unwrap_or_default())?;
        screen()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.tmux(&["kill-server"]);
    }
}

#[test]
fn it_shows_trouble_live_goes_back_to_it_and_gives_the_terminal_back() -> Result<()> {
    let pair = named_pair(postgres(one(18))?, &[])?;
    let terminal =
        Terminal::open("LC_ALL=C.UTF-8", &format!("{} {}", path(&pair.primary), path(&pair.standby)))?;
    terminal.press(&[], "NO TROUBLE")?;
    pair.queue(|| pair.primary.sql(&filler(20)))?;
    terminal.press(&["Down"], "standby_behind")?;
    assert!(terminal.press(&["c"], "pg_wal_replay_resume")?.contains("# Press any key"));
    terminal.press(&["x"], "LIVE")?;
    pair.resume()?;
    terminal.press(&[], "NO TROUBLE")?;
    assert!(terminal.press(&["p"], "PAUSED")?.contains("pause"));
    terminal.press(&["End"], "NO TROUBLE")?;
    terminal.press(&["?"], "choose a node")?;
    terminal.tmux(&["resize-window", "-x", "10", "-y", "3"])?;
    terminal.tmux(&["resize-window", "-x", "140", "-y", "45"])?;
    terminal.press(&["?"], "[1 ")?;

    signal(terminal.top()?, Signal::TERM)?;
    assert!(!terminal.press(&[], "status 0\n echo")?.contains("LIVE"));
    Ok(())
}

#[test]
fn it_plays_recordings_without_colour_and_without_unicode() -> Result<()> {
    let terminal = Terminal::open("LC_ALL=C NO_COLOR=1", CLUSTER)?;
    assert!(terminal.press(&["Down"], "COMMITS HANG")?.is_ascii());
    assert!(!terminal.tmux(&["capture-pane", "-p", "-e"])?.contains("[38;"));
    terminal.press(&["2"], "Fix")?;
    terminal.press(&["3"], "pgbench_accounts")?;
    terminal.press(&["g", "noon", "Enter"], "+5m")?;
    terminal.press(&["q"], "status 0").map(drop)
}

#[test]
fn it_ends_when_its_terminal_hangs_up() -> Result<()> {
    let terminal = Terminal::open("trap '' HUP;", CLUSTER)?;
    terminal.press(&[], "PAUSED")?;
    let program = format!("/proc/{}/exe", terminal.top()?);
    drop(terminal);
    wait_for("the end of top", 20, || Ok(std::fs::read_link(&program).is_err()))
}
