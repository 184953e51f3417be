//! Reads WAL ahead of replay, and takes little of the disk's time and of the page cache for it.

use std::time::{Duration, Instant};

use evidence::{Lsn, WalPage};
use procfs_core::FromRead;
use procfs_core::process::Io;

use crate::server::Segments;

/// So far ahead of replay, WAL from the disk stays in the page cache. Beyond that it is dropped, and so read twice.
const KEPT_BYTES: u64 = 256 << 20;
/// A disk that takes this long over one piece is short of time.
const STARVED: Duration = Duration::from_millis(20);
/// A read that may be in replay's way is followed by a rest so many times as long.
const REST: u32 = 60;
/// So much of the idle time before it counts as that rest, since there is only about one look a second.
const CREDIT: Duration = Duration::from_secs(1);

pub(super) struct Sparing {
    pub segments: Segments,
    rests_until: Instant,
}

pub(super) struct Piece {
    pub pages: Vec<u8>,
    /// Where the next one begins.
    pub next: Lsn,
    /// What it took to read, if replay will have to read it from disk again.
    pub dropped: Option<Duration>,
}

impl Sparing {
    pub(super) fn new(segments: Segments) -> Self {
        Self { segments, rests_until: Instant::now() }
    }

    /// As [`Segments::piece`]. `None` during a rest.
    pub(super) fn piece(&mut self, replayed: Lsn, first: WalPage, end: Lsn) -> Option<Piece> {
        let began = Some(Instant::now()).filter(|now| *now >= self.rests_until)?;
        let before = bytes_from_disk();
        let (pages, next) = self.segments.piece(first, end);
        let took = began.elapsed();
        let cold = bytes_from_disk().zip(before).map_or(0, |(now, then)| now - then);
        let drops = first.lsn.since(replayed) >= KEPT_BYTES && cold > pages.len() as u64 / 2;
        if drops {
            self.segments.uncache(first, next);
        }
        if drops || cold > 0 && took >= STARVED {
            let idle_since = self.rests_until.max(began.checked_sub(CREDIT).unwrap_or(began));
            self.rests_until = idle_since + took * (1 + REST);
        }
        Some(Piece { pages, next, dropped: drops.then_some(took) })
    }
}

/// By this thread.
fn bytes_from_disk() -> Option<u64> {
    Io::from_file("/proc/thread-self/io").ok().map(|io| io.read_bytes)
}
