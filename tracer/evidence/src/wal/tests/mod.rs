//! What the tests of the decoder share: segment files in memory, and a follower whose output is kept.

#[cfg(feature = "live-tests")]
mod events;
mod faults;
mod following;
mod scanning;
#[cfg(feature = "live-tests")]
mod waldump;

use super::samples::{Files, SEGMENT};

use super::Follower;
use crate::{Evidence, Fact, Lsn, Observation, Reference, Sizes, WalPage};

fn sizes(wal_page_bytes: u32) -> Sizes {
    Sizes { wal_page_bytes, wal_segment_bytes: SEGMENT as u32, ..Sizes::default() }
}

/// A follower, and what it has emitted.
struct Trace {
    follower: Follower,
    page_bytes: u64,
    starts: Vec<Lsn>,
    missing: Vec<Option<String>>,
    /// Since the last start.
    references: Vec<Reference>,
}

impl Trace {
    fn new(sizes: Sizes, look_back: u32) -> Self {
        let mut follower = Follower::new(sizes);
        follower.set_look_back(look_back);
        let page_bytes = sizes.wal_page_bytes.into();
        Self { follower, page_bytes, starts: Vec::new(), missing: Vec::new(), references: Vec::new() }
    }

    /// Follows one batch of reads: of the pages that hold these positions.
    fn batch(&mut self, files: &mut Files, timeline: u32, positions: &[u64]) {
        let page = |lsn: &u64| WalPage { timeline, lsn: Lsn(lsn - lsn % self.page_bytes) };
        let last = page(positions.iter().max().unwrap());
        self.follower.begin_batch(last);
        files.reach = 0;
        for page in positions.iter().map(page) {
            self.follower.follow(page, files, &mut |observation| match observation {
                Observation::Reference(reference) => {
                    assert!(reference.record >= *self.starts.last().unwrap());
                    assert!(reference.last_page <= page.lsn);
                    assert!(!matches!(self.missing.last(), Some(Some(_))));
                    self.references.push(reference);
                }
                Observation::Xact(xact) => assert!(xact.lsn >= *self.starts.last().unwrap()),
                Observation::Fact(fact) => match *fact {
                    Fact::WalStart { lsn } => {
                        self.starts.push(lsn);
                        self.references.clear();
                    }
                    Fact::Missing { evidence: Evidence::Wal, reason } => {
                        assert_eq!(reason.is_some(), self.missing.len().is_multiple_of(2), "{reason:?}");
                        self.missing.push(reason);
                    }
                    other => panic!("{other:?}"),
                },
                other => panic!("{other:?}"),
            });
        }
        assert!(files.reach <= last.lsn.0 + self.page_bytes, "a read passes the startup process");
    }

    /// Follows every page from the one that holds `first` to the one that holds `last`.
    fn span(&mut self, files: &mut Files, timeline: u32, first: u64, last: u64) {
        let pages = (first - first % self.page_bytes..=last).step_by(self.page_bytes as usize);
        self.batch(files, timeline, &pages.collect::<Vec<_>>());
    }

    /// Checks that nothing is lacking, wrong or repeated from the last start to the page that holds `last`.
    #[track_caller]
    fn assert_complete(&self, all: &[Reference], last: u64) {
        let start = *self.starts.last().unwrap();
        let due = all.iter().filter(|reference| reference.record >= start && reference.last_page.0 <= last);
        assert_eq!(self.references, due.copied().collect::<Vec<_>>());
    }

    #[track_caller]
    fn assert_missing(&self, words: &str) {
        let reason = self.missing.last().cloned().flatten().unwrap_or_default();
        assert!(reason.contains(words), "{:?}", self.missing);
    }
}
