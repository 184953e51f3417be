//! Reads the walsenders: their rows in shared memory, and who they serve in their own.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evidence::{Sender, SenderState};

use super::shared::{Shared, half, lsn, steady, word};
use crate::server::counters::reread;
use crate::server::freezer::Freezer;
use crate::server::memory::{Memory, timestamp};
use crate::server::mounts::{self, View};
use crate::server::process::{Process, Stat};
use crate::server::sessions::title;

/// The offsets in `WalSnd`, which begins with the pid.
const STATE: usize = 4;
const SENT: usize = 8;
const CONFIRMED: [usize; 3] = [24, 32, 40];
const LAGS: [usize; 3] = [48, 56, 64];
const PRIORITY: usize = 72;
/// `WalSndState`.
const STATES: [SenderState; 5] = [
    SenderState::Startup,
    SenderState::Backup,
    SenderState::Catchup,
    SenderState::Streaming,
    SenderState::Stopping,
];
/// The offset of `remote_host` in `Port`.
const REMOTE_HOST: u64 = 288;
/// Bounds the length of a host's name.
const HOST_BYTES: usize = 256;
/// Bounds how often a walsender is looked for that could not be opened, and how often one's name and state are read.
const EVERY: Duration = Duration::from_secs(1);

pub(super) struct Senders {
    views: Arc<[View]>,
    /// By the address of the row, and the pid in it.
    known: BTreeMap<(u64, u32), Walsender>,
    missed: Option<Instant>,
}

struct Walsender {
    process: Process,
    memory: Memory,
    stat: File,
    freezer: Freezer,
    address: Option<String>,
    logical: bool,
    /// As of the last sample.
    row: Vec<u8>,
    /// When the next two were read.
    looked: Option<Instant>,
    name: String,
    stopped: bool,
}

impl Senders {
    pub(super) fn new(shared: &Shared) -> Self {
        let views = mounts::views(&shared.postmaster, &shared.root).into();
        Self { views, known: BTreeMap::new(), missed: None }
    }

    pub(super) fn sample(&mut self, shared: &Shared) -> Option<Vec<Sender>> {
        let rows = rows(shared)?;
        self.known.retain(|row, _| rows.contains(row));
        let mut senders = Vec::new();
        for (row, pid) in rows {
            match self.read(shared, row, pid) {
                Some(sender) => senders.push(sender),
                None if shared.memory.u32_at(row, 0)? != pid => {}
                None => return None,
            }
        }
        Some(senders)
    }

    fn read(&mut self, shared: &Shared, row: u64, pid: u32) -> Option<Sender> {
        if !self.known.contains_key(&(row, pid)) && self.missed.is_none_or(|at| at.elapsed() >= EVERY) {
            let found = Walsender::open(shared, row, pid, &self.views);
            self.missed = (found.is_none() && shared.memory.u32_at(row, 0) == Some(pid)).then(Instant::now);
            self.known.insert((row, pid), found?);
        }
        let fields = steady(|| shared.bytes(row, shared.layout.sender_bytes))?;
        (half(&fields, 0)? == pid).then_some(())?;
        self.known.get_mut(&(row, pid))?.read(fields, shared.layout.replied)
    }
}

impl Walsender {
    /// `None` unless the process itself takes that row for its own.
    fn open(shared: &Shared, row: u64, pid: u32, views: &Arc<[View]>) -> Option<Self> {
        let process = shared.child(pid)?;
        let memory = shared.memory.of_sibling(&process)?;
        (memory.pointer("MyWalSnd")? == row).then_some(())?;
        let host = memory.u64_at(memory.pointer("MyProcPort")?, REMOTE_HOST)?;
        let letters = (0..HOST_BYTES as u64).map_while(|at| memory.read(host, at).filter(|&[it]| it != 0));
        let (host, title) = (String::from_utf8(letters.flatten().collect()).ok(), title(&process)?);
        Some(Self {
            // The title has the port behind a host, but not behind `[local]`.
            address: host.filter(|host| !host.is_empty() && title.contains(&format!(" {host}("))),
            logical: memory.is_true("am_db_walsender"),
            stat: process.file("stat").ok()?,
            freezer: Freezer::new(views.clone()),
            row: Vec::new(),
            looked: None,
            name: String::new(),
            stopped: false,
            process,
            memory,
        })
    }

    fn read(&mut self, row: Vec<u8>, replied: usize) -> Option<Sender> {
        if self.stopped || self.looked.is_none_or(|at| at.elapsed() >= EVERY) {
            // One that has changed its row is running.
            self.stopped = (self.row.is_empty() || self.row == row)
                && (reread(&self.stat, Stat::parse).is_some_and(|stat| matches!(stat.state, 'T' | 't'))
                    || self.freezer.holds(&self.process));
            self.name = self.memory.name("application_name").unwrap_or_default();
            self.looked = Some(Instant::now());
        }
        self.row = row;
        let row = &self.row;
        let confirmed = CONFIRMED.map(|at| lsn(row, at));
        Some(Sender {
            pid: self.process.pid,
            name: self.name.clone(),
            address: self.address.clone(),
            state: *STATES.get(half(row, STATE)? as usize)?,
            logical: self.logical,
            sent: lsn(row, SENT),
            confirmed,
            lag_micros: LAGS.map(|at| word(row, at).filter(|micros| micros.cast_signed() >= 0)),
            // One that confirms no flush, such as a backup, is never synchronous.
            priority: confirmed[1].and(half(row, PRIORITY)).unwrap_or(0),
            replied: word(row, replied).filter(|&micros| micros != 0).map(timestamp),
            stopped: self.stopped,
            wait_event: self.memory.wait_event()?,
        })
    }
}

pub(super) fn any(shared: &Shared) -> bool {
    rows(shared).is_some_and(|rows| !rows.is_empty())
}

/// The address and the pid of each row that is in use. The rows end the structure, whose head differs between versions.
fn rows(shared: &Shared) -> Option<Vec<(u64, u32)>> {
    let stride = shared.layout.sender_bytes;
    let length = u64::from(shared.memory.integer("max_wal_senders")?) * stride;
    if length == 0 {
        return Some(Vec::new());
    }
    let first = shared.address(shared.senders)?.checked_add(shared.senders?.bytes.checked_sub(length)?)?;
    let bytes = shared.bytes(first, length)?;
    let rows = (first..).step_by(stride as usize).zip(bytes.chunks(stride as usize));
    Some(rows.filter_map(|(at, row)| Some((at, half(row, 0).filter(|&pid| pid != 0)?))).collect())
}
