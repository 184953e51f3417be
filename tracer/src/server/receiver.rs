//! Follows the walreceiver.

use std::time::{Duration, Instant};

use evidence::{File, Lsn, Occupation, Operation, PrimaryMessage, Walreceiver};
use pg::wait_event::{self, Name, Wait};

use super::background::Background;
use super::memory::{Memory, WalRcv};
use super::process::{Process, syscall_of};
use super::title::Role;
use super::watched::{Family, Watched};
use super::{Identity, connection};

/// Bounds how often all processes are listed to look for a walreceiver that shared memory does not announce.
const LIST_EVERY: Duration = Duration::from_secs(1);

/// The walreceiver of one server, across its restarts.
#[derive(Default)]
pub(super) struct Receiver {
    major: Option<u32>,
    pub running: Option<Running>,
    /// When processes were last listed, and for which pid in shared memory.
    listed: Option<(Instant, Option<u32>)>,
    /// The last position in shared memory, or else in a walreceiver's title.
    pub position: Option<Lsn>,
    pub message: Option<PrimaryMessage>,
}

pub(super) struct Running {
    pub watched: Watched,
    pub identity: Identity,
    connected: bool,
    /// Whether its connection leads to its own server, once that has been checked.
    loops: Option<bool>,
    check: Background<bool>,
}

impl Receiver {
    pub(super) fn new(major: Option<u32>) -> Self {
        Self { major, ..Self::default() }
    }

    /// Whether the walreceiver is connected to a walsender of its own server.
    pub(super) fn streams_from_itself(&mut self) -> bool {
        let Some(running) = self.running.as_mut().filter(|running| running.connected) else { return false };
        running.loops = running.loops.or_else(|| running.check.finished());
        if running.check.is_due(Duration::MAX) {
            let process = running.watched.process.clone();
            running.check.start(move || connection::leads_to_own_server(&process).unwrap_or(false));
        }
        running.loops == Some(true)
    }

    pub(super) fn sample(&mut self, family: &Family, memory: Option<&Memory>) -> Walreceiver {
        let shared = memory.and_then(Memory::walreceiver);
        let state = self.state(family, memory, shared);
        self.position = shared.map(|shared| shared.flushed).filter(|lsn| lsn.0 != 0).or(self.position);
        self.message = shared.and_then(|shared| shared.message);
        state
    }

    /// What the walreceiver of the last sample is doing now.
    pub(super) fn occupation(&self) -> Option<Occupation> {
        let watched = &self.running.as_ref()?.watched;
        let (wait, call) = (wait_of(watched, self.major), || syscall_of(watched.call()??));
        Some(match watched.cpu.stat()?.state {
            'T' | 't' => Occupation::Stopped,
            // The freezer of cgroup v1 makes it look as if it waited for a disk.
            _ if watched.is_halted() => Occupation::Stopped,
            _ if wait == Some(Wait::ReceiverConnect) => Occupation::Connecting,
            'R' => Occupation::Running,
            'D' => Occupation::Writing,
            _ if matches!(wait, Some(Wait::ReceiverMain | Wait::ReceiverOther)) => Occupation::Listening,
            // NFS and FUSE sleep like a socket.
            _ if matches!(call().map(Operation::of), Some(Operation::Write | Operation::Sync)) => {
                Occupation::Writing
            }
            _ => Occupation::Other,
        })
    }

    fn state(&mut self, family: &Family, memory: Option<&Memory>, shared: Option<WalRcv>) -> Walreceiver {
        let announced = shared.map(|shared| shared.inner_pid);
        self.running.take_if(|running| announced.is_some_and(|pid| pid != running.identity.inner_pid));
        let due = self.listed.is_none_or(|(at, pid)| pid != announced || at.elapsed() >= LIST_EVERY);
        if self.running.is_none() && announced != Some(0) && due {
            self.listed = Some((Instant::now(), announced));
            self.running =
                family.postmaster.children().find_map(|it| Running::new(it, announced, family, memory));
        }
        let Some(running) = &mut self.running else { return Walreceiver::Down };
        if !running.connected || shared.is_none() {
            let Some(role) = running.watched.process.text("cmdline").ok().and_then(|title| Role::of(&title))
            else {
                self.running = None;
                return Walreceiver::Down;
            };
            if let Role::Walreceiver { streaming: Some(lsn) } = role {
                (self.position, running.connected) = (Some(lsn), true);
            }
            running.connected = running.connected || running.is_past_connecting(self.major);
        }
        let streams = running.connected && shared.is_none_or(|shared| shared.active);
        if streams { Walreceiver::Streaming } else { Walreceiver::Connecting }
    }
}

impl Running {
    fn new(
        process: Process,
        announced: Option<u32>,
        family: &Family,
        memory: Option<&Memory>,
    ) -> Option<Self> {
        let identity = process.identity().ok()?;
        let is_walreceiver = match announced {
            Some(inner_pid) => identity.inner_pid == inner_pid,
            None => matches!(Role::of(&process.text("cmdline").ok()?)?, Role::Walreceiver { .. }),
        };
        let watched =
            is_walreceiver.then(|| family.watch(evidence::Role::Walreceiver, process.into(), memory))?;
        Some(Self { watched, identity, connected: false, loops: None, check: Background::default() })
    }

    /// For a title without a position: the walreceiver waits for WAL, or has written some.
    fn is_past_connecting(&self, major: Option<u32>) -> bool {
        let is_wal = |path: &str| matches!(File::at(path, |_| None), Some(File::Wal { .. }));
        let open = || self.watched.process.descriptors().into_iter().flatten();
        wait_of(&self.watched, major) == Some(Wait::ReceiverMain)
            || open().any(|(_, path)| is_wal(&path.to_string_lossy()))
    }
}

fn wait_of(watched: &Watched, major: Option<u32>) -> Option<Wait> {
    wait_event::name(watched.wait_event(), major).map(Name::wait)
}
