//! Identifiers and positions: of processes, WAL, relations, blocks and moments.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Nanoseconds in a second.
pub const SECOND: u64 = 1_000_000_000;

/// A moment, in nanoseconds. Its trace says since when.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    /// The nanoseconds from `earlier` to this moment, or 0 if it is not earlier.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The moment `nanos` later.
    pub fn plus(self, nanos: u64) -> Self {
        Self(self.0.saturating_add(nanos))
    }
}

/// A process id, in the tracer's pid namespace unless its name says otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pid(pub u32);

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A byte position in the WAL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lsn(pub u64);

impl Lsn {
    /// The bytes from `earlier` to this position, or 0 if it is not earlier.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// Reads PostgreSQL's notation, such as `16/B374D848`.
    pub fn parse(text: &str) -> Option<Self> {
        let (high, low) = text.split_once('/')?;
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        Some(Self(half(high)? << 32 | half(low)?))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

/// A WAL page, as the startup process read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WalPage {
    /// The timeline in the name of the file.
    pub timeline: u32,
    /// Where the page starts.
    pub lsn: Lsn,
}

/// The files of one relation: PostgreSQL's `RelFileLocator`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Relation {
    pub tablespace: u32,
    /// 0 for a shared catalog.
    pub database: u32,
    pub filenumber: u32,
}

impl Relation {
    /// `pg_default`, in `base/`.
    pub const DEFAULT_TABLESPACE: u32 = 1663;
    /// `pg_global`, in `global/`.
    pub const GLOBAL_TABLESPACE: u32 = 1664;
}

/// One of a relation's forks, by PostgreSQL's number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fork(pub u8);

impl Fork {
    pub const MAIN: Self = Self(0);
    /// What each fork adds to a file's name, by number.
    pub const SUFFIXES: [&str; 4] = ["", "_fsm", "_vm", "_init"];
}

/// One block of a relation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockId {
    /// Counted across all of the fork's segment files. First, because it tells blocks apart soonest.
    pub number: u32,
    pub relation: Relation,
    pub fork: Fork,
}

impl BlockId {
    /// A cheap hash, for tables that can bear collisions. Neighbouring blocks get neighbouring values.
    pub fn scatter(self) -> usize {
        let file =
            (self.relation.filenumber ^ self.relation.database.rotate_left(16)).wrapping_mul(0x9E37_79B1);
        self.number.wrapping_add(file >> 8) as usize
    }
}

/// The type of a WAL record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordKind {
    /// The resource manager's id.
    pub rmgr: u8,
    /// The high nibble of `xl_info`, in place.
    pub info: u8,
}

/// PostgreSQL's `wait_event_info`. Its meaning depends on the server's major version; 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WaitEvent(pub u32);

/// A system call, by its number on x86_64, whichever architecture made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Syscall(pub u16);

impl Syscall {
    pub const PREAD64: Self = Self(17);
    pub const PWRITE64: Self = Self(18);
    pub const WAIT4: Self = Self(61);
    pub const FADVISE64: Self = Self(221);
    /// One that this release has no name for.
    pub const UNKNOWN: Self = Self(u16::MAX);

    /// The system call that the kernel, strace or perf call `name`.
    pub fn named(name: &str) -> Self {
        let name = match name {
            "fadvise64_64" | "fadvise" => "fadvise64",
            "pread" => "pread64",
            "pwrite" => "pwrite64",
            "fstatat" => "newfstatat",
            "sync_file_range2" => "sync_file_range",
            other => other,
        };
        name.parse::<syscalls::x86_64::Sysno>().map_or(Self::UNKNOWN, |number| Self(number.id() as u16))
    }

    pub fn waits_for_child(self) -> bool {
        matches!(self.name(), "wait4" | "waitid")
    }

    /// Whether it only sleeps until there is something to do, or until a child ends.
    pub fn only_waits(self) -> bool {
        let name = self.name();
        let sleeps = [
            "epoll_",
            "poll",
            "ppoll",
            "select",
            "pselect",
            "nanosleep",
            "clock_nanosleep",
            "wait",
            "futex",
            "sem",
        ];
        name == "restart_syscall" || sleeps.iter().any(|start| name.starts_with(start))
    }

    /// Its name, as strace prints it.
    pub fn name(self) -> &'static str {
        syscalls::x86_64::Sysno::new(self.0.into()).map_or("unknown", |number| number.name())
    }
}

/// What a record brings along for a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReferenceFlags(pub u8);

impl ReferenceFlags {
    /// The record holds an image of the block.
    pub const IMAGE: u8 = 1;
    /// Replay restores that image. Without this, it is only for `wal_consistency_checking`.
    pub const APPLY: u8 = 2;
    /// Replay initialises the block.
    pub const WILL_INIT: u8 = 4;

    pub fn has(self, flag: u8) -> bool {
        self.0 & flag != 0
    }
}
