//! One standby's startup process, with its caches and all that is counted. `prefetcher` and `redo` drive it.

use evidence::{BlockId, Time};

use super::billing::Bill;
use super::files::{Doubt, End};
use super::input::Batch;
use super::memory::Memory;
use super::pace::{Clock, Totals};
use super::prediction::{Classes, Counters, RelationFigures};
use super::prefetcher::LookAhead;
use super::relations::Relations;
use super::standby::Standby;
use super::storage::{Reads, Storage};
use super::variants::{ON, VARIANTS, Variants};
use super::window::Window;
use crate::jobs::Cost;

/// What is counted besides the disk reads.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub counters: Counters,
    pub classes: Classes,
    pub wasted_reads: [u64; VARIANTS],
    pub used_reads: u64,
    pub wal_bytes: u64,
    /// The reads that have been put down to some record.
    pub claimed: Cost,
}

pub(super) struct Model {
    pub standby: Standby,
    pub storage: Storage,
    pub window: Window,
    pub ahead: LookAhead,
    pub memory: Memory,
    /// The pools in which a buffer that the prefetcher found gains no usage when redo takes it.
    pub uncounted: Variants,
    pub bill: Bill,
    pub tally: Tally,
    /// The figures of the files that have been forgotten.
    pub relations: Relations,
    pub clock: Clock,
    /// The first few pages of free space and visibility maps that were read from disk. No record names them.
    pub map_reads: Vec<BlockId>,
}

impl Model {
    pub(super) fn new(standby: Standby) -> Self {
        Self {
            standby,
            storage: Storage::new(&standby),
            window: Window::new(standby.wal_decode_buffer_size),
            ahead: LookAhead::new(standby.maintenance_io_concurrency),
            memory: Memory::default(),
            uncounted: if standby.buffers().counts_found { Variants(0) } else { Variants::POOLS },
            bill: Bill::default(),
            tally: Tally::default(),
            relations: Relations::default(),
            clock: Clock::new(&standby),
            map_reads: Vec::new(),
        }
    }

    /// Replays all that has been decoded.
    pub(super) fn catch_up(&mut self) {
        while self.window.held() > 0 {
            self.replay();
        }
    }

    /// Files may have grown in the WAL that is missing.
    pub(super) fn gap(&mut self) {
        self.catch_up();
        for id in self.storage.files.ids() {
            let file = &mut self.storage.files[id];
            (file.end, file.created, file.doubt) = (End::Unknown, false, Doubt::default());
        }
        self.clock.break_off(self.totals());
    }

    /// Keeps the caches and the time, and counts from nothing. Returns that time.
    pub(super) fn start_counting(&mut self) -> Option<Time> {
        self.catch_up();
        (self.tally, self.storage.reads) = (Tally::default(), Reads::default());
        for id in self.storage.files.ids() {
            let file = &mut self.storage.files[id];
            file.figures = RelationFigures { relation: file.relation, ..Default::default() };
            file.doubt = Doubt::default();
        }
        self.relations = Relations::default();
        self.clock.restart(&self.standby);
        self.clock.anchor()
    }

    #[inline]
    pub(super) fn totals(&self) -> Totals {
        let Tally { counters, wasted_reads, used_reads, wal_bytes, .. } = self.tally;
        let (reads, wasted_reads) = (self.storage.reads.count, wasted_reads[ON]);
        Totals { wal_bytes, reads, calls: counters.prefetch, wasted_reads, used_reads }
    }

    /// Decodes the records, and replays as many as that takes. It takes its part from the batch, and adds the bill.
    pub(super) fn run(&mut self, batch: &mut Batch) {
        let (count, mut targets, mut effects) =
            (batch.entries.len(), &batch.targets[..], batch.effects.drain(..));
        self.window.expect(&mut batch.entries);
        for _ in 0..count {
            self.decode(&mut targets, &mut effects);
            if self.memory.is_due(&self.storage) {
                self.tidy();
            }
        }

        batch.targets.clear();
        batch.listed = 0;
        batch.bill.replayed = self.bill.replayed;
        batch.bill.costs.append(&mut self.bill.costs);
    }
}
