//! Decides when `--probes auto` has the probes on: from the first sign of trouble until a calm spell has passed.

use evidence::SECOND;
use report::Cause;

use crate::server::Ease;

/// WAL that waits for this long is a backlog, and no burst of work.
const STRAIN: u64 = 2 * SECOND / 5;
/// Disk reads are many once they are this many bytes ahead of a steady flow of as many a second.
const READ_BYTES: u64 = 1 << 20;
/// The calm spell has the first of these lengths. It doubles up to the second while trouble keeps coming back,
const CALM: (u64, u64) = (30 * SECOND, 16 * 60 * SECOND);
/// which is within so many times that length.
const SOON: u64 = 4;
/// An archive with nothing new makes `restore_command` fail all day. It is listened to for one spell in this time.
const LISTEN_EVERY: u64 = 3600 * SECOND;

/// Whether the probes are wanted. Times are those of the probes' clock.
#[derive(Default)]
pub(super) struct AutoProbes {
    /// Until when the probes are, or were, wanted.
    until: Option<u64>,
    spell: u64,
    strained_since: Option<u64>,
    /// The last count of bytes read, with its time.
    count: Option<(u64, u64)>,
    /// How far the reads were then ahead of the steady flow.
    excess: u64,
    listened: Option<u64>,
}

impl AutoProbes {
    pub(super) fn are_on(&self, now: u64) -> bool {
        self.until.is_some_and(|until| now < until)
    }

    pub(super) fn trouble(&mut self, now: u64) {
        self.spell = match self.until {
            Some(until) if now < until => self.spell,
            Some(until) if now - until < SOON * self.spell => (2 * self.spell).min(CALM.1),
            _ => CALM.0,
        };
        self.until = Some(now + self.spell);
    }

    pub(super) fn sampled(&mut self, now: u64, ease: Ease) {
        self.strained_since = (ease != Ease::Calm).then(|| self.strained_since.unwrap_or(now));
        if ease == Ease::CutOff
            || self.strained_since.is_some_and(|since| now.saturating_sub(since) >= STRAIN)
        {
            self.trouble(now);
        }
    }

    /// The diagnosis is that the server lags, for a known cause or not. One that is meant to is no trouble.
    pub(super) fn lags(&mut self, now: u64, cause: Cause) {
        match cause {
            Cause::RestoreFailing if self.listened.is_some_and(|then| now - then < LISTEN_EVERY) => {}
            Cause::RestoreFailing => {
                self.listened = Some(now);
                self.trouble(now);
            }
            Cause::ApplyDelay => {}
            _ => self.trouble(now),
        }
    }

    /// The startup process has read so many bytes from disk since it began.
    pub(super) fn counted(&mut self, now: u64, bytes: u64) {
        let Some((then, before)) = self.count.replace((now, bytes)) else { return };
        let flow = now.saturating_sub(then).saturating_mul(READ_BYTES) / SECOND;
        self.excess = self.excess.saturating_add(bytes.saturating_sub(before)).saturating_sub(flow);
        if self.excess > READ_BYTES {
            self.excess = READ_BYTES;
            self.trouble(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TICK: u64 = SECOND / 4;

    /// The moments at which the probes come on and go off, when each tick has this ease and reads these bytes.
    fn changes(ticks: impl IntoIterator<Item = (Ease, u64)>) -> Vec<u64> {
        let (mut auto, mut read, mut changes) = (AutoProbes::default(), 0, Vec::new());
        for (now, (ease, bytes)) in (0..).step_by(TICK as usize).zip(ticks) {
            read += bytes;
            auto.counted(now, read);
            auto.sampled(now, ease);
            changes.extend((auto.are_on(now) == (changes.len() % 2 == 0)).then_some(now));
        }
        changes
    }

    fn calm(seconds: usize) -> Vec<(Ease, u64)> {
        vec![(Ease::Calm, 0); seconds * 4]
    }

    #[test]
    fn bursts_of_work_and_a_trickle_of_reads_leave_them_off() {
        let second = [(Ease::Strained, 0), (Ease::Strained, 900 << 10), (Ease::Calm, 0), (Ease::Calm, 0)];
        assert!(changes(second.repeat(600)).is_empty());
    }

    #[test]
    fn each_kind_of_trouble_turns_them_on_for_one_calm_spell() {
        for trouble in [&[(Ease::CutOff, 0)][..], &[(Ease::Calm, 2 << 20)], &[(Ease::Strained, 0); 3]] {
            let opened = SECOND + TICK * (trouble.len() as u64 - 1);
            assert_eq!(changes([&calm(1), trouble, &calm(100)].concat()), [opened, opened + CALM.0]);
        }
    }

    #[test]
    fn a_long_calm_brings_the_short_spell_back() {
        let trouble = [(Ease::CutOff, 0)];
        let changes = changes([&trouble[..], &calm(40), &trouble, &calm(600), &trouble, &calm(100)].concat());
        let spells = Vec::from_iter(changes.chunks(2).map(|span| (span[1] - span[0]) / SECOND));
        assert_eq!(spells, [30, 60, 30]);
    }

    #[test]
    fn of_the_causes_that_last_all_day_only_trouble_keeps_them_on() {
        let open_seconds = |cause| {
            let mut auto = AutoProbes::default();
            let are_on = |second: &u64| {
                auto.lags(second * SECOND, cause);
                auto.are_on(second * SECOND)
            };
            (0..7200).filter(are_on).count()
        };
        let causes = [Cause::Unknown, Cause::ApplyDelay, Cause::RestoreFailing, Cause::SilentLink];
        assert_eq!(causes.map(open_seconds), [7200, 0, 60, 7200]);
    }

    proptest! {
        #![proptest_config(xtask::seeded(32))]

        #[test]
        fn trouble_at_any_rhythm_turns_them_on_at_most_once_in_two_minutes(period in 1..400usize) {
            let hour = [vec![(Ease::CutOff, 0)], calm(period)].concat().into_iter().cycle().take(3600 * 4);
            prop_assert!((1..=2 * 25).contains(&changes(hour).len()));
        }
    }
}
