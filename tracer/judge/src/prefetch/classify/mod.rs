//! Decides what became of each prefetch call. `docs/classes.md` defines the classes.

#[cfg(test)]
pub mod tests;
mod window;

use std::collections::VecDeque;

use evidence::{
    BlockId, Call, Fork, Lsn, Object, Operation, RecordKind, Reference, SECOND, Settings, Sizes, Time,
};

use self::window::Window;
use crate::findings::Class;

/// How long a call still waits once replay has run out of WAL. The window that would end its wait may never come.
const QUIET: u64 = SECOND;
/// Bounds the calls put aside until a WAL read shows where they belong. One page causes far fewer.
const MOST_DEFERRED: usize = 2048;
const BLOCK_HINTS: usize = 1 << 15;

/// What became of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fate {
    pub call: Call,
    pub class: Class,
    /// It served no read. Without WAL that can be certain although its class is not.
    pub redundant: bool,
    /// It was redundant, read from disk, and replay did not read that block soon after.
    pub wasted: bool,
    /// The record that it was made for.
    pub record: Option<(Lsn, RecordKind)>,
}

/// A call whose fate may still change, or that is behind such a call.
struct Open {
    fate: Fate,
    block: BlockId,
    serial: u64,
    /// The reference after whose replay it stops waiting. Without WAL, later calls and pages tell.
    deadline: Option<u64>,
    page: Option<Lsn>,
    /// Nothing can change its class any more.
    settled: bool,
    /// Calls before it were lost, so neither its record nor whether it is a repeat is certain.
    doubtful: bool,
}

pub struct Classifier {
    sizes: Sizes,
    window: Window,
    wal_missing: bool,
    /// In the order of the calls, which is also the order in which they leave.
    open: VecDeque<Open>,
    /// How many of `open` have each block hash. It saves most searches.
    block_hints: Box<[u16; BLOCK_HINTS]>,
    deferred: Vec<Call>,
    calls: u64,
    /// The calls before this serial were made before replay last ran out of WAL.
    drained: u64,
    /// The calls before this serial have stopped waiting.
    expired: u64,
    /// The calls before this serial follow a gap closely.
    doubtful: u64,
}

impl Classifier {
    pub fn new(sizes: Sizes) -> Self {
        Self {
            sizes,
            window: Window::new(),
            wal_missing: false,
            open: VecDeque::new(),
            block_hints: Box::new([0; BLOCK_HINTS]),
            deferred: Vec::new(),
            calls: 0,
            drained: 0,
            expired: 0,
            doubtful: 0,
        }
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.window.configure(settings);
    }

    #[inline]
    pub fn reference(&mut self, reference: &Reference) {
        self.window.push(reference);
    }

    /// The references start anew at `from`, or with `None` have stopped.
    pub fn restart_wal(&mut self, from: Option<Lsn>) {
        self.wal_missing = from.is_none();
        if self.wal_missing {
            self.take_deferred();
        }
        for index in 0..self.open.len() {
            let waiting = self.waiting(&self.open[index]);
            let open = &mut self.open[index];
            open.settled |= !waiting;
            open.deadline = None;
        }
        self.window.restart(from);
    }

    /// Takes a prefetch or a read.
    pub fn call(&mut self, call: &Call) {
        match (call.operation, call.object) {
            (Operation::Read, _) if call.result <= 0 => {}
            (Operation::Read, Object::Wal(page)) => self.read_wal(page.lsn),
            (Operation::Read, Object::Unknown { offset }) => self.read_unknown(offset),
            (Operation::Read, Object::Block(BlockId { fork: Fork::MAIN, .. })) | (Operation::Prefetch, _) => {
                if self.window.page().is_some() || self.wal_missing {
                    return self.apply(call);
                }
                self.deferred.push(*call);
                if self.deferred.len() == MOST_DEFERRED {
                    self.take_deferred();
                }
            }
            _ => {}
        }
    }

    /// The startup process is waiting for more WAL.
    pub fn out_of_wal(&mut self) {
        self.take_deferred();
        self.window.drain();
        (self.drained, self.doubtful) = (self.calls, self.doubtful.min(self.calls));
    }

    pub fn tick(&mut self, now: Time) {
        let quiet = |open: &&Open| open.serial < self.drained && now.since(open.fate.call.start) >= QUIET;
        if let Some(last) = self.open.iter().take_while(quiet).last() {
            self.expired = last.serial + 1;
        }
    }

    /// Calls were lost here: any of them may have been a read that a waiting call served.
    pub fn gap(&mut self) {
        self.take_deferred();
        self.close_waiting(|_| Some(Class::Unknown));
        self.window.lose_page();
        self.doubtful = self.calls + self.window.limits().span();
    }

    /// The trace has ended, and every call can be taken.
    pub fn finish(&mut self) {
        self.take_deferred();
        self.close_waiting(|open| match open.fate.class {
            Class::Unused => Some(Class::Pending),
            Class::Unknown => Some(Class::Unknown),
            _ => None,
        });
        self.expired = self.calls;
    }

    /// The record that replay has at least reached. Just after a read, it is the one that needed the block.
    pub fn replaying(&self) -> Lsn {
        self.window.floor()
    }

    /// The records before this have been replayed, and their calls are decided.
    pub fn settled(&self) -> Lsn {
        let oldest = self.open.front().map(|open| open.fate.record.map_or(Lsn(0), |(lsn, _)| lsn));
        oldest.map_or(self.replaying(), |oldest| oldest.min(self.replaying()))
    }

