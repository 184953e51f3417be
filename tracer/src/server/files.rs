//! Reads the small files that describe a server: `pg_control`, `PG_VERSION`, `postmaster.pid` and `passwd`.

use evidence::{Bounds, Lsn, Sizes};
use pg::VERSIONS;

use super::root::Root;

/// How often to read `pg_control`, which the server rewrites in place.
const CONTROL_READS: usize = 3;
/// The sizes follow this number, which moves between versions.
const FLOAT_FORMAT: f64 = 1_234_567.0;
/// The primary's limits begin this many bytes before it.
const LIMITS_BEFORE_FORMAT: usize = 28;
/// So do `minRecoveryPoint`, `backupStartPoint` and `backupEndPoint`.
const POINTS_BEFORE_FORMAT: [usize; 3] = [72, 56, 48];
/// The offset of the last checkpoint's redo point.
const REDO: usize = 40;
/// PostgreSQL keeps the control data within one sector.
pub(crate) const CONTROL_BYTES: usize = 512;

/// What `global/pg_control` says.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Control {
    pub system_identifier: u64,
    pub catalog_version: u32,
    pub sizes: Sizes,
    /// The primary's `max_connections`, `max_worker_processes`, `max_wal_senders`, `max_prepared_transactions` and
    /// `max_locks_per_transaction`, as far as replay has come.
    pub primary_limits: [u32; 5],
    pub bounds: Bounds,
}

impl Control {
    pub(crate) fn read(root: &Root) -> Option<Self> {
        (0..CONTROL_READS).find_map(|_| Self::parse(&root.bytes("global/pg_control").ok()?))
    }

    /// Finds the sizes and the CRC by their values, so that a newer layout is read too.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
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
        let lsn = |at| field(bytes, at).map_or(Lsn(0), |it| Lsn(u64::from_ne_bytes(it)));
        let [least, start, end] = POINTS_BEFORE_FORMAT.map(|before| lsn(format.wrapping_sub(before)));
        Some(Self {
            // The backup of a standby knows its end from the start.
            bounds: Bounds {
                redo: lsn(REDO),
                consistent_at: least.max(end),
                open_backup: (start.0 != 0 && end.0 == 0).then_some(start),
            },
            primary_limits: std::array::from_fn(|index| word(limits + 4 * index).unwrap_or(0)),
            system_identifier: u64::from_ne_bytes(field(bytes, 0)?),
            catalog_version: word(12)?,
            sizes,
        })
    }
}

/// The `N` bytes at an offset.
pub(crate) fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

pub(super) fn major_version(root: &Root) -> Option<u32> {
    root.text("PG_VERSION").ok()?.trim().parse().ok()
}

/// The port and the first socket directory in `postmaster.pid`.
pub(super) fn parse_lock_file(text: &str) -> (Option<u16>, Option<String>) {
    let mut lines = text.lines().skip(3);
    let port = lines.next().and_then(|port| port.trim().parse().ok());
    (port, lines.next().filter(|directory| !directory.is_empty()).map(str::to_owned))
}

/// Whether the status in `postmaster.pid` says that the server takes logins.
pub(super) fn is_ready(lock_file: &str) -> Option<bool> {
    lock_file.lines().nth(7).map(|status| status.trim() == "ready")
}

pub(super) fn user_name(passwd: &str, uid: u32) -> Option<String> {
    passwd.lines().find_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next().filter(|name| !name.is_empty())?;
        (fields.nth(1)?.parse() == Ok(uid)).then(|| name.to_owned())
    })
}

/// What a process in a user namespace calls `uid`, by its `uid_map` as read from outside.
pub(super) fn inner_uid(uid_map: &str, uid: u32) -> Option<u32> {
    uid_map.lines().find_map(|line| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        let (inner, outer, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        inner.checked_add(uid.checked_sub(outer).filter(|&offset| offset < count)?)
    })
}
