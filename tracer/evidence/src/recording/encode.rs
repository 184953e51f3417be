//! Turns observations into columns, and decides where a chunk ends.

use std::hash::{BuildHasher, RandomState};

use super::column::{Columns, Tally, put, put_step};
use super::context::{Context, line};
use super::header::{Header, VERSION};
use super::shape::Shape;
use super::shapes::Shapes;
use super::xacts;
use crate::{Fact, Lsn, Observation, Operation, SECOND, Time};

/// Bounds what one damaged byte costs. Smaller chunks compress worse.
const OBSERVATIONS_IN_A_CHUNK: u32 = 32_768;

/// Bounds a chunk that is made mostly of facts.
const FACT_BYTES_IN_A_CHUNK: usize = 256 << 10;

/// Bounds what a crash loses, together with the time between ticks. Each costs a write and a sync.
const SYNC_EVERY: u64 = SECOND;

/// A chunk that is complete, and not yet compressed.
pub struct Sealed {
    pub header: Header,
    pub columns: Columns<Vec<u8>>,
    pub urgency: Urgency,
}

/// How much it matters that a chunk reaches the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// It is full, and can wait for the next sync.
    Full,
    /// It is time for a sync.
    Due,
    /// It begins or ends a trace: it is synced, and never dropped from the queue.
    Edge,
}

/// What the next values in the columns are counted from. All are 0 at the start of a chunk.
#[derive(Default)]
pub struct Previous {
    pub call_end: u64,
    pub receiver_end: u64,
    pub record: u64,
    pub last_page: u64,
    /// The references that share that page: counted up while encoding, and down while decoding.
    pub on_last_page: u64,
}

/// Builds one chunk after another.
#[derive(Default)]
pub struct Encoder {
    /// Whether its user gives it a bookmark for each incident.
    pub bookmarked: bool,
    /// Outside a trace, observations are ignored.
    tracing: bool,
    header: Header,
    context: Context,
    columns: Columns<Vec<u8>>,
    shapes: Shapes,
    previous: Previous,
    observations: u32,
    /// How many of them are transactions.
    xacts: u32,
    xact_cursor: xacts::Cursor,
    before: Tally,
    within: Tally,
    sync_at: Time,
}

impl Encoder {
    /// Adds an observation, and hands over the chunks that it completes.
    #[inline]
    pub fn push(&mut self, observation: &Observation, sealed: &mut impl FnMut(Sealed)) {
        match observation {
            Observation::Fact(fact) => return self.push_fact(fact, sealed),
            _ if !self.tracing => return,
            Observation::Call(call) => {
                let (shape, place) = Shape::of_call(call);
                let latest = self.shapes.put(&mut self.columns, shape);
                if let Some(place) = place {
                    put_step(&mut self.columns.places, latest, place);
                }
                Self::put_times(&mut self.columns, &mut self.previous.call_end, call.start, call.nanos);
                self.within.calls += 1;
                self.within.prefetches += u64::from(call.operation == Operation::Prefetch);
                self.reach(call.end());
            }
            Observation::ReceiverCall(call) => {
                self.shapes.put(&mut self.columns, Shape::of_receiver_call(call));
                Self::put_times(&mut self.columns, &mut self.previous.receiver_end, call.start, call.nanos);
                self.reach(call.start.plus(call.nanos));
            }
            Observation::Xact(xact) => {
                self.xact_cursor.put(&mut self.columns.xacts, (self.observations - self.xacts).into(), xact);
                self.xacts += 1;
            }
            Observation::Reference(reference) => {
                let Self { shapes, columns, previous, .. } = self;
                let latest = shapes.put(columns, Shape::of_reference(reference));
                put_step(&mut columns.blocks, latest, reference.block.number.into());
                put_step(&mut columns.records, &mut previous.record, reference.record.0);
                if reference.last_page.0 == previous.last_page {
                    previous.on_last_page += 1;
                } else {
                    put(&mut columns.last_pages, std::mem::take(&mut previous.on_last_page));
                    put_step(&mut columns.last_pages, &mut previous.last_page, reference.last_page.0);
                }
                self.context.wal_start = Some(Lsn(reference.record.0.saturating_add(1)));
            }
        }
        self.count(sealed);
    }

