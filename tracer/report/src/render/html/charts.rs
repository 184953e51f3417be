//! The charts that share the trace's time axis: the lag and its cause, replay rate, disk reads, and where time went.

use evidence::quote::printable;
use evidence::units::{amount, bytes, count, counted, duration, percent, seconds};
use evidence::{Evidence, Time};
use maud::{Markup, html};

use super::axis::{round_up, round_up_bytes};
use super::frame::{Chart, Frame, SIZE, absent, key, mark_class};
use crate::render::history::{Column, Rate, scale_of_rates};
use crate::render::outline::moment;
use crate::render::tables::size;
use crate::{Cause, Lack, Report, Stage};

/// A cap that is this many times the highest rate would flatten the chart, and is only named.
const DISTANT_CAP: f64 = 8.0;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// Stacked on the bars before it.
    Bar,
    /// Behind the bars.
    Peak,
    Line,
}

/// One value for each column.
struct Series {
    class: String,
    name: String,
    shape: Shape,
    values: Vec<Option<f64>>,
}

impl Series {
    fn highest(&self) -> Option<f64> {
        self.values.iter().flatten().copied().reduce(f64::max)
    }
}

struct Unit {
    round_up: fn(f64) -> f64,
    show: fn(f64) -> String,
}

const BYTES: Unit = Unit { round_up: round_up_bytes, show: bytes };
const COUNT: Unit = Unit { round_up, show: amount };
const SHARE: Unit = Unit { round_up: |_| 1.0, show: percent };

pub(super) struct Charts<'a> {
    pub frame: Frame<'a>,
    pub report: &'a Report,
}

