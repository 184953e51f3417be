//! What `assess` finds out about the WAL that it is given, besides the records: its source, and what is lacking.

pub mod gap;
pub mod unread;

pub use self::gap::Gap;
pub use self::unread::{Lack, Unread};

/// PostgreSQL's units of size, the largest first.
pub const UNITS: [(&str, u64); 5] =
    [("TB", 1 << 40), ("GB", 1 << 30), ("MB", 1 << 20), ("kB", 1 << 10), ("B", 1)];

/// Where the WAL is read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Files,
    DataDirectory,
    RestoreCommand,
    PgWalinspect,
}

impl Kind {
    /// Bounds the WAL before the range that warms the caches. The slower the source, the less.
    pub fn warm_up_bytes(self) -> u64 {
        match self {
            Self::Files | Self::DataDirectory => 4 << 30,
            Self::RestoreCommand => 1 << 30,
            Self::PgWalinspect => 256 << 20,
        }
    }

    /// Bounds what is read if no start is given.
    pub fn usual_bytes(self) -> u64 {
        if self == Self::PgWalinspect { 1 << 30 } else { u64::MAX }
    }
}

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Default,
    Flag(&'static str),
    /// With the line, if there are several.
    File(String),
    Server,
}

/// In the largest of PostgreSQL's units that leaves no fraction.
pub fn show_size(bytes: u64) -> String {
    let unit = UNITS.into_iter().find(|(_, size)| bytes > 0 && bytes.is_multiple_of(*size));
    unit.map_or("0".to_owned(), |(unit, size)| format!("{}{unit}", bytes / size))
}
