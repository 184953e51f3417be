//! The list of incidents.

use evidence::units::{date_and_time, duration};

use super::outline::Outline;
use super::section::{Block, Label, joined, labelled, table, texts};
use super::tables::{Table, cell, size};
use super::{html, json, markdown, text};
use crate::{Listed, Verdict};

const NONE: &str = "No incident was recorded";

fn rows(all: &[Listed]) -> Option<Table> {
    let row = |it: &Listed| {
        let lag = it.lag_seconds.filter(|it| *it >= 0.5).map(|it| duration(it).replace(' ', ""));
        vec![
            it.number.to_string(),
            date_and_time(it.from).replace(" UTC", ""),
            duration(it.seconds),
            it.cause.clone(),
            cell(it.behind_bytes, size) + &lag.map_or(String::new(), |it| format!(", {it}")),
            cell(it.job.clone(), |it| it),
        ]
    };
    Table::new(&["#", "From (UTC)", "For", "Cause", "Worst lag", "Job"], usize::MAX, all.iter().map(row))
}

/// For a report that has several. It has room for the `most` latest.
pub(super) fn section(all: &[Listed], most: usize) -> Vec<Block> {
    let next = "To read one, add --incident N to `fadvise-trace report`. --list gives them all.";
    joined(table(rows(&all[all.len().saturating_sub(most)..])), texts([next.to_owned()]))
}

pub fn text(all: &[Listed]) -> String {
    rows(all).map_or(format!("{NONE}.\n"), |it| text::table_lines(&it).join("\n") + "\n")
}

pub fn json(all: &[Listed]) -> String {
    all.iter().map(|it| json::line("incident", it)).collect()
}

fn outline(all: &[Listed]) -> Outline {
    let title = if all.is_empty() { NONE } else { "Incidents" };
    let verdict = (Verdict::Neutral, evidence::units::counted(all.len() as u64, "incident"));
    Outline::new(title.to_owned(), verdict, Vec::new(), labelled([(Label::Lead, table(rows(all)))]))
}

pub fn markdown(all: &[Listed]) -> String {
    markdown::signed(&outline(all))
}

pub fn html(all: &[Listed]) -> String {
    html::plain(&outline(all))
}
