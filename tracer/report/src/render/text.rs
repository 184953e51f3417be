//! The summary, for a terminal.

use std::fmt::Write;

use evidence::quote::printable;
use textwrap::WordSplitter;
use textwrap::core::display_width;

use super::brief::{self, WIDTH};
use super::section::{Block, Label, Section};
use super::sections::{self, Rows};
use super::tables::Table;
use crate::{Report, Verdict};

/// The width of the labels' column.
const MARGIN: usize = 9;

#[derive(Clone, Copy)]
pub struct Style {
    pub colour: bool,
    /// Whether to repeat the timeline, which a live trace has shown as it went.
    pub timeline: bool,
    /// Whether to show all, and not only what fits one screen.
    pub verbose: bool,
}

impl Style {
    /// `codes` are a terminal's, such as `1` for bold.
    pub fn paint(self, codes: &str, text: &str) -> String {
        if self.colour { format!("\x1b[{codes}m{text}\x1b[0m") } else { text.to_owned() }
    }
}

pub fn summary(report: &Report, style: Style) -> String {
    let colour = match report.figures.verdict {
        _ if report.diagnosis.lagging && report.diagnosis.ongoing => "1;31",
        _ if report.is_of_primary() => "1",
        Verdict::Harmful if report.hurts_now != Some(false) => "1;31",
        Verdict::Harmful | Verdict::Inconclusive => "1;33",
        _ => "1",
    };
    let (relations, others) = if style.verbose { (50, usize::MAX) } else { (3, 2) };
    let rows = Rows { relations, others, notes: if style.timeline { 30 } else { 0 }, brief: !style.verbose };
    let (subtitle, sections) = (sections::subtitle(report), sections::sections(report, rows));
    let headline = shout(&report.headline, &Vec::from_iter(names(report)));
    let draw = |sections: &[Section], style| page(&headline, colour, &subtitle, sections, style);
    if style.verbose {
        return draw(&sections, style);
    }
    let plain = Style { colour: false, ..style };
    let top = draw(&[], plain).lines().count();
    let measure = |section: &Section| {
        let text = draw(std::slice::from_ref(section), plain);
        (text.lines().count() - top, text.lines().skip(top).map(display_width).max().unwrap_or(0))
    };
    draw(&brief::choose(sections, top + 1, measure), style) + brief::FOOTER
}

/// `colour` is that of the headline.
pub(super) fn page(
    headline: &str,
    colour: &str,
    subtitle: &str,
    sections: &[Section],
    style: Style,
) -> String {
    let headline = printable(headline);
    let between = if headline.len() + subtitle.len() + 4 > WIDTH { "\n" } else { "  " };
    let [headline, subtitle] =
        [headline.to_string(), format!("({subtitle})")].map(|line| wrap(&line, WIDTH).join("\n"));
    let mut out = format!("{}{between}{subtitle}\n\n", style.paint(colour, &headline));
    for section in sections {
        if let (Label::Lead, [Block::Text(lead)]) = (section.label, &section.blocks[..]) {
            out.pop();
            out += &(wrap(&printable(lead), WIDTH).join("\n") + "\n\n");
            continue;
        }
        let mut label = style.paint("1", &format!("{:MARGIN$}", section.label.word()));
        for block in &section.blocks {
            let lines = match block {
                Block::Text(text) => wrap(&printable(text), WIDTH - MARGIN),
                Block::Table(table) => table_lines(table),
                Block::Command(command) => {
                    let _ = writeln!(out, "{}", brief::fold(&printable(command)));
                    continue;
                }
            };
            for line in lines {
                let _ = writeln!(out, "{}{line}", std::mem::replace(&mut label, " ".repeat(MARGIN)));
            }
        }
    }
    out
}

/// The standby and the slot that a headline may speak of.
pub(super) fn names(report: &Report) -> impl Iterator<Item = &str> {
    let culprit = &report.diagnosis.culprit;
    culprit.standby.iter().chain(&culprit.slot).map(|it| &**it)
}

/// Capitals, except for units, the names of settings, and the `names` of the user's.
pub(super) fn shout(headline: &str, names: &[&str]) -> String {
    let is_unit = |word: &str| word.ends_with("iB") || ["µs", "ms", "s", "min", "h", "days"].contains(&word);
    let kept = |word: &str| {
        let bare = word.trim_end_matches([',', ';', ':']);
        word.contains('_') || is_unit(bare) || names.contains(&bare)
    };
    let words =
        headline.split(' ').map(|word| if kept(word) { word.to_owned() } else { word.to_uppercase() });
    words.collect::<Vec<_>>().join(" ")
}

/// Breaks only at spaces, so that a name or a path can be copied. `width` is in a terminal's columns.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let options = textwrap::Options::new(width).break_words(false).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(text, options).into_iter().map(String::from).collect()
}

pub(super) fn table_lines(table: &Table) -> Vec<String> {
    // What follows the title in brackets is a name or a figure.
    let capitals = |title: &String| {
        let (title, rest) = title.split_at(title.find('(').unwrap_or(title.len()));
        title.to_uppercase() + rest
    };
    let header: Vec<_> = table.header.iter().map(capitals).collect();
    let rows: Vec<Vec<_>> = [&header]
        .into_iter()
        .chain(&table.rows)
        .map(|row| row.iter().map(|cell| printable(cell)).collect())
        .collect();
    let width = |column: usize| rows.iter().map(|row| display_width(&row[column])).max().unwrap_or(0);
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            let padding = " ".repeat(width - display_width(cell));
            if column < table.first_number { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_take_two_columns_and_accents_none() {
        let row = |name: &str| vec![name.to_owned(), "1".to_owned()];
        let table =
            Table { header: row("name"), rows: vec![row("注文表"), row("cafe\u{301}")], first_number: 1 };
        assert_eq!(table_lines(&table), ["NAME    1", "注文表  1", "cafe\u{301}    1"]);
        assert_eq!(wrap("注文表 is a full-page-image", 9), ["注文表 is", "a", "full-page-image"]);
    }
}
