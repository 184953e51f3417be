//! Plays the beginning of a log once in private, to check `--wal-dir` and `--fds` against it.

use anyhow::ensure;
use foldhash::HashSet;
use pg::wal::Segments;

use super::descriptors::Descriptors;
use super::header::Shown;
use super::listing::Listing;
use super::stream::Stream;
use super::survey::Startup;
use super::tablespaces::Tablespaces;
use super::{Beginning, WalDir};
use crate::{BlockId, Call, Fact, Object, Observation, Operation, WalPage};

/// The reads of WAL that are checked, if they come with enough prefetches. Their pages are decoded twice.
const CHECKED_READS: u32 = 256;
/// The memory that the check takes while it waits for prefetches.
const MOST_REFERENCES: usize = 1 << 20;
/// So many prefetches of blocks that the WAL never names are no accident.
const TELLING_PREFETCHES: u32 = 8;

/// How well a folder of WAL fits a log.
#[derive(Default)]
struct Fit {
    /// By database, file number and block: a tablespace may be a stand-in.
    referenced: HashSet<(u32, u32, u32)>,
    decoding: bool,
    reads: u32,
    last_read: Option<WalPage>,
    same_pages: u32,
    other_pages: u32,
    prefetches: u32,
    explained_prefetches: u32,
    unexplained_prefetches: u32,
}

/// A stream that is ready for the first line, with all that the check has taught.
pub(super) fn dry_run(
    beginning: &Beginning,
    startup: &Startup,
    mut listing: Listing,
    wal: Option<WalDir>,
) -> anyhow::Result<Stream> {
    let stream = |listing: &Listing, tablespaces, wal| {
        let descriptors =
            Descriptors::new(startup.start.source, startup.start.server.sizes, listing, tablespaces);
        Stream::new(startup, descriptors, wal)
    };
    let listed = !listing.is_empty();
    let mut check = stream(&listing, Tablespaces::default(), wal);
    let (fit, wal) = Fit::of(beginning, &mut check);
    let Descriptors { seeds, tablespaces, .. } = check.trace.descriptors;
    let proven = fit.explained_prefetches >= TELLING_PREFETCHES && fit.unexplained_prefetches == 0;
    // With the wrong segment, prefetches would get the wrong classes.
    let at_stake = wal.is_some() && (fit.prefetches > 0 || beginning.more);
    let unproven_wal = seeds.unconfirmed_wal().filter(|_| at_stake && !proven);
    let doubted: Vec<u32> = seeds.doubtful().chain(unproven_wal).collect();
    listing.retain(|number, _| !doubted.contains(number));
    ensure!(
        fit.other_pages <= fit.same_pages,
        "--wal-dir holds another cluster's WAL: its pages differ from those that the log shows; name this \
         server's pg_wal or archive"
    );
    ensure!(
        !doubted.is_empty()
            || fit.explained_prefetches > 0
            || fit.unexplained_prefetches < TELLING_PREFETCHES,
        "the WAL in --wal-dir names none of the blocks that the log prefetches, so it is another \
         cluster's{}; name this server's pg_wal or archive",
        if listed { ", or --fds is another process's" } else { "" }
    );
    let mut stream = stream(&listing, tablespaces.rewound(), wal);
    stream.trace.shortfalls.listed = listed;
    if proven && seeds.unconfirmed_wal().is_some() {
        stream.trace.descriptors.seeds.confirm_wal();
    }
    Ok(stream)
}

impl Fit {
    /// Plays `beginning`, and takes the WAL back from `stream`.
    fn of(beginning: &Beginning, stream: &mut Stream) -> (Self, Option<WalDir>) {
        let (mut fit, mut checked) = (Self::default(), None);
        for line in beginning.lines() {
            let data = stream.add(line, &mut |observation| fit.observe(&observation));
            let Some(page) = fit.last_read.take() else { continue };
            if let (Some(shown), Some(wal)) = (Shown::of(data), &mut stream.trace.wal) {
                fit.compare(page, shown.bytes(), &mut wal.dir);
            }
            let told = fit.explained_prefetches + fit.unexplained_prefetches >= TELLING_PREFETCHES;
            if (told && fit.reads >= CHECKED_READS) || fit.referenced.len() >= MOST_REFERENCES {
                (checked, fit.decoding) = (checked.or(stream.trace.wal.take()), false);
            }
        }
        (fit, checked.or(stream.trace.wal.take()).map(|wal| wal.dir))
    }

    fn observe(&mut self, observation: &Observation) {
        let key = |block: BlockId| (block.relation.database, block.relation.filenumber, block.number);
        match observation {
            Observation::Reference(reference) => drop(self.referenced.insert(key(reference.block))),
            Observation::Call(Call { operation: Operation::Read, object: Object::Wal(page), .. }) => {
                (self.reads, self.last_read) = (self.reads + 1, Some(*page));
            }
            Observation::Call(Call {
                operation: Operation::Prefetch, object: Object::Block(block), ..
            }) => {
                self.prefetches += 1;
                let explained = self.referenced.contains(&key(*block));
                self.explained_prefetches += u32::from(self.decoding && explained);
                self.unexplained_prefetches += u32::from(self.decoding && !explained);
            }
            Observation::Fact(fact) => match **fact {
                Fact::WalStart { .. } => self.decoding = true,
                Fact::Missing { .. } => self.decoding = false,
                _ => {}
            },
            _ => {}
        }
    }

    /// Pages with different addresses say nothing: one of the two is in a recycled segment.
    fn compare(&mut self, page: WalPage, shown: &[u8], wal: &mut WalDir) {
        let address = |page: &[u8]| pg::wal::Header::peek(page).map(|it| it.address);
        let mut stored = vec![0; shown.len()];
        let read = wal.read(page, &mut stored).is_ok_and(|length| length == shown.len());
        if read && address(&stored) == address(shown) {
            *if stored == shown { &mut self.same_pages } else { &mut self.other_pages } += 1;
        }
    }
}
