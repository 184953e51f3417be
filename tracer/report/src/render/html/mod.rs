//! The summary and its charts as one web page, which has no script and loads nothing.
//!
//! maud escapes all text. What comes from a server or a log also goes through `printable`.

mod assessment;
mod axis;
mod charts;
mod comparison;
mod frame;
mod latency;
mod scatter;
#[cfg(test)]
mod tests;

use evidence::quote::printable;
use evidence::units::{amount, count, duration, percent, share};
use evidence::{Clock, Time};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::axis::TimeAxis;
use self::charts::Charts;
use self::frame::Frame;
use super::outline::{DASH, Outline};
use super::section::{Block, Label, Section};
use super::tables::{Table, size};
use crate::{Report, Verdict};

pub use self::assessment::assessments;
pub use self::comparison::comparison;
pub use super::history::History;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";
const STYLE: &str = include_str!("style.css");

const LISTED_RELATIONS: usize = 25;
const PLOTTED_RELATIONS: usize = 3;

/// `history` is what listened to the analysis that gave `report`.
pub fn document(report: &Report, mut history: History) -> String {
    history.finish();
    let outline = Outline::of(report, LISTED_RELATIONS);
    let (from, to) = match report.clock {
        Clock::None => (Time(0), Time(history.calls)),
        _ => (report.figures.from, report.figures.to),
    };
    let frame = Frame { axis: TimeAxis { from, to, clock: report.clock, origin: from }, history: &history };
    let over_time = if report.clock == Clock::Utc { "Over time (UTC)" } else { "Over time" };
    let chapters = [
        ("remedy", "What to do", rows(&outline.remedy, None)),
        ("charts", over_time, Charts { frame, report }.draw()),
        (
            "blocks",
            "Blocks asked for",
            if report.is_of_primary() {
                html! {}
            } else {
                plots(frame, report)
            },
        ),
        ("timeline", "Timeline", outline.timeline.as_ref().map(table).unwrap_or_default()),
        ("evidence", "Evidence", rows(&outline.evidence, Some(report))),
    ];
    let body = article(&outline, highlights(report, &history), &chapters);
    page(&outline.title, body, &format!("Made by fadvise-trace {}. {DASH}", report.version))
}

/// A page without charts.
pub(super) fn plain(outline: &Outline) -> String {
    let chapters = [
        ("remedy", "What to do", rows(&outline.remedy, None)),
        ("timeline", "Timeline", outline.timeline.as_ref().map(table).unwrap_or_default()),
        ("evidence", "Evidence", rows(&outline.evidence, None)),
    ];
    let footer = format!("Made by fadvise-trace {}. {DASH}", env!("CARGO_PKG_VERSION"));
    page(&outline.title, article(outline, html! {}, &chapters), &footer)
}

/// Each chapter comes with its id and its title.
fn article(outline: &Outline, highlights: Markup, chapters: &[(&str, &str, Markup)]) -> Markup {
    html! {
        header class=(outline.verdict.word()) {
            h1 { (printable(&outline.title)) }
            p.verdict { "Verdict: " (printable(&outline.subtitle)) }
            (blocks(&outline.reasons))
            (highlights)
            ul.facts { @for fact in &outline.facts { li { (printable(fact)) } } }
        }
        main {
            @for (id, title, body) in chapters.iter().filter(|(.., body)| !body.0.is_empty()) {
                section id=(id) { h2 { (title) } (body) }
            }
        }
    }
}

fn page(title: &str, body: Markup, footer: &str) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (printable(title)) " · fadvise-trace" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                (body)
                footer { (footer) }
                // The fill of what was not traced.
                svg.patterns aria-hidden="true" {
                    pattern id="hatch" width="6" height="6" patternUnits="userSpaceOnUse"
                        patternTransform="rotate(45)" { rect width="1.5" height="6" {} }
                }
            }
        }
    };
    page.into_string() + "\n"
}

/// With a capital and a full stop.
fn sentence(text: &str) -> String {
    let mut sentence = format!("{}.", text.trim_end_matches('.'));
    sentence.get_mut(..1).map(str::make_ascii_uppercase);
    sentence
}

