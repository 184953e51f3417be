//! Looks at the headers of a segment's pages: whose WAL it is, and how far it is written.

use std::io::{self, Read};

use anyhow::{Result, bail};
use evidence::Lsn;
use evidence::archive::gap::Cause;
use pg::wal::{Identity, identify};
use pg::{PREFETCH_SINCE, VERSIONS};

use super::unpack::{Content, stranger};

pub(super) const LONG_HEADER_BYTES: u64 = 40;

pub(super) fn identity(content: Content) -> Result<Identity, Cause> {
    let mut head = Vec::new();
    content.take(LONG_HEADER_BYTES).read_to_end(&mut head)?;
    identify(&head).ok_or_else(|| stranger(&head))
}

/// The version, if its WAL can be assessed. `subject` is where the WAL is.
pub(super) fn supported(major: Option<u32>, subject: &str) -> Result<u32> {
    let (oldest, newest) = (VERSIONS[0].major, VERSIONS[VERSIONS.len() - 1].major);
    match major {
        Some(major) if major < PREFETCH_SINCE => bail!(
            "{subject} is of PostgreSQL {major}, which has no recovery prefetch, so there is nothing to predict. \
             `assess` reads the WAL of {PREFETCH_SINCE} to {newest}"
        ),
        Some(major) if major <= newest => Ok(major),
        _ => bail!(
            "{subject} is not of PostgreSQL {oldest} to {newest}. An older version has no recovery prefetch. For a \
             newer one, look for a later release of fadvise-trace"
        ),
    }
}

/// The position that a page's header claims.
pub(super) fn address(page: &[u8]) -> Option<Lsn> {
    pg::wal::Header::peek(page).map(|it| it.address)
}

/// Whether the page at `lsn` is still as the file was made or recycled.
fn is_unwritten(page: &[u8], lsn: Lsn) -> bool {
    pg::wal::Header::peek(page).is_some_and(|it| it.address < lsn && it.major().is_some())
        || page.chunks(512).all(|part| part.iter().fold(0, |all, byte| all | byte) == 0)
}

/// Room for one read of a segment.
pub(super) struct Buffer(Vec<u8>);

impl Buffer {
    /// A larger read would leave the processor's cache before it is decoded. A multiple of every page size.
    const BYTES: usize = 256 << 10;
    /// On AMD processors the kernel copies several times slower to just past the start of a page, where `malloc` puts a
    /// large buffer.
    const ALIGNMENT: usize = 4096;

    pub(super) fn new() -> Self {
        Self(vec![0; Self::BYTES + Self::ALIGNMENT])
    }

    pub(super) fn bytes(&mut self) -> &mut [u8] {
        let aligned = self.0.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT;
        &mut self.0[aligned..][..Self::BYTES]
    }
}

/// Reads until `buffer` is full. Gives how much that was, and the error that ended it early.
pub(crate) fn fill(content: &mut impl Read, buffer: &mut [u8]) -> (usize, Option<io::Error>) {
    let mut filled = 0;
    while filled < buffer.len() {
        match content.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(more) => filled += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return (filled, Some(error)),
        }
    }
    (filled, None)
}

/// Where the last page that was written ends, in the segment at `start`. `None` if the segment has not been begun.
///
/// The pages before that one are final, even if a server is writing the file. A file that is cut short counts in
/// full, unless it is `growing`.
pub(super) fn written_end(
    mut content: Content,
    start: Lsn,
    identity: &Identity,
    growing: bool,
) -> Option<Lsn> {
    let whole = Lsn(start.0 + u64::from(identity.wal_segment_bytes));
    let (mut buffer, page_bytes, mut end) = (Buffer::new(), identity.wal_page_bytes as usize, None);
    for at in (start.0..whole.0).step_by(Buffer::BYTES) {
        let (filled, _) = fill(&mut content, buffer.bytes());
        for first in (0..Buffer::BYTES).step_by(page_bytes) {
            let (lsn, page) =
                (Lsn(at + first as u64), &buffer.bytes()[first..filled.min(first + page_bytes)]);
            if !is_unwritten(page, lsn) {
                end = Some(Lsn(lsn.0 + page_bytes as u64));
            } else if lsn == start && address(page) > Some(Lsn(0)) {
                return None;
            }
            if page.len() < page_bytes {
                return if growing || end.unwrap_or(start) < lsn { end } else { Some(whole) };
            }
        }
    }
    end
}
