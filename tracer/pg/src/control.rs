//! Reads `pg_control`.

use crate::{Lsn, SECOND, Sizes, Time, VERSIONS};

/// The sizes follow this number, which moves between versions.
const FLOAT_FORMAT: f64 = 1_234_567.0;
/// The primary's limits begin this many bytes before it.
const LIMITS_BEFORE_FORMAT: usize = 28;
/// So do `minRecoveryPoint`, `backupStartPoint` and `backupEndPoint`.
const POINTS_BEFORE_FORMAT: [usize; 3] = [72, 56, 48];
/// PostgreSQL keeps the control data within one sector.
pub const CONTROL_BYTES: usize = 512;

/// Values of `DBState`.
pub const SHUT_DOWN_IN_RECOVERY: u32 = 2;
pub const IN_CRASH_RECOVERY: u32 = 4;
pub const IN_ARCHIVE_RECOVERY: u32 = 5;
pub const IN_PRODUCTION: u32 = 6;

/// What `global/pg_control` says.
#[derive(Debug, PartialEq, Eq)]
pub struct ControlFile {
    pub system_identifier: u64,
    pub catalog_version: u32,
    /// Its `DBState`.
    pub state: u32,
    /// When it was last written, to the second.
    pub written: Time,
    /// The redo point of the last checkpoint or restartpoint, and its timeline.
    pub redo: Lsn,
    pub timeline: u32,
    /// The server is not consistent before here,
    pub consistent_at: Lsn,
    /// nor before the WAL has the end of the backup that began here.
    pub open_backup: Option<Lsn>,
    pub sizes: Sizes,
    /// The primary's `max_connections`, `max_worker_processes`, `max_wal_senders`, `max_prepared_transactions` and
    /// `max_locks_per_transaction`, as far as replay has come.
    pub primary_limits: [u32; 5],
}

impl ControlFile {
    /// Finds the sizes and the CRC by their values, so that a newer layout is read too.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.get(..CONTROL_BYTES)?;
        let word = |at| field(bytes, at).map(u32::from_ne_bytes);
        let format = (16..CONTROL_BYTES)
            .step_by(8)
            .find(|&at| field(bytes, at) == Some(FLOAT_FORMAT.to_ne_bytes()))?;
        let (sizes, end) = VERSIONS.iter().map(|version| version.control.wal_sizes).find_map(|wal| {
            let sizes = Sizes {
                block_bytes: word(format + 8)?,
                segment_blocks: word(format + 12)?,
                wal_page_bytes: word(format + wal)?,
                wal_segment_bytes: word(format + wal + 4)?,
            };
            sizes.plausible().then_some((sizes, format + wal + 8))
        })?;
        (end..CONTROL_BYTES).step_by(4).find(|&at| word(at) == Some(crc_fast::crc32_iscsi(&bytes[..at])))?;
        let limits = format.checked_sub(LIMITS_BEFORE_FORMAT)?;
        let long = |at| field(bytes, at).map_or(0, u64::from_ne_bytes);
        let [least, start, end] = POINTS_BEFORE_FORMAT.map(|before| Lsn(long(format.wrapping_sub(before))));
        // The first fields have the same offsets in every version.
        Some(Self {
            system_identifier: long(0),
            catalog_version: word(12)?,
            state: word(16)?,
            written: Time(long(24).saturating_mul(SECOND)),
            redo: Lsn(long(40)),
            timeline: word(48)?,
            consistent_at: least.max(end),
            // The backup of a standby knows its end from the start.
            open_backup: (start.0 != 0 && end.0 == 0).then_some(start),
            sizes,
            primary_limits: std::array::from_fn(|index| word(limits + 4 * index).unwrap_or(0)),
        })
    }
}

/// The `N` bytes at an offset.
pub fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// A `DBState`, in the words of `pg_controldata`.
pub fn state_name(state: u32) -> Option<&'static str> {
    let names = [
        "starting up",
        "shut down",
        "shut down in recovery",
        "shutting down",
        "in crash recovery",
        "in archive recovery",
        "in production",
    ];
    names.get(state as usize).copied()
}
