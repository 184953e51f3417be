//! Tells which WAL segment a file without a name is, from where replay left the one before.
//!
//! perf shows no path of over 64 bytes, and often none for an `open`.

use crate::{File, Lsn, Sizes, WalPage};

/// The time between the close of one segment and the reads of another.
pub(super) struct Succession {
    /// The last page read.
    last: WalPage,
    /// Whether only a listing says which page that was.
    pub listed: bool,
    /// The file that was last opened for reading, and whether its first page has been read.
    candidate: Option<(u32, bool)>,
}

impl Succession {
    pub(super) fn after(last: WalPage, listed: bool) -> Self {
        Self { last, listed, candidate: None }
    }

    pub(super) fn opened(&mut self, descriptor: u32) {
        self.candidate = Some((descriptor, false));
    }

    pub(super) fn closed(&mut self, descriptor: u32) {
        self.candidate.take_if(|(candidate, _)| *candidate == descriptor);
    }

    /// The segment that a read shows its file to be. Replay reads a segment's first page, then goes on where
    /// it left off: in the next segment, or after a lost connection in the same one.
    pub(super) fn read(&mut self, descriptor: u32, offset: u64, sizes: &Sizes) -> Option<File> {
        let (_, entered) = self.candidate.as_mut().filter(|(candidate, _)| *candidate == descriptor)?;
        let (page, segment) = (u64::from(sizes.wal_page_bytes), u64::from(sizes.wal_segment_bytes));
        let left = self.last.lsn.0 % segment;
        let second = std::mem::replace(entered, offset == 0) && left > page;
        let lsn = if (offset == 0 && left + page == segment) || (second && offset == page) {
            Lsn(self.last.lsn.0.checked_add(segment)?)
        } else if second && offset >= left {
            self.last.lsn
        } else {
            return None;
        };
        File::at(&WalPage { lsn, ..self.last }.file_name(sizes), |_| None)
    }
}
