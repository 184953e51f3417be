//! The tables of a summary, as cells of plain text.

use evidence::units::{amount, bytes, count, duration};

use crate::{BlockFigures, Phase, Report};

/// What stands for a figure that could not be measured.
pub(super) const NONE: &str = "-";

pub(super) struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// The columns from this one on hold numbers.
    pub first_number: usize,
}

impl Table {
    /// `None` without rows. Cells beyond the header are left out.
    pub(super) fn new(
        header: &[&str],
        first_number: usize,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Option<Self> {
        let rows = Vec::from_iter(rows.into_iter().map(|row| row.into_iter().take(header.len()).collect()));
        let header = header.iter().map(|&title| title.to_owned()).collect();
        (!rows.is_empty()).then_some(Self { header, rows, first_number })
    }
}

pub(super) fn cell<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or(NONE.to_owned(), show)
}

pub(super) fn size(value: u64) -> String {
    bytes(value as f64)
}

/// The `most` costliest relations.
pub(super) fn relations(report: &Report, most: usize) -> Option<Table> {
    let listed = || report.relations.iter().take(most);
    let first_database = listed().find_map(|relation| relation.database.as_ref());
    let several = listed().any(|it| it.database.is_some() && it.database.as_ref() != first_database);
    let figures = |figures: &BlockFigures| {
        let disk = figures.disk;
        [count(figures.fadvise.total), cell(disk.relation_reads, count), cell(disk.wasted_reads, count)]
    };
    let rows = listed().map(|relation| {
        let name = match (&relation.name, &relation.toast_of) {
            (Some(name), Some(owner)) => format!("{name} (TOAST of {owner})"),
            (name, _) => cell(name.as_ref(), String::clone),
        };
        let name = match &relation.database {
            Some(database) if several => format!("{name} in {database}"),
            _ => name,
        };
        [name, relation.path.clone()].into_iter().chain(figures(&relation.figures)).collect()
    });
    let title = match first_database.filter(|_| !several) {
        Some(database) => format!("Relation (in {database})"),
        None => "Relation".to_owned(),
    };
    Table::new(&[&title, "File", "Calls", "Reads", "Wasted"], 2, rows)
}

/// The `most` record types that caused the most redundant calls.
pub(super) fn record_types(report: &Report, most: usize) -> Option<Table> {
    let wasteful = report.record_types.iter().filter(|kind| kind.fadvise.redundant() > 0).take(most);
    let rows = wasteful.map(|kind| {
        let calls = kind.fadvise;
        vec![kind.name.clone(), count(calls.total), count(calls.redundant()), cell(kind.wasted_reads, count)]
    });
    Table::new(&["WAL record type", "Calls", "Redundant", "Wasted"], 1, rows)
}

/// The `most` system calls that took the longest.
pub(super) fn syscalls(report: &Report, most: usize) -> Option<Table> {
    let columns = if report.figures.time.is_some() { 3 } else { 2 };
    let rows = report
        .syscalls
        .iter()
        .take(most)
        .map(|call| vec![call.name.to_owned(), count(call.calls), cell(call.seconds, duration)]);
    Table::new(&["System call", "Calls", "Time"][..columns], 1, rows)
}

pub(super) fn latencies(report: &Report) -> Option<Table> {
    let rows = report.latency.iter().filter_map(|(kind, latency)| {
        let latency = latency.as_ref()?;
        let times = [latency.p50_seconds, latency.p99_seconds, latency.max_seconds].map(duration);
        Some([kind.phrase(), count(latency.calls)].into_iter().chain(times).collect())
    });
    Table::new(&["Call", "Calls", "Median", "p99", "Longest"], 1, rows)
}

/// The last `most` phases, side by side.
pub(super) fn phases(report: &Report, most: usize) -> Option<Table> {
    let phases = report.phases.get(report.phases.len().saturating_sub(most)..).filter(|it| !it.is_empty())?;
    let row = |title: &str, show: &dyn Fn(&Phase) -> String| {
        [title.to_owned()].into_iter().chain(phases.iter().map(show)).collect::<Vec<_>>()
    };
    let titles = phases.iter().enumerate().map(|(index, phase)| {
        let title = match index {
            0 => "Before",
            _ if index + 1 == phases.len() => "After",
            _ => "Then",
        };
        format!("{title} ({})", cell(phase.figures.seconds, duration))
    });
    let settings = report.settings.reloadable().into_iter().enumerate().map(|(index, (name, _))| {
        row(name, &|phase| cell(phase.settings.reloadable()[index].1.as_ref(), String::clone))
    });
    let mut rows: Vec<_> = settings.filter(|row| row[1..].iter().any(|value| *value != row[1])).collect();
    rows.extend([
        row("Verdict", &|phase| phase.figures.verdict.word().to_owned()),
        row("Limited by", &|phase| phase.figures.limited_by.word().to_owned()),
        row("Replay, while busy", &|phase| {
            cell(phase.figures.replay.busy_bytes_per_second, |rate| size(rate) + "/s")
        }),
        row("Prefetch calls", &|phase| {
            cell(phase.figures.calls.seen.then_some(phase.figures.calls.fadvise.total), count)
        }),
        row("Disk reads", &|phase| cell(phase.figures.disk.relations.relation_reads, count)),
        row("Wasted disk reads", &|phase| cell(phase.figures.disk.relations.wasted_reads, count)),
        row("Backlog", &|phase| {
            let mib = |backlog| cell(backlog, |bytes: u64| amount(bytes as f64 / evidence::units::MIB));
            format!(
                "{} -> {} MiB",
                mib(phase.backlog_bytes_at_start),
                mib(phase.figures.replay.backlog_bytes)
            )
        }),
    ]);
    Some(Table { header: [String::new()].into_iter().chain(titles).collect(), rows, first_number: 1 })
}
