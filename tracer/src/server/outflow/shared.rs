//! Finds the server's structures in its shared memory, and reads the end of its WAL there.

use std::io;
use std::sync::Arc;

use evidence::{Lsn, Pid, Sizes, WalPage};
use pg::Version;
use pg::outflow::Layout;

use crate::server::files::field;
use crate::server::memory::Memory;
use crate::server::process::Process;
use crate::server::program::{Program, search};
use crate::server::root::Root;

/// Bounds the search for the index of shared memory, which is at its start or follows the lightweight locks.
const INDEX_WITHIN: u64 = 1 << 20;
/// `SHMEM_INDEX_KEYSIZE`. The structure's address and its size follow the key.
const INDEX_KEY_BYTES: usize = 48;
/// Bounds the size of a structure that is read whole.
const MOST_BYTES: u64 = 16 << 20;
/// How often to read what changes, until two readings agree.
const TRIES: usize = 8;
/// How far `XLogCacheBlck`, the timeline and `SharedRecoveryState` lie behind the flushed position in `XLogCtlData`.
const LAST_BUFFER: usize = 32;
const TIMELINE: usize = 36;
const RECOVERY_STATE: usize = 44;
const RECOVERY_DONE: u32 = 2;
/// The offset of the owner in a `Latch`.
const LATCH_OWNER: u64 = 12;
/// The offset of `allProcCount` in `PROC_HDR`, which begins with the address of the `PGPROC`s.
const ENTRY_COUNT: u64 = 32;
const SUMMARIZER_SINCE: u32 = 17;
/// `MAX_BACKENDS`.
pub(super) const MOST_BACKENDS: u32 = (1 << 18) - 1;

/// Where a structure is, counted from `ProcGlobal`. After a crash, shared memory is made anew in the same form.
#[derive(Clone, Copy)]
pub(super) struct Place {
    offset: u64,
    pub bytes: u64,
}

pub(super) struct Shared {
    pub postmaster: Process,
    /// The postmaster's.
    pub memory: Memory,
    pub root: Arc<Root>,
    pub version: &'static Version,
    pub layout: Layout,
    pub sizes: Sizes,
    pub is_primary: bool,
    pub senders: Option<Place>,
    pub slots: Option<Place>,
    pub archiver: Option<Place>,
    pub transactions: Option<Place>,
    summarizer: Option<Place>,
    wal: Option<Place>,
    recovery: Option<Place>,
}

