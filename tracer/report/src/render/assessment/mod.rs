//! Lays out predictions from WAL: that of one cluster in full, and those of several in one table.

mod json;
mod tables;

pub use self::json::json;
use evidence::units::{count, counted};
use judge::explain::assessment::{headline_of_all, subtitle};

use super::markdown;
use super::outline::Outline;
use super::section::{Label, Section, advised, joined, labelled, table, texts};
use super::tables::size;
use super::text::{self, Style};
use crate::{Assessment, Verdict};

pub(super) const FOOTER: &str = concat!(
    "Predicted from WAL by fadvise-trace ",
    env!("CARGO_PKG_VERSION"),
    ". Nothing here was measured on a standby. In a table, a dash stands for what is not known."
);

/// The rows that a table may have on a terminal, and in a document.
const FEW: usize = 3;
const MANY: usize = 20;

const GUESSES: &str = "A default is only a guess. Give the standby's own values with --set, --page-cache, --readahead and --iops.";

fn sections(it: &Assessment, rows: usize) -> Vec<Section> {
    let gaps = it
        .gaps
        .iter()
        .take(rows.max(5))
        .map(|gap| format!("{} to {}: {}.", gap.range.start, gap.range.end, gap.reason()));
    let more = it.gaps.len().checked_sub(rows.max(5)).filter(|&more| more > 0);
    let more = more.map(|more| {
        format!("And {}. In all, {} is lacking.", counted(more as u64, "more gap"), size(it.gap_bytes))
    });
    let first = it.prediction.jobs.first().filter(|job| rows <= FEW && job.cost.disk_reads > 0);
    let first = first.map(|job| format!("The first is in the WAL from {} to {}.", job.start, job.end));
    labelled([
        (Label::Cost, table(tables::cost(it))),
        (Label::Why, texts([it.reasons.join(" ")])),
        (Label::Gaps, texts(gaps.chain(more))),
        (Label::Unread, texts(it.unread.iter().map(|it| it.reason.clone()))),
        (Label::Jobs, joined(table(tables::jobs(it, rows, rows > FEW)), texts(first))),
        (Label::Where, table(tables::relations(it, rows))),
        (Label::WhatIf, table(tables::what_if(it))),
        (Label::Fix, it.advice.iter().flat_map(advised).collect()),
        (Label::Calls, texts(calls(it))),
        (Label::Assumed, joined(table(tables::assumptions(&it.assumptions)), texts([GUESSES.into()]))),
        (Label::Notes, texts(it.notes.iter().cloned())),
    ])
}

fn calls(it: &Assessment) -> [String; 2] {
    let (counters, calls) = (it.prediction.counters, it.prediction.classes);
    let listed = |all: &[(&str, u64)]| {
        Vec::from_iter(all.iter().map(|(name, it)| format!("{name} {}", count(*it)))).join(", ")
    };
    let classes = [
        ("used", calls.used),
        ("fpi_covered", calls.fpi_covered),
        ("init_covered", calls.init_covered),
        ("repeat", calls.repeat),
        ("unused", calls.unused),
    ];
    let classes = listed(&Vec::from_iter(classes.into_iter().filter(|(_, calls)| *calls > 0)));
    let counters = listed(&[
        ("prefetch", counters.prefetch),
        ("hit", counters.hit),
        ("skip_init", counters.skip_init),
        ("skip_new", counters.skip_new),
        ("skip_fpw", counters.skip_fpw),
        ("skip_rep", counters.skip_rep),
    ]);
    let colon = if classes.is_empty() { "" } else { ": " };
    [
        format!("With prefetch on, {}{colon}{classes}.", counted(calls.total, "fadvise call")),
        format!("pg_stat_recovery_prefetch would count: {counters}."),
    ]
}

/// What stands above several clusters. `None` for a lone one.
pub(super) fn overview(all: &[Assessment], failures: &[String]) -> Option<Outline> {
    let worst = all.first().filter(|_| all.len() + failures.len() > 1)?.verdict();
    let title = headline_of_all(&Vec::from_iter(all.iter().map(Assessment::verdict)), failures.len());
    let bytes = all.iter().map(|it| it.prediction.wal.bytes).sum();
    let gaps = all.iter().map(|it| it.gaps.len() as u64).sum();
    let gaps = if gaps > 0 { format!("; {}", counted(gaps, "gap")) } else { String::new() };
    let subtitle = format!("{} at worst; predicted from {} of WAL{gaps}", worst.word(), size(bytes));
    let facts = vec![counted(all.len() as u64, "cluster") + ", the worst first"];
    let unread =
        all.iter().flat_map(|it| it.unread.iter().map(|unread| format!("{}: {}", it.label, unread.reason)));
    let sections = labelled([
        (Label::Clusters, table(tables::clusters(all))),
        (Label::Failed, texts(failures.iter().map(|it| format!("{it}.")))),
        (Label::Unread, texts(unread)),
    ]);
    Some(Outline::new(title, (worst, subtitle), facts, sections))
}

fn facts(it: &Assessment) -> Vec<String> {
    let (start, end) = it.range();
    let facts = [it.label.clone(), format!("PostgreSQL {}", it.standby.major), format!("{start} to {end}")];
    facts.into_iter().chain(it.timeline.map(|timeline| format!("timeline {timeline}"))).collect()
}

/// Among `several` clusters, the title says which one it is.
pub(super) fn outline(it: &Assessment, several: bool) -> Outline {
    let title = if several { format!("{}: {}", it.label, it.headline) } else { it.headline.clone() };
    Outline::new(title, (it.verdict(), subtitle(it)), facts(it), sections(it, MANY))
}

pub fn text(all: &[Assessment], failures: &[String], style: Style) -> String {
    let colour = |verdict| match verdict {
        Verdict::Harmful => "1;31",
        Verdict::Inconclusive => "1;33",
        _ => "1",
    };
    let Some(outline) = overview(all, failures) else {
        let page = |it: &Assessment| {
            let mut sections = sections(it, FEW);
            sections.extend(labelled([(Label::Source, texts([facts(it).join(", ")]))]));
            text::page(&text::shout(&it.headline, &[]), colour(it.verdict()), &subtitle(it), &sections, style)
        };
        return all.iter().map(page).collect();
    };
    let assumed = joined(table(tables::shared_assumptions(all)), texts([GUESSES.into()]));
    let next =
        "Assess one cluster alone for its jobs, its range and its fix. The other formats have them all.";
    let mut sections = labelled([(Label::Clusters, outline.reasons)]);
    sections.extend(outline.evidence);
    sections.extend(labelled([(Label::Assumed, assumed), (Label::Next, texts([next.to_owned()]))]));
    text::page(
        &text::shout(&outline.title, &[]),
        colour(outline.verdict),
        &outline.subtitle,
        &sections,
        style,
    )
}

pub fn markdown(all: &[Assessment], failures: &[String]) -> String {
    let overview = overview(all, failures);
    let several = overview.is_some();
    let pages = overview.into_iter().chain(all.iter().map(|it| outline(it, several)));
    pages.map(|it| markdown::page(&it)).chain([format!("*{FOOTER}*\n")]).collect()
}
