//! Predictions from WAL as one web page, with charts on the primary's clock.

use evidence::units::{amount, count, date_and_time, duration};
use evidence::{Clock, SECOND, Time};
use judge::predict::{Pace, Span};
use maud::{Markup, html};

use super::axis::{TimeAxis, round_up};
use super::frame::{Chart, Frame, SIZE, absent, key};
use super::{History, article, page, rows, tiles};
use crate::Assessment;
use crate::render::assessment::{FOOTER, outline, overview};

/// A limit that is this many times the highest rate would flatten the chart, and is only named.
const DISTANT_LIMIT: f64 = 8.0;

pub fn assessments(all: &[Assessment], failures: &[String]) -> String {
    let overview = overview(all, failures);
    let title = overview.as_ref().map(|it| &it.title).or(all.first().map(|it| &it.headline));
    let body = html! {
        @if let Some(outline) = &overview {
            (article(outline, html! {}, &[("failed", "Not assessed", rows(&outline.evidence, None))]))
        }
        @for (number, it) in all.iter().enumerate() {
            @let outline = outline(it, overview.is_some());
            @let ids = ["remedy", "charts", "evidence"].map(|id| if number == 0 { id.to_owned() } else { format!("{id}{number}") });
            @let chapters = [
                (&*ids[0], "What to do", rows(&outline.remedy, None)),
                (&*ids[1], "Over time (UTC), predicted", charts(it)),
                (&*ids[2], "Evidence", rows(&outline.evidence, None)),
            ];
            article.next[overview.is_some()] { (article(&outline, highlights(it), &chapters)) }
        }
    };
    page(title.map_or("", |it| it), body, FOOTER)
}

fn highlights(it: &Assessment) -> Markup {
    let (disk, pace) = (it.prediction.disk, it.prediction.pace.as_ref());
    let both = |on: String, off: String| (on, format!("{off} without prefetch"));
    let behind = pace.and_then(|pace| pace.backlog);
    let peak = pace.map(|it| both(amount(it.peak.on.iops), amount(it.peak.off.iops)));
    let behind = behind.map(|it| both(duration(it.on.seconds), duration(it.off.seconds)));
    tiles([
        ("Disk reads", Ok(both(count(disk.reads.on), count(disk.reads.off)))),
        ("Wasted disk reads", Ok((count(disk.wasted_reads), format!("of {}", count(disk.reads.on))))),
        ("Peak IOPS", peak.ok_or("not known")),
        ("Behind, at least", behind.ok_or(if pace.is_some() { "needs --iops" } else { "not known" })),
    ])
}

fn end(span: &Span) -> Time {
    span.start.plus((span.seconds * SECOND as f64) as u64)
}

/// A class, a name and a value. Each is drawn in front of the one before it, and the last one as a line.
type Series<'a> = (&'a str, &'a str, &'a dyn Fn(&Span) -> f64);

fn charts(it: &Assessment) -> Markup {
    let Some(pace) = it.prediction.pace.as_ref().filter(|pace| !pace.series.is_empty()) else {
        return absent("disk", "Disk reads a second", "The WAL has too few commits to tell the time by.");
    };
    let reads: [Series; 3] = [
        ("used", "with prefetch", &|it| it.reads.on as f64 / it.seconds),
        ("wasted", "of those, wasted", &|it| it.wasted_reads as f64 / it.seconds),
        ("arriving", "without prefetch", &|it| it.reads.off as f64 / it.seconds),
    ];
    let behind: [Series; 2] = [
        ("backlog", "with prefetch", &|it| it.behind_seconds.on),
        ("arriving", "without prefetch", &|it| it.behind_seconds.off),
    ];
    html! {
        (chart(pace, ("disk", "Disk reads a second, to keep up"), &reads, it.standby.iops, amount))
        @if pace.backlog.is_some() { (chart(pace, ("behind", "Behind, at least"), &behind, None, duration)) }
        p.remark.under {
            "A column spans " (duration(pace.series[0].seconds)) ". Between two commits, the WAL is taken to be "
            "written evenly."
        }
    }
}

fn chart(
    pace: &Pace,
    (class, title): (&str, &str),
    series: &[Series],
    limit: Option<u32>,
    show: fn(f64) -> String,
) -> Markup {
    let (spans, history) = (&pace.series, History::default());
    let (from, to) = (spans[0].start, end(&spans[spans.len() - 1]));
    let frame = Frame { axis: TimeAxis { from, to, clock: Clock::Utc, origin: from }, history: &history };
    let highest = series.iter().flat_map(|(.., value)| spans.iter().map(value)).fold(0.0, f64::max);
    let near = limit.map(f64::from).filter(|&limit| limit < highest * DISTANT_LIMIT);
    let top = round_up(highest.max(near.unwrap_or(0.0)));
    let y = |value: f64| (SIZE - value / top * SIZE).clamp(0.0, SIZE).round();

    let mut chart = Chart { levels: [0.0, top / 2.0, top].map(show), ..Chart::default() };
    for (number, (class, name, value)) in (1..).zip(series) {
        let steps = spans.iter().map(|span| format!("V{}H{}", y(value(span)), frame.x(end(span))));
        let (first, last) = match number == series.len() {
            true => (y(value(&spans[0])), String::new()),
            false => (SIZE, format!("V{SIZE}z")),
        };
        chart
            .shapes
            .push(html! { path class=(class) d={ "M0 " (first) (String::from_iter(steps)) (last) } {} });
        chart.keys.push(key(class, name));
    }
    chart.shapes.extend(near.map(|limit| html! { path.cap d={ "M0 " (y(limit)) "H" (SIZE) } {} }));
    let remark = if near.is_some() { "" } else { " (not drawn)" };
    chart.keys.extend(limit.map(|limit| key("cap", &format!("limit: {}/s{remark}", count(limit.into())))));
    for span in spans {
        let (left, right) = frame.edges(span.start, end(span));
        let values = String::from_iter(
            series.iter().map(|(_, name, value)| format!("\n{name}: {}", show(value(span)))),
        );
        chart.readouts.push(html! {
            rect.readout x=(left) width=(right - left) height=(SIZE) { title { (date_and_time(span.start)) (values) } }
        });
    }
    frame.draw(class, title, &chart)
}
