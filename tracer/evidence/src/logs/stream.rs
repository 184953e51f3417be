//! Turns the lines of a log into the observations of its startup process.

use super::descriptors::Descriptors;
use super::entry::Action;
use super::input::Line;
use super::parser::{Event, Logged, Parser};
use super::prefix::holds_call;
use super::shortfalls::Shortfalls;
use super::survey::Startup;
use super::wal_dir::WalDir;
use crate::wal::Follower;
use crate::{
    Call, Clock, EndReason, Evidence, Fact, Gap, Lsn, Object, Observation, Operation, Start, Time, WaitEvent,
    WalPage,
};

/// The other processes that are counted.
const MOST_OTHERS: usize = 1 << 16;

/// One pass over a log.
pub(super) struct Stream {
    parser: Parser,
    pub trace: Trace,
}

/// The startup process, as of the last line.
pub(super) struct Trace {
    start: Start,
    pub descriptors: Descriptors,
    pub wal: Option<Wal>,
    pub shortfalls: Shortfalls,
    /// When its last call ended, once it has made one.
    now: Option<Time>,
    /// Whether the log shows its reads. If not, they may have been filtered out.
    reads: bool,
    /// The unreadable lines since the last call of any process. Those before the first and after the last are
    /// only text around the log, unless they hold calls.
    unreadable: Option<Unreadable>,
    /// Whether any process has made a call.
    begun: bool,
}

struct Unreadable {
    first: u64,
    last: u64,
    lines: u64,
    /// Whether they may have opened or closed a file.
    descriptors: bool,
    /// Whether any is a call in another form.
    calls: bool,
}

/// The WAL beside a log.
pub(super) struct Wal {
    pub dir: WalDir,
    /// `None` while it is not known which page the process last read.
    follower: Option<Follower>,
    /// The last page of the segment in which it reads.
    segment: Option<WalPage>,
}

impl Wal {
    pub(super) fn new(dir: WalDir) -> Self {
        Self { follower: Some(Follower::new(dir.sizes())), dir, segment: None }
    }

    fn follow(&mut self, page: WalPage, emit: &mut impl FnMut(Observation)) {
        let sizes = self.dir.sizes();
        let follower = self.follower.get_or_insert_with(|| {
            emit(Fact::Missing { evidence: Evidence::Wal, reason: None }.into());
            Follower::new(sizes)
        });
        let last = Lsn(page.lsn.0 | u64::from(sizes.wal_segment_bytes - sizes.wal_page_bytes));
        let last = WalPage { lsn: last, ..page };
        if self.segment.replace(last) != Some(last) {
            follower.begin_batch(last);
        }
        follower.follow(page, &mut self.dir, emit);
    }

    fn lose_place(&mut self, emit: &mut impl FnMut(Observation)) {
        self.segment = None;
        if self.follower.take().is_some() {
            let reason = "the log does not say which WAL segment some reads were of; capture with strace -y";
            emit(Fact::Missing { evidence: Evidence::Wal, reason: Some(reason.into()) }.into());
        }
    }
}

impl Stream {
    pub(super) fn new(startup: &Startup, descriptors: Descriptors, wal: Option<WalDir>) -> Self {
        let trace = Trace {
            start: startup.start.clone(),
            descriptors,
            wal: wal.map(Wal::new),
            shortfalls: Shortfalls::new(startup),
            now: None,
            reads: startup.reads,
            unreadable: None,
            begun: false,
        };
        Self { parser: Parser::default(), trace }
    }

    /// Emits what `line` shows. For a read of the startup process, returns what is shown of its buffer.
    pub(super) fn add<'a>(&'a mut self, line: Line<'a>, emit: &mut impl FnMut(Observation)) -> &'a [u8] {
        let trace = &mut self.trace;
        let ours = trace.start.server.pid;
        match self.parser.parse(line) {
            Event::Call(call) if call.pid != ours => {
                trace.resume(trace.now.unwrap_or(trace.start.at), emit);
                let others = &mut trace.shortfalls.others;
                others.extend((others.len() < MOST_OTHERS).then_some(call.pid));
                trace.shortfalls.other_calls += 1;
            }
            Event::Call(call) if (call.source, call.clock) == (trace.start.source, trace.start.clock) => {
                trace.call(&call, emit);
                if let Action::Io { data, .. } = call.entry.action {
                    return data;
                }
            }
            Event::Orphan(pid) if pid != ours || trace.now.is_none() => {}
            Event::Call(_) | Event::Orphan(_) | Event::Unreadable => trace.skip(line),
            Event::Lost(events) => {
                trace.descriptors.forget();
                trace.shortfalls.lost = trace.shortfalls.lost.saturating_add(events);
                // perf counts a call's entry and its exit.
                emit(gap(trace.now.unwrap_or(trace.start.at), events.div_ceil(2)));
            }
            Event::Nothing => {}
        }
        &[]
    }
}