impl Charts<'_> {
    pub(super) fn draw(&self) -> Markup {
        if self.columns().is_empty() {
            return absent("history", "Not measured", "The input has no times, or all are the same.");
        }
        if self.report.is_of_primary() {
            let behind = self.series(Shape::Bar, "backlog", "the standby that is furthest behind", |it| {
                it.backlog.map(|it| it as f64)
            });
            let commits =
                self.series(Shape::Bar, "wasted", "waiting for a standby", |it| it.commits.map(f64::from));
            let charts = [
                self.chart("backlog", "Lag", vec![behind], &BYTES),
                self.chart("commits", "Commits", vec![commits], &COUNT),
            ];
            return html! { @for chart in charts.into_iter().flatten() { (chart) } (self.stages()) };
        }
        html! { (self.backlog()) (self.stages()) (self.replay()) (self.disk_reads()) (self.causes()) (self.marks()) }
    }

    fn columns(&self) -> &[Column] {
        &self.frame.history.columns
    }

    fn series(
        &self,
        shape: Shape,
        class: &str,
        name: &str,
        value: impl Fn(&Column) -> Option<f64>,
    ) -> Series {
        let values = self.columns().iter().map(value).collect();
        Series { class: class.to_owned(), name: name.to_owned(), shape, values }
    }

    /// Where a column's mean hides a burst.
    fn peak(&self, rate: fn(&Column) -> Rate) -> Series {
        self.series(Shape::Peak, "peak", "peak", |it| {
            Some(rate(it).peak).filter(|&peak| Some(peak / 1.2) > rate(it).mean())
        })
    }

    fn not_measured(&self, class: &str, title: &str, lack: Lack) -> Markup {
        let reason = self.report.missing.iter().find(|missing| missing.what == lack);
        let reason = reason.map(|it| format!(" {}", super::sentence(&it.reason))).unwrap_or_default();
        absent(class, title, &format!("Not measured.{reason}"))
    }

    fn backlog(&self) -> Markup {
        let backlog = self
            .series(Shape::Bar, "backlog", "received, not yet replayed", |it| it.backlog.map(|it| it as f64));
        let unreceived = self.series(Shape::Bar, "unreceived", "on the primary, not yet received", |it| {
            it.unreceived.map(|it| it as f64)
        });
        self.chart("backlog", "Lag", vec![backlog, unreceived], &BYTES)
            .unwrap_or_else(|| self.not_measured("backlog", "Lag", Lack::Backlog))
    }

    /// One band for each spell, in the colour of its stage.
    fn stages(&self) -> Markup {
        let spells = || self.report.spells.iter().filter(|spell| spell.stage != Stage::None);
        let mut chart = Chart::default();
        for stage in Stage::ALL {
            let seen = |cause: &Cause| spells().any(|spell| (spell.stage, spell.cause) == (stage, *cause));
            let causes = Vec::from_iter(Cause::ALL.into_iter().filter(seen).map(Cause::word)).join(", ");
            chart.keys.extend(
                (!causes.is_empty())
                    .then(|| key(&format!("at-{}", stage.word()), &format!("{}: {causes}", stage.word()))),
            );
        }
        for spell in spells() {
            let (left, right) = self.frame.edges(spell.from, spell.to);
            let outline = format!("M{left} 0H{}V{SIZE}H{left}z", (right - 2.0).max(left + 3.0));
            chart.readouts.push(html! {
                path class={ "at-" (spell.stage.word()) } d=(outline) {
                    title { (moment(spell.from, self.report)) "\n" (spell.cause.word()) " for " (duration(spell.seconds)) }
                }
            });
        }
        html! { @if spells().any(|spell| spell.cause.is_trouble()) { (self.frame.draw("stages", "Where the lag lay", &chart)) } }
    }

    fn replay(&self) -> Markup {
        let series = vec![
            self.series(Shape::Bar, "replayed", "replayed", |it| it.replayed.mean()),
            self.peak(|it| it.replayed),
            self.series(Shape::Line, "arriving", "arriving", |it| it.arrived.mean()),
        ];
        let (title, lack) = ("WAL a second", Lack::Evidence(Evidence::ReplayPosition));
        self.chart("replay", title, series, &BYTES)
            .unwrap_or_else(|| self.not_measured("replay", title, lack))
    }

    fn disk_reads(&self) -> Markup {
        let wasted = |it: &Column| it.disk_reads.of(it.prefetches.wasted_reads);
        let undecided = |it: &Column| it.disk_reads.of(it.prefetches.undecided_reads);
        let used = |it: &Column| Some(it.disk_reads.mean()? - wasted(it)? - undecided(it)?);
        let mut series = vec![
            self.series(Shape::Bar, "used", "used", used),
            self.series(Shape::Bar, "wasted", "wasted", wasted),
            self.series(Shape::Bar, "undecided", "undecided", undecided),
            self.peak(|it| it.disk_reads),
        ];
        let highest = self.columns().iter().map(|it| it.disk_reads.peak).fold(0.0, f64::max);
        series.extend(self.cap(highest));
        let title = "Disk reads of relations, submitted a second";
        self.chart("disk", title, series, &COUNT).unwrap_or_else(|| {
            let lack = if self.report.figures.calls.seen {
                Lack::Evidence(Evidence::DiskReads)
            } else {
                Lack::Calls
            };
            let absent = self.not_measured("disk", "Disk reads", lack);
            html! { (absent) (self.calls()) }
        })
    }

    fn cap(&self, highest: f64) -> Option<Series> {
        let line =
            |name: &str, value: &dyn Fn(&Column) -> Option<f64>| self.series(Shape::Line, "cap", name, value);
        let devices = || self.report.devices.iter();
        if let Some(cap) = self.columns().iter().rev().find_map(|it| it.cap) {
            let near = |it: &Column| {
                it.cap.map(|cap| cap as f64).filter(|&cap| highest == 0.0 || cap < highest * DISTANT_CAP)
            };
            let steady = self.columns().iter().all(|it| it.cap.is_none_or(|it| it == cap));
            let name = format!("cap: {}/s{}", count(cap), if steady { "" } else { " at the end" });
            return Some(line(&name, &near));
        }
        if let Some(plateau) = devices().find_map(|device| device.plateau_reads_per_second) {
            return Some(line(&format!("plateau: {}/s", amount(plateau)), &|_| Some(plateau)));
        }
        let limit = devices().find_map(|device| device.read_bytes_limit)?;
        Some(line(&format!("cap: {}/s", size(limit)), &|_| None))
    }

    /// What a log can show in the place of disk reads.
    fn calls(&self) -> Markup {
        let used = |it: &Column| it.calls.of(it.prefetches.used);
        let redundant = |it: &Column| it.calls.of(it.prefetches.redundant);
        let series = vec![
            self.series(Shape::Bar, "used", "used", used),
            self.series(Shape::Bar, "redundant", "redundant", redundant),
            self.series(Shape::Bar, "undecided", "undecided", |it| {
                Some(it.calls.mean()? - used(it)? - redundant(it)?)
            }),
            self.peak(|it| it.calls),
        ];
        self.chart("calls", "Prefetch calls a second", series, &COUNT).unwrap_or_default()
    }

    fn causes(&self) -> Markup {
        let causes = self.report.figures.time.and_then(|time| time.by_cause);
        let series =
            causes.iter().flat_map(judge::findings::Causes::named).enumerate().map(|(index, (name, _))| {
                self.series(Shape::Bar, &format!("cause{index}"), name, |column| {
                    let whole: f64 = column.causes.iter().sum();
                    (whole > 0.0).then(|| column.causes[index] / whole)
                })
            });
        let title = "Where replay's time went";
        self.chart("causes", title, series.collect(), &SHARE).unwrap_or_else(|| {
            absent("causes", title, "Not measured. A log's tracer takes much of the time itself.")
        })
    }

    /// `None` if no bar has a value.
    fn chart(&self, class: &str, title: &str, mut series: Vec<Series>, unit: &Unit) -> Option<Markup> {
        let bars = || series.iter().filter(|it| it.shape == Shape::Bar);
        let stack = |index: usize| bars().filter_map(|it| it.values[index]).reduce(|one, other| one + other);
        let stacks: Vec<_> = (0..self.columns().len()).map(stack).collect();
        let highest = stacks.iter().flatten().copied().reduce(f64::max)?;
        let tallest = series.iter().filter_map(Series::highest).fold(highest, f64::max);
        let cap = series.iter().find(|it| it.class == "cap").and_then(Series::highest);
        let lines =
            series.iter().filter(|it| it.shape == Shape::Line && it.class != "cap").flat_map(|it| &it.values);
        let is_rate = series.iter().any(|it| it.shape == Shape::Peak);
        let rates = || scale_of_rates(stacks.iter().chain(lines).flatten().copied(), cap);
        let top = (unit.round_up)(if is_rate {
            tallest.min(if cap.is_some() { 1.1 } else { 1.5 } * rates())
        } else {
            tallest
        });
        // What is left of a difference may be only an error of rounding.
        series.retain(|it| it.class == "cap" || it.highest() > Some(top * 1e-9));

        let mut chart = Chart { levels: [0.0, top / 2.0, top].map(unit.show), ..Chart::default() };
        let mut floor = vec![0.0; stacks.len()];
        for it in &series {
            let remark = if it.highest().is_none() { " (not drawn)" } else { "" };
            chart.keys.push(key(&it.class, &format!("{}{remark}", it.name)));
            let path = html! { path class=(it.class) d=(self.path(it, top, &mut floor)) {} };
            chart.shapes.insert(if it.shape == Shape::Peak { 0 } else { chart.shapes.len() }, path);
        }
        chart.keys.extend(
            (tallest > top).then(|| html! { span.key { "off the scale: up to " ((unit.show)(tallest)) } }),
        );
        chart.keys.extend((highest <= 0.0).then(|| html! { span.key { "none throughout" } }));
        if stacks.contains(&None) {
            let gaps = stacks.iter().map(|stack| stack.is_none().then_some(top)).collect();
            let gaps = Series { class: String::new(), name: String::new(), shape: Shape::Peak, values: gaps };
            chart.shapes.push(html! { path.unmeasured d=(self.path(&gaps, top, &mut floor)) {} });
            chart.keys.push(key("unmeasured", "not measured"));
        }
        for (index, column) in self.columns().iter().enumerate() {
            let value = |it: &Series| {
                let value = it.values[index].filter(|&value| value > top * 1e-9 && it.class != "cap")?;
                Some(format!("\n{}: {}", it.name, (unit.show)(value)))
            };
            let values: String = series.iter().filter_map(value).collect();
            let values = if stacks[index].is_none() {
                "\nnot measured"
            } else if values.is_empty() {
                "\nnone"
            } else {
                &values
            };
            let (left, right) = self.frame.edges(column.from, column.to);
            chart.readouts.push(html! {
                rect.readout x=(left) width=(right - left) height=(SIZE) {
                    title { (moment(column.from, self.report)) (values) }
                }
            });
        }
        Some(self.frame.draw(class, title, &chart))
    }

    /// Bars raise `floor`. Nothing is drawn across a break, or where there is no value.
    fn path(&self, series: &Series, top: f64, floor: &mut [f64]) -> String {
        let y = |value: f64| (SIZE - value / top * SIZE).clamp(0.0, SIZE).round();
        let (mut path, mut joined) = (String::new(), None::<Time>);
        for ((column, value), floor) in self.columns().iter().zip(&series.values).zip(floor) {
            let Some(value) = *value else { continue };
            let (left, right) = self.frame.edges(column.from, column.to);
            let base =
                if series.shape == Shape::Bar { std::mem::replace(floor, *floor + value) } else { 0.0 };
            match (series.shape, y(base), y(base + value)) {
                (Shape::Line, _, y) if joined == Some(column.from) => path += &format!("V{y}H{right}"),
                (Shape::Line, _, y) => path += &format!("M{left} {y}H{right}"),
                (_, bottom, top) if top < bottom => {
                    path += &format!("M{left} {bottom}V{top}H{right}V{bottom}z");
                }
                _ => {}
            }
            joined = Some(column.to);
        }
        path
    }

    /// What the marks and the bands on the charts stand for.
    fn marks(&self) -> Markup {
        let mut lengths: Vec<_> = self.columns().iter().map(|it| it.to.since(it.from)).collect();
        lengths.sort_unstable();
        let usual = duration(seconds(lengths[lengths.len() / 2]));
        let unmarked = self.frame.history.unmarked;
        html! {
            div.marks {
                ul {
                    @for (number, group) in (1..).zip(self.frame.marks()) {
                        @for mark in group {
                            li {
                                span.badge.(mark_class(mark)) { (number) }
                                time { (moment(mark.at, self.report)) } " " (printable(&mark.text))
                            }
                        }
                    }
                }
                p.remark {
                    @if self.frame.outages().next().is_some() { (key("outage", "no walreceiver")) }
                    @if self.frame.breaks().next().is_some() { (key("break", "not traced")) }
                    "A column spans about " (usual) ", and shows its mean rates and its highest backlog."
                    @if unmarked > 0 { " Not marked: " (counted(unmarked, "more change")) "." }
                }
            }
        }
    }
}
