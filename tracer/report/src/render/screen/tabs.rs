//! The tabs that are text: the sections of one node's report, and the cluster's timeline.

use evidence::Clock;
use evidence::quote::printable;
use evidence::units::time_of_day;
use textwrap::core::display_width;

use crate::render::section::{Block, Label, Section};
use crate::render::sections::{Rows, sections};
use crate::render::tables::Table;
use crate::render::text::{table_lines, wrap};
use crate::render::{cluster, jobs};
use crate::{Cluster, Report};

const ROWS: Rows = Rows { relations: 50, others: 20, notes: 0, brief: false };

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tab {
    #[default]
    Way,
    Evidence,
    Jobs,
    Standbys,
    Timeline,
}

impl Tab {
    pub const ALL: [Self; 5] = [Self::Way, Self::Evidence, Self::Jobs, Self::Standbys, Self::Timeline];

    pub(super) fn title(self) -> &'static str {
        ["WAL", "Evidence and fix", "Jobs", "Standbys and slots", "Timeline"][self as usize]
    }

    fn of(label: Label) -> Self {
        match label {
            Label::Job
            | Label::Enough
            | Label::Where
            | Label::Records
            | Label::Calls
            | Label::Pattern
            | Label::Names => Self::Jobs,
            Label::Standbys | Label::Commits | Label::Kept | Label::Slots => Self::Standbys,
            _ => Self::Evidence,
        }
    }
}

fn of_node(report: &Report, tab: Tab) -> Vec<Section> {
    let mut all = sections(report, ROWS);
    // Several incidents leave the jobs out of a report, and they are what this tab is for.
    if report.incidents.len() > 1 {
        all.push(Section { label: Label::Job, blocks: jobs::job(report, true) });
    }
    all.retain(|section| Tab::of(section.label) == tab && !section.blocks.is_empty());
    all
}

pub(super) fn lines(it: &Cluster, node: usize, tab: Tab, width: usize) -> Vec<String> {
    let text = |text: &str| wrap(&printable(text), width);
    let Some(report) = &it.nodes[node].report else {
        return it.nodes[node].silence.iter().flat_map(|it| text(&it.error)).collect();
    };
    let mut lines = match tab {
        Tab::Timeline => Vec::from_iter(it.timeline.iter().rev().flat_map(|it| {
            text(&format!(
                "{} {}: {}",
                time_of_day(it.note.at, Clock::Utc, it.note.at),
                it.name,
                it.note.text
            ))
        })),
        Tab::Evidence => text(&format!("{}: {}.", it.name(node), report.headline)),
        Tab::Standbys => cluster::absent(it).iter().flat_map(|it| text(it)).collect(),
        Tab::Way | Tab::Jobs => Vec::new(),
    };
    for Section { label, blocks } in of_node(report, tab) {
        let mut lead = if label == Label::Lead { String::new() } else { format!("{}: ", label.heading()) };
        for block in blocks {
            lines.extend(match block {
                Block::Text(words) => text(&(std::mem::take(&mut lead) + &words)),
                Block::Table(table) => folded(&table, width),
                Block::Command(command) => text(&format!("$ {command}  (c to copy)")),
            });
        }
    }
    if lines.is_empty() { vec!["There is nothing to show here.".to_owned()] } else { lines }
}

/// A table that is too wide goes on underneath, with its first column again.
fn folded(table: &Table, width: usize) -> Vec<String> {
    let band = |from: usize, to: usize| {
        let cells = |row: &Vec<String>| [&row[..1], &row[from..to]].concat();
        table_lines(&Table {
            header: cells(&table.header),
            rows: table.rows.iter().map(cells).collect(),
            first_number: table.first_number.min(1) + table.first_number.saturating_sub(from),
        })
    };
    let fits = |lines: Vec<String>| lines.iter().all(|line| display_width(line) <= width);
    let (mut lines, mut from, columns) = (Vec::new(), 1, table.header.len());
    while lines.is_empty() || from < columns {
        let to = (from + 1..=columns).rfind(|&to| fits(band(from, to))).unwrap_or(columns.min(from + 1));
        // A long name leaves no room for even one more column.
        lines.extend(band(from, to).iter().flat_map(|line| textwrap::wrap(line, width)).map(String::from));
        from = to;
    }
    lines
}

/// The commands of the node in this row, each whole on one line, under the sentence that leads to them.
pub fn commands(it: &Cluster, row: usize) -> Vec<String> {
    let report = it.tree.get(row).and_then(|row| it.nodes[row.at].report.as_ref());
    let advice = report.iter().flat_map(|it| &it.advice).filter(|it| !it.commands.is_empty());
    let lines = advice.flat_map(|it| {
        [format!("# {}", it.text)].into_iter().chain(it.commands.clone()).chain([String::new()])
    });
    lines.map(|line| printable(&line).into_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_loses_no_cell_on_a_narrow_screen() {
        let row = |cells: [&str; 4]| Vec::from(cells.map(str::to_owned));
        let table = Table {
            header: row(["job", "ended", "wal", "reads"]),
            rows: vec![row(["VACUUM big", "-", "5 MiB", "678"])],
            first_number: 2,
        };
        assert_eq!(folded(&table, 80), table_lines(&table));
        assert_eq!(
            folded(&table, 24),
            [
                "JOB         ENDED    WAL",
                "VACUUM big  -      5 MiB",
                "JOB         READS",
                "VACUUM big    678"
            ]
        );
        for width in 1..40 {
            let lines = folded(&table, width);
            assert!(lines.iter().all(|line| line.len() <= width), "{lines:?}");
            let shown = lines.concat().replace(' ', "");
            assert!(["VACUUMbig", "5MiB", "678"].iter().all(|cell| shown.contains(cell)), "{lines:?}");
        }
    }
}
