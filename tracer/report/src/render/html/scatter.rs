//! Plots block number against time for one relation.

use evidence::Clock;
use evidence::units::{amount, count, counted, percent};
use maud::{Markup, html};

use super::axis::{TimeAxis, round_up};
use super::frame::{Chart, Frame, SIZE, key};
use crate::RelationFigures;
use crate::render::history::Outcome;
use crate::render::history::blocks::Point;
use crate::render::tables::size;

/// A relation that was active for less than one in this many parts of the trace gets a time axis of its own.
const BRIEF: u64 = 4;
/// One point in this many may lie above the plot, and as many below it.
const STRAYS: usize = 200;
/// Fewer dots than this are drawn larger.
const FEW: usize = 300;

/// `None` if no call on the relation was kept.
pub(super) fn plot(mut frame: Frame, relation: &RelationFigures) -> Option<Markup> {
    let sample = frame.history.blocks.of(relation.relation)?;
    let points = &sample.points;
    let (from, to) = (points.iter().map(|it| it.at).min()?, points.iter().map(|it| it.at).max()?);
    let mut remarks = vec![pattern(relation)];
    if from < to && to.since(from) < frame.axis.length() / BRIEF {
        frame.axis = TimeAxis { from, to, ..frame.axis };
        remarks.push("The time axis is enlarged to the span of these calls.".to_owned());
    }
    if frame.axis.clock == Clock::None {
        remarks.push("The log has no times, so calls are in order from left to right.".to_owned());
    }
    if sample.halvings > 0 {
        remarks.push(format!("One call in {} is drawn.", count(1 << sample.halvings.min(63))));
    }
    if sample.late {
        remarks.push("Calls from before it became one of the busiest may be left out.".to_owned());
    }

    let (bottom, height) = block_range(points)?;
    let (points, strays): (Vec<Point>, Vec<Point>) =
        points.iter().partition(|it| (bottom..=bottom + height).contains(&it.block.into()));
    if !strays.is_empty() {
        remarks.push(format!("Off the scale: {}.", counted(strays.len() as u64, "dot")));
    }
    let mut chart =
        Chart { levels: [0.0, 0.5, 1.0].map(|part| amount(bottom + part * height)), ..Chart::default() };
    let seen = relation.figures.disk.relation_reads.is_some();
    let layers = [
        (Outcome::Wasted, "wasted", "prefetch, wasted"),
        (
            Outcome::Redundant,
            "redundant",
            if seen { "prefetch, redundant but no read wasted" } else { "prefetch, redundant" },
        ),
        (Outcome::Used, "used", "prefetch, used"),
        (Outcome::Undecided, "undecided", "prefetch, undecided"),
        (Outcome::Read, "read", if seen { "replay's own disk read" } else { "replay's own read" }),
    ];
    let mut paths = Vec::new();
    for (outcome, class, name) in layers {
        let dot = |it: &Point| {
            format!(
                "M{} {}h0",
                frame.x(it.at),
                (SIZE - (f64::from(it.block) - bottom) / height * SIZE).round()
            )
        };
        let dots: Vec<_> = points.iter().filter(|it| it.outcome == outcome).map(dot).collect();
        if !dots.is_empty() {
            chart.keys.push(key(class, name));
            // In a log each used prefetch has its read just behind it, which would hide it.
            let depth = (seen || outcome != Outcome::Read, dots.len());
            paths.push((depth, class, dots.concat()));
        }
    }
    // The commonest outcome is on top, so that a few calls cannot colour a whole line.
    paths.sort();
    let path = |(_, class, dots)| html! { path.dots.(class).few[points.len() < FEW] d=(dots) {} };
    chart.shapes = paths.into_iter().map(path).collect();
    let title = relation.name.as_ref().unwrap_or(&relation.path);
    Some(html! { (frame.draw("blocks", title, &chart)) p.remark.under { (remarks.join(" ")) } })
}

/// A round block number and a round height that take in the points, but for a few strays that would flatten the rest.
fn block_range(points: &[Point]) -> Option<(f64, f64)> {
    let mut numbers: Vec<_> = points.iter().map(|point| point.block).collect();
    numbers.sort_unstable();
    let ends = |numbers: &[u32]| Some((f64::from(*numbers.first()?), f64::from(*numbers.last()?)));
    let strays = numbers.len() / STRAYS;
    let (all, most) = (ends(&numbers)?, ends(&numbers[strays..numbers.len() - strays])?);
    let (lowest, highest) = if (most.1 - most.0) * 2.0 < all.1 - all.0 { most } else { all };
    let unit = 10f64.powf((highest - lowest).max(1.0).log10().floor());
    let bottom = (lowest / unit).floor() * unit;
    Some((bottom, (round_up(highest - bottom) / 2.0).ceil() * 2.0))
}

fn pattern(relation: &RelationFigures) -> String {
    let (figures, disk) = (&relation.figures, relation.figures.disk);
    let mut parts = vec![counted(figures.fadvise.total, "prefetch call")];
    if let Some((reads @ 1.., bytes)) = disk.relation_reads.zip(disk.relation_bytes) {
        parts.push(format!("{} of {} on average", counted(reads, "disk read"), size(bytes / reads)));
    }
    let sequential = figures.conversion.sequential_share.or(figures.conversion.sequential_share_of_calls);
    let sequential = sequential.filter(|&share| share > 0.0);
    parts.extend(sequential.map(|share| format!("{} of prefetched blocks in sequence", percent(share))));
    parts.join("; ") + "."
}
