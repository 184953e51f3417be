//! Knows which file each of the startup process's descriptors stood for, at the point that the stream has reached.

use evidence::File;

/// Bounds the table. The kernel's own default limit is this.
const MOST_DESCRIPTORS: usize = 1 << 20;

/// A listing of the open files. It is newer than the stream, so it must wait until the stream gets there.
struct Listing {
    /// When the listing began and ended.
    span: (u64, u64),
    files: Vec<Option<File>>,
}

#[derive(Default)]
pub(super) struct Descriptors {
    files: Vec<Option<File>>,
    listing: Option<Listing>,
}

fn put(files: &mut Vec<Option<File>>, fd: i32, file: Option<File>) {
    if let Ok(index @ ..MOST_DESCRIPTORS) = usize::try_from(fd) {
        files.resize(files.len().max(index + 1), None);
        files[index] = file;
    }
}

impl Descriptors {
    #[inline]
    pub(super) fn file(&self, fd: i32) -> Option<File> {
        *self.files.get(fd as usize)?
    }

    /// An open or a close ended at `stamp`.
    pub(super) fn change(&mut self, fd: i32, file: Option<File>, stamp: u64) {
        put(&mut self.files, fd, file);
        if let Some(listing) = self.listing.as_mut().filter(|listing| stamp >= listing.span.0) {
            put(&mut listing.files, fd, None);
        }
    }

    /// Opens and closes may have been lost.
    pub(super) fn forget(&mut self) {
        *self = Self::default();
    }

    pub(super) fn listed(&mut self, span: (u64, u64), open: Vec<(i32, File)>) {
        let mut files = Vec::new();
        open.into_iter().for_each(|(fd, file)| put(&mut files, fd, Some(file)));
        self.listing = Some(Listing { span, files });
    }

    pub(super) fn awaits_listing(&self) -> bool {
        self.listing.is_some()
    }

    /// The stream has reached `stamp`.
    #[inline]
    pub(super) fn reach(&mut self, stamp: u64) {
        if let Some(listing) = self.listing.take_if(|listing| stamp >= listing.span.1) {
            for (fd, file) in (0..).zip(listing.files).filter(|(_, file)| file.is_some()) {
                put(&mut self.files, fd, file);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn segment(low: u32) -> File {
        File::Wal { timeline: 1, high: 0, low }
    }

    #[test]
    fn a_listing_says_nothing_of_the_calls_before_it() {
        let mut descriptors = Descriptors::default();
        descriptors.listed((100, 110), vec![(5, segment(2))]);
        descriptors.change(5, Some(segment(1)), 50);
        descriptors.reach(60);
        assert_eq!(descriptors.file(5), Some(segment(1)));
        descriptors.reach(110);
        assert_eq!(descriptors.file(5), Some(segment(2)));
    }

    #[test]
    fn what_changed_during_a_listing_is_taken_from_the_stream() {
        let mut descriptors = Descriptors::default();
        descriptors.listed((100, 110), vec![(5, segment(1)), (6, segment(1)), (7, segment(1))]);
        descriptors.change(5, None, 101);
        descriptors.change(6, Some(segment(2)), 102);
        descriptors.reach(120);
        assert_eq!(
            [5, 6, 7, -1].map(|fd| descriptors.file(fd)),
            [None, Some(segment(2)), Some(segment(1)), None]
        );
    }
}