    /// The oldest call, once its fate is certain.
    #[inline]
    pub fn decided(&mut self) -> Option<Fate> {
        let oldest = self.open.front()?;
        if self.waiting(oldest) || oldest.fate.wasted && !self.passed(oldest, 1) {
            return None;
        }
        let Open { mut fate, block, doubtful, .. } = self.open.pop_front()?;
        let hint = &mut self.block_hints[block.scatter() % BLOCK_HINTS];
        *hint = hint.wrapping_sub(1);
        if doubtful {
            fate.class = Class::Unknown;
        }
        Some(fate)
    }

    fn read_wal(&mut self, page: Lsn) {
        if !self.deferred.is_empty() {
            // They were made for the page before this one, or for this one if it is being read again.
            self.window.read_page(Lsn(page.0.saturating_sub(self.sizes.wal_page_bytes.into())), page);
            self.take_deferred();
        }
        self.window.read_page(page, page);
    }

    /// It may have been a read of WAL, or of any block at that offset.
    fn read_unknown(&mut self, offset: u64) {
        self.take_deferred();
        self.window.lose_page();
        let Sizes { block_bytes, segment_blocks, .. } = self.sizes;
        let number = offset / u64::from(block_bytes);
        self.close_waiting(|open| {
            (u64::from(open.block.number % segment_blocks) == number).then_some(Class::Unknown)
        });
    }

    /// Gives the calls that still wait the class that `class` says, if any, and no blame.
    fn close_waiting(&mut self, class: impl Fn(&Open) -> Option<Class>) {
        for index in 0..self.open.len() {
            if let Some(class) = class(&self.open[index]).filter(|_| self.waiting(&self.open[index])) {
                let open = &mut self.open[index];
                open.fate = Fate { class, redundant: false, wasted: false, ..open.fate };
                open.settled = true;
            }
        }
    }

    fn take_deferred(&mut self) {
        if self.calls < self.doubtful {
            self.doubtful += self.deferred.len() as u64;
        }
        for call in std::mem::take(&mut self.deferred) {
            self.apply(&call);
        }
    }

    fn apply(&mut self, call: &Call) {
        match (call.operation, call.object) {
            (Operation::Prefetch, Object::Block(block)) => self.prefetch(call, Some(block)),
            (Operation::Prefetch, _) => self.prefetch(call, None),
            (_, Object::Block(block)) => self.read(block),
            _ => {}
        }
    }

    fn prefetch(&mut self, call: &Call, block: Option<BlockId>) {
        let cause = block.and_then(|block| self.window.examine(block));
        let settled = call.result < 0 || block.is_none();
        let block = block.unwrap_or_default();
        let cover = cause.as_ref().map_or(Class::Unknown, |cause| cause.cover);
        let class = match cover {
            _ if call.result < 0 => Class::Failed,
            Class::Unused if self.any_waiting_for(block) => Class::Repeat,
            cover => cover,
        };
        // An uncovered call waits one window more: its record may need no read while the next one does.
        let grace = if cover.is_covered() { 0 } else { self.window.limits().span() };
        let record = cause.as_ref().map(|cause| (cause.reference.record, cause.reference.kind));
        let doubtful = self.calls < self.doubtful && class != Class::Failed;
        let redundant = !settled && !doubtful;
        let wasted = redundant && call.disk_bytes.is_some_and(|bytes| bytes > 0);
        self.open.push_back(Open {
            fate: Fate { call: *call, class, redundant, wasted, record },
            block,
            serial: self.calls,
            deadline: cause.map(|cause| cause.index + grace),
            page: self.window.page(),
            settled,
            doubtful,
        });
        let hint = &mut self.block_hints[block.scatter() % BLOCK_HINTS];
        *hint = hint.wrapping_add(1);
        self.calls += 1;
    }

    fn any_waiting_for(&self, block: BlockId) -> bool {
        self.block_hints[block.scatter() % BLOCK_HINTS] > 0
            && self.open.iter().rev().any(|open| open.block == block && self.waiting(open))
    }

    fn read(&mut self, block: BlockId) {
        self.window.replay(block);
        let mut candidates = self.block_hints[block.scatter() % BLOCK_HINTS];
        let mut served = false;
        for index in 0..self.open.len() {
            if candidates == 0 {
                break;
            }
            if self.open[index].block != block {
                continue;
            }
            candidates -= 1;
            let waiting = self.waiting(&self.open[index]);
            let open = &mut self.open[index];
            open.fate.wasted = false;
            if waiting {
                open.settled = true;
                if !served {
                    (open.fate.class, open.fate.redundant) = (Class::Used, false);
                } else if open.fate.class != Class::Unknown {
                    // The read shows that an image which seemed to cover it had long been replayed.
                    open.fate.class = Class::Repeat;
                }
                served = true;
            }
        }
    }

    fn waiting(&self, open: &Open) -> bool {
        !open.settled && !self.passed(open, 0)
    }

    /// Whether replay has surely passed the end of the call's wait by so many `windows`.
    fn passed(&self, open: &Open, windows: u64) -> bool {
        let limits = self.window.limits();
        let later_calls = self.calls - open.serial - 1;
        let by_wal = match open.deadline.map(|deadline| deadline + windows * limits.span()) {
            Some(deadline) if open.fate.class.is_covered() && !limits.known() => {
                deadline + limits.span() < self.window.examined() || deadline < self.window.replayed()
            }
            Some(deadline) => deadline < self.window.replayed(),
            None => {
                let later_bytes = self.window.page().zip(open.page).map_or(0, |(now, then)| now.since(then));
                later_calls >= (2 + windows) * limits.calls() || later_bytes > (2 + windows) * limits.bytes
            }
        };
        // The last test never binds while references come. It bounds memory when they stop.
        by_wal || open.serial < self.expired || later_calls > (6 + 5 * windows) * limits.calls()
    }
}
