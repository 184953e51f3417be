//! Runs the command for one node, and keeps what it sends. Nothing here waits for the node.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use evidence::Incident;
use evidence::recording::compress::Decompressor;
use evidence::recording::header::MAX_PAYLOAD_BYTES;
use evidence::recording::scan::Scanner;
use rustix::process::{Pid, Signal, kill_process_group};

use super::{Address, Via};
use crate::playback::{self, Memory};

/// Bounds the processes and the threads.
const MOST_NODES: usize = 100;
/// Bounds what is kept of a node's own words, and of its bookmarks.
const SAID_BYTES: u64 = 2048;
const MOST_BOOKMARKS: usize = 10_000;
/// The rest before a link that should last is made anew.
const RETRY_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct State {
    /// When the last chunk came.
    pub heard: Option<Instant>,
    /// Why the command has ended, once it has.
    pub ended: Option<String>,
    pub bookmarks: Vec<Incident>,
    group: Option<Pid>,
}

/// The command ends when this is dropped.
pub(crate) struct Link {
    pub given: String,
    pub memory: Memory,
    state: Arc<Mutex<State>>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Link {
    /// Without a `duration`, the links last. They share `most_bytes`.
    pub(crate) fn to_all(
        nodes: &[Address],
        via: &Via,
        duration: Option<Duration>,
        most_bytes: usize,
    ) -> Result<Vec<Self>> {
        anyhow::ensure!(
            nodes.len() <= MOST_NODES,
            "that is over {MOST_NODES} nodes. Give one cluster at a time"
        );
        let nodes = Vec::from_iter(nodes.iter().enumerate().filter(|(at, it)| !nodes[..*at].contains(it)));
        let each = most_bytes / nodes.len().max(1);
        let start = |(_, node): (usize, &Address)| {
            let link = Self { given: node.given.clone(), memory: Memory::new(each), state: Arc::default() };
            let (mut command, memory, state) =
                (node.command(via, duration)?, link.memory.clone(), Arc::downgrade(&link.state));
            let work = move || {
                loop {
                    let why =
                        listen(&mut command, &memory, &state).unwrap_or_else(|error| format!("{error:#}."));
                    if state.upgrade().map(|it| lock(&it).ended = Some(why)).is_none() || duration.is_some() {
                        break;
                    }
                    std::thread::sleep(RETRY_AFTER);
                }
            };
            std::thread::Builder::new()
                .name("node".to_owned())
                .spawn(work)
                .context("cannot start a thread")?;
            Ok(link)
        };
        nodes.into_iter().map(start).collect()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Why it has sent nothing lately.
    pub(crate) fn silence(&self) -> String {
        let state = self.state();
        let waiting =
            if state.heard.is_some() { "It has stopped answering." } else { "It has not answered." };
        state
            .ended
            .clone()
            .unwrap_or_else(|| format!("{waiting} See whether its host is up, and can be reached."))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.state().group.map(|group| kill_process_group(group, Signal::KILL));
    }
}

/// Runs the command to its end, and says why it ended.
fn listen(command: &mut Command, memory: &Memory, state: &Weak<Mutex<State>>) -> Result<String> {
    let change = |change: &mut dyn FnMut(&mut State)| state.upgrade().map(|it| change(&mut lock(&it)));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().context("Its command cannot be started")?;
    let (group, (stdout, mut stderr)) =
        (Pid::from_child(&child), child.stdout.take().zip(child.stderr.take()).context("no pipes")?);
    change(&mut |it| it.group = Some(group));
    let said = std::thread::Builder::new().spawn(move || {
        let mut said = Vec::new();
        _ = (&mut stderr)
            .take(SAID_BYTES)
            .read_to_end(&mut said)
            .and_then(|_| io::copy(&mut stderr, &mut io::sink()));
        String::from_utf8_lossy(&said).into_owned()
    })?;
    // Whatever is no recording ends the link after this much.
    let patience = 2 * MAX_PAYLOAD_BYTES as u64;
    let (mut scanner, mut decompressor) = (Scanner::new(stdout.take(patience)), Decompressor::new()?);
    let read = loop {
        let stored = match scanner.next_chunk() {
            Ok(Some(stored)) => stored,
            other => break other.map(drop),
        };
        scanner.input.set_limit(patience);
        memory.push(&stored);
        let mut bookmarks = playback::bookmarks(&stored, &mut decompressor);
        change(&mut |it| {
            it.bookmarks.append(&mut bookmarks);
            it.bookmarks.drain(..it.bookmarks.len().saturating_sub(MOST_BOOKMARKS));
            (it.heard, it.ended) = (Some(Instant::now()), None);
        });
    };
    if read.is_err() || scanner.input.limit() == 0 {
        _ = kill_process_group(group, Signal::KILL);
    }
    let (is_noise, said) =
        (scanner.unreadable > 0 && scanner.unreadable == scanner.position, said.join().unwrap_or_default());
    change(&mut |it| it.group = None);
    let status = child.wait()?;
    read.context("What it sent cannot be read here")?;
    Ok(why(status, &said, is_noise))
}

fn why(status: ExitStatus, said: &str, is_noise: bool) -> String {
    let said =
        Vec::from_iter(said.lines().map(|it| it.trim().trim_start_matches("fadvise-trace: "))).join(" ");
    let said = if said.is_empty() {
        String::new()
    } else {
        format!(" It said: {}", String::from_iter(said.chars().take(400)))
    };
    match status.code() {
        Some(2) if said.contains("stream") => {
            format!(
                "Its fadvise-trace is of a release that cannot be a node. Install {} or later there.",
                env!("CARGO_PKG_VERSION")
            )
        }
        Some(127) => {
            format!("A command was not found. Install fadvise-trace there, on the PATH of a login.{said}")
        }
        _ if said.contains("; pick one:") => {
            "Its host has several servers. Name one, as HOST:DATADIR.".to_owned()
        }
        _ if is_noise => format!("What it sent is no recording.{said}"),
        _ => format!("Its command ended ({status}).{said}"),
    }
}
