//! The types that the probes and the tracer share: what crosses the ring buffer, and the memory that both map.
//!
//! Internal to fadvise-trace. The layout changes with the probes, and nothing stores it.
#![no_std]
#![doc(hidden)]

/// How many processes one set of probes can follow. A server takes two: its startup process and its
/// walreceiver. A followed process pays one comparison for each slot before its own.
pub const SLOTS: usize = 128;

/// The size of the tables that turn other processes away. One in this many pays for a search of the slots.
pub const BUCKETS: usize = 2048;

/// System calls with a higher number than this are of kind [`kind::OTHER`].
pub const SYSCALLS: usize = 512;

/// The longest path that an open reports, with its NUL. A relation in a tablespace needs at most 75 bytes.
pub const PATH_BYTES: usize = 96;

/// The size of the ring: about 130,000 events. It is mapped twice, so it counts double in resident memory.
pub const RING_BYTES: u32 = 8 << 20;

/// A process wakes the reader with its first event, and then after this many: an eighth of the ring. A wake-up costs
/// replay an interrupt.
pub const WAKE_EVERY: u64 = 16384;

/// The most events that go into the ring together. A trip to the ring costs more than all else that a call does.
pub const STAGED: usize = 32;

/// The size of the ring for [`Message`]s: about 250 of them. A chatty command fills it, and costs no event.
pub const MESSAGE_RING_BYTES: u32 = 512 << 10;

/// The most that is kept of one write to the log. A line of `csvlog` has some 200 bytes before its message.
pub const MESSAGE_BYTES: usize = 2000;

/// The offsets in `pt_regs` of a system call's first four arguments.
pub mod arguments {
    /// `di`, `si`, `dx` and `r10`.
    pub const X86_64: [u8; 4] = [112, 104, 96, 56];
    /// `x0` to `x3`.
    pub const AARCH64: [u8; 4] = [0, 8, 16, 24];
}

/// For how many descriptors a slot remembers wait events. Reading one costs more than two readings of the clock.
pub const REMEMBERED: usize = 32;

/// The bucket of a process's saved registers. They lie on its kernel stack, which is 16 KiB or more.
pub const fn stack_bucket(registers: u64) -> usize {
    (registers >> 14) as usize % BUCKETS
}

/// What the probes do with a system call. User space owns the table from numbers to kinds.
pub mod kind {
    /// Only timed.
    pub const OTHER: u8 = 0;
    /// `fadvise64`. With any advice but `WILLNEED`, it is reported as [`OTHER`].
    pub const PREFETCH: u8 = 1;
    /// `pread64` and its vectored forms.
    pub const READ: u8 = 2;
    /// `pwrite64` and its vectored forms.
    pub const WRITE: u8 = 3;
    /// `fsync` and its like.
    pub const SYNC: u8 = 4;
    /// `close`.
    pub const CLOSE: u8 = 5;
    /// `open`: the path is the first argument.
    pub const OPEN: u8 = 6;
    /// `openat`: the path is the second argument.
    pub const OPEN_AT: u8 = 7;
    /// `wait4`. The child's status takes the place of the offset.
    pub const WAIT: u8 = 8;
    /// `dup2` and `dup3`, which may redirect a command's output. This and those below are reported as [`OTHER`].
    pub const DUPLICATE: u8 = 9;
    /// `write`, which may carry a [`super::Message`].
    pub const SAY: u8 = 10;
    /// `writev`, which may carry several.
    pub const SAY_PIECES: u8 = 11;
    /// `sendto`, which may carry one for syslog.
    pub const SEND: u8 = 12;
}

/// Who wrote a [`Message`].
pub mod speaker {
    /// The startup process.
    pub const STARTUP: u8 = 0;
    /// A walreceiver, however short its life.
    pub const WALRECEIVER: u8 = 1;
    /// A descendant of the startup process.
    pub const COMMAND: u8 = 2;
    /// The postmaster, which has reaped its startup process. The text is that pid and its wait status.
    pub const STARTUP_REAPED: u8 = 3;
    /// The same for any other child that a signal has killed.
    pub const KILLED_REAPED: u8 = 4;
}

