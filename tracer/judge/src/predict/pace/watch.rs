//! Goes through the primary's time second by second, and finds the busiest and the most harmful minute.

use std::array;
use std::collections::VecDeque;

use evidence::units::seconds;
use evidence::{SECOND, Time};

use super::backlog::Queue;
use super::series::Series;
use super::{Point, Totals, between};
use crate::findings::Finding;
use crate::predict::outcome::judge;
use crate::predict::variants::{OFF, ON, VARIANTS};
use crate::predict::{Backlog, OnOff, Pace, Peak, Span, Standby};
use crate::prefetch::verdict::Predicted;

const MINUTE: u64 = 60 * SECOND;
/// Except for its first and last minute, a long time between two points is cut into so many steps. That way no
/// timestamp can make the work long.
const MOST_STEPS: u64 = 256;

/// The end of a step, with two more sums up to there.
#[derive(Clone, Copy, Default)]
struct Boundary {
    point: Point,
    prefetching_nanos: u64,
    used_at_limit: u64,
}

#[derive(Clone)]
pub(super) struct Watch {
    standby: Standby,
    start: Time,
    latest: Option<Point>,
    /// The end of the current step.
    step_end: Time,
    /// From the last one that is a minute old.
    boundaries: VecDeque<Boundary>,
    peaks: [Option<Peak>; VARIANTS],
    queues: Option<[Queue; VARIANTS]>,
    worst: Option<(u64, Finding, Span)>,
    series: Series,
}

pub(crate) struct Outcome {
    pub pace: Pace,
    pub peaks: [Peak; VARIANTS],
    pub backlogs: Option<[Backlog; VARIANTS]>,
    /// The parts that need time. The rest is left at 0.
    pub timed: Predicted,
    /// The most harmful minute, if any was.
    pub worst: Option<(Finding, Span)>,
}

impl Watch {
    pub(super) fn new(standby: &Standby) -> Self {
        Self {
            standby: *standby,
            start: Time(0),
            latest: None,
            step_end: Time(0),
            boundaries: VecDeque::new(),
            peaks: [None; VARIANTS],
            queues: standby.iops.map(|iops| array::from_fn(|variant| Queue::new(variant, iops))),
            worst: None,
            series: Series::default(),
        }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.latest.is_some()
    }

    #[inline]
    pub(super) fn is_within_step(&self, time: Time) -> bool {
        time < self.step_end
    }

    /// The totals rose evenly from the last point to this one.
    pub(super) fn reach(&mut self, mut point: Point) {
        let Some(from) = self.latest else {
            (self.start, self.step_end, self.latest) = (point.time, point.time.plus(SECOND), Some(point));
            return self.boundaries.push_back(Boundary { point, ..Boundary::default() });
        };
        point.time = point.time.max(from.time);
        let nanos = point.time.since(from.time);
        while self.step_end <= point.time && self.step_end.0 < u64::MAX {
            let (time, part) = (self.step_end, self.step_end.since(from.time));
            self.end_step(Point {
                time,
                totals: from.totals.zip(point.totals, |a, b| between(a, b, part, nanos)),
            });
            let middle = if part < MINUTE { 0 } else { point.time.since(time).saturating_sub(MINUTE) };
            let steps = (nanos / MOST_STEPS).min(middle) / SECOND;
            self.step_end = time.plus(steps.max(1) * SECOND);
        }
        self.latest = Some(point);
    }

    fn end_step(&mut self, point: Point) {
        let last = self.boundaries.back().copied().unwrap_or_default();
        let (nanos, added) = (point.time.since(last.point.time), point.totals.since(last.point.totals));
        let behind =
            self.queues.as_mut().map(|queues| queues.each_mut().map(|queue| queue.step(last.point, point)));
        let behind = behind.unwrap_or_default();
        self.series.add(span(last.point, point, OnOff { on: behind[ON], off: behind[OFF] }), self.start);
        let now = Boundary {
            point,
            prefetching_nanos: last.prefetching_nanos + if added.calls > 0 { nanos } else { 0 },
            used_at_limit: last.used_at_limit + if behind[ON] > 0.0 { added.used_reads } else { 0 },
        };
        self.boundaries.push_back(now);
        while self.boundaries.get(1).is_some_and(|second| point.time.since(second.point.time) >= MINUTE) {
            self.boundaries.pop_front();
        }
        let first = self.boundaries[0];
        if point.time.since(first.point.time) >= MINUTE {
            self.weigh(first, now, behind);
        }
    }

    /// Holds one minute against the busiest and the most harmful so far.
    fn weigh(&mut self, first: Boundary, last: Boundary, behind: [f64; VARIANTS]) {
        let (start, added) = (first.point.time, last.point.totals.since(first.point.totals));
        // After a long step, the rest of the time had the rate of that step.
        let length = seconds(last.point.time.since(start).max(SECOND));
        for (peak, reads) in self.peaks.iter_mut().zip(added.reads) {
            let iops = reads as f64 / length;
            if peak.is_none_or(|peak| iops > peak.iops) {
                *peak = Some(Peak { start, seconds: length.min(seconds(MINUTE)), iops });
            }
        }
        if added.needless() > self.worst.map_or(0, |(needless, ..)| needless)
            && let finding @ Finding::Harm(_) = judge(&added, timed(first, last, behind[ON]), &self.standby)
        {
            let span = span(first.point, last.point, OnOff { on: behind[ON], off: behind[OFF] });
            self.worst = Some((added.needless(), finding, span));
        }
    }

    pub(super) fn finish(mut self, totals: Totals, interpolated_nanos: u64) -> Option<Outcome> {
        let end = Point { time: self.latest.filter(|latest| latest.time > self.start)?.time, totals };
        self.end_step(end);
        let (first, last) = (*self.boundaries.front()?, *self.boundaries.back()?);
        if self.peaks[ON].is_none() {
            self.weigh(first, last, [0.0; VARIANTS]);
        }
        let peaks = self.peaks.map(Option::unwrap_or_default);
        let backlogs = self.queues.map(|queues| queues.map(|queue| queue.backlog));
        let length = seconds(end.time.since(self.start).max(SECOND));
        let pace = Pace {
            mean_iops: OnOff::of(totals.reads.map(|reads| reads as f64 / length)),
            peak: OnOff::of(peaks),
            backlog: backlogs.map(OnOff::of),
            series: self.series.finish(end.time),
            interpolated_seconds: seconds(interpolated_nanos),
        };
        let timed = timed(Boundary::default(), last, backlogs.map_or(0.0, |backlogs| backlogs[ON].seconds));
        Some(Outcome {
            pace,
            peaks,
            backlogs,
            timed,
            worst: self.worst.map(|(_, finding, span)| (finding, span)),
        })
    }
}

fn timed(first: Boundary, last: Boundary, behind_seconds: f64) -> Predicted {
    Predicted {
        prefetching_nanos: last.prefetching_nanos - first.prefetching_nanos,
        used_at_limit: last.used_at_limit - first.used_at_limit,
        limited_by_disk: behind_seconds >= 1.0,
        ..Predicted::default()
    }
}

fn span(first: Point, last: Point, behind_seconds: OnOff<f64>) -> Span {
    let Totals { wal_bytes, reads, wasted_reads, .. } = last.totals.since(first.totals);
    let (start, seconds) = (first.time, seconds(last.time.since(first.time)));
    Span { start, seconds, wal_bytes, reads: OnOff::of(reads), wasted_reads, behind_seconds }
}
