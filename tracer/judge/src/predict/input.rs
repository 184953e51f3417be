//! Boils records down to what the model needs of them.

use evidence::{BlockId, Fork, RecordKind, ReferenceFlags, Relation, Time};
use pg::wal::kinds::{
    self, BRIN, BTREE, GENERIC, GIN, GIST, HASH, HEAP, HEAP2, OPERATION, SEQUENCE, heap, heap2,
};
use pg::wal::{Block, Event, Record};

use super::billing::{Bill, Sequel};
use super::files::FileKey;
use crate::jobs::Step;

/// The sizes of PostgreSQL's `DecodedXLogRecord` without its blocks, and of a `DecodedBkpBlock`.
const DECODED_RECORD_BYTES: u32 = 88;
const DECODED_BLOCK_BYTES: u32 = 64;
/// What the decoder asks for beyond a record's length: room for 33 blocks, and padding.
pub(super) const DECODING_BYTES: u32 = DECODED_RECORD_BYTES + 33 * DECODED_BLOCK_BYTES + 35 * 7;

/// So many records go to the model at a time. With fewer, waking the threads costs more.
const BATCH_RECORDS: usize = 6144;

/// One record. Its targets, and its effect if it has one, lie in lists of their own.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub length: u32,
    /// What it takes up in the decode buffer, and where, once it is there.
    pub decoded_bytes: u32,
    pub offset: u32,
    pub targets: u8,
    pub has_effect: bool,
    /// Whether redo takes its second block before its first, as for an update that leaves its page.
    pub second_first: bool,
}

/// What a reference does with its block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Use {
    /// Changes it, and so needs it.
    #[default]
    Change,
    Image,
    Init,
    /// Has an image only to check the result against. The prefetcher skips it, and redo needs the block.
    Checked,
    /// A hint without an image. The prefetcher fetches the block, and redo does nothing.
    Ignored,
}

/// What a reference shows of whether the file had its block before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Age {
    #[default]
    Old,
    /// New, unless a free page was used again.
    LikelyNew,
    /// Old, unless the file is known to be shorter.
    LikelyOld,
}

/// One block reference.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub file: FileKey,
    pub number: u32,
    pub usage: Use,
    pub age: Age,
    /// Whether redo also changes the block's entry in the visibility map, without a reference to it.
    pub visibility_map: bool,
    /// The same for the free space map.
    pub free_space_map: bool,
}

/// What a record does besides changing its blocks.
pub(super) enum Effect {
    /// A transaction ends, and drops these. One that drops nothing is only a stamp.
    End(Time, Box<[Relation]>),
    Create {
        relation: Relation,
        fork: Fork,
    },
    Truncate {
        relation: Relation,
        blocks: u32,
    },
    CopyDatabase(u32),
    DropDatabase(u32),
    /// The timeline may change here, so nothing later is decoded before it is replayed.
    Barrier(Time),
    Stamp(Time),
    /// A time that is only right to the second.
    RoughStamp(Time),
    /// A list of the running transactions. A primary that writes WAL logs one about every 15 seconds.
    Tick,
}

/// Consecutive records.
#[derive(Default)]
pub(super) struct Batch {
    pub entries: Vec<Entry>,
    pub targets: Vec<Target>,
    pub effects: Vec<Effect>,
    /// How many subtransactions and relations those list.
    pub listed: usize,
    /// The same records for the jobs, and what follows the one at each of these places.
    pub steps: Vec<Step>,
    pub sequels: Vec<(usize, Sequel)>,
    pub bill: Bill,
}

impl Batch {
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.entries.len() >= BATCH_RECORDS || self.targets.len() + self.listed / 4 >= 2 * BATCH_RECORDS
    }

    /// Returns the size of the record's images.
    #[inline(always)]
    pub(super) fn push(&mut self, record: &Record) -> u32 {
        let (kind, blocks) = (record.kind, &record.blocks[..record.blocks.len().min(33)]);
        let (mut decoded, mut images) = (DECODED_RECORD_BYTES, 0);
        let manner = Manner::of(kind);
        if let Some(last) = blocks.last() {
            decoded += (u32::from(last.id) + 1) * DECODED_BLOCK_BYTES;
            let maps_listed = last.block.fork != Fork::MAIN;
            for block in blocks {
                let BlockId { number, relation, fork } = block.block;
                let (mut usage, mut age) = (manner.plain, Age::Old);
                if block.flags.0 != 0 {
                    images += u32::from(block.image_bytes);
                    decoded += u32::from(block.image_bytes);
                    (usage, age) = filled(kind, block);
                }
                decoded = append(decoded, block.data_bytes.into());
                let may_fill = manner.adds_row && block.id == 0 && number > 0 && usage != Use::Image;
                put(&mut self.targets, || Target {
                    file: FileKey::new(relation, fork),
                    number,
                    usage,
                    age,
                    visibility_map: block.clears_visible && !maps_listed,
                    free_space_map: fork == Fork::MAIN && (manner.frees_space || may_fill),
                });
            }
        }
        let has_effect = (!matches!(record.event, Event::None) || kind == kinds::RUNNING_XACTS)
            && self.push_effect(record);
        put(&mut self.entries, || Entry {
            length: record.length,
            offset: 0,
            decoded_bytes: append(decoded, record.main_bytes.min(1 << 30)).next_multiple_of(8),
            targets: blocks.len() as u8,
            has_effect,
            second_first: kind.rmgr == HEAP && blocks.get(1).is_some_and(|old| old.block.fork == Fork::MAIN),
        });
        put(&mut self.steps, || Step::of(record));
        images
    }

    /// Tells whether the record has one.
    #[inline(never)]
    fn push_effect(&mut self, record: &Record) -> bool {
        let (subtransactions, dropped) = record.event.lists();
        self.listed += subtransactions.len() + dropped.len();
        if let Some(sequel) = Sequel::of(&record.event) {
            self.sequels.push((self.steps.len(), sequel));
        }
        effect(record).map(|effect| self.effects.push(effect)).is_some()
    }
}

