//! The full screen of `top`. It lays out a cluster's report, and judges nothing itself.

mod charts;
mod tabs;
mod way;

use evidence::Time;
use evidence::quote::printable;
use evidence::units::date_and_time;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget};

pub use self::tabs::{Tab, commands};
use super::history::History;
use super::text::{table_lines, wrap};
use crate::Cluster;

const KEYS: &str = "\
Up, Down      choose a node
1 to 5, Tab   choose a tab
PgUp, PgDn    scroll the tab
c             show the commands without the frame, to copy them

Space         pause, or go on
Left, Right   go back or on by a second
< >           the same by a minute
g             go to a time, such as 04:30 (UTC), -10m or +5m
p, n          go to the last incident, or to the next
Home, End     go to the start, or to the end and follow it

?             show or hide these keys
q             quit";

/// What the terminal can show.
#[derive(Clone, Copy)]
pub struct Palette {
    pub colour: bool,
    pub unicode: bool,
}

impl Palette {
    fn paint(self, colour: Color) -> Style {
        if self.colour { Style::new().fg(colour) } else { Style::new() }
    }
}

/// What the user has chosen.
#[derive(Default)]
pub struct Choice {
    /// A row of the tree.
    pub row: usize,
    pub tab: Tab,
    pub scroll: usize,
    pub help: bool,
}

pub struct Screen<'a> {
    pub cluster: &'a Cluster,
    /// For each of its nodes.
    pub histories: &'a [&'a History],
    pub at: Time,
    /// Such as `LIVE` or `PAUSED`.
    pub pace: &'a str,
    /// A prompt or an answer, in the place of the hints.
    pub message: Option<&'a str>,
    pub palette: Palette,
}

impl Screen<'_> {
    /// It also keeps the `choice` within what there is.
    pub fn draw(&self, choice: &mut Choice, area: Rect, buffer: &mut Buffer) {
        let (it, width) = (self.cluster, usize::from(area.width).max(1));
        choice.row = choice.row.min(it.tree.len().saturating_sub(1));
        let (bold, reversed) =
            (Style::new().add_modifier(Modifier::BOLD), Style::new().add_modifier(Modifier::REVERSED));
        let alarm =
            self.palette.paint(if it.chain.is_empty() { Color::Green } else { Color::Red }).patch(bold);
        let headline = wrap(&printable(&super::cluster::headline(it)), width);
        let branches = if self.palette.unicode { super::cluster::BRANCHES } else { ["|-", "`-", "| "] };
        let lines = |widest| {
            super::cluster::tree(it, branches, widest).map(|it| table_lines(&it)).unwrap_or_default()
        };
        let fits = |widest: &usize| {
            lines(*widest).iter().all(|line| textwrap::core::display_width(line) + 2 <= width)
        };
        let tree = lines([usize::MAX, 40, 32, 26, 21, 17, 14].into_iter().find(fits).unwrap_or(10));
        let shown = it.tree.len().min(usize::from(area.height / 5).max(1));
        let heights = [headline.len().min(3), shown + 1, 1].map(|it| Constraint::Length(it as u16));
        let [top, nodes, bar, body, status] =
            Layout::vertical(heights.into_iter().chain([Constraint::Fill(1), Constraint::Length(1)]))
                .areas(area);

        Paragraph::new(Vec::from_iter(headline.into_iter().map(Line::from))).style(alarm).render(top, buffer);
        let rows = tree.iter().skip(1).enumerate().skip((choice.row + 1).saturating_sub(shown));
        let rows = rows.map(|(at, text)| {
            if at == choice.row {
                Line::styled(format!("> {text}"), bold)
            } else {
                format!("  {text}").into()
            }
        });
        Paragraph::new(Vec::from_iter(
            tree.first().map(|it| format!("  {it}").into()).into_iter().chain(rows),
        ))
        .render(nodes, buffer);
        let titles = Tab::ALL.into_iter().zip(1..).map(|(tab, key)| match tab == choice.tab {
            true => Span::styled(format!("[{key} {}]", tab.title()), reversed),
            false => format!(" {key} {} ", tab.title()).into(),
        });
        Line::from_iter(titles).render(bar, buffer);

        let node = it.tree.get(choice.row).map(|row| row.at);
        match node.and_then(|at| Some((it.nodes[at].report.as_ref()?, self.histories.get(at)?))) {
            _ if choice.help => Paragraph::new(KEYS).render(body, buffer),
            Some((report, history)) if choice.tab == Tab::Way => {
                let [upper, lower] =
                    Layout::vertical([Constraint::Length(way::HEIGHT), Constraint::Fill(1)]).areas(body);
                let above =
                    it.tree[..choice.row].iter().rfind(|row| row.depth + 1 == it.tree[choice.row].depth);
                way::draw(report, above.map(|row| &*row.name), self.palette, upper, buffer);
                charts::draw(report, history, self.palette, lower, buffer);
            }
            _ => {
                let lines = node.map(|at| tabs::lines(it, at, choice.tab, width)).unwrap_or_default();
                choice.scroll = choice.scroll.min(lines.len().saturating_sub(body.height.into()));
                Paragraph::new(Vec::from_iter(lines.into_iter().skip(choice.scroll).map(Line::from)))
                    .render(body, buffer);
            }
        }

        let hints = "g go to  p n incidents  ? keys  q quit";
        let text =
            self.message.map_or(format!("{}  {}   {hints}", date_and_time(self.at), self.pace), |it| {
                printable(it).into_owned()
            });
        Paragraph::new(text).style(reversed).render(status, buffer);
        if !self.palette.unicode {
            let cells = buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii());
            cells.for_each(|cell| _ = cell.set_char(if cell.symbol() == "µ" { 'u' } else { '?' }));
        }
    }
}
