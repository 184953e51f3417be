//! Draws the last minutes of one node. Each series has a character of its own, so that none needs a colour.

use evidence::Time;
use evidence::units::{amount, bytes, duration, percent, seconds};
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use super::Palette;
use crate::render::history::{Column, History, scale_of_rates};
use crate::{Limit, Report};

/// The room for the figure at the top of the scale.
const AXIS: u16 = 9;
/// For each series in turn: its character with Unicode and without, and its colour.
const INKS: [(char, char, Color); 4] =
    [('█', '#', Color::Blue), ('▓', 'x', Color::Red), ('▒', '+', Color::Yellow), ('░', '.', Color::Green)];

type Series = (&'static str, fn(&Column) -> Option<f64>);

struct Chart {
    title: &'static str,
    series: &'static [Series],
    show: fn(f64) -> String,
    is_rate: bool,
}

fn spent(column: &Column, limits: &[Limit]) -> Option<f64> {
    let whole = column.causes.iter().sum::<f64>();
    (whole > 0.0).then(|| limits.iter().map(|it| column.causes[*it as usize]).sum::<f64>() / whole)
}

const STANDBY: [Chart; 3] = [
    Chart {
        title: "Lag",
        series: &[
            ("unreplayed", |it| Some(it.backlog? as f64)),
            ("unreceived", |it| Some(it.unreceived? as f64)),
        ],
        show: bytes,
        is_rate: false,
    },
    Chart {
        title: "Disk reads a second",
        series: &[
            ("used", |it| {
                Some(
                    it.disk_reads.mean()?
                        - it.disk_reads.of(it.prefetches.wasted_reads + it.prefetches.undecided_reads)?,
                )
            }),
            ("wasted", |it| it.disk_reads.of(it.prefetches.wasted_reads)),
            ("undecided", |it| it.disk_reads.of(it.prefetches.undecided_reads)),
        ],
        show: amount,
        is_rate: true,
    },
    Chart {
        title: "Replay's time",
        series: &[
            ("CPU", |it| spent(it, &[Limit::Cpu])),
            ("disk", |it| spent(it, &[Limit::Disk])),
            ("held", |it| {
                Some(spent(it, &Limit::HOLDS)? + spent(it, &[Limit::RestoreCommand, Limit::Unknown])?)
            }),
            ("idle", |it| spent(it, &[Limit::Nothing])),
        ],
        show: percent,
        is_rate: false,
    },
];

const PRIMARY: [Chart; 3] = [
    Chart {
        title: "Lag",
        series: &[("the standby furthest behind", |it| Some(it.backlog? as f64))],
        show: bytes,
        is_rate: false,
    },
    Chart {
        title: "Commits",
        series: &[("waiting", |it| it.commits.map(f64::from))],
        show: amount,
        is_rate: false,
    },
    Chart {
        title: "WAL a second",
        series: &[("written", |it| it.arrived.mean())],
        show: bytes,
        is_rate: true,
    },
];

pub(super) fn draw(report: &Report, history: &History, palette: Palette, area: Rect, buffer: &mut Buffer) {
    let charts = if report.is_of_primary() { &PRIMARY } else { &STANDBY };
    let Some((first, last)) = history.columns.first().zip(history.columns.last()) else { return };
    let (length, width) = (last.to.since(first.from), u64::from(area.width.saturating_sub(AXIS)).max(1));
    // Each cell shows the columns that it covers, or the one that covers it.
    let cells = Vec::from_iter((0..width).map(|cell| {
        let [from, to] = [cell, cell + 1].map(|it| Time(first.from.0.saturating_add(length / width * it)));
        let columns = &history.columns[history.columns.partition_point(|it| it.to <= from)..];
        &columns[..columns.partition_point(|it| it.from < to)]
    }));
    for (chart, area) in charts.iter().zip(Layout::vertical([Constraint::Fill(1); 3]).areas::<3>(area)) {
        let span = format!("the last {}", duration(seconds(length).round()));
        chart.draw(&cells, &span, last.cap.filter(|_| !report.is_of_primary()), palette, area, buffer);
    }
}

impl Chart {
    fn draw(
        &self,
        cells: &[&[Column]],
        span: &str,
        cap: Option<u64>,
        palette: Palette,
        area: Rect,
        buffer: &mut Buffer,
    ) {
        let mean = |columns: &[Column], value: fn(&Column) -> Option<f64>| {
            let known = Vec::from_iter(columns.iter().filter_map(value));
            (!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64)
        };
        let stacks = Vec::from_iter(
            cells.iter().map(|cell| Vec::from_iter(self.series.iter().map(|it| mean(cell, it.1)))),
        );
        let totals = || stacks.iter().map(|stack| stack.iter().flatten().sum::<f64>());
        let cap = cap.filter(|_| self.is_rate).map(|it| it as f64);
        let highest = totals().fold(0.0, f64::max);
        let top = if self.is_rate { scale_of_rates(totals(), cap).min(highest) } else { highest };
        let ink = |index: usize| {
            (if palette.unicode { INKS[index].0 } else { INKS[index].1 }, palette.paint(INKS[index].2))
        };
        let keys = self.series.iter().enumerate().flat_map(|(index, (name, _))| {
            [Span::styled(format!("  {}", ink(index).0), ink(index).1), format!(" {name}").into()]
        });
        let remark = match cap {
            _ if stacks.iter().flatten().all(Option::is_none) => "not measured".to_owned(),
            _ if highest > top => format!("peak {}", (self.show)(highest)),
            Some(cap) => format!("cap {}", amount(cap)),
            None => span.to_owned(),
        };
        let title = Span::styled(self.title, Style::new().add_modifier(Modifier::BOLD));
        Line::from_iter([title].into_iter().chain(keys).chain([format!("  ({remark})").into()]))
            .render(area, buffer);
        let height = area.height.saturating_sub(1);
        if top <= 0.0 || height == 0 || area.width <= AXIS {
            return;
        }
        buffer.set_stringn(area.x, area.y + 1, format!("{:>8}", (self.show)(top)), AXIS.into(), Style::new());
        for (stack, x) in stacks.iter().zip(area.x + AXIS..area.right()) {
            for row in 0..height {
                // Anything that is there at all shows in the bottom row.
                let (level, mut sum) = ((f64::from(row) + 0.5) / f64::from(height) * top, 0.0);
                let total = stack.iter().flatten().sum::<f64>();
                let level = if row == 0 && total > top / 100.0 { level.min(total / 2.0) } else { level };
                let mut sums = stack.iter().map(|value| {
                    sum += value.unwrap_or(0.0);
                    sum
                });
                if let Some((character, style)) = sums.position(|sum| sum >= level).map(ink) {
                    buffer[(x, area.bottom() - 1 - row)].set_char(character).set_style(style);
                }
            }
        }
    }
}
