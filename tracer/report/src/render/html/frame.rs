//! Draws what all charts over time have: a title, a key, axes, the marked changes and the breaks.
//!
//! Shapes lie in an inner picture that stretches with the page. Text lies outside it, and keeps its size.

use evidence::quote::printable;
use evidence::{Clock, Time};
use maud::{Markup, html};

use super::axis::TimeAxis;
use crate::render::history::{Column, History};
use crate::{Change, Note};

/// The width and the height of the inner picture.
pub(super) const SIZE: f64 = 2000.0;
/// Marks that are closer than this part of the axis share a number.
const CROWDED: f64 = 0.04;

/// One entry of a key. The class gives the colour.
pub(super) fn key(class: &str, name: &str) -> Markup {
    html! { span.key { i class=(class) {} (name) } }
}

/// A length in a picture, of which 1 is the whole.
pub(super) fn percentage(part: f64) -> String {
    format!("{:.2}%", part * 100.0)
}

#[derive(Default)]
pub(super) struct Chart {
    pub keys: Vec<Markup>,
    /// The labels of the bottom, the middle and the top.
    pub levels: [String; 3],
    pub shapes: Vec<Markup>,
    /// Drawn over the marks, for the pointer.
    pub readouts: Vec<Markup>,
}

#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub axis: TimeAxis,
    pub history: &'a History,
}

impl Frame<'_> {
    pub(super) fn x(&self, at: Time) -> f64 {
        (self.axis.place(at) * SIZE).round()
    }

    /// The left and the right edge of a span, far enough apart to be seen.
    pub(super) fn edges(&self, from: Time, to: Time) -> (f64, f64) {
        let left = self.x(from).min(SIZE - 3.0);
        (left, self.x(to).max(left + 3.0))
    }

    /// The marks, in groups that share a number.
    pub(super) fn marks(&self) -> Vec<Vec<&Note>> {
        let whole = TimeAxis {
            from: self.axis.origin,
            to: self.history.columns.last().map_or(self.axis.to, |it| it.to),
            ..self.axis
        };
        let mut groups: Vec<Vec<&Note>> = Vec::new();
        for mark in self.history.marks.iter().filter(|_| self.axis.clock != Clock::None) {
            match groups.last_mut() {
                Some(group) if whole.place(mark.at) - whole.place(group[0].at) < CROWDED => group.push(mark),
                _ => groups.push(vec![mark]),
            }
        }
        groups
    }

    /// The spans in which nothing was traced.
    pub(super) fn breaks(&self) -> impl Iterator<Item = (Time, Time)> {
        let columns = &self.history.columns;
        let between =
            columns.windows(2).map(|pair| (pair[0].to, pair[1].from)).filter(|(from, to)| from < to);
        between.chain(columns.iter().filter_map(|column| column.gap))
    }

    /// The spans without a walreceiver.
    pub(super) fn outages(&self) -> impl Iterator<Item = (Time, Time)> {
        let lasts = |one: &Column, next: &Column| {
            one.outage.is_some_and(|(_, last)| last == next.from) && next.outage.is_some()
        };
        let runs = self.history.columns.chunk_by(lasts);
        runs.filter_map(|run| Some((run.first()?.outage?.0, run.last()?.outage?.1)))
    }

    fn bands(&self, class: &str, spans: impl Iterator<Item = (Time, Time)>, y: &str, height: &str) -> Markup {
        html! {
            @for (from, to) in spans.filter(|&(from, to)| to >= self.axis.from && from <= self.axis.to) {
                @let (left, right) = self.edges(from, to);
                rect class=(class) x=(percentage(left / SIZE)) width=(percentage((right - left) / SIZE))
                    y=(y) height=(height) {}
            }
        }
    }

    /// `class` tells charts apart.
    pub(super) fn draw(&self, class: &str, title: &str, chart: &Chart) -> Markup {
        let (title, ticks) = (printable(title), self.axis.ticks());
        let visible = |mark: &&&Note| (self.axis.from..=self.axis.to).contains(&mark.at);
        let picture = html! {
            @for (y, label) in ["100%", "50%", "0%"].iter().zip(&chart.levels) {
                line.grid x2="100%" y1=(y) y2=(y) {}
                text.level x="-8" y=(y) dy="4" { (label) }
            }
            @for (index, (place, label)) in ticks.iter().enumerate() {
                @let (x, minor) = (percentage(*place), ticks.len() > 3 && index % 2 == 1);
                line.grid x1=(x) x2=(x) y2="100%" {}
                text.tick.minor[minor].last[*place > 0.96] x=(x) y="100%" dy="16" { (label) }
            }
            (self.bands("break", self.breaks(), "0", "100%"))
            (stretched(&chart.shapes))
            (self.bands("outage", self.outages(), "-6", "4"))
            @for (number, group) in (1..).zip(self.marks()) {
                @for (index, mark) in group.iter().filter(visible).enumerate() {
                    @let x = percentage(self.axis.place(mark.at));
                    g.mark.(mark_class(mark)) {
                        title { (printable(&mark.text)) }
                        line x1=(x) x2=(x) y1="-2" y2="100%" {}
                        @if index == 0 { circle cx=(x) cy="-9" r="8" {} text x=(x) y="-5.5" { (number) } }
                    }
                }
            }
            (stretched(&chart.readouts))
        };
        html! {
            figure.chart.(class) {
                figcaption { b { (title) } @for key in &chart.keys { (key) } }
                div.plot { svg role="img" aria-label=(title) { (picture) } }
            }
        }
    }
}

fn stretched(shapes: &[Markup]) -> Markup {
    let view = format!("0 0 {SIZE} {SIZE}");
    html! { svg viewBox=(view) preserveAspectRatio="none" { @for shape in shapes { (shape) } } }
}

pub(super) fn mark_class(mark: &Note) -> &'static str {
    if mark.kind == Change::WalreceiverDown { "loss" } else { "change" }
}

/// What stands in for a chart that has no data.
pub(super) fn absent(class: &str, title: &str, reason: &str) -> Markup {
    html! { figure.absent.(class) { figcaption { b { (title) } } p { (printable(reason)) } } }
}
