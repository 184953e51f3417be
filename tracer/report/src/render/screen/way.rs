//! Draws the way of the WAL through one node: each queue with its size and its rate, and where it is stuck.

use evidence::quote::printable;
use evidence::units::{counted, duration};
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget};

use super::Palette;
use crate::outflow::{Leg, Outflow};
use crate::render::tables::{cell, size};
use crate::{Place, Report};

pub(super) const HEIGHT: u16 = 3;

struct Queue {
    name: &'static str,
    size: String,
    rate: String,
    is_stuck: bool,
}

fn rate(lead: &str, bytes_per_second: Option<u64>) -> String {
    bytes_per_second.map_or(String::new(), |it| format!("{lead} {}/s", size(it)))
}

fn of_standby(report: &Report, upstream: Option<&str>, place: Option<Place>) -> Vec<Queue> {
    let (lag, replay) = (&report.figures.lag, &report.figures.replay);
    let receiver = cell(report.figures.walreceiver, |it| format!("walreceiver {it:?}").to_lowercase());
    let left = replay
        .drain_seconds
        .filter(|it| *it >= 0.5)
        .map_or(String::new(), |it| format!(", {}", duration(it)));
    vec![
        Queue {
            name: "upstream",
            size: cell(upstream.or(report.server.upstream.as_deref()), str::to_owned),
            rate: receiver,
            is_stuck: false,
        },
        Queue {
            name: "unreceived",
            size: cell(lag.unreceived_bytes, size),
            rate: rate("arrives", replay.recent_arrival_bytes_per_second),
            is_stuck: place == Some(Place::Supply),
        },
        Queue {
            name: "unreplayed",
            size: cell(replay.backlog_bytes, size) + &left,
            rate: rate(
                "replays",
                if replay.backlog_bytes == Some(0) {
                    replay.recent_arrival_bytes_per_second
                } else {
                    replay.recent_bytes_per_second
                },
            ),
            is_stuck: matches!(place, Some(Place::Replay | Place::Exit)),
        },
    ]
}

/// The queues to a standby are those to the one that the diagnosis names, or else to the one that is furthest behind.
fn of_primary(report: &Report, it: &Outflow, place: Option<Place>) -> Vec<Queue> {
    let named = report.diagnosis.culprit.standby.as_ref();
    let standby = it.standbys().iter().max_by_key(|it| (Some(&it.name) == named, it.behind_bytes));
    let late = standby
        .and_then(|it| it.late_step)
        .filter(|_| matches!(place, Some(Place::Commits | Place::Standbys)));
    let leg = |name, bytes: Option<u64>, rate, legs: &[Leg]| Queue {
        name,
        size: cell(bytes, size),
        rate,
        is_stuck: late.is_some_and(|it| legs.contains(&it)),
    };
    let waited = it
        .commits
        .as_ref()
        .filter(|it| it.waiting > 0)
        .map(|it| format!("for {}", duration(it.longest_seconds)));
    let to = standby.map_or("no standby".to_owned(), |it| format!("to {}", it.name));
    vec![
        Queue {
            name: "pg_wal",
            size: cell(it.wal.bytes, size),
            rate: rate("+", it.wal.bytes_per_second),
            is_stuck: place == Some(Place::Retained),
        },
        leg(
            "unsent",
            standby.and_then(|it| it.unsent_bytes),
            rate("-", standby.and_then(|it| it.sent_bytes_per_second)),
            &[Leg::Send],
        ),
        leg("unflushed", standby.and_then(|it| it.unflushed_bytes), to, &[Leg::Write, Leg::Flush]),
        leg("unreplayed", standby.and_then(|it| it.unreplayed_bytes), String::new(), &[Leg::Replay]),
        Queue {
            name: "waiting",
            size: cell(it.commits.as_ref(), |it| counted(it.waiting.into(), "commit")),
            rate: waited.unwrap_or_default(),
            is_stuck: place == Some(Place::Commits),
        },
    ]
}

/// `upstream` is the name of that, if it is a node.
pub(super) fn draw(
    report: &Report,
    upstream: Option<&str>,
    palette: Palette,
    area: Rect,
    buffer: &mut Buffer,
) {
    let place = report.diagnosis.queue.filter(|_| report.diagnosis.ongoing);
    let queues = match report.figures.primary.as_ref().filter(|_| report.is_of_primary()) {
        Some(outflow) => of_primary(report, outflow, place),
        None => of_standby(report, upstream, place),
    };
    let cells = Layout::horizontal(queues.iter().map(|_| Constraint::Fill(1))).spacing(1).split(area);
    for (index, (queue, cell)) in queues.iter().zip(cells.iter()).enumerate() {
        let (line, arrow) = if palette.unicode { ("─", "▶") } else { ("-", ">") };
        let (title, style) = match queue.is_stuck {
            true => (
                format!("!{}!", queue.name.to_uppercase()),
                palette.paint(Color::Red).add_modifier(Modifier::REVERSED),
            ),
            false => (queue.name.to_owned(), Style::new()),
        };
        let room = usize::from(cell.width).saturating_sub(title.len() + 2);
        let arrow =
            if index + 1 < queues.len() { format!(" {}{arrow}", line.repeat(room)) } else { String::new() };
        let head = Line::from_iter([
            ratatui::text::Span::styled(title, style.add_modifier(Modifier::BOLD)),
            arrow.into(),
        ]);
        let [size, rate] = [&queue.size, &queue.rate].map(|it| Line::from(printable(it).into_owned()));
        Paragraph::new(vec![head, size, rate]).render(*cell, buffer);
    }
}
