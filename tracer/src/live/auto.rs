//! Decides when `--probes auto` has the probes on: while the analysis needs them, in short windows, and for a trial at
//! a first sign of trouble. Windows and trials together take under 5% of the time.

use evidence::SECOND;

use crate::server::Ease;

const WINDOW: u64 = SECOND / 5;
/// Windows begin at multiples of this, so all servers on a host share them. It is out of step with jobs that run
/// every so many seconds, and within the time that a running verdict looks back.
const PERIOD: u64 = 7_130_000_000;
/// A trial lasts until the analysis can tell whether it needs the probes.
const TRIAL: u64 = 3 * SECOND / 4;
/// One trial is earned in this time, and two can be saved up.
const TRIAL_EVERY: u64 = 50 * SECOND;
/// A server that has just died may die again, with an error.
const AFTER_DEATH: u64 = 30 * SECOND;
/// WAL that waits for this long is a backlog, and no burst of work.
const STRAIN: u64 = 2 * SECOND / 5;
/// Disk reads are a burst once they are this many bytes ahead of twice their usual flow, and of as many a second.
const READ_BYTES: f64 = (1 << 20) as f64;
/// The usual flow is the mean of about this long.
const USUAL: u64 = 30 * SECOND;

/// Whether the probes are wanted. Times are those of the probes' clock.
#[derive(Default)]
pub(super) struct AutoProbes {
    is_needed: bool,
    /// The end of the last trial.
    until: u64,
    /// When all trials so far will have been earned.
    earned: u64,
    /// Since when the server has not been calm, and whether that has had its trial.
    strain: Option<(u64, bool)>,
    reads: Option<Reads>,
}

#[derive(Clone, Copy, Default)]
struct Reads {
    first: u64,
    at: u64,
    bytes: u64,
    usual_per_second: f64,
    /// How far they are ahead of a flow that is no burst.
    excess: f64,
}

impl AutoProbes {
    pub(super) fn are_on(&self, now: u64) -> bool {
        self.is_alert(now) || now % PERIOD < WINDOW
    }

    /// Whether they are on for more than a window.
    pub(super) fn is_alert(&self, now: u64) -> bool {
        self.is_needed || now < self.until
    }

    /// The time after which [`Self::are_on`] may change by itself.
    pub(super) fn steady_for(&self, now: u64) -> u64 {
        let window = WINDOW.checked_sub(now % PERIOD + 1).map_or(PERIOD - now % PERIOD, |left| left + 1);
        if now < self.until { window.min(self.until - now) } else { window }
    }

    /// A trace begins with a trial if the server is not calm, and else with a window.
    pub(super) fn begin(&mut self, now: u64, is_calm: bool, has_died: bool) {
        self.until = now
            + if has_died {
                AFTER_DEATH
            } else if is_calm {
                WINDOW
            } else {
                TRIAL
            };
    }

    fn try_out(&mut self, now: u64) {
        if !self.is_alert(now) && self.earned <= now + TRIAL_EVERY {
            (self.until, self.earned) = (now + TRIAL, self.earned.max(now) + TRIAL_EVERY);
        }
    }

    /// A trial that ends in a need was free. Another bridges a gap in that need.
    pub(super) fn need(&mut self, now: u64, is_needed: bool) {
        match (std::mem::replace(&mut self.is_needed, is_needed), is_needed) {
            (false, true) if now < self.until + SECOND => {
                self.earned = self.earned.saturating_sub(TRIAL_EVERY);
            }
            (true, false) => {
                self.until = self.until.max(now);
                self.try_out(now);
            }
            _ => {}
        }
    }

    pub(super) fn sampled(&mut self, now: u64, ease: Ease) {
        self.strain = (ease != Ease::Calm).then(|| self.strain.unwrap_or((now, false)));
        if let Some((since, was_tried @ false)) = &mut self.strain
            && (ease == Ease::CutOff || now.saturating_sub(*since) >= STRAIN)
        {
            *was_tried = true;
            self.try_out(now);
        }
    }

