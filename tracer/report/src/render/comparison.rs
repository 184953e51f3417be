//! Lays out two traces side by side.

use evidence::units::{amount, bytes, duration};
use judge::explain::jobs;
use serde::Serialize;

use super::json::{Line, line};
use super::markdown;
use super::outline::{DASH, Outline};
use super::section::{Block, Label, Section, labelled, table, texts};
use super::tables::{NONE, Table, cell, size};
use super::text::{self, Style};
use crate::comparison::words::differ;
use crate::{Comparison, PerGib, Report};

pub(super) fn footer() -> String {
    format!("Made by fadvise-trace {}. {DASH}", env!("CARGO_PKG_VERSION"))
}

fn subtitle(it: &Comparison) -> String {
    let [before, after] = it.reports.map(|report| judge::explain::unprobed::verdict(&report.figures));
    format!("{before} before, {after} after")
}

fn change(both: [Option<f64>; 2]) -> String {
    match both {
        [Some(before), Some(after)] if !differ([before, after]) => "about the same".to_owned(),
        [Some(0.0), Some(_)] => "from none".to_owned(),
        [Some(_), Some(0.0)] => "to none".to_owned(),
        [Some(before), Some(after)] if after < before => format!("{}x less", amount(before / after)),
        [Some(before), Some(after)] => format!("{}x more", amount(after / before)),
        _ => NONE.to_owned(),
    }
}

fn figures(it: &Comparison) -> Option<Table> {
    let row = |title: &str, of: fn(&PerGib) -> Option<f64>, show: fn(f64) -> String| {
        let [before, after] = it.per_gib.map(of);
        vec![title.to_owned(), cell(before, show), cell(after, show), change([before, after])]
    };
    let rows = vec![
        row("Replay's busy time", |it| it.busy_seconds, duration),
        row("CPU time", |it| it.cpu_seconds, duration),
        row("Disk reads", |it| it.disk_reads, amount),
        row("Of those, wasted", |it| it.wasted_reads, amount),
        row("Read from disk", |it| it.disk_bytes, bytes),
        row("Prefetch calls", |it| it.fadvise, amount),
        row("Of those, redundant", |it| it.redundant_fadvise, amount),
        row("Reads of relations", |it| it.pread, amount),
        row("Writes", |it| it.pwrite, amount),
        row("Block references", |it| it.block_references, amount),
        row("Transactions", |it| it.transactions, amount),
    ];
    Table::new(&["Figure (each GiB of WAL)", "Before", "After", "Change"], 1, rows)
}

fn side(path: &str, report: &Report) -> Vec<Block> {
    let time = report.figures.seconds.map(|seconds| format!(" in {}", duration(seconds))).unwrap_or_default();
    let wal = report.replayed_bytes.map(|bytes| format!(" It replayed {} of WAL{time}.", size(bytes)));
    let job = jobs::costliest(report, false).map(|job| format!(" Costliest job: {job}"));
    vec![Block::Text(format!(
        "{path}: {}.{}{}",
        report.headline,
        wal.unwrap_or_default(),
        job.unwrap_or_default()
    ))]
}

fn sections(it: &Comparison) -> Vec<Section> {
    let rows = it.differences.iter().map(|it| vec![it.name.to_owned(), it.before.clone(), it.after.clone()]);
    let same = "The settings, version, limits, verdict and cause are the same, where both are known.";
    let differences =
        Table::new(&["What", "Before", "After"], 3, rows).map_or(Block::Text(same.into()), Block::Table);
    labelled([
        (Label::Warning, texts(it.warnings.clone())),
        (Label::Differs, vec![differences]),
        (Label::Figures, table(figures(it))),
        (Label::Before, side(&it.paths.before, &it.reports.before)),
        (Label::After, side(&it.paths.after, &it.reports.after)),
    ])
}

pub(super) fn outline(it: &Comparison) -> Outline {
    let facts = vec![format!("before: {}", it.paths.before), format!("after: {}", it.paths.after)];
    Outline::new(it.headline.clone(), (it.reports.after.figures.verdict, subtitle(it)), facts, sections(it))
}

pub fn text(it: &Comparison, style: Style) -> String {
    let mut all = labelled([(Label::Lead, texts([it.headline.clone() + "."]))]);
    all.extend(sections(it));
    text::page("COMPARISON", if it.warnings.is_empty() { "1" } else { "1;33" }, &subtitle(it), &all, style)
}

pub fn markdown(it: &Comparison) -> String {
    markdown::page(&outline(it)) + &format!("*{}*\n", footer())
}

pub fn json(it: &Comparison) -> String {
    #[derive(Serialize)]
    struct Whole<'a> {
        #[serde(flatten)]
        comparison: &'a Comparison,
        before: Line<'a, Report>,
        after: Line<'a, Report>,
    }
    let [before, after] = it.reports.map(|report| Line::new("summary", report));
    line("comparison", &Whole { comparison: it, before, after })
}
