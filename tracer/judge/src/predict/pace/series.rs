//! The reads over time, in a bounded number of spans that widen as time goes on.

use evidence::units::seconds;
use evidence::{SECOND, Time};

use super::between;
use crate::predict::{OnOff, Span};

const MOST_SPANS: u64 = 240;

#[derive(Clone, Default)]
pub(super) struct Series {
    spans: Vec<Span>,
    /// Each span is 2 to this power seconds long.
    doublings: u32,
}

impl Series {
    fn width(&self) -> u64 {
        SECOND << self.doublings
    }

    /// Shares a step out among the spans that it lies in. `origin` is where the first step starts.
    pub(super) fn add(&mut self, step: Span, origin: Time) {
        let (from, nanos) =
            (step.start.since(origin), ((step.seconds * SECOND as f64).round() as u64).max(1));
        let last = from.saturating_add(nanos - 1);
        while last / self.width() >= MOST_SPANS {
            self.doublings += 1;
            let merged =
                |pair: &[Span]| pair[1..].iter().fold(pair[0], |sum, span| sum.plus(span, |count| count));
            self.spans = self.spans.chunks(2).map(merged).collect();
        }
        let width = self.width();
        for place in from / width..=last / width {
            while self.spans.len() as u64 <= place {
                self.spans
                    .push(Span { start: origin.plus(self.spans.len() as u64 * width), ..Span::default() });
            }
            let up_to = |count, place: u64| {
                between(0, count, place.saturating_mul(width).saturating_sub(from), nanos)
            };
            let span = &mut self.spans[place as usize];
            *span = span.plus(&step, |count| up_to(count, place + 1) - up_to(count, place));
        }
    }

    pub(super) fn finish(mut self, end: Time) -> Vec<Span> {
        let width = seconds(self.width());
        // A last step of no length, just on a boundary, belongs to the span before.
        if let [.., before, last] = &mut self.spans[..]
            && last.start >= end
        {
            *before = before.plus(last, |count| count);
            self.spans.pop();
        }
        self.spans.iter_mut().for_each(|span| span.seconds = width);
        self.spans
    }
}

impl Span {
    /// With a part of another's counts.
    fn plus(self, other: &Self, part: impl Fn(u64) -> u64) -> Self {
        let (behind, others) = (self.behind_seconds, other.behind_seconds);
        Self {
            wal_bytes: self.wal_bytes + part(other.wal_bytes),
            reads: OnOff {
                on: self.reads.on + part(other.reads.on),
                off: self.reads.off + part(other.reads.off),
            },
            wasted_reads: self.wasted_reads + part(other.wasted_reads),
            behind_seconds: OnOff { on: behind.on.max(others.on), off: behind.off.max(others.off) },
            ..self
        }
    }
}