    /// The startup process has read so many bytes from disk since it began.
    pub(super) fn counted(&mut self, now: u64, bytes: u64) {
        let reads = self.reads.get_or_insert(Reads { first: now, at: now, bytes, ..Reads::default() });
        let (nanos, more) = (now.saturating_sub(reads.at), bytes.saturating_sub(reads.bytes) as f64);
        let (flow, seconds) = (
            nanos as f64 / SECOND as f64,
            now.saturating_sub(reads.first).clamp(nanos.max(1), USUAL.max(nanos)) as f64 / SECOND as f64,
        );
        let excess = (reads.excess + more - flow * (READ_BYTES + 2.0 * reads.usual_per_second)).max(0.0);
        reads.usual_per_second += (more - flow * reads.usual_per_second) / seconds;
        (reads.at, reads.bytes, reads.excess) = (now, bytes, excess.min(READ_BYTES));
        if excess > READ_BYTES {
            self.try_out(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TICK: u64 = SECOND / 20;

    /// At each tick: whether the probes are on, and whether that is for more than a window.
    fn run(ticks: impl IntoIterator<Item = (Ease, u64, bool)>) -> Vec<(bool, bool)> {
        let (mut auto, mut read) = (AutoProbes::default(), 0);
        let tick = |(now, (ease, bytes, is_needed))| {
            read += bytes;
            auto.counted(now, read);
            auto.sampled(now, ease);
            auto.need(now, is_needed);
            (auto.are_on(now), auto.is_alert(now))
        };
        (0..).step_by(TICK as usize).zip(ticks).map(tick).collect()
    }

    fn share(ticks: &[(bool, bool)]) -> f64 {
        ticks.iter().filter(|it| it.0).count() as f64 / ticks.len() as f64
    }

    #[test]
    fn steady_reads_and_a_lasting_backlog_get_only_windows() {
        for tick in [
            (Ease::Calm, 0, false),
            (Ease::Calm, 150 << 10, false),
            (Ease::Calm, 9 << 20, false),
            (Ease::Strained, 0, false),
        ] {
            let share = share(&run(vec![tick; 12_000]));
            assert!((0.025..0.031).contains(&share), "{share}");
        }
    }

    #[test]
    fn a_burst_over_the_usual_reads_is_seen_at_once_and_for_as_long_as_it_is_needed() {
        let (usual, burst, need) =
            ((Ease::Calm, 150 << 10, false), (Ease::Calm, 4 << 20, false), (Ease::Strained, 0, true));
        // The need has gaps.
        let incident = [vec![need; 20], vec![usual; 10]].concat().repeat(50);
        let ticks = run([vec![usual; 2000], vec![burst; 10], incident, vec![usual; 100]].concat());
        assert!(!ticks[1999].1 && ticks[2000..3510].iter().all(|it| it.0) && !ticks[3530].1);
    }

    proptest! {
        #![proptest_config(xtask::seeded(32))]

        #[test]
        fn without_a_need_they_are_on_for_under_5_percent(period in 1..2000usize, burst in 1..40usize, kind in 0..3usize) {
            let trouble = [(Ease::CutOff, 0, false), (Ease::Strained, 0, false), (Ease::Calm, 8 << 20, false)][kind];
            let ticks = [vec![trouble; burst], vec![(Ease::Calm, 0, false); period]].concat();
            prop_assert!(share(&run(ticks.into_iter().cycle().take(12_000))) < 0.05);
        }

        #[test]
        fn they_do_not_change_sooner_than_is_said(now in 0..100 * SECOND, part in 0.0..1.0) {
            let mut auto = AutoProbes::default();
            auto.begin(now / 2, false, true);
            prop_assert_eq!(auto.are_on(now), auto.are_on(now + (part * auto.steady_for(now) as f64) as u64));
        }
    }
}
