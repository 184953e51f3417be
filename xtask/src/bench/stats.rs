//! Runs measurements in interleaved rounds, and sums them up as medians with quartiles.

use anyhow::Result;

/// The median of some runs, and the quartiles around it. All are NaN if there was no run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
    /// Between these lies the true median, with 95% confidence. Fewer than six runs give none.
    pub bounds: Option<(f64, f64)>,
}

impl Spread {
    pub(super) fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let rank = share * values.len().saturating_sub(1) as f64;
            let at = |rank: f64| values.get(rank as usize).copied().unwrap_or(f64::NAN);
            at(rank.floor()) + rank.fract() * (at(rank.ceil()) - at(rank.floor()))
        };
        // Each run falls below the true median as a tossed coin does.
        let count = values.len() as f64;
        let outside = (((count + 1.0 - 1.96 * count.sqrt()) / 2.0) as usize).checked_sub(1);
        let bounds = outside.map(|outside| (values[outside], values[values.len() - 1 - outside]));
        Self { low: quantile(0.25), median: quantile(0.5), high: quantile(0.75), bounds }
    }

    /// Of each run over the base run of its own round, which cancels what drifts between rounds.
    pub(super) fn of_ratios<T>(runs: &[T], base: &[T], figure: impl Fn(&T) -> f64) -> Self {
        Self::of(runs.iter().zip(base).map(|(run, base)| figure(run) / figure(base)))
    }

    pub(super) fn show_bounds(self, unit: Unit) -> String {
        self.bounds.map_or("too few runs".into(), |(low, high)| {
            format!("{} to {}", unit.number(low), unit.show(high))
        })
    }

    pub(super) fn show(self, unit: Unit) -> String {
        if self.low == self.high {
            return unit.show(self.median);
        }
        format!("{} ({} to {})", unit.show(self.median), unit.number(self.low), unit.number(self.high))
    }
}

/// How a figure is printed. Figures themselves are in seconds, bytes or shares of 1.
#[derive(Clone, Copy, Debug)]
pub(super) enum Unit {
    Ratio,
    Percent,
    Seconds,
    Milliseconds,
    Nanoseconds,
    Mebibytes,
    Bytes,
    Count,
}

impl Unit {
    pub(super) fn show(self, value: f64) -> String {
        let suffix = match self {
            Self::Ratio | Self::Count => "",
            Self::Percent => "%",
            Self::Seconds => " s",
            Self::Milliseconds => " ms",
            Self::Nanoseconds => " ns",
            Self::Mebibytes => " MiB",
            Self::Bytes => " bytes",
        };
        self.number(value) + suffix
    }

    /// Without the zeros that claim a precision, for a figure that was chosen and not measured.
    pub(super) fn show_round(self, value: f64) -> String {
        let number = self.number(value);
        let short =
            if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { &number };
        self.show(value).replace(&number, short)
    }

    fn number(self, value: f64) -> String {
        match self {
            Self::Ratio => format!("{value:.3}"),
            Self::Percent => format!("{:.2}", value * 100.0),
            Self::Seconds => format!("{value:.2}"),
            Self::Milliseconds => format!("{:.0}", value * 1e3),
            Self::Nanoseconds => format!("{:.0}", value * 1e9),
            Self::Mebibytes => format!("{:.1}", value / f64::from(1 << 20)),
            Self::Bytes => format!("{value:.1}"),
            Self::Count => grouped(value.round() as u64),
        }
    }
}

fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Measures each case once a round, and begins each round with the next case. Returns each case's runs.
pub(super) fn interleave<C: Copy, T>(
    rounds: u32,
    cases: &[C],
    mut measure: impl FnMut(C) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut runs: Vec<Vec<T>> = cases.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds as usize {
        for index in (0..cases.len()).map(|place| (round + place) % cases.len()) {
            runs[index].push(measure(cases[index])?);
        }
    }
    Ok(runs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_lie_between_the_runs() {
        assert_eq!(
            Spread::of([4.0, 1.0, 3.0, 2.0]),
            Spread { low: 1.75, median: 2.5, high: 3.25, bounds: None }
        );
        assert_eq!(
            Spread::of([5.0, 900.0, 1.0, 3.0, 2.0]),
            Spread { low: 2.0, median: 3.0, high: 5.0, bounds: None }
        );
        assert_eq!(Spread::of([7.0]), Spread { low: 7.0, median: 7.0, high: 7.0, bounds: None });
        assert!(Spread::of([]).median.is_nan());
    }

    #[test]
    fn the_medians_bounds_are_those_of_the_sign_test() {
        let bounds = |runs: u32| Spread::of((1..=runs).map(f64::from)).bounds;
        assert_eq!(
            [5, 6, 10, 100].map(bounds),
            [None, Some((1.0, 6.0)), Some((2.0, 9.0)), Some((40.0, 61.0))]
        );
    }

    #[test]
    fn ratios_cancel_the_drift_between_rounds() {
        let ratios = Spread::of_ratios(&[2.0, 200.0, 20.0], &[1.0, 100.0, 10.0], |&run| run);
        assert_eq!(ratios, Spread { low: 2.0, median: 2.0, high: 2.0, bounds: None });
    }

    #[test]
    fn each_round_begins_with_the_next_case() {
        let mut order = String::new();
        let runs = interleave(3, &['a', 'b', 'c'], |case| {
            order.push(case);
            Ok(order.len())
        });
        assert_eq!(order, "abcbcacab");
        assert_eq!(runs.unwrap(), [[1, 6, 8], [2, 4, 9], [3, 5, 7]]);
    }

    #[test]
    fn figures_are_printed_in_their_units() {
        assert_eq!(Spread::of([0.1, 0.2, 0.3]).show(Unit::Milliseconds), "200 ms (150 to 250)");
        assert_eq!(Unit::Count.show(5_000_042.0), "5,000,042");
        assert_eq!(Unit::Percent.show_round(0.1), "10%");
        assert_eq!(Unit::Percent.show_round(0.005), "0.5%");
        assert_eq!(Unit::Milliseconds.show_round(0.3), "300 ms");
    }
}
