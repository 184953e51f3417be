//! A cluster, in each format.

use evidence::Clock;
use evidence::quote::printable;
use evidence::units::{counted, date_and_time, duration, time_of_day};
use judge::explain::promotion;
use textwrap::core::display_width;

use super::brief::{WIDTH, fold};
use super::outline::Outline;
use super::section::{Block, Label, advised, labelled, table, texts};
use super::tables::{Table, size};
use super::text::{Style, names, shout, table_lines, wrap};
use super::{html, json, markdown};
use crate::{Cluster, Row, ServerRole, Verdict};

/// A longer name gets a line of its own.
const WIDEST_MARGIN: usize = 18;
/// Bounds the notes on one screen.
const MOST_NOTES: usize = 30;
pub(super) const BRANCHES: [&str; 3] = ["├ ", "└ ", "│ "];

pub fn json(it: &Cluster) -> String {
    json::line("cluster", it)
}

/// The nodes, each under its upstream. `branches` are those to a child, to the last child, and past a child.
/// Of a name that is longer than `widest`, the end is shown.
pub(super) fn tree(it: &Cluster, branches: [&str; 3], widest: usize) -> Option<Table> {
    let row = |(index, row): (usize, &Row)| {
        let goes_on = |depth| {
            it.tree[index + 1..].iter().find(|it| it.depth <= depth).is_some_and(|it| it.depth == depth)
        };
        let branch = |depth| match (depth == row.depth, goes_on(depth)) {
            (true, more) => branches[usize::from(!more)],
            (false, true) => branches[2],
            (false, false) => "  ",
        };
        let is_silent = it.nodes[row.at].report.is_none();
        let figure = |text: Option<String>| {
            text.unwrap_or(if row.role == Some(ServerRole::Primary) { "" } else { "-" }.to_owned())
        };
        let name = match row.name.chars().count().checked_sub(widest).filter(|over| *over > 0) {
            Some(over) => String::from_iter("..".chars().chain(row.name.chars().skip(over + 2))),
            None => row.name.clone(),
        };
        vec![
            String::from_iter((1..=row.depth).map(branch)) + &name,
            row.role.map_or(if is_silent { "-" } else { "down" }, ServerRole::word).to_owned(),
            row.sync.unwrap_or_default().to_owned(),
            format!("{:>8}", figure(row.behind_bytes.map(size))),
            format!("{:>10}", figure(row.promotion_seconds.map(duration))),
            if is_silent { "no answer" } else { row.cause.word() }.to_owned(),
        ]
    };
    Table::new(
        &["Node", "Role", "Sync", "  Behind", "To promote", "Cause"],
        usize::MAX,
        it.tree.iter().enumerate().map(row),
    )
}

/// What the table does not know: of the servers that gave no report, and of WAL that has not been read.
pub(super) fn absent(it: &Cluster) -> Vec<String> {
    let silent = it.tree.iter().filter(|row| it.chain.iter().all(|link| link.at != row.at));
    let silent =
        silent.filter_map(|row| Some(format!("{}: {}", row.name, it.nodes[row.at].silence.as_ref()?.error)));
    let peers = it.peers.iter().map(|peer| {
        let name = match (&peer.name, &peer.address) {
            (Some(name), Some(address)) => format!("{name} ({address})"),
            (name, address) => name.clone().or(address.clone()).unwrap_or_default(),
        };
        let of = it.tree.iter().find(|row| row.node == peer.of).map_or(&peer.of, |row| &row.name);
        format!("{name}, {} {} of {of}", if peer.role == "upstream" { "the" } else { "a" }, peer.role)
    });
    let peers = Some(Vec::from_iter(peers).join("; ")).filter(|it| !it.is_empty());
    let unread = it.tree.iter().filter_map(|row| {
        Some(format!(
            "{}: {}",
            row.name,
            promotion::caveat(&it.nodes[row.at].report.as_ref()?.figures.replay)?
        ))
    });
    silent
        .chain(unread)
        .chain(peers.map(|peers| format!("These were not given, and were not looked at: {peers}.")))
        .collect()
}

/// It says on which node the commands are to be run.
pub(super) fn fix(it: &Cluster) -> Vec<Block> {
    let mut blocks = Vec::from_iter(it.advice.iter().flat_map(advised));
    if let (Some(Block::Text(text)), Some(root)) =
        (blocks.first_mut(), it.chain.last().filter(|it| it.cause != "two_primaries"))
    {
        *text = format!("On {}: {text}", it.name(root.at));
    }
    blocks
}

