//! The model on records made for the purpose. The live tests hold it against real replays.

mod caches;
mod pace;
mod prefetcher;
mod sums;

use evidence::{BlockId, Fork, Lsn, RecordKind, ReferenceFlags, Relation, SECOND, Sizes, Time};
use pg::wal::kinds::{self, HEAP};
use pg::wal::{Block, Event, Record};

use super::{Prediction, Predictor, Standby};

const IMAGE: u8 = ReferenceFlags::IMAGE | ReferenceFlags::APPLY;
const INIT: u8 = ReferenceFlags::WILL_INIT;
const DELETE: RecordKind = RecordKind { rmgr: HEAP, info: kinds::heap::DELETE };
const TABLE: Relation = relation(20000);
const NOON: u64 = 1_800_000_000 * SECOND;

const fn relation(filenumber: u32) -> Relation {
    Relation { tablespace: 1663, database: 5, filenumber }
}

fn standby() -> Standby {
    Standby::new(18, Sizes::default())
}

/// Feeds a predictor with records of one transaction after another.
struct Script {
    predictor: Predictor,
    lsn: u64,
    xid: u32,
    warming: bool,
}

impl Script {
    fn new(standby: Standby) -> Self {
        Self { predictor: Predictor::new(standby), lsn: 1 << 24, xid: 700, warming: false }
    }

    fn record(&mut self, kind: RecordKind, blocks: &[(BlockId, u8)], event: Event) -> &mut Self {
        let block = |(id, &(block, flags)): (u8, &(BlockId, u8))| {
            let image_bytes = if flags & ReferenceFlags::IMAGE == 0 { 0 } else { 8000 };
            Block { block, flags: ReferenceFlags(flags), id, image_bytes, ..Block::default() }
        };
        let blocks: &[Block] = &(0..).zip(blocks).map(block).collect::<Vec<_>>();
        let length = 64 + blocks.iter().map(|block| u32::from(block.image_bytes)).sum::<u32>();
        let (start, end, xid) = (Lsn(self.lsn), Lsn(self.lsn + u64::from(length)), self.xid);
        let record = Record { start, end, length, kind, xid, blocks, event, ..Record::default() };
        self.lsn = end.0;
        if self.warming {
            self.predictor.warm(&record);
        } else {
            self.predictor.feed(&record);
        }
        self
    }

    fn touch(&mut self, relation: Relation, number: u32, flags: u8) -> &mut Self {
        self.record(DELETE, &[(BlockId { number, relation, fork: Fork::MAIN }, flags)], Event::None)
    }

    /// Changes blocks of the table, without images.
    fn change(&mut self, numbers: impl IntoIterator<Item = u32>) -> &mut Self {
        numbers.into_iter().fold(self, |script, number| script.touch(TABLE, number, 0))
    }

    /// Gives each block an image, and then changes it.
    fn waste(&mut self, numbers: impl IntoIterator<Item = u32>) -> &mut Self {
        numbers
            .into_iter()
            .fold(self, |script, number| script.touch(TABLE, number, IMAGE).touch(TABLE, number, 0))
    }

    fn event(&mut self, event: Event) -> &mut Self {
        self.record(RecordKind { rmgr: kinds::STORAGE, info: 0 }, &[], event)
    }

    fn end(&mut self, time: Time, dropped: &[Relation]) -> &mut Self {
        self.event(Event::End { xid: self.xid, committed: true, time, subtransactions: &[], dropped });
        self.xid += 1;
        self
    }

    /// Commits, so many seconds after noon.
    fn commit(&mut self, seconds: u64) -> &mut Self {
        self.end(Time(NOON + seconds * SECOND), &[])
    }

    fn predict(&mut self) -> Prediction {
        self.predictor.so_far()
    }
}

/// So many blocks, no two of them near each other.
fn scattered(count: u32) -> impl Iterator<Item = u32> + Clone {
    (1..=count).map(|n| n.wrapping_mul(2_654_435_761) % (1 << 24) * 4 + 2)
}
