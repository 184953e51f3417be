//! The sections on the primary's jobs, and on the disk that would have kept up. Each has a short and a full form.

use evidence::Clock;
use evidence::units::{count, counted, duration, time_of_day};
use judge::explain::jobs;
use judge::prefetch::verdict::SOME_READS;

use super::section::Block;
use super::tables::{Table, cell, size};
use super::text::wrap;
use crate::Place;
use crate::{JobFigures, Lack, Report};

const LISTED: usize = 10;
/// The room for the short form of the jobs.
const LINES: usize = 3;
const WIDTH: usize = 71;

fn why_none(report: &Report, what: Lack, full: bool) -> Vec<Block> {
    let missing = report.missing.iter().filter(|it| full && it.what == what);
    missing.map(|it| Block::Text(format!("Not known. {}", it.reason))).collect()
}

fn read_disk(report: &Report) -> bool {
    report.figures.disk.relations.relation_reads >= Some(SOME_READS)
}

/// The short form is empty while no job is of any concern.
pub(super) fn job(report: &Report, full: bool) -> Vec<Block> {
    let Some((first, text)) = report.jobs.first().zip(jobs::costliest(report, full)) else {
        return why_none(report, Lack::Jobs, full);
    };
    let finding = jobs::finding(first, full);
    if full {
        let table = table(&report.jobs).map(Block::Table);
        return [Some(Block::Text(text)), table, Some(Block::Text(finding.to_owned()))]
            .into_iter()
            .flatten()
            .collect();
    }
    let both = format!("{text} {finding}");
    let text = if wrap(&both, WIDTH).len() <= LINES { both } else { text };
    Vec::from_iter(
        (matches!(report.diagnosis.queue, Some(Place::Replay | Place::Supply)) || read_disk(report))
            .then_some(Block::Text(text)),
    )
}

fn table(all: &[JobFigures]) -> Option<Table> {
    let row = |job: &JobFigures| {
        let several = (job.transactions > 0).then(|| counted(job.transactions, "transaction"));
        vec![
            jobs::what(&job.subject) + if job.aborted { " (rolled back)" } else { "" },
            cell(job.xid.map(|xid| xid.to_string()).or(several), |it| it),
            cell(job.job.ended, |at| time_of_day(at, Clock::Utc, at)),
            format!("{} to {}", job.start_lsn, job.end_lsn),
            size(job.wal_bytes),
            cell(job.replay_seconds, duration),
            cell(job.disk_reads, count),
            cell(job.wasted_reads, count),
        ]
    };
    let header = ["Job", "xid", "Ended (UTC)", "LSN", "WAL", "Replay", "Reads", "Wasted"];
    Table::new(&header, 4, all.iter().take(LISTED).map(row))
}

/// It is empty if replay hardly read from disk.
pub(super) fn enough(report: &Report, full: bool) -> Vec<Block> {
    match jobs::enough(&report.iops, full).filter(|_| read_disk(report)) {
        Some(text) => vec![Block::Text(text)],
        None if report.workload.is_none() => Vec::new(),
        None => why_none(report, Lack::Iops, full),
    }
}
