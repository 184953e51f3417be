//! A small PostgreSQL that replays block references with a look-ahead, and knows what each of its prefetches was.

use std::collections::VecDeque;

use evidence::{
    BlockId, Call, Lsn, Object, Observation, Operation, RecordKind, Reference, ReferenceFlags, Syscall, Time,
    WaitEvent, WalPage,
};
use proptest::prelude::*;

use crate::findings::Class;

pub const IMAGE: u8 = ReferenceFlags::IMAGE | ReferenceFlags::APPLY;
pub const INIT: u8 = ReferenceFlags::WILL_INIT;
const PAGE: u64 = 8192;
/// How many of the latest blocks the prefetcher remembers.
const RING: usize = 4;

#[derive(Clone, Debug)]
pub struct Workload {
    /// For each record, which has one reference: the block, the flags and the record's length.
    pub records: Vec<(u32, u8, u64)>,
    pub concurrency: usize,
    /// How many blocks shared buffers hold.
    pub buffers: usize,
}

pub fn workloads(buffers: impl Strategy<Value = usize>) -> impl Strategy<Value = Workload> {
    let flags = || prop_oneof![6 => Just(0), 2 => Just(IMAGE), 1 => Just(INIT)];
    let records = (5..600u32)
        .prop_flat_map(move |blocks| prop::collection::vec((0..blocks, flags(), 40..3000u64), 1..500));
    (records, 1..20usize, buffers).prop_map(|(records, concurrency, buffers)| Workload {
        records,
        concurrency,
        buffers,
    })
}

pub fn call(operation: Operation, object: Object, at: u64) -> Call {
    let prefetch = operation == Operation::Prefetch;
    Call {
        start: Time(at),
        nanos: 1,
        syscall: if prefetch { Syscall::FADVISE64 } else { Syscall::PREAD64 },
        operation,
        object,
        result: if prefetch { 0 } else { 8192 },
        disk_bytes: Some(if prefetch { 8192 } else { 0 }),
        splits: 0,
        wait_event: WaitEvent(0),
    }
}

pub struct Replay {
    /// The time of a call is its position here.
    pub observations: Vec<Observation>,
    /// What became of each prefetch, if shared buffers never overflowed.
    pub classes: Vec<Class>,
    /// The reads of blocks that had a prefetch outstanding.
    pub served: usize,
}

impl Workload {
    fn references(&self) -> Vec<Reference> {
        let mut end = 1 << 24;
        let reference = |&(number, flags, length)| {
            end += length;
            Reference {
                record: Lsn(end - length),
                last_page: Lsn((end - 1) / PAGE * PAGE),
                kind: RecordKind::default(),
                block: BlockId { number, ..BlockId::default() },
                flags: ReferenceFlags(flags),
            }
        };
        self.records.iter().map(reference).collect()
    }

    pub fn replay(&self) -> Replay {
        let references = self.references();
        let mut replay = Replay { observations: Vec::new(), classes: Vec::new(), served: 0 };
        let (mut buffers, mut ring, mut in_flight) = (VecDeque::new(), VecDeque::new(), VecDeque::new());
        let (mut examined, mut page, mut held) = (0, None, foldhash::HashSet::default());
        for (replayed, reference) in references.iter().enumerate() {
            while examined < references.len().min(replayed + 4 * self.concurrency)
                && in_flight.len() < self.concurrency
            {
                let Reference { block, flags, last_page, .. } = references[examined];
                if page.replace(last_page) != Some(last_page) {
                    let on_page = references[examined..].iter().take_while(|it| it.last_page == last_page);
                    replay.observations.extend(on_page.copied().map(Observation::Reference));
                    replay.call(Operation::Read, Object::Wal(WalPage { timeline: 1, lsn: last_page }));
                }
                if flags.0 == 0 && !ring.contains(&block) {
                    ring.push_front(block);
                    ring.truncate(RING);
                    if !held.contains(&block) {
                        replay.call(Operation::Prefetch, Object::Block(block));
                        replay.classes.push(class(block, &references[replayed..examined]));
                        in_flight.push_back((examined, Some(block)));
                    }
                }
                examined += 1;
            }
            if held.insert(reference.block) {
                if reference.flags.0 == 0 {
                    replay.call(Operation::Read, Object::Block(reference.block));
                    let outstanding = in_flight
                        .iter_mut()
                        .filter_map(|(_, block)| block.take_if(|it| *it == reference.block));
                    replay.served += outstanding.count().min(1);
                }
                buffers.push_front(reference.block);
                buffers
                    .drain(self.buffers.min(buffers.len())..)
                    .for_each(|evicted| _ = held.remove(&evicted));
            }
            in_flight.retain(|(cause, _)| *cause > replayed);
        }
        replay
    }
}

impl Replay {
    fn call(&mut self, operation: Operation, object: Object) {
        self.observations.push(Observation::Call(call(operation, object, self.observations.len() as u64)));
    }
}

/// The class of a prefetch of `block`, given the records that are decoded and not yet replayed.
fn class(block: BlockId, ahead: &[Reference]) -> Class {
    let flags: Vec<u8> = ahead.iter().filter(|it| it.block == block).map(|it| it.flags.0).collect();
    match flags.first() {
        None => Class::Used,
        // The read for that earlier record settles this call too.
        Some(0) => Class::Repeat,
        Some(_) if flags.contains(&IMAGE) => Class::FpiCovered,
        Some(_) => Class::InitCovered,
    }
}
