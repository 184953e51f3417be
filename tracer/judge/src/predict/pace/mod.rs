//! Puts the reads on the primary's clock. Only some records have a time, so those between are interpolated.

mod backlog;
mod series;
mod watch;

use evidence::{SECOND, Time};

use self::watch::Watch;
use super::standby::Standby;
use super::variants::{OFF, ON, VARIANTS};

/// How often a primary that writes WAL logs its running transactions.
const TICK: u64 = 15 * SECOND;
/// Bounds the marks between two timestamps. With more, every second one is dropped.
const MARKS: usize = 512;
const FIRST_MARK_BYTES: u64 = 256 << 10;

/// All that has been counted up to some point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub wal_bytes: u64,
    pub reads: [u64; VARIANTS],
    pub calls: u64,
    pub wasted_reads: u64,
    pub used_reads: u64,
}

impl Totals {
    /// With only the reads with prefetch, and those without.
    pub(crate) fn of(wal_bytes: u64, on: u64, off: u64) -> Self {
        let mut totals = Self { wal_bytes, ..Self::default() };
        (totals.reads[ON], totals.reads[OFF]) = (on, off);
        totals
    }

    fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            wal_bytes: join(self.wal_bytes, other.wal_bytes),
            reads: std::array::from_fn(|variant| join(self.reads[variant], other.reads[variant])),
            calls: join(self.calls, other.calls),
            wasted_reads: join(self.wasted_reads, other.wasted_reads),
            used_reads: join(self.used_reads, other.used_reads),
        }
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        self.zip(earlier, u64::saturating_sub)
    }

    /// The reads that prefetch adds.
    pub(crate) fn needless(&self) -> u64 {
        self.reads[ON].saturating_sub(self.reads[OFF])
    }
}

/// The value that lies `part` of `whole` along the way from `from` up to `to`.
fn between(from: u64, to: u64, part: u64, whole: u64) -> u64 {
    from + (u128::from(to.saturating_sub(from)) * u128::from(part.min(whole)) / u128::from(whole.max(1)))
        as u64
}

#[derive(Clone, Copy, Debug, Default)]
struct Point {
    time: Time,
    totals: Totals,
}

#[derive(Clone)]
pub(crate) struct Clock {
    /// The latest timestamp, unless WAL is missing since.
    latest: Option<Point>,
    /// The first and the latest one since counting began.
    pub times: Option<(Time, Time)>,
    /// How things stood at some places since the latest.
    marks: Vec<Totals>,
    mark_bytes: u64,
    next_mark: u64,
    ticks: u64,
    /// How things stood where the WAL began, or began again.
    origin: Totals,
    longest_nanos: u64,
    watch: Watch,
}

impl Clock {
    pub(crate) fn new(standby: &Standby) -> Self {
        Self {
            latest: None,
            times: None,
            marks: Vec::new(),
            mark_bytes: FIRST_MARK_BYTES,
            next_mark: FIRST_MARK_BYTES,
            ticks: 0,
            origin: Totals::default(),
            longest_nanos: 0,
            watch: Watch::new(standby),
        }
    }

    /// Counts from nothing. What follows is still known to come after the latest timestamp.
    pub(crate) fn restart(&mut self, standby: &Standby) {
        let latest = self.latest.map(|latest| Point { totals: Totals::default(), ..latest });
        *self = Self { latest, ..Self::new(standby) };
    }

    pub(crate) fn anchor(&self) -> Option<Time> {
        self.latest.map(|latest| latest.time)
    }

    #[inline]
    pub(crate) fn wants_mark(&self, wal_bytes: u64) -> bool {
        wal_bytes >= self.next_mark
    }

    pub(crate) fn mark(&mut self, totals: Totals) {
        if self.marks.len() == MARKS {
            self.marks = self.marks.iter().copied().skip(1).step_by(2).collect();
            self.mark_bytes *= 2;
        }
        self.marks.push(totals);
        self.next_mark = totals.wal_bytes + self.mark_bytes;
    }

    pub(crate) fn tick(&mut self) {
        self.ticks += 1;
    }

    /// Whether some time is known to have passed since the latest timestamp.
    pub(crate) fn has_ticked(&self) -> bool {
        self.ticks > 1
    }

    /// For a time that is only right to the second.
    pub(crate) fn stamp_roughly(&mut self, time: Time, totals: Totals) {
        if self.latest.is_none_or(|latest| time.since(latest.time) > SECOND) {
            self.stamp(time, totals);
        }
    }

    #[inline]
    pub(crate) fn stamp(&mut self, time: Time, totals: Totals) {
        // Commits are not quite in the order of their times, and a clock can be set back.
        let time = self.times.map_or(time, |(_, last)| time.max(last));
        self.times = Some((self.times.map_or(time, |(first, _)| first), time));
        match &mut self.latest {
            Some(latest) if self.marks.is_empty() && self.watch.is_within_step(time) => {
                *latest = Point { time, totals }
            }
            _ => self.spread(Point { time, totals }),
        }
        (self.mark_bytes, self.next_mark, self.ticks) =
            (FIRST_MARK_BYTES, totals.wal_bytes + FIRST_MARK_BYTES, 0);
    }

    /// Spreads the WAL since the latest timestamp evenly over the time up to `end`. A primary that logged few
    /// ticks meanwhile was idle for a part of that time, which is taken to come first.
    fn spread(&mut self, end: Point) {
        let earliest = |ticks: u64| Time(end.time.0.saturating_sub(ticks.saturating_mul(TICK)));
        let start = match self.latest {
            Some(latest) => Point { time: earliest(self.ticks + 1).max(latest.time).min(end.time), ..latest },
            // Each checkpoint logs a tick too, so the first says nothing.
            None => Point { time: earliest(self.ticks.saturating_sub(1)), totals: self.origin },
        };
        if let Some(latest) = self.latest.filter(|_| self.watch.has_begun()) {
            self.watch.reach(latest);
        }
        self.watch.reach(start);
        let (nanos, added) = (end.time.since(start.time), end.totals.since(start.totals));
        if added.reads[ON] + added.reads[OFF] > 0 {
            self.longest_nanos = self.longest_nanos.max(nanos);
        }
        for totals in self.marks.drain(..) {
            let bytes = totals.wal_bytes.saturating_sub(start.totals.wal_bytes);
            self.watch.reach(Point {
                time: Time(between(start.time.0, end.time.0, bytes, added.wal_bytes)),
                totals,
            });
        }
        self.watch.reach(end);
        self.latest = Some(end);
    }

    /// The WAL ends here, for now or for good. What came after the latest timestamp gets the time of its ticks.
    pub(crate) fn break_off(&mut self, totals: Totals) {
        if let Some(latest) = self.latest {
            self.spread(Point {
                time: latest.time.plus(self.ticks.saturating_sub(1).saturating_mul(TICK)),
                totals,
            });
            (self.latest, self.origin, self.ticks) = (None, totals, 0);
        }
    }

    /// `None` unless some time is known to have passed.
    pub(crate) fn finish(mut self, totals: Totals) -> Option<watch::Outcome> {
        self.break_off(totals);
        self.watch.finish(totals, self.longest_nanos)
    }
}
