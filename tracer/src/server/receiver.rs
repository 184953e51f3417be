//! Follows the walreceiver, and how far the WAL on the standby reaches.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use evidence::{File, Lsn, Occupation, Operation, PrimaryMessage, WalPage, Walreceiver};

use super::Identity;
use super::memory::{Memory, WalRcv};
use super::process::{Process, syscall_in};
use super::segments::Segments;
use super::title::Role;

/// Bounds how often all processes are listed to look for a walreceiver that shared memory does not announce.
const LIST_EVERY: Duration = Duration::from_secs(1);
/// Bounds how often `pg_wal` is searched for its end, which may read from disk.
const SEARCH_EVERY: Duration = Duration::from_secs(5);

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
    process: Process,
    identity: Identity,
    memory: Option<Memory>,
    connected: bool,
}

impl Receiver {
    pub(super) fn identity(&self) -> Option<Identity> {
        self.running.as_ref().map(|running| running.identity)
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
        let wait = running.waits_in(major).unwrap_or("").to_ascii_lowercase();
        Some(match running.process.stat().ok()?.state {
            'T' | 't' => Occupation::Stopped,
            _ if wait == "libpqwalreceiverconnect" => Occupation::Connecting,
            'R' => Occupation::Running,
            'D' => Occupation::Writing,
            _ if wait.contains("walreceiver") => Occupation::Listening,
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
            Self { process, identity, memory, connected: false }
        })
    }

    fn waits_in(&self, major: Option<u32>) -> Option<&'static str> {
        Some(pg::wait_event::name(self.memory.as_ref()?.wait_event()?, major)?.event)
    }

    /// For a title without a position: the walreceiver waits for WAL, or has written some.
    fn is_past_connecting(&self, major: Option<u32>) -> bool {
        let is_wal = |path: &str| matches!(File::at(path, |_| None), Some(File::Wal { .. }));
        self.waits_in(major) == Some("WalReceiverMain")
            || self
                .process
                .descriptors()
                .into_iter()
                .flatten()
                .any(|(_, path)| is_wal(&path.to_string_lossy()))
    }
}

/// The end of the WAL that is already in `pg_wal`, for when no walreceiver says. The disk may be starved, so
/// the search runs on a thread of its own.
#[derive(Default)]
pub(super) struct LocalEnd {
    search: Option<JoinHandle<Option<Lsn>>>,
    /// When the last search began, and where replay was.
    began: Option<(Instant, Lsn)>,
    found: Option<Lsn>,
}

impl LocalEnd {
    /// `None` until a search has ended, and once replay has passed what it found by more than the last page.
    pub(super) fn sample(
        &mut self,
        replayed: WalPage,
        page_bytes: u32,
        segments: impl FnOnce() -> Segments,
    ) -> Option<Lsn> {
        if let Some(search) = self.search.take_if(|search| search.is_finished()) {
            self.found = search.join().ok().flatten();
        }
        let end = self.found.filter(|&end| replayed.lsn.since(end) <= u64::from(page_bytes));
        let due = self.began.is_none_or(|(at, from)| from != replayed.lsn && at.elapsed() >= SEARCH_EVERY);
        if end.is_none() && self.search.is_none() && due {
            let mut segments = segments();
            self.began = Some((Instant::now(), replayed.lsn));
            self.search = std::thread::Builder::new().spawn(move || segments.end(replayed)).ok();
        }
        end.map(|end| end.max(replayed.lsn))
    }
}
