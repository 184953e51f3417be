//! Says which job on the primary cost most, how to find it, and what disk would have kept up.

use evidence::Clock;
use evidence::units::{amount, count, counted, date_and_time, duration, percent, share, time_of_day};

use super::assessment::job_title;
use super::missing::Lack;
use crate::findings::{Iops, JobFigures, Summary};
use crate::jobs::{Kind, Subject};

/// `UPDATE public.accounts`
pub fn what(job: &Subject) -> String {
    let toast = job.toast_of.as_ref().map(|owner| format!("TOAST of {owner}"));
    let relation = toast.or(job.relation.clone()).or(job.path.clone()).map(|it| format!(" {it}"));
    let parent = job.partition_of.as_ref().map(|parent| format!(" (partition of {parent})"));
    let others = if job.with_others { " and others" } else { "" };
    format!("{}{}{}{others}", job_title(job.kind), relation.unwrap_or_default(), parent.unwrap_or_default())
}

/// The costliest job, in one sentence. A `full` one has the date and the database.
pub fn costliest(summary: &Summary, full: bool) -> Option<String> {
    let job = summary.jobs.first()?;
    let when = job.job.ended.map(|at| match full {
        true => date_and_time(at),
        false => time_of_day(at, Clock::Utc, at) + " UTC",
    });
    let which = match (job.xid, when) {
        (Some(xid), Some(when)) if job.aborted => format!(", xid {xid}, rolled back {when}"),
        (Some(xid), Some(when)) => format!(", xid {xid}, committed {when}"),
        (Some(xid), None) => format!(", xid {xid}, its end not yet replayed"),
        (None, when) => {
            let several =
                (job.transactions > 0).then(|| format!(", {}", counted(job.transactions, "transaction")));
            several.unwrap_or_default() + &when.map(|when| format!(", until {when}")).unwrap_or_default()
        }
    };
    let (disk, busy) =
        (summary.figures.disk.relations, summary.figures.time.and_then(|it| it.probed_busy_seconds));
    let part = |part: Option<u64>, whole: Option<u64>| share(part.filter(|&part| part > 0)?, whole?);
    let time = job.replay_seconds.zip(busy.filter(|&busy| busy > 0.0)).map(|(own, all)| (own / all).min(1.0));
    let costs = [
        (part(job.wasted_reads, disk.wasted_reads), "the wasted reads"),
        (part(job.disk_reads, disk.relation_reads), "the disk reads"),
        (time, "replay's busy time"),
        (part(Some(job.wal_bytes), summary.workload.map(|it| it.bytes)), "the WAL"),
    ];
    let costs = costs.into_iter().filter_map(|(part, of)| Some(format!("{} of {of}", percent(part?))));
    let costs = Vec::from_iter(costs.take(if full { 4 } else { 1 })).join(", ");
    let database = job.subject.database.as_ref().filter(|_| full).map(|it| format!(" in database {it}"));
    let (lead, colon) =
        (if full { "The costliest job was " } else { "" }, if costs.is_empty() { "" } else { ": " });
    Some(format!("{lead}{}{}{which}{colon}{costs}.", what(&job.subject), database.unwrap_or_default()))
}

/// How to find a job's statement.
pub fn finding(job: &JobFigures, full: bool) -> &'static str {
    match (job.subject.kind, job.xid, full) {
        (Kind::Vacuum, _, false) => "Find that time in the primary's log.",
        (Kind::Vacuum, _, true) => {
            "A VACUUM has no xid. Look for the table near that time in the primary's log, which has it if it ran \
             longer than log_autovacuum_min_duration, or by hand longer than log_min_duration_statement."
        }
        (Kind::Read, None, true) => {
            "That is the pruning and the hint bits of statements that read the table, such as the scan of an UPDATE. \
             They have no xid. Look for the table near that time in the primary's log, or in pg_stat_statements."
        }
        (_, Some(_), false) if job.ended.is_none() => {
            "Find that xid in the primary's pg_stat_activity, or in its log (%x)."
        }
        (_, Some(_), false) => "Find that time, or the xid (%x), in the primary's log.",
        (_, Some(_), true) => {
            "To find the statement, look in the primary's log at the time of the commit, which is given in UTC. \
             It is there if it ran longer than log_min_duration_statement. With %x in log_line_prefix, lines \
             written inside the transaction carry its xid."
        }
        (_, None, false) => "Find the table in the primary's pg_stat_statements.",
        (_, None, true) => {
            "It is the sum of many small statements. Look for the table in the primary's pg_stat_statements."
        }
    }
}

/// The reads a second that would have kept up.
pub fn enough(iops: &Iops, full: bool) -> Option<String> {
    let figure = |iops: f64| amount(iops.ceil());
    let about = if iops.at_least? { "at least" } else { "about" };
    let needs = match (iops.peak_with_prefetch.map(figure), iops.peak_without_prefetch.map(figure)) {
        (Some(with), Some(without)) => format!("{with} read IOPS with prefetch, {without} without"),
        (Some(with), None) => format!("{with} read IOPS with prefetch"),
        (None, without) => format!("{} read IOPS without prefetch", without?),
    };
    let limit = iops.limit.map(|limit| format!(" The limit is {}.", count(limit)));
    let mut text = format!("Keeping up takes {about} {needs} (estimate).{}", limit.unwrap_or_default());
    if full {
        text += &format!(
            " That sets replay's disk reads against the busiest {} on the primary, by its commit times. Writes and \
             queries come on top.",
            duration(iops.peak_seconds?)
        );
    }
    Some(text)
}

/// Why a summary has no jobs, or no IOPS.
pub fn lacks(summary: &Summary) -> Vec<(Lack, &'static str)> {
    let no_jobs = "No transactions were read from the WAL. That takes PostgreSQL 15 or later, WAL that can be \
                   read, and a recording from a release that keeps them.";
    let no_pace = "The WAL that was replayed has too few commits to tell the primary's pace by.";
    let read_disk = summary.figures.disk.relations.relation_reads > Some(0);
    let jobs =
        (summary.workload.is_none() && summary.figures.calls.pread.wal > 0).then_some((Lack::Jobs, no_jobs));
    let iops = (summary.iops.at_least.is_none()
        && read_disk
        && summary.figures.probes.is_none_or(|it| !it.estimated))
    .then_some((Lack::Iops, no_pace));
    jobs.into_iter().chain(iops.map(|(what, why)| (what, jobs.map_or(why, |(_, why)| why)))).collect()
}
