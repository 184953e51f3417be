//! Says what is known of prefetch for the time without probes, and that it is a prediction.

use evidence::Source;
use evidence::units::{bytes, count, counted, duration, percent};

use crate::findings::{Figures, Finding, Findings, Prediction, Summary, Verdict};

/// Follows a claim about prefetch.
pub const BY_PREDICTION: &str = ", by prediction";

/// Whether the verdict comes from the model.
pub fn is_predicted(figures: &Figures) -> bool {
    figures.prediction.is_some() && !matches!(figures.verdict, Verdict::Off | Verdict::Inconclusive)
}

/// The verdict's word, and whether it is a prediction or an estimate.
pub fn verdict(figures: &Figures) -> String {
    let is_estimate = figures.probes.is_some_and(|it| it.estimated)
        && !matches!(figures.verdict, Verdict::Off | Verdict::Inconclusive);
    let basis = if is_predicted(figures) {
        " by prediction"
    } else if is_estimate {
        " by estimate"
    } else {
        ""
    };
    format!("{}{basis}", figures.verdict.word())
}

/// Why calls and disk reads were not counted throughout, if they were not.
pub fn lack(summary: &Summary) -> Option<String> {
    let probes = summary.figures.probes.filter(|it| it.seconds_off > 0.0)?;
    Some(match summary.source {
        Source::Sampling if probes.seconds == 0.0 => {
            "With --probes never, no call, job or message of the server is seen, and replay's time is sampled.".to_owned()
        }
        _ if probes.seconds == 0.0 => "The probes were off throughout, so no call was counted.".to_owned(),
        _ => format!(
            "The probes were on for {} of {} ({}). Calls, disk reads and jobs are of that time only{}.",
            duration(probes.seconds),
            duration(probes.seconds + probes.seconds_off),
            percent(probes.share),
            if probes.estimated { ", so the verdict and their shares are estimates" } else { "" }
        ),
    })
}

/// What a verdict rests on, if that is the model.
pub fn reasons(findings: &Findings) -> Option<Vec<String>> {
    let it = findings.grounds.prediction?;
    let counted_bytes = findings.summary.figures.disk.unprobed_bytes.is_some();
    let basis = format!(
        "This is a prediction, from the {} of WAL that replay applied{}.",
        bytes(it.wal_bytes as f64),
        if counted_bytes { " and the bytes that it read from disk" } else { "" }
    );
    let reads = counted(it.disk_reads, "disk read");
    let reason = match findings.finding {
        Finding::Harm(harm) => {
            let wasted =
                format!("at least {} were for blocks that replay never read", count(it.wasted_reads));
            let converted = format!("readahead would have saved at least {}", count(it.converted_reads));
            let parts = [harm.waste.then_some(wasted), harm.conversion.then_some(converted)];
            format!("Of about {reads}, {}.", Vec::from_iter(parts.into_iter().flatten()).join(", and "))
        }
        Finding::Helpful | Finding::Neutral | Finding::AtLimit => {
            format!("Of about {reads}, prefetch made at most {} in vain.", count(it.needless_reads_at_most))
        }
        Finding::Idle => "That WAL gives prefetch nothing to fetch.".to_owned(),
        Finding::Unpredictable => {
            format!("It does not decide: {}. Trace with the probes to be sure.", doubt(&it, findings))
        }
        _ => return None,
    };
    Some(vec![basis, reason])
}

fn doubt(it: &Prediction, findings: &Findings) -> String {
    match () {
        () if findings.summary.replayed_bytes.is_none() => {
            "how far replay has come could not be read".to_owned()
        }
        () if it.gap_bytes > 0 => format!("{} more could not be read", bytes(it.gap_bytes as f64)),
        () => format!(
            "up to {} and {} may have been in vain, and what those cost cannot be seen",
            counted(it.redundant_fadvise, "call"),
            counted(it.needless_reads_at_most, "disk read")
        ),
    }
}
