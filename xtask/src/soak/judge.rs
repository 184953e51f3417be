//! Judges the readings of a soak.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{KEEP_BYTES, ROUND};

const LONGEST_ATTACH: Duration = Duration::from_secs(2);
/// Where trouble keeps coming back, the probes stay on through about a quarter of an hour of calm.
const LONGEST_LINGER: Duration = Duration::from_mins(17);

/// The state of `watch` at the end of a round.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub is_troubled: bool,
    /// For any standby, by the metrics.
    pub is_probed: bool,
    pub links: u64,
    pub resident_kib: u64,
    pub descriptors: u64,
    pub threads: u64,
    /// The most during the round.
    pub folder_bytes: u64,
}

impl Reading {
    /// Whether the calm has taken the probes off.
    pub(super) fn is_resting(&self) -> bool {
        !self.is_troubled && !self.is_probed
    }
}

/// Prints each finding. `attaches` has the time that `watch` took to follow each restart.
pub(super) fn judge(readings: &[Reading], attaches: &[Duration], minutes: u64) -> Result<()> {
    let mut failed = false;
    let mut check = |good: bool, finding: String| {
        println!("{} {finding}", if good { "ok    " } else { "FAILED" });
        failed |= !good;
    };

    // On a busy machine more counts as trouble, and the probes stay on for longer. So no more is asked of a long run.
    let (wanted, rests) = ((minutes / 3).clamp(1, 3), readings.iter().filter(|it| it.is_resting()).count());
    check(rests as u64 >= wanted, format!("probes: went on and off {rests} times (at least {wanted})"));
    let lingers = readings.split(|it| it.is_troubled || !it.is_probed).map(|calm| ROUND * calm.len() as u32);
    let longest = lingers.max().unwrap_or_default();
    check(longest <= LONGEST_LINGER, format!("probes: stayed on for at most {longest:.0?} of calm"));

    let (probed, unprobed): (Vec<Reading>, Vec<Reading>) = readings.iter().partition(|it| it.is_probed);
    let most_links = |part: &[Reading]| part.iter().map(|it| it.links).max().unwrap_or(0);
    let (first, on, off) =
        (probed.first().map_or(0, |it| it.links), most_links(&probed), most_links(&unprobed));
    check(
        first > 0 && on == first && off == 0,
        format!("BPF links: {first} at first, at most {on} with the probes on, and {off} with them off"),
    );

    // Like is compared with like: of the readings with probes, the last quarter with the second. The first is for
    // warming up.
    let quarter = probed.len() / 4;
    ensure!(quarter > 0, "too few readings had the probes on: give the run more --minutes");
    let mut flat = |what: &str, of: fn(&Reading) -> u64, slack: u64| {
        let median = |part: &[Reading]| {
            let mut values = Vec::from_iter(part.iter().map(of));
            *values.select_nth_unstable(part.len() / 2).1
        };
        let (early, late) =
            (median(&probed[quarter..2 * quarter]), median(&probed[probed.len() - quarter..]));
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

    /// A letter a round: troubled, calm with the probes on, or resting.
    fn passes(rounds: &str, change: impl Fn(u64, &mut Reading)) -> bool {
        let reading = |(round, letter)| {
            let (is_troubled, is_probed) = (letter == 't', letter != 'r');
            let mut reading =
                Reading { is_troubled, is_probed, links: 4 * u64::from(is_probed), ..Reading::default() };
            change(round, &mut reading);
            reading
        };
        judge(&Vec::from_iter((0..).zip(rounds.chars()).map(reading)), &[], 10).is_ok()
    }

    const SOUND: &str = "ttccrttccccrttccccccccrttcccc";

    #[test]
    fn the_probes_must_go_off_again_and_again() {
        assert!(passes(SOUND, |_, _| ()));
        assert!(!passes("ttccrttcccccccccccccccccccccc", |_, _| ()));
        assert!(!passes(&(SOUND.to_owned() + &"c".repeat(70)), |_, _| ()));
    }

    #[test]
    fn nothing_may_be_left_behind() {
        assert!(!passes(SOUND, |_, it| it.links = 4));
        assert!(!passes(SOUND, |round, it| it.links *= 1 + round / 20));
        assert!(!passes(SOUND, |round, it| it.descriptors = round));
    }
}
