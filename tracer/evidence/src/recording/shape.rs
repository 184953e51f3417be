//! Shapes: all of a frequent observation but its times and positions. A chunk stores each of its shapes once.

use std::hash::{Hash, Hasher};

use crate::{
    BlockId, Call, Fork, Lsn, Object, Observation, Operation, ReceiverCall, RecordKind, Reference,
    ReferenceFlags, Relation, Syscall, Time, WaitEvent, WalPage,
};

const CALL: u8 = 1;
const RECEIVER_CALL: u8 = 2;
const REFERENCE: u8 = 3;

const NO_OBJECT: u8 = 0;
const BLOCK: u8 = 1;
const WAL: u8 = 2;
const UNKNOWN: u8 = 3;

/// Four little-endian words, laid out as in the file.
#[derive(Clone, Copy, Debug, Eq)]
pub(super) struct Shape([u64; 4]);

/// Word by word. A derived comparison loads vectors, which must wait for the words just stored.
impl PartialEq for Shape {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).fold(0, |differences, (own, other)| differences | own ^ other) == 0
    }
}

impl Hash for Shape {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.iter().for_each(|word| state.write_u64(*word));
    }
}

impl Shape {
    pub(super) const BYTES: usize = 32;

    /// A call's shape, and its place in its file if it has one.
    #[inline]
    pub(super) fn of_call(call: &Call) -> (Self, Option<u64>) {
        let none = Relation::default();
        let (object, file, fork, place) = match call.object {
            Object::Other => (NO_OBJECT, none, 0, None),
            Object::Block(block) => (BLOCK, block.relation, block.fork.0, Some(block.number.into())),
            Object::Wal(page) => (WAL, Relation { tablespace: page.timeline, ..none }, 0, Some(page.lsn.0)),
            Object::Unknown { offset } => (UNKNOWN, none, 0, Some(offset)),
        };
        let operation = match call.operation {
            Operation::Other => 0,
            Operation::Prefetch => 1,
            Operation::Read => 2,
            Operation::Write => 3,
            Operation::Sync => 4,
        };
        let [low, high] = call.syscall.0.to_le_bytes();
        let head = [CALL, operation, object, fork, low, high, call.disk_bytes.is_some().into(), call.splits];
        let outcome = [call.result as u32, call.disk_bytes.unwrap_or(0), call.wait_event.0];
        (Self::new(head, outcome, file), place)
    }

    #[inline]
    pub(super) fn of_receiver_call(call: &ReceiverCall) -> Self {
        Self::new([RECEIVER_CALL, call.sync.into(), 0, 0, 0, 0, 0, 0], [0; 3], Relation::default())
    }

    #[inline]
    pub(super) fn of_reference(Reference { kind, block, flags, .. }: &Reference) -> Self {
        Self::new(
            [REFERENCE, flags.0, BLOCK, block.fork.0, kind.rmgr, kind.info, 0, 0],
            [0; 3],
            block.relation,
        )
    }

    #[inline]
    fn new(head: [u8; 8], [result, disk_bytes, wait_event]: [u32; 3], file: Relation) -> Self {
        let word = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        Self([
            u64::from_le_bytes(head),
            word(result, disk_bytes),
            word(wait_event, file.tablespace),
            word(file.database, file.filenumber),
        ])
    }

    /// A quick hash, in which equal shapes agree and most others do not.
    #[inline]
    pub(super) fn scatter(self) -> u8 {
        let [head, outcome, wait_event, file] = self.0;
        let mixed = head ^ outcome.rotate_left(7) ^ wait_event.rotate_left(13) ^ file.rotate_left(21);
        (mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8
    }

    pub(super) fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let (words, _) = bytes.as_chunks();
        Self(std::array::from_fn(|index| u64::from_le_bytes(words[index])))
    }

    pub(super) fn put(self, column: &mut Vec<u8>) {
        column.extend_from_slice(self.0.map(u64::to_le_bytes).as_flattened());
    }

    fn file(self) -> Relation {
        let [.., third, fourth] = self.0;
        Relation {
            tablespace: (third >> 32) as u32,
            database: fourth as u32,
            filenumber: (fourth >> 32) as u32,
        }
    }

    /// The relation that it is about, if any.
    pub(super) fn relation(self) -> Option<Relation> {
        (self.0[0].to_le_bytes()[2] == BLOCK).then(|| self.file())
    }

    /// An observation of this shape whose times and positions are 0. `None` if there can be none.
    pub(super) fn blank(self) -> Option<Observation> {
        let [head, outcome, wait_event, _] = self.0;
        let [kind, detail, object, fork, low, high, has_disk_bytes, splits] = head.to_le_bytes();
        let block = BlockId { number: 0, relation: self.file(), fork: Fork(fork) };
        Some(match kind {
            CALL => Observation::Call(Call {
                start: Time(0),
                nanos: 0,
                syscall: Syscall(u16::from_le_bytes([low, high])),
                operation: match detail {
                    0 => Operation::Other,
                    1 => Operation::Prefetch,
                    2 => Operation::Read,
                    3 => Operation::Write,
                    4 => Operation::Sync,
                    _ => return None,
                },
                object: match object {
                    NO_OBJECT => Object::Other,
                    BLOCK => Object::Block(block),
                    WAL => Object::Wal(WalPage { timeline: block.relation.tablespace, lsn: Lsn(0) }),
                    UNKNOWN => Object::Unknown { offset: 0 },
                    _ => return None,
                },
                result: outcome as i32,
                disk_bytes: (has_disk_bytes != 0).then_some((outcome >> 32) as u32),
                splits,
                wait_event: WaitEvent(wait_event as u32),
            }),
            RECEIVER_CALL => {
                Observation::ReceiverCall(ReceiverCall { start: Time(0), nanos: 0, sync: detail != 0 })
            }
            REFERENCE => Observation::Reference(Reference {
                record: Lsn(0),
                last_page: Lsn(0),
                kind: RecordKind { rmgr: low, info: high },
                block,
                flags: ReferenceFlags(detail),
            }),
            _ => return None,
        })
    }
}
