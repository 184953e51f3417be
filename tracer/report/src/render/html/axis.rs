//! Places times and amounts on a chart, and chooses round values to label.

use evidence::units::count;
use evidence::{Clock, SECOND, Time};
use jiff::Timestamp;

const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
const MOST_TICKS: u64 = 8;

#[derive(Clone, Copy)]
pub(super) struct TimeAxis {
    pub from: Time,
    pub to: Time,
    /// With [`Clock::None`], times are numbers of calls.
    pub clock: Clock,
    /// Where the trace began.
    pub origin: Time,
}

impl TimeAxis {
    pub(super) fn length(&self) -> u64 {
        self.to.since(self.from).max(1)
    }

    /// How far along `at` is, from 0 to 1.
    pub(super) fn place(&self, at: Time) -> f64 {
        (at.since(self.from) as f64 / self.length() as f64).min(1.0)
    }

    /// The places of round times, and their labels.
    pub(super) fn ticks(&self) -> Vec<(f64, String)> {
        let step = self.step();
        let zero = if self.clock == Clock::Relative { self.origin.0.min(self.from.0) } else { 0 };
        let rounds = (self.from.0 - zero).div_ceil(step)..=self.to.0.saturating_sub(zero) / step;
        rounds.map(|round| (self.place(Time(zero + round * step)), self.label(round * step, step))).collect()
    }

    fn step(&self) -> u64 {
        let decimal =
            |unit: u64, powers| (0..powers).flat_map(move |it| [1, 2, 5].map(|by| by * unit * 10u64.pow(it)));
        let sixtieths =
            [SECOND, MINUTE].into_iter().flat_map(|unit| [1, 2, 5, 10, 15, 30].map(|by| by * unit));
        let steps: Vec<u64> = match self.clock {
            Clock::None => decimal(1, 19).collect(),
            _ => decimal(1000, 6)
                .chain(sixtieths)
                .chain([1, 2, 3, 6, 12].map(|by| by * HOUR))
                .chain(decimal(DAY, 5))
                .collect(),
        };
        steps.into_iter().find(|step| self.length() / step < MOST_TICKS).unwrap_or(u64::MAX)
    }

    fn label(&self, nanos: u64, step: u64) -> String {
        let [hours, minutes, seconds] = [nanos / HOUR, nanos / MINUTE % 60, nanos / SECOND % 60];
        let decimals = 9 - step.min(SECOND).ilog10() as usize;
        let fraction = format!(".{:09}", nanos % SECOND);
        let fraction = if decimals > 0 { &fraction[..=decimals] } else { "" };
        let midnight = Timestamp::from_nanosecond(nanos.into()).ok().filter(|_| nanos.is_multiple_of(DAY));
        match (self.clock, midnight) {
            (Clock::None, _) => count(nanos),
            (Clock::Relative, _) if step < MINUTE => format!("+{}{fraction} s", count(nanos / SECOND)),
            (Clock::Relative, _) => format!("+{} min", count(nanos / MINUTE)),
            (Clock::Utc, Some(midnight)) if step >= MINUTE => midnight.strftime("%b %-d").to_string(),
            _ if step >= MINUTE => format!("{:02}:{minutes:02}", hours % 24),
            _ if decimals > 1 => format!(":{seconds:02}{fraction}"),
            _ => format!("{:02}:{minutes:02}:{seconds:02}{fraction}", hours % 24),
        }
    }
}

/// The least value from `highest` up that is round, and whose half is round too.
pub(super) fn round_up(highest: f64) -> f64 {
    let power = 10f64.powf(highest.max(2.0).log10().floor());
    let tops = [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0].map(|by| by * power);
    tops.into_iter().find(|&top| top >= highest.max(2.0)).unwrap_or(highest)
}

/// The same, in KiB, MiB and so on.
pub(super) fn round_up_bytes(highest: f64) -> f64 {
    let unit = 1024f64.powf(highest.max(1024.0).log(1024.0).floor());
    round_up(highest / unit) * unit
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::render::staged::BEGINNING;

    fn labels(clock: Clock, from: Time, length: u64) -> Vec<String> {
        let axis = TimeAxis { from, to: from.plus(length), clock, origin: from };
        axis.ticks().into_iter().map(|(_, label)| label).collect()
    }

    #[test]
    fn labels_suit_the_length_and_the_clock() {
        assert_eq!(labels(Clock::Utc, BEGINNING, SECOND * 3 / 10)[..2], [":24.00", ":24.05"]);
        assert_eq!(labels(Clock::Utc, BEGINNING, 30 * SECOND)[..2], ["04:32:25", "04:32:30"]);
        assert_eq!(labels(Clock::Utc, BEGINNING, DAY)[..4], ["06:00", "12:00", "18:00", "Oct 21"]);
        assert_eq!(labels(Clock::Utc, BEGINNING, 7 * DAY)[..2], ["Oct 21", "Oct 22"]);
        assert_eq!(labels(Clock::Relative, Time(77), 3 * SECOND)[..2], ["+0.0 s", "+0.5 s"]);
        assert_eq!(labels(Clock::None, Time(0), 5000)[..2], ["0", "1,000"]);
    }

    proptest! {
        #![proptest_config(xtask::seeded(512))]

        #[test]
        fn any_span_has_a_few_labels_that_differ(from: u64, length: u64, shift in 0..64, clock in 0..4usize) {
            let clock = [Clock::Utc, Clock::TimeOfDay, Clock::Relative, Clock::None][clock];
            let labels = labels(clock, Time(from), length >> shift);
            prop_assert!(labels.len() as u64 <= MOST_TICKS);
            prop_assert!(length >> shift > DAY || labels.windows(2).all(|pair| pair[0] != pair[1]));
        }
    }
}
