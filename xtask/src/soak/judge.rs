//! Judges the readings of a soak.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::KEEP_BYTES;

const LONGEST_ATTACH: Duration = Duration::from_secs(2);
/// One for each program.
const MOST_LINKS: u64 = 5;

/// The state of `watch` at the end of a round.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub is_troubled: bool,
    /// Of the round, for the standby that never restarts.
    pub probed_share: f64,
    pub links: u64,
    pub resident_kib: u64,
    pub descriptors: u64,
    pub threads: u64,
    /// The most during the round.
    pub folder_bytes: u64,
}

/// Prints each finding. `attaches` has the time that `watch` took to follow each restart.
pub(super) fn judge(readings: &[Reading], attaches: &[Duration]) -> Result<()> {
    let mut failed = false;
    let mut check = |good: bool, finding: String| {
        println!("{} {finding}", if good { "ok    " } else { "FAILED" });
        failed |= !good;
    };

    let calm = Vec::from_iter(readings.iter().filter(|it| !it.is_troubled).copied());
    let share = calm.iter().map(|it| it.probed_share).sum::<f64>() / calm.len() as f64;
    check(share > 0.0 && share <= 0.1, format!("probes: on for {:.1}% of the calm", 100.0 * share));
    let links = readings.iter().map(|it| it.links).max().unwrap_or(0);
    check(links <= MOST_LINKS, format!("BPF links: at most {links}"));

    // Like is compared with like: of the calm readings, the last quarter with the second. The first is for warming up.
    let quarter = calm.len() / 4;
    ensure!(quarter > 0, "there were too few readings: give the run more --minutes");
    let mut flat = |what: &str, of: fn(&Reading) -> u64, slack: u64| {
        let median = |part: &[Reading]| {
            let mut values = Vec::from_iter(part.iter().map(of));
            *values.select_nth_unstable(part.len() / 2).1
        };
        let (early, late) = (median(&calm[quarter..2 * quarter]), median(&calm[calm.len() - quarter..]));
        check(late <= early + slack, format!("{what}: {early}, then {late} (may rise by {slack})"));
    };
    flat("RSS in KiB", |reading| reading.resident_kib, 4096);
    // A login or a WAL segment may be open at the moment of a reading.
    flat("descriptors", |reading| reading.descriptors, 3);
    flat("threads", |reading| reading.threads, 2);
    let fullest = readings.iter().map(|reading| reading.folder_bytes).max().unwrap_or(0);
    check(fullest <= KEEP_BYTES, format!("folder: at most {fullest} of {KEEP_BYTES} bytes"));
    let slowest = attaches.iter().max().copied().unwrap_or_default();
    check(slowest <= LONGEST_ATTACH, format!("{} restarts: attached within {slowest:.2?}", attaches.len()));
    ensure!(!failed, "watch did not stay within its bounds");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(change: impl Fn(u64, &mut Reading)) -> bool {
        let reading = |round| {
            let mut reading =
                Reading { is_troubled: round % 4 < 2, probed_share: 0.03, ..Reading::default() };
            change(round, &mut reading);
            reading
        };
        judge(&Vec::from_iter((0..32).map(reading)), &[]).is_ok()
    }

    #[test]
    fn the_probes_must_rest_and_nothing_may_be_left_behind() {
        assert!(passes(|_, _| ()));
        assert!(!passes(|_, it| it.probed_share = 0.5));
        assert!(!passes(|round, it| it.links = round));
        assert!(!passes(|round, it| it.descriptors = round));
    }
}
