//! The sections and the live lines on the WAL's way out of a server.

use evidence::Clock;
use evidence::units::{MIB, amount, count, duration, time_of_day};
use judge::explain::outflow as words;

use super::section::{Block, Label, joined, table, texts};
use super::tables::{Table, cell, size};
use crate::outflow::{Outflow, Slot, Standby};
use crate::{Interval, Report, ServerRole};

pub(super) const COLUMNS: &str = "
UTC          WAL  COMMITS  LONGEST  STANDBYS  MOST BEHIND  PG_WAL  TO ARCHIVE
           MiB/s  waiting     wait                    MiB     MiB    segments
";

impl Report {
    pub fn is_of_primary(&self) -> bool {
        self.server.role == ServerRole::Primary
    }
}

/// Each table has at most `most` rows.
pub(super) fn sections(outflow: &Outflow, most: usize) -> [(Label, Vec<Block>); 5] {
    let rest = |all: usize| {
        texts(all.checked_sub(most + 1).map(|more| format!("And {} more.", count(more as u64 + 1))))
    };
    let mut standbys = Vec::from_iter(outflow.standbys());
    standbys.sort_by_key(|it| std::cmp::Reverse(it.behind_bytes));
    let mut slots = Vec::from_iter(outflow.slots());
    slots.sort_by_key(|it| std::cmp::Reverse(it.retained_bytes));
    let standby_rows = standbys.iter().take(most).map(|it| standby(it));
    let slot_rows = slots.iter().take(most).map(|it| slot(it));
    [
        (Label::Job, texts(words::job(outflow))),
        (
            Label::Standbys,
            joined(
                table(Table::new(
                    &["Name", "State", "Sync", "Unsent", "Unflushed", "Unreplayed"],
                    3,
                    standby_rows,
                )),
                rest(standbys.len()),
            ),
        ),
        (Label::Commits, texts(words::cost(outflow))),
        (Label::Kept, texts(words::kept(outflow))),
        (
            Label::Slots,
            joined(
                table(Table::new(&["Name", "Kind", "Consumer", "Keeps"], 3, slot_rows)),
                rest(slots.len()),
            ),
        ),
    ]
}

fn standby(it: &Standby) -> Vec<String> {
    let words = [it.name.clone(), format!("{:?}", it.state).to_lowercase(), it.sync_state.word().to_owned()];
    words
        .into_iter()
        .chain([it.unsent_bytes, it.unflushed_bytes, it.unreplayed_bytes].map(|part| cell(part, size)))
        .collect()
}

fn slot(it: &Slot) -> Vec<String> {
    vec![
        it.name.clone(),
        it.kind.word().to_owned(),
        it.consumer.word().replace('_', " "),
        cell(it.retained_bytes, size),
    ]
}

pub(super) fn interval(Interval { figures, .. }: &Interval) -> String {
    let outflow = figures.primary.clone().unwrap_or_default();
    let mib = |bytes: Option<u64>| cell(bytes, |bytes| amount((bytes as f64 / MIB * 10.0).round() / 10.0));
    let commits = outflow.commits.as_ref();
    format!(
        "{} {:>7} {:>8} {:>8} {:>9} {:>12} {:>7} {:>11}\n",
        time_of_day(figures.to, Clock::Utc, evidence::Time(0)),
        mib(outflow.wal.bytes_per_second),
        cell(commits, |it| count(it.waiting.into())),
        cell(commits.filter(|it| it.longest_seconds >= 0.5), |it| duration(it.longest_seconds)
            .replace(' ', "")),
        cell(outflow.standbys.as_ref(), |all| count(all.len() as u64)),
        mib(outflow.standbys().iter().filter_map(|it| it.behind_bytes).max()),
        mib(outflow.wal.bytes),
        cell(outflow.archive.as_ref(), |it| count(it.waiting_segments)),
    )
}