impl Trace {
    pub(super) fn begin(&self, emit: &mut impl FnMut(Observation)) {
        emit(Fact::Start(self.start.clone()).into());
        self.shortfalls.at_start(self.wal.is_some()).for_each(emit);
    }

    pub(super) fn end(&mut self, emit: &mut impl FnMut(Observation)) {
        if self.unreadable.as_ref().is_some_and(|unreadable| unreadable.calls) {
            self.resume(self.now.unwrap_or(self.start.at), emit);
        }
        self.shortfalls.at_end(&self.descriptors, self.reads).for_each(&mut *emit);
        emit(Fact::End { at: self.now.unwrap_or(self.start.at), reason: EndReason::EndOfInput }.into());
    }

    fn skip(&mut self, line: Line) {
        let calls =
            self.unreadable.as_ref().is_some_and(|it| it.calls) || (line.ended && holds_call(line.text));
        if !self.begun && !calls {
            return;
        }
        let fresh = Unreadable { first: line.number, last: 0, lines: 0, descriptors: false, calls };
        let unreadable = self.unreadable.get_or_insert(fresh);
        unreadable.lines += u64::from(unreadable.last != line.number);
        (unreadable.last, unreadable.calls) = (line.number, calls);
        // A mark such as `[...]` stands for any calls.
        let has = |part: &str| memchr::memmem::find(line.text, part.as_bytes()).is_some();
        unreadable.descriptors |=
            has("open") || has("close") || has("snip") || !line.text.iter().any(u8::is_ascii_alphanumeric);
    }

    /// Accounts for the unreadable lines before a call.
    fn resume(&mut self, at: Time, emit: &mut impl FnMut(Observation)) {
        self.begun = true;
        if let Some(Unreadable { first, lines, descriptors, .. }) = self.unreadable.take() {
            self.shortfalls.unreadable.get_or_insert((0, first)).0 += lines;
            if descriptors {
                self.descriptors.forget();
            }
            emit(gap(at, 0));
        }
    }

    fn call(&mut self, logged: &Logged, emit: &mut impl FnMut(Observation)) {
        let entry = &logged.entry;
        // Rounded times can make calls seem to overlap.
        let start = logged.start.max(self.now.unwrap_or_default());
        self.resume(start, emit);
        let (mut operation, mut object) = (Operation::Other, Object::Other);
        match (&entry.action, u32::try_from(entry.result)) {
            (&Action::Io { operation: done, descriptor, offset, data }, _) => {
                (operation, object) = (done, self.descriptors.object(descriptor, offset, data));
                if let Object::Unknown { .. } = object {
                    self.shortfalls.at_unknown_descriptor().for_each(&mut *emit);
                }
                if operation == Operation::Read && entry.result > 0 {
                    self.read(object, emit);
                }
            }
            (Action::Open { path, resolved }, Ok(new)) => self.descriptors.open(new, path, resolved),
            (Action::OpenNameless, Ok(new)) => self.descriptors.open_nameless(new),
            (Action::Duplicate(old), Ok(new)) => self.descriptors.duplicate(*old, new),
            (Action::Close(number), _) => self.descriptors.close(*number),
            _ => {}
        }
        let transfers = matches!(operation, Operation::Read | Operation::Write);
        let call = Call {
            start,
            nanos: entry.nanos.filter(|_| self.start.timed).unwrap_or(0),
            syscall: entry.syscall,
            operation,
            object,
            result: entry.result.clamp(i32::MIN.into(), if transfers { i32::MAX.into() } else { 0 }) as i32,
            disk_bytes: None,
            splits: 0,
            wait_event: WaitEvent::default(),
        };
        // Without a clock every time is 0, even where calls have durations.
        let now = if self.start.clock == Clock::None { start } else { call.end() };
        self.now = Some(now);
        emit(Observation::Call(call));
        if operation == Operation::Prefetch && !self.reads {
            emit(gap(now, 0));
        }
    }

    fn read(&mut self, object: Object, emit: &mut impl FnMut(Observation)) {
        self.reads = true;
        let Some(wal) = &mut self.wal else { return };
        match object {
            Object::Wal(page) => wal.follow(page, &mut |observation| {
                if let Observation::Reference(reference) = &observation {
                    self.descriptors.tablespaces.referenced(reference.block.relation);
                }
                emit(observation);
            }),
            Object::Unknown { .. } if !self.descriptors.knows_wal => wal.lose_place(emit),
            _ => {}
        }
    }
}

fn gap(at: Time, events: u64) -> Observation {
    Fact::Gap(Gap { at, events, prefetches: 0 }).into()
}