fn highlights(report: &Report, history: &History) -> Markup {
    if report.is_of_primary() || report.incidents.len() > 1 {
        return html! {};
    }
    let (figures, disk) = (&report.figures, report.figures.disk.relations);
    let part = |part: u64, whole: u64| match share(part, whole) {
        Some(share) => (percent(share), format!("{} of {}", count(part), count(whole))),
        None => ("none".to_owned(), "none were made".to_owned()),
    };
    let calls = figures.calls.fadvise;
    let redundant = calls.redundant() + report.unknown_but_redundant;
    let doubtful = calls.unknown.saturating_sub(report.unknown_but_redundant) + calls.pending;
    let decided = |part: (String, String)| match doubtful {
        0 => Some(part),
        _ if doubtful == calls.total => None,
        _ => Some((part.0, format!("{}; {} undecided", part.1, count(doubtful)))),
    };
    let wasted = disk.wasted_reads.zip(disk.relation_reads).map(|(wasted, all)| part(wasted, all));
    let ratio = figures
        .conversion
        .ratio
        .map(|ratio| (format!("{}×", amount(ratio)), "small reads in place of each large one".to_owned()));
    let highest = history
        .columns
        .iter()
        .map(|column| column.backlog)
        .chain(report.phases.iter().map(|phase| phase.backlog_bytes_at_start))
        .flatten()
        .max();
    let at_end = figures.replay.backlog_bytes.map_or("not measured".to_owned(), size);
    let highlights = [
        ("Wasted disk reads", wasted.filter(|_| doubtful == 0 || doubtful < calls.total)),
        ("Redundant prefetch", decided(part(redundant, calls.total)).filter(|_| figures.calls.seen)),
        ("Conversion ratio", ratio),
        ("Highest backlog", highest.map(|bytes| (size(bytes), format!("{at_end} at the end")))),
    ];
    let longest = |seconds: Option<f64>, how: &str| Some((duration(seconds?), how.to_owned()));
    // Where prefetch is not the story, the lag is.
    let highlights =
        match report.impact.as_ref().filter(|_| figures.verdict != Verdict::Harmful || !figures.calls.seen) {
            Some(impact) => [
                ("Lagged for", longest(Some(impact.seconds), "within the trace")),
                (
                    "Most behind",
                    impact.behind_bytes.map(|bytes| (size(bytes), "of the primary's WAL".to_owned())),
                ),
                ("Oldest commit", longest(impact.lag_seconds, "that waited for replay")),
                highlights[3].clone(),
            ],
            None => highlights,
        };
    tiles(highlights.map(|(name, value)| (name, value.ok_or("not measured"))))
}

/// A name, and either a figure with its detail or why there is none.
type Tile<'a> = (&'a str, Result<(String, String), &'a str>);

fn tiles(highlights: [Tile; 4]) -> Markup {
    html! {
        dl.highlights { @for (name, value) in highlights { div {
            dt { (name) }
            @match value {
                Ok((value, detail)) => dd { b { (value) } (detail) },
                Err(why) => dd { i { (why) } },
            }
        } } }
    }
}

fn plots(frame: Frame, report: &Report) -> Markup {
    let top = report.relations.iter().take(PLOTTED_RELATIONS);
    let plots: Vec<_> = top.filter_map(|relation| scatter::plot(frame, relation)).collect();
    html! {
        @if !plots.is_empty() {
            p.remark {
                "Block number against time, in the costliest relations. Each dot is one call. A rising line of "
                "prefetches is a scan that is read one block at a time."
            }
        }
        @for plot in plots { (plot) }
    }
}

/// A `report` adds its histograms.
fn rows(sections: &[Section], report: Option<&Report>) -> Markup {
    html! {
        @for Section { label, blocks: body } in sections {
            div.row {
                h3 { (label.heading()) }
                div { @if let (Label::Latency, Some(report)) = (label, report) { (latency::histograms(&report.latency)) } (blocks(body)) }
            }
        }
    }
}

fn blocks(blocks: &[Block]) -> Markup {
    html! {
        @for block in blocks {
            @match block {
                Block::Text(text) => p { (printable(text)) },
                Block::Command(command) => pre { (printable(command)) },
                Block::Table(it) => (table(it)),
            }
        }
    }
}

fn table(table: &Table) -> Markup {
    let class = |column| (column >= table.first_number).then_some("number");
    html! {
        div.table { table {
            thead { tr {
                @for (at, cell) in table.header.iter().enumerate() { th class=[class(at)] { (printable(cell)) } }
            } }
            tbody { @for row in &table.rows { tr {
                @for (at, cell) in row.iter().enumerate() { td class=[class(at)] { (printable(cell)) } }
            } } }
        } }
    }
}
