//! Follows which evidence a trace lacks, and says so in the log without flooding it.

use std::time::{Duration, Instant};

use evidence::Evidence;

/// What a live trace can lack, with the words of the JSON.
pub(super) const EVIDENCE: [(Evidence, &str); 9] = [
    (Evidence::Wal, "wal"),
    (Evidence::Descriptors, "descriptors"),
    (Evidence::DiskReads, "disk_reads"),
    (Evidence::Device, "device"),
    (Evidence::Settings, "settings"),
    (Evidence::WaitEvents, "wait_events"),
    (Evidence::Cpu, "cpu"),
    (Evidence::ReplayPosition, "replay_position"),
    (Evidence::Names, "names"),
];

/// Evidence that comes and goes gets one warning in this long.
pub(super) const QUIET_FOR: Duration = Duration::from_mins(1);

/// Whether each of [`EVIDENCE`] is lacking.
pub(super) type Lacking = [bool; EVIDENCE.len()];

#[derive(Default)]
pub(super) struct Lacks([Lack; EVIDENCE.len()]);

#[derive(Default)]
struct Lack {
    reason: Option<String>,
    /// The reason that the log last gave, unless it has since said that the evidence is back.
    told: Option<String>,
    warned_at: Option<Instant>,
}

impl Lacks {
    pub(super) fn set(&mut self, evidence: Evidence, reason: Option<&str>) {
        if let Some(index) = EVIDENCE.iter().position(|(known, _)| *known == evidence) {
            self.0[index].reason = reason.map(str::to_owned);
        }
    }

    /// While prefetch is off no WAL is read, so none is lacking.
    pub(super) fn lacking(&self, prefetches: bool) -> Lacking {
        std::array::from_fn(|index| {
            self.0[index].reason.is_some() && (prefetches || EVIDENCE[index].0 != Evidence::Wal)
        })
    }

    /// The lines that bring the log up to date.
    pub(super) fn news(&mut self, label: &str, now: Instant) -> Vec<String> {
        let mut lines = Vec::new();
        for (lack, (evidence, word)) in self.0.iter_mut().zip(EVIDENCE) {
            let line = match &lack.reason {
                reason if *reason == lack.told => continue,
                Some(_) if lack.warned_at.is_some_and(|at| now - at < QUIET_FOR) => continue,
                Some(reason) => {
                    lack.warned_at = Some(now);
                    // The figures hold without names.
                    let level = if evidence == Evidence::Names { "" } else { "warning: " };
                    format!("{level}{label}: the trace lacks {word}: {reason}")
                }
                None => format!("{label}: the trace has {word} again"),
            };
            lack.told.clone_from(&lack.reason);
            lines.push(line);
        }
        lines
    }
}
