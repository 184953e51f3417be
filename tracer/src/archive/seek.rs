//! Finds a time in the WAL by halving, so that little of a large archive is read.

use std::ops::Range;

use anyhow::Result;
use evidence::{Lsn, Time};
use pg::wal::{Event, Record};

use super::name::Segment;
use super::{Sink, Wal};

/// A checkpoint has the time at which it began. That serves as its own if no more WAL than this came meanwhile.
const QUIET_BYTES: u64 = 4 << 10;

/// One end of the range to assess. `T` is how a time is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bound<T = ()> {
    Lsn(Lsn),
    Segment(Segment),
    Time(T),
}

impl<T> Bound<T> {
    pub(crate) fn timeless(self) -> Bound {
        match self {
            Self::Lsn(lsn) => Bound::Lsn(lsn),
            Self::Segment(segment) => Bound::Segment(segment),
            Self::Time(_) => Bound::Time(()),
        }
    }

    /// What it stands for as a start, and as an end. `None` for a time, and for a name that no segment can have.
    pub(crate) fn position(self, segment_bytes: u32) -> Option<Range<Lsn>> {
        match self {
            Self::Lsn(lsn) => Some(lsn..lsn),
            Self::Segment(it) => it.start(segment_bytes).map(|at| at..Lsn(at.0 + u64::from(segment_bytes))),
            Self::Time(_) => None,
        }
    }

    /// For an end: the last place that is within the range.
    pub(crate) fn just_before(self) -> Self {
        if let Self::Lsn(lsn) = self { Self::Lsn(Lsn(lsn.0.saturating_sub(1))) } else { self }
    }
}

/// A record with the primary's time in it: a commit, mostly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// Where the record ends.
    pub lsn: Lsn,
    pub time: Time,
}

/// The two stamps between which a time falls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Between {
    pub before: Option<Stamp>,
    pub after: Option<Stamp>,
}

fn time_of(record: &Record) -> Option<Time> {
    match record.event {
        Event::Checkpoint { redo, time, .. } if record.start.since(redo) <= QUIET_BYTES => Some(time),
        event => event.time(),
    }
}

/// Looks for the first stamp from `time` on, among the records that start before `end`.
struct Finder {
    time: Time,
    end: Lsn,
    passed_end: bool,
    found: Between,
}

impl Sink for Finder {
    fn record(&mut self, record: &Record) {
        self.passed_end |= record.start >= self.end;
        if let Some(time) = time_of(record).filter(|_| !self.has_enough()) {
            let side = if time < self.time { &mut self.found.before } else { &mut self.found.after };
            *side = Some(Stamp { lsn: record.end, time });
        }
    }

    fn has_enough(&self) -> bool {
        self.passed_end || self.found.after.is_some()
    }
}

pub(crate) struct Seek<'a> {
    pub wal: &'a mut dyn Wal,
    pub span: Range<Lsn>,
    /// The least that can be read by itself: a segment.
    pub grain: u64,
}

impl Seek<'_> {
    fn look(&mut self, range: Range<Lsn>, time: Time) -> Result<Between> {
        let mut finder = Finder { time, end: range.end, passed_end: false, found: Between::default() };
        self.wal.read(range.start..self.span.end, &mut finder)?;
        Ok(finder.found)
    }

    pub(crate) fn first(&mut self) -> Result<Option<Stamp>> {
        Ok(self.look(self.span.clone(), Time(0))?.after)
    }

    pub(crate) fn last(&mut self) -> Result<Option<Stamp>> {
        let (mut end, mut step) = (self.span.end, 1);
        while end > self.span.start {
            let start = Lsn(end.0.saturating_sub(step) / self.grain * self.grain).max(self.span.start);
            if let Some(stamp) = self.look(start..end, Time(u64::MAX))?.before {
                return Ok(Some(stamp));
            }
            (end, step) = (start, self.span.end.since(start));
        }
        Ok(None)
    }

    pub(crate) fn find(&mut self, time: Time) -> Result<Between> {
        let (Range { start: mut low, end: mut high }, mut found) = (self.span.clone(), Between::default());
        while let middle = Lsn(low.0.midpoint(high.0).div_ceil(self.grain).saturating_mul(self.grain))
            && low < middle
            && middle < high
        {
            match self.look(middle..high, Time(0))?.after {
                Some(stamp) if stamp.time < time => (low, found.before) = (stamp.lsn, Some(stamp)),
                later => (high, found.after) = (middle, later.or(found.after)),
            }
        }
        let near = self.look(low..high, time)?;
        Ok(Between { before: near.before.or(found.before), after: near.after.or(found.after) })
    }
}
