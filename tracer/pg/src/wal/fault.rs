//! Why WAL cannot be decoded, in words that name the cause and the remedy.

use std::io;

use crate::{PREFETCH_SINCE, Sizes, VERSIONS, WalPage};

/// What is wrong with a page.
#[derive(Debug)]
pub enum Cause {
    Unreadable(io::Error),
    /// The file ends before the page does.
    Truncated,
    /// Zeros, or what a recycled file held before. Normal at the end of the WAL.
    Unwritten,
    /// The file has been reused for later WAL.
    Recycled,
    /// A record fails a check. Normal at the end of the WAL.
    InvalidRecord,
    /// The sizes in use are not those of this WAL.
    OtherSizes,
    /// The page's magic is not that of a version that is decoded.
    OtherVersion {
        magic: u16,
        major: Option<u32>,
    },
}

/// A page that could not be decoded.
#[derive(Debug)]
pub struct Fault {
    pub page: WalPage,
    pub cause: Cause,
}

impl Fault {
    /// Whether this is how the WAL looks where it has not been written yet.
    pub fn may_be_end(&self) -> bool {
        matches!(self.cause, Cause::Unwritten | Cause::InvalidRecord)
    }

    /// The cause and the remedy.
    pub fn reason(&self, sizes: &Sizes) -> String {
        const KEEP: &str = "keep replayed WAL longer with wal_keep_size, or use an archive that has it";
        const REST: &str = "all that needs no WAL is still reported";
        let lsn = self.page.lsn;
        let file = || format!("WAL segment {}", self.page.file_name(sizes));
        match &self.cause {
            Cause::Unreadable(error) if error.kind() == io::ErrorKind::NotFound => {
                format!("{} is missing, perhaps removed before it could be read; {KEEP}", file())
            }
            // Its text has the remedy.
            Cause::Unreadable(error) if error.kind() == io::ErrorKind::Unsupported => {
                format!("{} cannot be read: {error}", file())
            }
            Cause::Unreadable(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                format!("{} cannot be read: {error}; run with sudo, or with CAP_DAC_READ_SEARCH", file())
            }
            Cause::Unreadable(error) => {
                format!("{} cannot be read: {error}; check that it is a regular, readable file", file())
            }
            Cause::Truncated => format!("{} is cut short at {lsn}; use a whole, uncompressed copy", file()),
            Cause::Recycled => format!("{} was recycled before it could be read; {KEEP}", file()),
            Cause::Unwritten | Cause::InvalidRecord => format!(
                "{} does not hold what the server read at {lsn}: it is recycled, damaged or another \
                 server's; check it with pg_waldump",
                file()
            ),
            Cause::OtherSizes => format!(
                "the WAL at {lsn} does not have segments of {} bytes and pages of {}; check that it is this \
                 server's",
                sizes.wal_segment_bytes, sizes.wal_page_bytes
            ),
            Cause::OtherVersion { major: Some(major), .. } => {
                format!("PostgreSQL {major} does not prefetch, so its WAL is not decoded; {REST}")
            }
            Cause::OtherVersion { magic, major: None } => format!(
                "the WAL's page magic {magic:#06X} is not that of PostgreSQL {PREFETCH_SINCE} to {}; {REST}; \
                 look for a release of fadvise-trace that knows this version",
                VERSIONS[VERSIONS.len() - 1].major
            ),
        }
    }
}