/// One write to the log, or the end of a process.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Message {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub at: u64,
    /// How many bytes were written. `text` has the first of them.
    pub length: u32,
    /// The [`Family::server`] of `slot`.
    pub server: u16,
    /// The slot of the process itself, or else of its server's startup process.
    pub slot: u8,
    /// The [`speaker`].
    pub speaker: u8,
    /// What follows `length` bytes is left over from earlier records.
    pub text: [u8; MESSAGE_BYTES],
}

/// Where the running kernel keeps things. It is set before the probes are attached.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Layout {
    /// The offset of `ioac.read_bytes` in `task_struct`, or 0 if it is not known.
    pub read_bytes: u32,
    /// One of [`arguments`].
    pub arguments: [u8; 4],
    /// The [`kind`] of each system call.
    pub kinds: [u8; SYSCALLS],
}

/// One finished system call. It fills a cache line.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// `CLOCK_MONOTONIC` at entry, in nanoseconds.
    pub start: u64,
    /// The same at exit.
    pub end: u64,
    /// The offset in the file, for the kinds that have one.
    pub offset: u64,
    /// How many events of its process came before it. A leap marks the place of a gap.
    pub serial: u64,
    /// How many of those were of kind [`kind::PREFETCH`]. It wraps.
    pub prefetches: u32,
    /// The first argument.
    pub fd: i32,
    /// The return value, or the negated `errno`.
    pub result: i32,
    /// How far the task's `ioac.read_bytes` rose during a prefetch or a read.
    pub disk_bytes: u32,
    /// PostgreSQL's `wait_event_info` at the call's entry.
    pub wait_event: u32,
    /// Its [`Self::checksum`].
    pub seal: u32,
    /// [`Slot::generation`], which tells this process's events from those of the slot's last user.
    pub generation: u16,
    /// [`Slot::splits`] at the end of a read.
    pub splits: u16,
    /// The system call's number on this architecture.
    pub number: u16,
    /// The index of the process's [`Slot`].
    pub slot: u8,
    /// The call's [`kind`].
    pub kind: u8,
}

impl Event {
    /// Whether it is an open that succeeded, or found no such file. The second kind tells what replay is looking for.
    #[inline(always)]
    pub const fn opened(&self) -> bool {
        const NO_SUCH_FILE: i32 = -2;
        matches!(self.kind, kind::OPEN | kind::OPEN_AT) && (self.result >= 0 || self.result == NO_SUCH_FILE)
    }

    /// Tells a whole event from one that is being written. Before Linux 5.12 the probes have no memory barrier, so on
    /// arm64 no flag could.
    #[inline(always)]
    pub const fn checksum(&self) -> u32 {
        /// The products do not wait for each other, and the top half of each depends on all of its word.
        const fn mix(high: u32, low: u64, factor: u64) -> u64 {
            ((high as u64) << 32 ^ low).wrapping_mul(factor)
        }
        let small = (self.generation as u64) << 16 | (self.slot as u64) << 8 | self.kind as u64;
        let sum = mix(self.fd as u32, self.start, 0x9E37_79B9_7F4A_7C15)
            ^ mix(self.result as u32, self.end, 0xBF58_476D_1CE4_E5B9)
            ^ mix(self.prefetches, self.offset, 0x94D0_49BB_1331_11EB)
            ^ mix(self.wait_event, self.serial, 0xFF51_AFD7_ED55_8CCD)
            ^ mix(self.disk_bytes, small, 0xC4CE_B9FE_1A85_EC53)
            ^ mix(self.splits as u32, self.number as u64, 0xD6E8_FEB8_6659_FD93);
        !(sum >> 32) as u32
    }
}

/// An event that is [`Event::opened`]. Any other record in the ring is a row of events.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OpenEvent {
    /// The call. Its result is the new descriptor, if there is one.
    pub event: Event,
    /// The path as the process gave it, ended by a NUL. Empty if it could not be read.
    pub path: [u8; PATH_BYTES],
}

const _: () = assert!(!size_of::<OpenEvent>().is_multiple_of(size_of::<Event>()));

/// The wait events of the calls on one descriptor, or 0.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Remembered {
    /// The descriptor.
    pub fd: i32,
    /// That of its prefetches.
    pub prefetch: u32,
    /// That of its reads.
    pub read: u32,
    /// That of its writes that begin below `written`.
    pub overwrite: u32,
    /// Its file is known to be at least this long.
    pub written: u64,
}

