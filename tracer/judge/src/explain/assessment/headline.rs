//! The first two lines of a prediction.

use evidence::units::{bytes, count, counted, date_and_time, duration, span_of_time};

use super::Outlook;
use crate::findings::{Finding, Verdict};

/// A shorter delay is no news.
pub(super) const LEAST_DELAY_SECONDS: f64 = 1.0;

pub fn headline(outlook: &Outlook) -> String {
    let prediction = &outlook.prediction;
    let reads = prediction.disk.reads;
    let backlog = prediction.pace.as_ref().and_then(|pace| pace.backlog).zip(outlook.standby.iops);
    let outcome = match (outlook.with_prefetch, backlog, prediction.harmful_part) {
        (Finding::Harm(_), Some((behind, iops)), _)
            if behind.on.seconds - behind.off.seconds >= LEAST_DELAY_SECONDS =>
        {
            format!(
                "put this standby at least {} behind, at {} IOPS",
                duration(behind.on.seconds),
                count(iops.into())
            )
        }
        (Finding::Harm(_), _, Some(part)) => {
            format!("make needless disk reads around {}", date_and_time(part.start))
        }
        (Finding::Harm(_), ..) => {
            format!("make {} where {} would do", counted(reads.on, "disk read"), count(reads.off))
        }
        (Finding::NoConcurrency, ..) => return "Prefetch is off, and would make no reads".to_owned(),
        (finding, ..) if finding.verdict() == Verdict::Inconclusive => {
            return "Some WAL was not read, so what prefetch would do is not known".to_owned();
        }
        (_, Some((behind, iops)), _) if behind.off.seconds >= LEAST_DELAY_SECONDS => {
            format!("do no harm, but {} IOPS are too few with it or without", count(iops.into()))
        }
        _ if outlook.rests_on_cache() => "do no harm, as long as the data stays in the page cache".to_owned(),
        (Finding::Helpful, ..) => "do no harm, and would help".to_owned(),
        _ => "do no harm".to_owned(),
    };
    match outlook.off {
        Some(_) => format!("Prefetch is off; if it were on, it would {outcome}"),
        None => format!("Prefetch would {outcome}"),
    }
}

/// `harmful; predicted from 3.1 GiB of WAL, 2026-10-20 04:00:00 to 05:00:00 UTC`
pub fn subtitle(outlook: &Outlook) -> String {
    let (wal, (start, end)) = (outlook.prediction.wal, outlook.range());
    let when = wal.times.map_or(format!("{start} to {end}"), |(first, last)| span_of_time(first, last));
    let gaps = match outlook.gaps.len() {
        0 => String::new(),
        gaps => format!("; {}", counted(gaps as u64, "gap")),
    };
    let unread = if outlook.unread.is_empty() { "" } else { "; some WAL not read" };
    format!(
        "{}; predicted from {} of WAL, {when}{gaps}{unread}",
        outlook.finding().verdict().word(),
        bytes(wal.bytes as f64)
    )
}

/// For several clusters, of which `failed` more could not be assessed.
pub fn headline_of_all(verdicts: &[Verdict], failed: usize) -> String {
    let with = |verdict| verdicts.iter().filter(|it| **it == verdict).count();
    let all = counted(verdicts.len() as u64, "cluster");
    match (with(Verdict::Harmful), with(Verdict::Inconclusive) + failed) {
        (0, 0) => format!("Prefetch would harm none of the {all}"),
        (0, open) => format!("Prefetch would harm no cluster that could be judged, but {open} could not"),
        (harmed, _) => format!("Prefetch would harm {harmed} of {all}"),
    }
}