impl Shared {
    pub(super) fn open(
        postmaster: &Process,
        program: &Program,
        root: Arc<Root>,
        major: Option<u32>,
        sizes: Sizes,
        is_primary: bool,
    ) -> io::Result<Self> {
        let (version, layout) =
            major.and_then(|major| Version::of(major).zip(Layout::of(major))).ok_or_else(|| {
                io::Error::other("this release does not know the server's version of PostgreSQL")
            })?;
        let (memory, file) = (Memory::open(postmaster, program, major)?, postmaster.file("mem")?);
        let unready = || io::Error::other("the server has not set up its shared memory");
        let (base, locks) =
            memory.pointer("ProcGlobal").zip(memory.pointer("MainLWLockArray")).ok_or_else(unready)?;
        let mapping = postmaster.text("maps")?.lines().find_map(|line| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
                .filter(|range| range.contains(&base))
        });
        let mapping = mapping.ok_or_else(unready)?;
        let find = |name: &str| {
            let key = [name.as_bytes(), &[0]].concat();
            [locks, mapping.start].into_iter().find_map(|from| {
                search(&file, from..from.checked_add(INDEX_WITHIN)?, &key, |after| {
                    let at = INDEX_KEY_BYTES - key.len();
                    let address = word(after, at).filter(|address| mapping.contains(address))?;
                    let bytes = word(after, at + 8).filter(|&bytes| bytes <= mapping.end - address)?;
                    Some(Place { offset: address.wrapping_sub(base), bytes })
                })
            })
        };
        let exported = |name, variable| {
            find(name).filter(|place| memory.pointer(variable) == Some(base.wrapping_add(place.offset)))
        };
        let recovery = (!is_primary).then(|| memory.find_recovery()).flatten();
        Ok(Self {
            senders: exported("Wal Sender Ctl", "WalSndCtl"),
            slots: exported("ReplicationSlot Ctl", "ReplicationSlotCtl"),
            archiver: find("Archiver Data"),
            transactions: find("Proc Array"),
            summarizer: (version.major >= SUMMARIZER_SINCE).then(|| find("Wal Summarizer Ctl")).flatten(),
            wal: find("XLOG Ctl"),
            recovery: recovery.map(|address| Place { offset: address.wrapping_sub(base), bytes: 0 }),
            postmaster: postmaster.try_clone()?,
            memory,
            root,
            version,
            layout,
            sizes,
            is_primary,
        })
    }

    pub(super) fn address(&self, place: Option<Place>) -> Option<u64> {
        Some(self.memory.pointer("ProcGlobal")?.wrapping_add(place?.offset))
    }

    pub(super) fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.memory.bytes(address, (length <= MOST_BYTES).then_some(length as usize)?)
    }

    /// What is flushed, and so may be sent.
    pub(super) fn wal_end(&self) -> Option<WalPage> {
        if self.is_primary { self.flushed() } else { self.received() }
    }

    fn flushed(&self) -> Option<WalPage> {
        let address = self.address(self.wal)?;
        let fields: [u8; 48] = steady(|| self.memory.read(address, self.layout.flushed))?;
        let fits = half(&fields, LAST_BUFFER)?.checked_add(1) == self.memory.integer("XLOGbuffers")
            && half(&fields, RECOVERY_STATE)? == RECOVERY_DONE;
        fits.then_some(WalPage { timeline: half(&fields, TIMELINE)?, lsn: lsn(&fields, 0)? })
    }

    /// `WalSummarizerData` begins with whether it is set up, a timeline and this position.
    pub(super) fn summarized(&self) -> Option<Lsn> {
        let address = self.address(self.summarizer).filter(|_| self.memory.is_true("summarize_wal"))?;
        let fields: [u8; 16] = steady(|| self.memory.read(address, 0))?;
        lsn(&fields, 8).filter(|_| fields[0] == 1)
    }

    /// What has been streamed counts only on the timeline of replay.
    fn received(&self) -> Option<WalPage> {
        let (recovery, layout) = (self.address(self.recovery)?, &self.version.memory);
        let startup = self.memory.u32_at(recovery, layout.latch + LATCH_OWNER)?;
        let replayed = self.memory.position(recovery, startup)?.replayed?;
        let streamed: [u8; 12] = self.memory.read(self.memory.pointer("WalRcv")?, layout.flushed)?;
        let streamed = lsn(&streamed, 0).filter(|_| half(&streamed, 8) == Some(replayed.timeline));
        Some(WalPage { lsn: replayed.lsn.max(streamed.unwrap_or_default()), ..replayed })
    }

    /// The address of each `PGPROC` of a process. Those of prepared transactions follow them, which gives their size.
    pub(super) fn entries(&self) -> Option<impl Iterator<Item = u64>> {
        let header = self.memory.pointer("ProcGlobal")?;
        let (first, count) = (self.memory.u64_at(header, 0)?, self.memory.u32_at(header, ENTRY_COUNT)?);
        let bytes = self.memory.pointer("PreparedXactProcs")?.checked_sub(first)?;
        let count = u64::from(count);
        (bytes.checked_rem(count)? == 0 && count <= 2 * u64::from(MOST_BACKENDS))
            .then(|| (0..count).map(move |number| first + number * (bytes / count)))
    }

    /// The pid in a `PGPROC`, as the server knows it.
    pub(super) fn pid_at(&self, entry: u64) -> Option<u32> {
        self.memory.u32_at(entry, self.version.sessions.pid).filter(|&pid| pid != 0)
    }

    /// Only for a server in a pid namespace of its own does this go through its processes.
    pub(super) fn child(&self, inner_pid: u32) -> Option<Process> {
        if self.postmaster.differs_in("ns/pid") {
            let is_it = |child: &Process| child.identity().is_ok_and(|it| it.inner_pid == inner_pid);
            return self.postmaster.children().find(is_it);
        }
        let process = Process::open(Pid(inner_pid)).ok()?;
        (process.stat().ok()?.parent == self.postmaster.pid).then_some(process)
    }
}

/// Shared memory is read without its locks, so a reading counts only if the next one agrees.
pub(super) fn steady<T: PartialEq>(read: impl Fn() -> Option<T>) -> Option<T> {
    let mut last = read();
    (0..TRIES).find_map(|_| std::mem::replace(&mut last, read()).filter(|it| Some(it) == last.as_ref()))
}

pub(super) fn word(bytes: &[u8], at: usize) -> Option<u64> {
    field(bytes, at).map(u64::from_ne_bytes)
}

pub(super) fn half(bytes: &[u8], at: usize) -> Option<u32> {
    field(bytes, at).map(u32::from_ne_bytes)
}

/// `None` for `InvalidXLogRecPtr`.
pub(super) fn lsn(bytes: &[u8], at: usize) -> Option<Lsn> {
    word(bytes, at).filter(|&lsn| lsn != 0).map(Lsn)
}

/// What comes before the first NUL.
pub(super) fn text(bytes: &[u8]) -> Option<&str> {
    std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()
}
