//! Reads, checks and decodes a segment on another core, before its turn. That pays for large records, such as page
//! images, where reading is most of the work.

use std::ops::Range;
use std::thread::JoinHandle;

use evidence::{Lsn, Relation, Sizes};
use pg::wal::{Block, Record, Scanner};

use super::head::{Buffer, fill};
use super::unpack::Content;

/// With more records or blocks in a segment, keeping them would cost more than it saves.
pub(super) const MOST_RECORDS: usize = 1 << 15;
/// With more in its first read, it is given up at once.
const MOST_AT_FIRST: usize = 2048;

/// A record without the lists that it borrows, and those.
struct Kept(Record<'static>, Range<usize>, Box<[u32]>, Box<[Relation]>);

/// All that begins and ends in one segment, which has no fault.
pub(super) struct Decoded {
    scanner: Scanner,
    records: Vec<Kept>,
    blocks: Vec<Block>,
}

/// Gives `None` for a segment that has to be read in its turn after all.
pub(super) type Job = JoinHandle<Option<Decoded>>;

pub(super) fn decode(mut content: Content, extent: Range<Lsn>, sizes: Sizes) -> Option<Job> {
    let work = move || {
        let (mut scanner, mut records, mut blocks) = (Scanner::new(sizes), Vec::new(), Vec::new());
        let (mut buffer, mut at) = (Buffer::new(), extent.start);
        while at < extent.end && scanner.position() < Some(extent.end) {
            let bytes = buffer.bytes();
            (fill(&mut content, bytes).0 == bytes.len()).then_some(())?;
            let mut keep = |record: &Record| {
                let (first, (xids, dropped)) = (blocks.len(), record.event.lists());
                blocks.extend_from_slice(record.blocks);
                records.push(Kept(
                    record.with_lists(&[], &[], &[]),
                    first..blocks.len(),
                    xids.into(),
                    dropped.into(),
                ));
            };
            scanner.feed(at, bytes, &mut keep).ok()?;
            (records.len().max(blocks.len()) < if at == extent.start { MOST_AT_FIRST } else { MOST_RECORDS })
                .then_some(())?;
            at = Lsn(at.0 + bytes.len() as u64);
        }
        Some(Decoded { scanner, records, blocks })
    };
    std::thread::Builder::new().name("decode".to_owned()).spawn(work).ok()
}

impl Decoded {
    /// Gives the records from where `scanner` stands, and takes its place. It does neither unless the two have met.
    pub(super) fn take_over(self, scanner: &mut Scanner, mut each: impl FnMut(&Record)) -> bool {
        let done = self.records.partition_point(|it| Some(it.0.start) < scanner.position());
        if done > 0 {
            for Kept(record, blocks, xids, dropped) in &self.records[done..] {
                each(&record.with_lists(&self.blocks[blocks.clone()], xids, dropped));
            }
            *scanner = self.scanner;
        }
        done > 0
    }
}