    #[inline]
    fn put_times(columns: &mut Columns<Vec<u8>>, previous_end: &mut u64, start: Time, nanos: u64) {
        columns.pauses.put(start.0.wrapping_sub(*previous_end));
        columns.durations.put(nanos);
        *previous_end = start.0.wrapping_add(nanos);
    }

    #[cold]
    fn push_fact(&mut self, fact: &Fact, sealed: &mut impl FnMut(Sealed)) {
        let line = line(fact);
        if let Fact::Start(start) = fact {
            self.flush(sealed);
            let header = Header {
                version: VERSION,
                flags: Header::BEGINS,
                trace: RandomState::new().hash_one(start.at.0),
                first: start.at,
                last: start.at,
                ..Header::default()
            };
            *self = Self { tracing: true, header, bookmarked: self.bookmarked, ..Self::default() };
            self.context.learn(fact, line);
            self.context.put_state(&mut self.columns.context);
            return sealed(self.seal(Urgency::Edge));
        }
        if !self.tracing {
            return;
        }
        self.columns.order.push(0);
        self.columns.facts.extend(&line);
        self.context.learn(fact, line);
        match fact {
            Fact::Settings { at, .. } | Fact::Probes { at, .. } | Fact::ReceiverGap { at, .. } => {
                self.reach(*at);
            }
            Fact::Gap(gap) => self.reach(gap.at),
            Fact::Tick(tick) => self.reach(tick.at),
            Fact::Name(_) => self.header.flags |= Header::NAMES,
            Fact::Bookmark(_) => self.header.flags |= Header::BOOKMARK,
            Fact::End { at, .. } => {
                self.reach(*at);
                self.tracing = false;
                return sealed(self.seal(Urgency::Edge));
            }
            _ => {}
        }
        if self.columns.facts.len() >= FACT_BYTES_IN_A_CHUNK {
            self.observations = OBSERVATIONS_IN_A_CHUNK;
        }
        self.count(sealed);
    }

    #[inline]
    fn reach(&mut self, time: Time) {
        self.header.last = self.header.last.max(time);
    }

    #[inline]
    fn count(&mut self, sealed: &mut impl FnMut(Sealed)) {
        self.observations += 1;
        if self.header.last > self.sync_at {
            sealed(self.seal(Urgency::Due));
        } else if self.observations >= OBSERVATIONS_IN_A_CHUNK {
            sealed(self.seal(Urgency::Full));
        }
    }

    /// Hands over what no chunk holds yet.
    pub fn flush(&mut self, sealed: &mut impl FnMut(Sealed)) {
        if self.observations > 0 {
            sealed(self.seal(Urgency::Edge));
        }
    }

    #[cold]
    fn seal(&mut self, urgency: Urgency) -> Sealed {
        let mut columns = std::mem::take(&mut self.columns);
        self.before.put(&mut columns.tallies);
        self.within.put(&mut columns.tallies);
        let relations = self.shapes.drain().filter_map(Shape::relation);
        self.context.put_names(relations, &mut columns.context);

        // The next chunk is likely to be much like this one.
        for (next, column) in self.columns.all().into_iter().zip(columns.all()) {
            next.reserve(column.len() + column.len() / 8);
        }
        self.context.put_state(&mut self.columns.context);
        self.before = self.before.plus(std::mem::take(&mut self.within));
        self.previous = Previous::default();
        (self.observations, self.xacts, self.xact_cursor) = Default::default();
        self.header.flags |= if self.bookmarked { Header::BOOKMARKED } else { 0 };
        let header = self.header;
        self.header =
            Header { flags: 0, sequence: header.sequence.wrapping_add(1), first: header.last, ..header };
        if urgency != Urgency::Full {
            self.sync_at = header.last.plus(SYNC_EVERY);
        }
        Sealed { header, columns, urgency }
    }
}