pub(super) fn headline(it: &Cluster) -> String {
    let within = it.nodes.iter().flat_map(|it| &it.report).flat_map(names);
    shout(&it.headline, &Vec::from_iter(it.tree.iter().map(|row| &*row.name).chain(within)))
}

fn subtitle(it: &Cluster) -> String {
    format!("a cluster; {}", counted(it.nodes.len() as u64, "node"))
}

pub fn text(it: &Cluster, style: Style) -> String {
    let names =
        it.chain.iter().map(|link| display_width(it.name(link.at))).filter(|width| *width <= WIDEST_MARGIN);
    let margin = names.max().unwrap_or(0).max("Fix".len()) + 2;
    let labelled = |label: &str, text: &str| {
        let label = printable(label);
        let padding = margin
            .checked_sub(display_width(&label) + 1)
            .map_or(format!("\n{:margin$}", ""), |it| " ".repeat(it + 1));
        format!(
            "{}{padding}{}\n",
            style.paint("1", &label),
            wrap(&printable(text), WIDTH - margin).join(&format!("\n{:margin$}", ""))
        )
    };
    let colour = if it.chain.is_empty() { "1" } else { "1;31" };
    let mut out = style.paint(colour, &wrap(&printable(&headline(it)), WIDTH).join("\n")) + "\n";
    out.extend(it.chain.iter().map(|link| labelled(it.name(link.at), &link.text)));
    for (index, block) in fix(it).iter().enumerate() {
        match block {
            Block::Text(text) => out += &labelled(if index == 0 { "Fix" } else { "" }, text),
            Block::Command(command) => out += &(fold(&printable(command)) + "\n"),
            Block::Table(_) => {}
        }
    }
    let absent = absent(it).into_iter().flat_map(|text| wrap(&printable(&text), WIDTH));
    let notes = it.timeline.iter().filter(|_| style.timeline || style.verbose).take(if style.verbose {
        usize::MAX
    } else {
        MOST_NOTES
    });
    let notes = notes.map(|it| {
        format!("{} {}: {}", time_of_day(it.note.at, Clock::Utc, it.note.at), it.name, it.note.text)
    });
    let notes = notes.map(|text| wrap(&printable(&text), WIDTH - 2).join("\n  "));
    let parts = [
        tree(it, BRANCHES, usize::MAX).map(|it| table_lines(&it)).unwrap_or_default(),
        absent.collect(),
        notes.collect(),
    ];
    out.extend(
        parts.iter().filter(|lines| !lines.is_empty()).map(|lines| format!("\n{}\n", lines.join("\n"))),
    );
    out
}

fn outline(it: &Cluster) -> Outline {
    let chain = it.chain.iter().map(|link| format!("{}: {}", it.name(link.at), link.text));
    let sections = labelled([
        (Label::Lead, texts(chain)),
        (Label::Nodes, table(tree(it, BRANCHES, usize::MAX))),
        (Label::Unseen, texts(absent(it))),
        (Label::Fix, fix(it)),
        (
            Label::Evidence,
            texts(it.tree.iter().filter_map(|row| {
                let report = it.nodes[row.at].report.as_ref()?;
                Some(format!(
                    "{}: {}. {}",
                    row.name,
                    report.headline,
                    report.situation.as_deref().unwrap_or_default()
                ))
            })),
        ),
    ]);
    let notes = it
        .timeline
        .iter()
        .map(|it| vec![date_and_time(it.note.at).replace(" UTC", ""), it.name.clone(), it.note.text.clone()]);
    let verdict = if it.chain.is_empty() { Verdict::Neutral } else { Verdict::Harmful };
    let facts = vec!["Times are by the primary's clock, where a standby's was seen to differ".to_owned()];
    Outline {
        timeline: Table::new(&["UTC", "Node", "What changed"], 3, notes),
        ..Outline::new(it.headline.clone(), (verdict, subtitle(it)), facts, sections)
    }
}

pub fn markdown(it: &Cluster) -> String {
    markdown::signed(&outline(it))
}

pub fn html(it: &Cluster) -> String {
    html::plain(&outline(it))
}
