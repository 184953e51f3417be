//! Holds each figure against what it must reach and what it aims at, and prints Markdown tables.

use super::stats::{Spread, Unit};

/// A goal in words, and whether it was met. `None` if what it is held against was not measured.
pub(super) struct Goal {
    words: String,
    met: Option<bool>,
    /// Whether other runs could well come out the other way.
    close: bool,
}

impl Goal {
    pub(super) fn new(words: impl Into<String>, met: impl Into<Option<bool>>) -> Self {
        Self { words: words.into(), met: met.into(), close: false }
    }

    pub(super) fn at_most(limit: f64, unit: Unit, value: f64) -> Self {
        Self::new(unit.show_round(limit), value <= limit)
    }

    pub(super) fn median_at_most(limit: f64, unit: Unit, runs: Spread) -> Self {
        let close = runs.bounds.is_some_and(|(low, high)| low <= limit && limit < high);
        Self { close, ..Self::at_most(limit, unit, runs.median) }
    }

    pub(super) fn at_least(limit: f64, unit: Unit, value: f64) -> Self {
        Self::new(unit.show_round(limit), value >= limit)
    }

    fn show(&self) -> String {
        let outcome = self.met.map_or("not measured", |met| if met { "met" } else { "**missed**" });
        format!("{}: {outcome}{}", self.words, if self.close { ", within the noise" } else { "" })
    }
}

/// The rows of the closing table.
#[derive(Default)]
pub(super) struct Goals(Vec<Vec<String>>);

impl Goals {
    pub(super) fn add(&mut self, figure: &str, measured: String, must: &[Goal], aim: &[Goal]) {
        let cell = |goals: &[Goal]| goals.iter().map(Goal::show).collect::<Vec<_>>().join("; ");
        self.0.push(vec![figure.to_owned(), measured, cell(must), cell(aim)]);
    }

    /// Adds a figure whose median must be at most the first limit, and aims at the second.
    pub(super) fn add_cost(&mut self, figure: &str, runs: Spread, unit: Unit, limits: [f64; 2]) {
        let [must, aim] = limits.map(|limit| Goal::median_at_most(limit, unit, runs));
        self.add(figure, runs.show(unit), &[must], &[aim]);
    }

    pub(super) fn print(&self) {
        if !self.0.is_empty() {
            print_table("Goals", &["Figure", "Measured", "Must reach", "Aim"], &self.0);
        }
    }
}

pub(super) fn print_table(title: &str, columns: &[&str], rows: &[Vec<String>]) {
    println!("### {title}\n\n{}", table(columns, rows));
}

fn table(columns: &[&str], rows: &[Vec<String>]) -> String {
    let line = |cells: &Vec<String>| {
        let cells: Vec<String> = cells.iter().map(|cell| cell.replace('|', r"\|")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let body: String = rows.iter().map(line).collect();
    format!("| {} |\n|{}\n{body}", columns.join(" | "), "---|".repeat(columns.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outcome_that_noise_could_turn_says_so() {
        let show =
            |limit| Goal::median_at_most(limit, Unit::Count, Spread::of((1..=10).map(f64::from))).show();
        let expected =
            ["1: **missed**", "5: **missed**, within the noise", "6: met, within the noise", "9: met"];
        assert_eq!([1.0, 5.0, 6.0, 9.0].map(show), expected);
    }

    #[test]
    fn a_row_says_which_goals_were_met() {
        let mut goals = Goals::default();
        goals.add_cost("a|b", Spread::of([0.03]), Unit::Percent, [0.05, 0.01]);
        let nothing = Goal::at_least(1000.0, Unit::Count, f64::NAN);
        goals.add("c", "none".into(), &[nothing], &[Goal::new("ahead", None)]);
        assert_eq!(
            table(&["1", "2", "3", "4"], &goals.0),
            "| 1 | 2 | 3 | 4 |\n|---|---|---|---|\n\
             | a\\|b | 3.00% | 5%: met | 1%: **missed** |\n\
             | c | none | 1,000: **missed** | ahead: not measured |\n"
        );
    }
}
