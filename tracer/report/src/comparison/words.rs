//! Says how two traces compare, and why the comparison may mislead.

use evidence::Evidence;
use evidence::units::{amount, counted, duration, percent};
use judge::explain::Lack;
use judge::likeness::Unlike;

use crate::{PerGib, Report, Sides};

/// Two runs of the same thing differ by as much as this.
const NOISE: f64 = 1.2;
/// A damaged recording may have many holes.
const LISTED_FAULTS: usize = 3;

/// Whether two figures differ by more than chance.
pub(crate) fn differ([before, after]: [f64; 2]) -> bool {
    before.max(after) > NOISE * before.min(after)
}

pub(crate) fn headline(sides: &Sides<PerGib>, alike: Option<bool>) -> String {
    let part = |name: &str, of: fn(&PerGib) -> Option<f64>, show: fn(f64) -> String| {
        let [before, after] = sides.map(of);
        let (before, after) = before.zip(after)?;
        Some(match differ([before, after]) {
            false => format!("{name} stayed near {}", show(after)),
            true if after < before => format!("{name} fell from {} to {}", show(before), show(after)),
            true => format!("{name} rose from {} to {}", show(before), show(after)),
        })
    };
    let first =
        part("disk reads", |it| it.disk_reads, amount).or(part("prefetch calls", |it| it.fadvise, amount));
    let parts =
        Vec::from_iter(first.into_iter().chain(part("replay's time", |it| it.busy_seconds, duration)));
    match (parts.is_empty(), alike) {
        (true, _) => "Nothing to compare: a trace shows no WAL replayed".to_owned(),
        (_, Some(false)) => {
            format!("The workloads are not alike. For each GiB of WAL, {}", parts.join(", and "))
        }
        _ => format!("For each GiB of WAL, {}", parts.join(", and ")),
    }
}

/// What is wrong with the recording or the log itself.
fn faults(side: &str, report: &Report) -> Vec<String> {
    let mut all = report.missing.iter().filter(|it| it.what == Lack::Evidence(Evidence::Input));
    let mut faults = Vec::from_iter(
        all.by_ref()
            .take(LISTED_FAULTS)
            .map(|it| format!("The trace {side} is incomplete: {}.", it.reason.trim_end_matches('.'))),
    );
    if let more @ 1.. = all.count() as u64 {
        faults.push(format!("The trace {side} has {}, which `report` lists.", counted(more, "more fault")));
    }
    faults
}

pub(crate) fn warnings(reports: &Sides<Report>, signs: &[Unlike]) -> Vec<String> {
    let not_alike = |why: String| format!("The workloads are not alike: {why}.");
    let sides = [("before", &reports.before), ("after", &reports.after)];
    let mut warnings = Vec::from_iter(sides.iter().flat_map(|(side, report)| faults(side, report)));
    warnings.extend(signs.iter().map(|sign| match *sign {
        Unlike::Unknown => {
            "Whether the workloads are alike is not known: a trace has no transactions from the WAL.".into()
        }
        Unlike::TooLittle => "A trace replayed too little WAL to compare. Trace for longer.".into(),
        Unlike::Kinds(share) => {
            not_alike(format!("they have {} of their kinds of job in common", percent(share)))
        }
        Unlike::Relations(share) => {
            not_alike(format!("{} of their WAL is for the same relations", percent(share)))
        }
        Unlike::Density => {
            not_alike("a GiB of one changes far more blocks, as when it has fewer full-page images".into())
        }
        Unlike::Transactions => not_alike("a GiB of one has far more transactions".into()),
    }));
    for (side, report) in sides {
        if !report.phases.is_empty() {
            warnings.push(format!(
                "Prefetch's settings changed during the trace {side}. Its figures mix them, and the last are shown."
            ));
        }
        if let Some(lack) = judge::explain::unprobed::lack(report) {
            warnings.push(format!("The trace {side} was not probed throughout. {lack}"));
        }
        if let lost @ 1.. = report.figures.lost_events {
            warnings.push(format!(
                "The trace {side} lost {}, so its counts are too low.",
                counted(lost, "event")
            ));
        }
        let queued = report.devices.iter().filter_map(|it| it.queued_seconds).fold(0.0, f64::max);
        if queued >= 1.0 {
            warnings.push(format!(
                "The trace {side} ended with about {} of reads still queued, which its time leaves out.",
                duration(queued)
            ));
        }
    }
    warnings
}
