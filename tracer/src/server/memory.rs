//! Reads PostgreSQL's variables from a process, through `/proc/PID/mem`, which does not stop it.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use evidence::{
    Lsn, PrimaryMessage, RecoveryPrefetch, RecoveryTarget, Redo, SECOND, Settings, Setup, Time, WaitEvent,
    WalPage,
};
use pg::{Recovery, Version};

use super::files::field;
use super::process::Process;
use super::program::{Program, search};
use super::sessions::Shutdown;

/// `AT_ENTRY` in the auxiliary vector.
const ENTRY_POINT: u64 = 9;
/// Bounds the search for the index of shared memory, which follows the lightweight locks.
const INDEX_WITHIN: u64 = 1 << 20;
/// `SHMEM_INDEX_KEYSIZE`. The structure's address follows the key.
const INDEX_KEY_BYTES: usize = 48;
/// `IO_DIRECT_DATA` in `io_direct_flags`.
const DIRECT_DATA: u32 = 1;
/// PostgreSQL's timestamps count from the year 2000.
const POSTGRES_EPOCH: Time = Time(946_684_800 * SECOND);

/// Bounds what is read of a setting's text.
const TEXT_BYTES: usize = 8192;
/// `RECOVERY_TARGET_TIMELINE_LATEST`.
const LATEST_TIMELINE: u32 = 1;
/// How often to read fields that change together, until two readings agree.
const TRIES: usize = 4;

pub(super) fn timestamp(micros: u64) -> Time {
    POSTGRES_EPOCH.plus(micros.saturating_mul(1000))
}

/// What shared memory says of the walreceiver.
#[derive(Clone, Copy)]
pub(super) struct WalRcv {
    /// In the server's pid namespace, or 0.
    pub inner_pid: u32,
    /// Whether it is in the state of streaming, which in some versions includes connecting.
    pub active: bool,
    pub flushed: Lsn,
    /// It outlasts the connection that it came on.
    pub message: Option<PrimaryMessage>,
}

#[derive(Clone, Copy)]
pub(super) struct Position {
    pub redo: Redo,
    /// The end of the last record replayed, and its timeline.
    pub replayed: Option<WalPage>,
    pub last_commit: Option<Time>,
    /// Whether replay has noticed a request for a promotion.
    pub promoting: bool,
}

pub(super) struct Memory {
    file: File,
    addresses: Arc<HashMap<&'static str, u64>>,
    /// Where the variables lie that start as zero.
    pub zeroed: Range<u64>,
    layout: Option<&'static pg::Memory>,
    pub shutdown: Shutdown,
}

impl Memory {
    pub(super) fn open(process: &Process, program: &Program, major: Option<u32>) -> io::Result<Self> {
        let vector = process.bytes("auxv")?;
        let word = |pair, at| field(pair, at).map(u64::from_ne_bytes);
        let entry = vector.chunks(16).find(|pair| word(pair, 0) == Some(ENTRY_POINT));
        let entry = entry.and_then(|pair| word(pair, 8)).ok_or(io::ErrorKind::InvalidData)?;
        let bias = entry.wrapping_sub(program.entry);
        let addresses = program.variables.iter().map(|(&name, at)| (name, at.wrapping_add(bias))).collect();
        Ok(Self {
            file: process.file("mem")?,
            addresses: Arc::new(addresses),
            zeroed: program.zeroed.start.wrapping_add(bias)..program.zeroed.end.wrapping_add(bias),
            shutdown: Shutdown::default(),
            layout: major.and_then(Version::of).map(|version| &version.memory),
        })
    }

    /// The memory of another child of the same postmaster, where everything has the same address.
    pub(super) fn of_sibling(&self, process: &Process) -> Option<Self> {
        Some(Self {
            file: process.file("mem").ok()?,
            addresses: self.addresses.clone(),
            zeroed: self.zeroed.clone(),
            shutdown: Shutdown::default(),
            ..*self
        })
    }