/// Unlike `push`, this makes room first, so the item is built in its place and not copied there from the stack.
#[inline(always)]
fn put<T>(list: &mut Vec<T>, item: impl FnOnce() -> T) {
    list.extend(std::iter::once_with(item));
}

/// The size after a piece of data, which is aligned.
fn append(size: u32, bytes: u32) -> u32 {
    if bytes == 0 { size } else { size.next_multiple_of(8) + bytes }
}

/// What a kind of record does with its blocks.
#[derive(Clone, Copy)]
struct Manner {
    /// With one that has no image, and is not initialised.
    plain: Use,
    /// Redo notes a heap page's free space after VACUUM,
    frees_space: bool,
    /// and after a new row has nearly filled it. The WAL does not say how full a page is, so every page but a table's
    /// first is taken to fill up.
    adds_row: bool,
}

impl Manner {
    #[inline]
    fn of(kind: RecordKind) -> Self {
        let operation = (kind.rmgr, kind.info & OPERATION);
        Self {
            plain: if kind == kinds::FPI_FOR_HINT { Use::Ignored } else { Use::Change },
            frees_space: matches!(operation, (HEAP2, heap2::PRUNE | heap2::VACUUM | heap2::VISIBLE)),
            adds_row: matches!(operation, (HEAP, heap::INSERT | heap::UPDATE) | (HEAP2, heap2::MULTI_INSERT)),
        }
    }
}

/// For a block that has an image, or is initialised.
#[inline(never)]
fn filled(kind: RecordKind, block: &Block) -> (Use, Age) {
    let usage = match block.flags {
        flags if !flags.has(ReferenceFlags::IMAGE) => Use::Init,
        flags if flags.has(ReferenceFlags::APPLY | ReferenceFlags::WILL_INIT) => Use::Image,
        _ => return (Use::Checked, Age::Old),
    };
    (usage, age(kind, block, usage))
}

/// For a block that redo fills from the WAL alone.
fn age(kind: RecordKind, block: &Block, usage: Use) -> Age {
    let init = usage == Use::Init || block.flags.has(ReferenceFlags::WILL_INIT);
    match (kind.rmgr, kind.info, block.id) {
        (HEAP | HEAP2, ..) if init => Age::LikelyNew,
        (HEAP | HEAP2, ..) => Age::Old,
        // A metapage, or a sequence.
        _ if block.block.number == 0 && kind != kinds::FPI_FOR_HINT => Age::LikelyOld,
        // Deleting a page writes it anew, and so does a split of GiST with the page that it splits.
        (BTREE, 0x80 | 0x90 | 0xB0, _) | (GIN, 0x80, _) | (GIST, 0x30, 1) => Age::LikelyOld,
        // GIN logs both halves of a split as images.
        (GIN, 0x30, 1) => Age::LikelyNew,
        _ if init || kind == kinds::FPI => Age::LikelyNew,
        (GIN | HASH | BRIN | SEQUENCE | GENERIC, ..) => Age::LikelyOld,
        _ => Age::Old,
    }
}

fn effect(record: &Record) -> Option<Effect> {
    Some(match record.event {
        Event::None => Effect::Tick,
        Event::End { time, dropped: [], .. } | Event::RestorePoint { time } => Effect::Stamp(time),
        Event::End { time, dropped, .. } => Effect::End(time, dropped.into()),
        Event::Create { relation, fork } => Effect::Create { relation, fork },
        Event::Truncate { relation, blocks } => Effect::Truncate { relation, blocks: blocks? },
        Event::CopyDatabase { database } => Effect::CopyDatabase(database),
        Event::DropDatabase { database } => Effect::DropDatabase(database),
        Event::Checkpoint { time, shutdown: true, .. } | Event::EndOfRecovery { time } => {
            Effect::Barrier(time)
        }
        // Its time is that of its start, and so is of use only if little was written since.
        Event::Checkpoint { time, redo, .. } if record.start.since(redo) < 1 << 16 => {
            Effect::RoughStamp(time)
        }
        Event::Assignment { .. }
        | Event::Checkpoint { .. }
        | Event::BackupEnd { .. }
        | Event::Parameters { .. } => return None,
    })
}
