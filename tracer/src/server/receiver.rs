//! Follows the walreceiver.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evidence::{File, Lsn, Occupation, Operation, PrimaryMessage, Walreceiver};
use pg::wait_event::{self, Name, Wait};

use super::background::Background;
use super::memory::{Memory, WalRcv};
use super::process::{Process, syscall_in};
use super::title::Role;
use super::{Identity, connection};

/// Bounds how often all processes are listed to look for a walreceiver that shared memory does not announce.
const LIST_EVERY: Duration = Duration::from_secs(1);

/// The walreceiver of one server, across its restarts.
#[derive(Default)]
pub(super) struct Receiver {
    running: Option<Running>,
    /// When processes were last listed, and for which pid in shared memory.
    listed: Option<(Instant, Option<u32>)>,
    /// The last position in shared memory, or else in a walreceiver's title.
    position: Option<Lsn>,
    message: Option<PrimaryMessage>,
}

struct Running {
    process: Arc<Process>,
    identity: Identity,
    memory: Option<Memory>,
    connected: bool,
    /// Whether its connection leads to its own server, once that has been checked.
    loops: Option<bool>,
    check: Background<bool>,
}

impl Receiver {
    pub(super) fn identity(&self) -> Option<Identity> {
        self.running.as_ref().map(|running| running.identity)
    }

    pub(super) fn process(&self) -> Option<&Arc<Process>> {
        self.running.as_ref().map(|running| &running.process)
    }

    /// Whether the walreceiver is connected to a walsender of its own server.
    pub(super) fn streams_from_itself(&mut self) -> bool {
        let Some(running) = self.running.as_mut().filter(|running| running.connected) else { return false };
        running.loops = running.loops.or_else(|| running.check.finished());
        if running.check.is_due(Duration::MAX) {
            let process = running.process.clone();
            running.check.start(move || connection::leads_to_own_server(&process).unwrap_or(false));
        }
        running.loops == Some(true)
    }

    /// The state of the walreceiver, and the position that one last reported.
    pub(super) fn sample(
        &mut self,
        postmaster: &Process,
        memory: Option<&Memory>,
        major: Option<u32>,
    ) -> (Walreceiver, Option<Lsn>) {
        let shared = memory.and_then(Memory::walreceiver);
        let state = self.state(postmaster, memory, shared, major);
        self.position = shared.map(|shared| shared.flushed).filter(|lsn| lsn.0 != 0).or(self.position);
        self.message = shared.and_then(|shared| shared.message);
        (state, self.position)
    }

    /// As of the last sample.
    pub(super) fn message(&self) -> Option<PrimaryMessage> {
        self.message
    }

    /// What the walreceiver of the last sample is doing now.
    pub(super) fn occupation(&self, major: Option<u32>) -> Option<Occupation> {
        let running = self.running.as_ref()?;
        let call = || syscall_in(&running.process.text("syscall").ok()?);
        let wait = running.waits_in(major);
        Some(match running.process.stat().ok()?.state {
            'T' | 't' => Occupation::Stopped,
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

    fn state(
        &mut self,
        postmaster: &Process,
        memory: Option<&Memory>,
        shared: Option<WalRcv>,
        major: Option<u32>,
    ) -> Walreceiver {
        let announced = shared.map(|shared| shared.inner_pid);
        self.running.take_if(|running| announced.is_some_and(|pid| pid != running.identity.inner_pid));
        let due = self.listed.is_none_or(|(at, pid)| pid != announced || at.elapsed() >= LIST_EVERY);
        if self.running.is_none() && announced != Some(0) && due {
            self.listed = Some((Instant::now(), announced));
            self.running = postmaster.children().find_map(|child| Running::new(child, announced, memory));
        }
        let Some(running) = &mut self.running else { return Walreceiver::Down };
        if !running.connected || shared.is_none() {
            let Some(role) = running.process.text("cmdline").ok().and_then(|title| Role::of(&title)) else {
                self.running = None;
                return Walreceiver::Down;
            };
            if let Role::Walreceiver { streaming: Some(lsn) } = role {
                (self.position, running.connected) = (Some(lsn), true);
            }
            running.connected = running.connected || running.is_past_connecting(major);
        }
        let streams = running.connected && shared.is_none_or(|shared| shared.active);
        if streams { Walreceiver::Streaming } else { Walreceiver::Connecting }
    }
}

impl Running {
    fn new(process: Process, announced: Option<u32>, memory: Option<&Memory>) -> Option<Self> {
        let identity = process.identity().ok()?;
        let is_walreceiver = match announced {
            Some(inner_pid) => identity.inner_pid == inner_pid,
            None => matches!(Role::of(&process.text("cmdline").ok()?)?, Role::Walreceiver { .. }),
        };
        is_walreceiver.then(|| {
            let memory = memory.and_then(|memory| memory.of_sibling(&process));
            Self {
                process: process.into(),
                identity,
                memory,
                connected: false,
                loops: None,
                check: Background::default(),
            }
        })
    }

    fn waits_in(&self, major: Option<u32>) -> Option<Wait> {
        wait_event::name(self.memory.as_ref()?.wait_event()?, major).map(Name::wait)
    }

    /// For a title without a position: the walreceiver waits for WAL, or has written some.
    fn is_past_connecting(&self, major: Option<u32>) -> bool {
        let is_wal = |path: &str| matches!(File::at(path, |_| None), Some(File::Wal { .. }));
        self.waits_in(major) == Some(Wait::ReceiverMain)
            || self
                .process
                .descriptors()
                .into_iter()
                .flatten()
                .any(|(_, path)| is_wal(&path.to_string_lossy()))
    }
}