    pub(super) fn read<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, base.checked_add(offset)?).ok()?;
        Some(bytes)
    }

    pub(super) fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    pub(super) fn u32_at(&self, base: u64, offset: u64) -> Option<u32> {
        self.read(base, offset).map(u32::from_ne_bytes)
    }

    pub(super) fn u64_at(&self, base: u64, offset: u64) -> Option<u64> {
        self.read(base, offset).map(u64::from_ne_bytes)
    }

    /// A name, of at most 64 bytes. It is read word by word, so that nothing behind it is.
    pub(super) fn name_at(&self, address: u64) -> Option<String> {
        let words = (0..8).map_while(|word| self.read::<8>(address, 8 * word));
        let name = Vec::from_iter(words.flatten().take_while(|&byte| byte != 0));
        (!name.is_empty()).then(|| String::from_utf8_lossy(&name).into_owned())
    }

    pub(super) fn address(&self, name: &str) -> Option<u64> {
        self.addresses.get(name).copied()
    }

    pub(super) fn variable<const N: usize>(&self, name: &str) -> Option<[u8; N]> {
        self.read(self.address(name)?, 0)
    }

    /// Whether the process has let go of its memory, as it does a moment before it is seen to exit.
    pub(super) fn is_gone(&self) -> bool {
        self.addresses.values().next().is_some_and(|&address| self.read::<1>(address, 0).is_none())
    }

    pub(super) fn integer(&self, name: &str) -> Option<u32> {
        self.variable(name).map(u32::from_ne_bytes)
    }

    pub(super) fn is_true(&self, name: &str) -> bool {
        self.variable(name) == Some([1])
    }

    pub(super) fn pointer(&self, name: &str) -> Option<u64> {
        self.variable(name).map(u64::from_ne_bytes).filter(|&address| address != 0)
    }

    /// `None` where the version or the symbol is unknown.
    pub(super) fn is_startup(&self) -> Option<bool> {
        Some(self.integer("MyBackendType")? == self.layout?.startup_type || self.is_true("InRecovery"))
    }

    /// A setting's text. That of a connection string or a command may hold a password.
    pub(super) fn text(&self, variable: &str) -> Option<String> {
        let mut bytes = vec![0; TEXT_BYTES];
        let length = self.file.read_at(&mut bytes, self.pointer(variable)?).ok()?;
        Some(String::from_utf8_lossy(bytes[..length].split(|&byte| byte == 0).next()?).into_owned())
    }

    /// A setting that holds the name of something, and so has at most 63 bytes.
    pub(super) fn name(&self, variable: &str) -> Option<String> {
        self.name_at(self.pointer(variable)?)
    }

    /// Whether replay asks `restore_command` for segments. It does not in crash recovery, nor once redo is done.
    pub(super) fn restores(&self) -> Option<bool> {
        Some(self.is_set("recoveryRestoreCommand")? && self.variable("InArchiveRecovery")? == [1])
    }

    /// Whether a setting's text is not empty.
    pub(super) fn is_set(&self, variable: &str) -> Option<bool> {
        self.read(self.pointer(variable)?, 0).map(|[byte]| byte != 0)
    }

    pub(super) fn settings(&self) -> Settings {
        let values = [RecoveryPrefetch::Off, RecoveryPrefetch::On, RecoveryPrefetch::Try];
        Settings {
            recovery_prefetch: self
                .integer("recovery_prefetch")
                .and_then(|at| values.get(at as usize).copied()),
            maintenance_io_concurrency: self.integer("maintenance_io_concurrency"),
            wal_decode_buffer_size: self.integer("wal_decode_buffer_size"),
            direct_io: self.integer("io_direct_flags").map(|flags| flags & DIRECT_DATA != 0),
        }
    }

    /// With `recovery.signal`, the server never connects.
    fn restores_only(&self) -> bool {
        self.is_true("InArchiveRecovery") && !self.is_true("StandbyMode")
    }

    pub(super) fn has_primary(&self) -> Option<bool> {
        self.is_set("PrimaryConnInfo").map(|set| set && !self.restores_only())
    }

    pub(super) fn setup(&self) -> Setup {
        let word = |name| self.variable(name).map(u64::from_ne_bytes);
        let signed = |name| self.integer(name).map(u32::cast_signed);
        Setup {
            pinned_timeline: self.integer("recoveryTargetTimeLineGoal").map(|goal| goal != LATEST_TIMELINE),
            has_primary: self.has_primary(),
            has_end_command: self.is_set("recoveryEndCommand") == Some(true),
            syncs: self.is_true("enableFsync"),
            primary_slot_name: self.name("PrimarySlotName"),
            wal_receiver_timeout: self.integer("wal_receiver_timeout"),
            wal_retrieve_retry_interval: self.integer("wal_retrieve_retry_interval"),
            recovery_min_apply_delay: self.integer("recovery_min_apply_delay"),
            max_standby_streaming_delay: signed("max_standby_streaming_delay"),
            max_standby_archive_delay: signed("max_standby_archive_delay"),
            // The numbers are those of `RecoveryTargetType`. Crash recovery heeds none of them.
            target: match self.integer("recoveryTarget").filter(|_| self.is_true("ArchiveRecoveryRequested"))
            {
                Some(0) => self.restores_only().then_some(RecoveryTarget::EndOfWal),
                Some(1) => self.integer("recoveryTargetXid").map(RecoveryTarget::Xid),
                Some(2) => word("recoveryTargetTime").map(timestamp).map(RecoveryTarget::Time),
                Some(3) => self.name("recoveryTargetName").map(RecoveryTarget::Name),
                Some(4) => word("recoveryTargetLSN").map(Lsn).map(RecoveryTarget::Lsn),
                Some(5) => Some(RecoveryTarget::Immediate),
                _ => None,
            },
            conninfo: self
                .text("PrimaryConnInfo")
                .filter(|it| !it.is_empty())
                .and_then(|it| crate::sql::public_parts(&it)),
            shared_buffers: self.integer("NBuffers"),
            low_settings: Vec::new(),
        }
    }

    /// Where shared memory has the walreceiver's pid.
    pub(super) fn walreceiver_address(&self) -> Option<u64> {
        self.pointer("WalRcv")?.checked_add(self.layout?.walreceiver_pid)
    }

    pub(super) fn wait_event_address(&self) -> Option<u64> {
        self.pointer("my_wait_event_info")
    }

    pub(super) fn wait_event(&self) -> Option<WaitEvent> {
        self.u32_at(self.wait_event_address()?, 0).map(WaitEvent)
    }

    /// Stops well short of the connection string, which may hold a password.
    pub(super) fn walreceiver(&self) -> Option<WalRcv> {
        let (layout, shared) = (self.layout?, self.pointer("WalRcv")?);
        let pid_and_state: [u8; 8] = self.read(shared, layout.walreceiver_pid)?;
        Some(WalRcv {
            message: self.message(shared, layout.message),
            inner_pid: u32::from_ne_bytes(field(&pid_and_state, 0)?),
            active: u32::from_ne_bytes(field(&pid_and_state, 4)?) == layout.walreceiver_streaming,
            flushed: Lsn(self.u64_at(shared, layout.flushed)?),
        })
    }

    fn message(&self, shared: u64, offset: u64) -> Option<PrimaryMessage> {
        let read = || self.read::<24>(shared, offset);
        let steady = (0..TRIES).find_map(|_| read().filter(|fields| read() == Some(*fields)));
        let fields = steady.or_else(read)?;
        let [sent, received, end] = std::array::from_fn(|at| u64::from_ne_bytes(fields.as_chunks().0[at]));
        (end != 0).then(|| PrimaryMessage {
            wal_end: Lsn(end),
            received_at: timestamp(received),
            // A walreceiver that starts sets both to its own clock.
            sent_at: (steady.is_some() && sent != received).then(|| timestamp(sent)),
        })
    }

    /// The address of the structure with the state of recovery.
    pub(super) fn find_recovery(&self) -> Option<u64> {
        match self.layout?.recovery {
            Recovery::Indexed(name) => self.find_shared(self.pointer("MainLWLockArray")?, name, |_| true),
            Recovery::Exported => self.pointer("XLogRecoveryCtl"),
        }
    }

    /// The address of a structure, by its name in an index of shared memory that lies soon after `from`.
    pub(super) fn find_shared(&self, from: u64, name: &str, is_it: impl Fn(u64) -> bool) -> Option<u64> {
        let key = [name.as_bytes(), &[0]].concat();
        search(&self.file, from..from.checked_add(INDEX_WITHIN)?, &key, |after| {
            field(after, INDEX_KEY_BYTES - key.len())
                .map(u64::from_ne_bytes)
                .filter(|&address| is_it(address))
        })
    }

    /// How far replay has come. `None` unless the latch in the structure at `recovery` is as it must be: shared, and
    /// owned by this process or, in crash recovery, by none.
    pub(super) fn position(&self, recovery: u64, inner_pid: u32) -> Option<Position> {
        let layout = self.layout?;
        let latch: [u8; 16] = self.read(recovery, layout.latch)?;
        if latch[8] != 1 || ![inner_pid, 0].contains(&u32::from_ne_bytes(field(&latch, 12)?)) {
            return None;
        }
        let position: [u8; 12] = self.read(recovery, layout.replayed)?;
        let (lsn, timeline) =
            (u64::from_ne_bytes(field(&position, 0)?), u32::from_ne_bytes(field(&position, 8)?));
        let last_commit = self.u64_at(recovery, layout.last_commit)?;
        let is_false = |name| self.variable(name) == Some([0]);
        Some(Position {
            redo: match lsn {
                0 => Redo::NotBegun,
                _ if is_false("InRecovery") => Redo::Done,
                _ if is_false("reachedConsistency") => Redo::Inconsistent,
                _ => Redo::Running,
            },
            replayed: (lsn != 0).then_some(WalPage { timeline, lsn: Lsn(lsn) }),
            last_commit: (last_commit != 0).then(|| timestamp(last_commit)),
            promoting: layout.promoting.is_some_and(|at| self.read(recovery, at) == Some([1])),
        })
    }
}
