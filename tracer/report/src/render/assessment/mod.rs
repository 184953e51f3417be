//! Lays out predictions from WAL: that of one cluster in full, and those of several in one table.

mod json;
mod tables;

pub use self::json::json;
use evidence::units::{count, counted};
use judge::explain::assessment::{headline_of_all, subtitle};

use super::markdown;
use super::outline::Outline;
use super::sections::{Block, Section};
use super::tables::{Table, size};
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

fn texts(texts: impl IntoIterator<Item = String>) -> Vec<Block> {
    texts.into_iter().map(Block::Text).collect()
}

fn labelled(sections: impl IntoIterator<Item = (&'static str, Vec<Block>)>) -> Vec<Section> {
    sections
        .into_iter()
        .filter(|it| !it.1.is_empty())
        .map(|(label, blocks)| Section { label, blocks })
        .collect()
}

fn sections(it: &Assessment, rows: usize) -> Vec<Section> {
    let table = |table: Option<Table>| Vec::from_iter(table.map(Block::Table));
    let gaps = it
        .gaps
        .iter()
        .take(rows.max(5))
        .map(|gap| format!("{} to {}: {}.", gap.range.start, gap.range.end, gap.reason()));
    let more = it.gaps.len().checked_sub(rows.max(5)).filter(|&more| more > 0);
    let more = more.map(|more| {
        format!("And {}. In all, {} is lacking.", counted(more as u64, "more gap"), size(it.gap_bytes))
    });
    let advice = it.advice.iter().flat_map(|advice| {
        texts([advice.text.clone()]).into_iter().chain(advice.commands.iter().cloned().map(Block::Command))
    });
    let mut jobs = table(tables::jobs(it, rows, rows > FEW));
    let first = it.prediction.jobs.first().filter(|job| rows <= FEW && job.cost.disk_reads > 0);
    jobs.extend(texts(
        first.map(|job| format!("The first is in the WAL from {} to {}.", job.start, job.end)),
    ));
    let mut assumed = table(tables::assumptions(&it.assumptions));
    assumed.extend(texts([guesses()]));
    labelled([
        ("Cost", table(Some(tables::cost(it)))),
        ("Why", texts([it.reasons.join(" ")])),
        ("Gaps", texts(gaps.chain(more))),
        ("Unread", texts(it.unread.iter().map(|it| it.reason.clone()))),
        ("Jobs", jobs),
        ("Where", table(tables::relations(it, rows))),
        ("What if", table(tables::what_if(it))),
        ("Fix", advice.collect()),
        ("Calls", texts(calls(it))),
        ("Assumed", assumed),
        ("Notes", texts(it.notes.iter().cloned())),
    ])
}

fn guesses() -> String {
    "A default is only a guess. Give the standby's own values with --set, --page-cache, --readahead and --iops.".into()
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

/// What stands above several clusters.
pub(super) struct Overview {
    pub outline: Outline,
    pub verdict: Verdict,
    pub subtitle: String,
}

impl Overview {
    /// `None` for a lone cluster.
    pub(super) fn of(all: &[Assessment], failures: &[String]) -> Option<Self> {
        let first = all.first().filter(|_| all.len() + failures.len() > 1)?;
        let verdicts = Vec::from_iter(all.iter().map(Assessment::verdict));
        let bytes = all.iter().map(|it| it.prediction.wal.bytes).sum();
        let gaps = all.iter().map(|it| it.gaps.len() as u64).sum();
        let gaps = if gaps > 0 { format!("; {}", counted(gaps, "gap")) } else { String::new() };
        let unread = |it: &Assessment| {
            Vec::from_iter(it.unread.iter().map(|unread| format!("{}: {}", it.label, unread.reason)))
        };
        let outline = Outline {
            title: headline_of_all(&verdicts, failures.len()),
            facts: vec![counted(all.len() as u64, "cluster") + ", the worst first"],
            reasons: vec![Block::Table(tables::clusters(all))],
            timeline: None,
            evidence: labelled([
                ("Failed", texts(failures.iter().map(|it| format!("{it}.")))),
                ("Unread", texts(all.iter().flat_map(unread))),
            ]),
            remedy: Vec::new(),
        };
        let verdict = first.verdict();
        let subtitle = format!("{} at worst; predicted from {} of WAL{gaps}", verdict.word(), size(bytes));
        Some(Self { outline, verdict, subtitle })
    }
}

/// Among `several` clusters, the title says which one it is.
pub(super) fn outline(it: &Assessment, several: bool) -> Outline {
    let (mut reasons, mut evidence, mut remedy) = (Vec::new(), Vec::new(), Vec::new());
    for section in sections(it, MANY) {
        match section.label {
            "Why" => reasons = section.blocks,
            "Fix" | "What if" => remedy.insert(0, section),
            "Where" => evidence.push(Section { label: "Relations", ..section }),
            _ => evidence.push(section),
        }
    }
    let (start, end) = it.range();
    let facts = [it.label.clone(), format!("PostgreSQL {}", it.standby.major), format!("{start} to {end}")];
    let facts = facts.into_iter().chain(it.timeline.map(|timeline| format!("timeline {timeline}"))).collect();
    let title = if several { format!("{}: {}", it.label, it.headline) } else { it.headline.clone() };
    Outline { title, facts, reasons, timeline: None, evidence, remedy }
}

pub fn text(all: &[Assessment], failures: &[String], style: Style) -> String {
    let colour = |verdict| match verdict {
        Verdict::Harmful => "1;31",
        Verdict::Inconclusive => "1;33",
        _ => "1",
    };
    let Some(Overview { outline, verdict, subtitle: line }) = Overview::of(all, failures) else {
        let page = |it: &Assessment| {
            let mut sections = sections(it, FEW);
            sections.extend(labelled([("Source", texts([outline(it, false).facts.join(", ")]))]));
            text::page(&it.headline, colour(it.verdict()), &subtitle(it), &sections, style)
        };
        return all.iter().map(page).collect();
    };
    let mut assumed = Vec::from_iter(tables::shared_assumptions(all).map(Block::Table));
    assumed.extend(texts([guesses()]));
    let next =
        "Assess one cluster alone for its jobs, its range and its fix. The other formats have them all.";
    let mut sections = labelled([("Clusters", outline.reasons)]);
    sections.extend(outline.evidence);
    sections.extend(labelled([("Assumed", assumed), ("Next", texts([next.to_owned()]))]));
    text::page(&outline.title, colour(verdict), &line, &sections, style)
}

pub fn markdown(all: &[Assessment], failures: &[String]) -> String {
    let overview = Overview::of(all, failures).map(|it| markdown::page(&it.outline, &it.subtitle));
    let several = overview.is_some();
    let each = all.iter().map(|it| markdown::page(&outline(it, several), &subtitle(it)));
    overview.into_iter().chain(each).chain([format!("*{FOOTER}*\n")]).collect()
}