const _: () = assert!(core::mem::offset_of!(Slot, remembered) == 64);

/// The postmaster above a startup process. It outlasts that process, so that the next is heard from its first word.
///
/// Its pids are those of the slot's pid namespace, and its addresses hold for all of the postmaster's children.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Family {
    /// Where shared memory has the walreceiver's pid, or 0.
    pub walreceiver_address: u64,
    /// The address of `MyBackendType`, or 0.
    pub type_address: u64,
    /// The postmaster's [`Slot::registers`] while it is in `wait4`, or 0.
    pub reaper: u64,
    /// Where that call puts the status.
    pub status_address: u64,
    /// `B_STARTUP`.
    pub startup_type: u32,
    /// Its pid, or 0 to listen to none of its children.
    pub postmaster: u32,
    /// The pid of its startup process, or 0.
    pub startup: u32,
    /// Counts the servers that have had this slot.
    pub server: u16,
}

/// One followed process. User space fills it in, and sets `tid` or `wanted_pid` last.
///
/// What every call needs is in the first cache line.
#[repr(C, align(64))]
#[derive(Clone, Copy, Default)]
pub struct Slot {
    /// Where the kernel saves its registers, once the probes have met it. That tells it from all other living
    /// processes, at less cost than asking for its id.
    pub registers: u64,
    /// The address of the process's `wait_event_info`, or 0.
    pub wait_event_address: u64,
    /// When the call in progress began, or 0 between calls.
    pub start: u64,
    /// Its offset in the file, or the address of its path.
    pub offset: u64,
    /// Its [`Event::serial`].
    pub serial: u64,
    /// Its [`Event::prefetches`].
    pub prefetches: u32,
    /// Its first argument.
    pub fd: i32,
    /// PostgreSQL's `wait_event_info` at its entry.
    pub wait_event: u32,
    /// Its number.
    pub number: u16,
    /// How often it has submitted pages to storage and then gone on to add more.
    pub splits: u16,
    /// Counts the uses of this slot.
    pub generation: u16,
    /// The [`kind`] of the call in progress.
    pub kind: u8,
    /// Not 0 once `read_bytes` is that of the call in progress.
    pub metered: u8,
    /// Not 0 to report only writes and syncs, and to stage none of them.
    pub is_receiver: u8,
    /// Not 0 if the process may read from disk without adding a page to the page cache.
    pub bypasses_cache: u8,
    /// How many events at the front of `stage` are yet to be sent.
    pub staged: u8,
    /// By descriptor.
    pub remembered: [Remembered; REMEMBERED],
    /// The latest events. User space takes those that a process leaves behind when it blocks.
    pub stage: [Event; STAGED],
    /// The process's id in the initial pid namespace, or 0 while that is not known and after its exit.
    pub tid: u32,
    /// Its id in its own pid namespace, until the probes have met it and set `tid`; then 0.
    pub wanted_pid: u32,
    /// The task's `ioac.read_bytes` before the call in progress read anything.
    pub read_bytes: u64,
    /// The same when it last added a page to the page cache.
    pub submitted: u64,
    /// The serial after the latest events that found the ring full.
    pub refused: u64,
    /// The device of the process's own pid namespace, in the kernel's encoding.
    pub namespace_device: u64,
    /// The inode of that namespace.
    pub namespace_inode: u64,
    /// Only that of a startup process's slot is in use.
    pub family: Family,
}

/// The memory that the probes and the tracer both map.
///
/// Replay pushes it out of the processor's caches between calls, so what a call needs lies close together.
#[repr(C)]
pub struct Shared {
    /// Not 0 while the probes have yet to meet some process.
    pub searching: u32,
    /// The slots from this index on are free.
    pub slots_in_use: u32,
    /// Not 0 while some slot has a `wanted_pid`.
    pub searching_namespaces: u32,
    /// Of the running kernel.
    pub layout: Layout,
    /// Not 0 at the [`stack_bucket`] of each process that the probes have met.
    pub stacks: [u8; BUCKETS],
    /// The followed processes.
    pub slots: [Slot; SLOTS],
    /// Not 0 at `tid % BUCKETS` for each followed process.
    pub tids: [u8; BUCKETS],
}
