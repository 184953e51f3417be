//! How many calls a second the tracer takes without losing one, from a target that does nothing else.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::child::Child;
use super::goals::{Goal, print_table};
use super::stats::{Spread, Unit, interleave};
use super::tool::Tool;
use super::{Bench, say};
use crate::process::build;

const MOCK: &str = "mock-startup";

/// Each step is two calls. A round must make many more than the tracer's buffers hold.
const STEPS_A_UNIT: u64 = 100_000;

const GOAL: f64 = 500_000.0;

/// In calls a second: a little above the goal, which the mock's sleeps would otherwise make it miss.
const PACE: u64 = 520_000;

/// Each is a name, a tool, and whether the target keeps to [`PACE`].
const CASES: [(&str, Tool, bool); 3] = [
    ("untraced, at full speed", Tool::Untraced, false),
    ("fadvise-trace, at full speed", Tool::Tracer, false),
    ("fadvise-trace, paced", Tool::Tracer, true),
];

pub(super) fn build_mock() -> Result<PathBuf> {
    let built = build(&["build", "--release", "--package=xtask", "--bin", MOCK])?;
    Ok(built.into_iter().find(|executable| executable.name == MOCK).context("cargo built no mock")?.path)
}

struct Run {
    calls_a_second: f64,
    lost: u64,
}

pub(super) fn measure(bench: &mut Bench, program: &Path, folder: &Path) -> Result<()> {
    say("Tracing a synthetic target");
    let steps = STEPS_A_UNIT * u64::from(bench.args.scale);
    let mut fast = Mock::start(program, &folder.join("fast"), steps, None)?;
    let mut paced = Mock::start(program, &folder.join("paced"), steps, Some(PACE / 2))?;
    let runs = interleave(bench.args.runs, &CASES, |(_, tool, is_paced)| {
        let mock = if is_paced { &mut paced } else { &mut fast };
        rustix::fs::sync();
        let attached = tool.attach(bench, mock.pid, folder)?;
        let (calls, seconds) = mock.round()?;
        let seen = attached.finish()?.seen;
        // A call that is neither seen nor owned up to is lost too.
        let lost = if tool == Tool::Untraced { 0 } else { seen.lost.max(calls.saturating_sub(seen.calls)) };
        Ok(Run { calls_a_second: calls as f64 / seconds, lost })
    })?;

    let sum_up = |runs: &Vec<Run>| {
        (
            Spread::of(runs.iter().map(|run| run.calls_a_second)),
            runs.iter().map(|run| run.lost).max().unwrap_or(0),
        )
    };
    let results: Vec<(Spread, u64)> = runs.iter().map(sum_up).collect();
    let row = |((name, tool, _), &(rate, lost)): (&(&str, Tool, bool), &(Spread, u64))| {
        let lost = if *tool == Tool::Untraced { String::new() } else { Unit::Count.show(lost as f64) };
        vec![(*name).to_owned(), rate.show(Unit::Count), lost]
    };
    print_table(
        &format!("A synthetic target: {} calls", Unit::Count.show(2.0 * steps as f64)),
        &["Case", "Calls a second", "Lost, worst run"],
        &CASES.iter().zip(&results).map(row).collect::<Vec<_>>(),
    );

    let whole = results[1..].iter().filter(|(_, lost)| *lost == 0).map(|(rate, _)| *rate);
    let best = whole.max_by(|a, b| a.median.total_cmp(&b.median));
    bench.goals.add(
        "Calls a second with none lost",
        best.map_or("calls were lost at both rates".into(), |rate| rate.show(Unit::Count)),
        &[Goal::at_least(GOAL, Unit::Count, best.map_or(0.0, |rate| rate.median))],
        &[Goal::new("as fast as one core can make them", results[1].1 == 0)],
    );
    Ok(())
}

/// A running `mock-startup`. Its startup process ends when its input is dropped.
struct Mock {
    pid: u32,
    input: PipeWriter,
    output: BufReader<PipeReader>,
    postmaster: Child,
}

impl Mock {
    /// Returns after a first round, which brings its files into the page cache.
    fn start(program: &Path, data: &Path, steps: u64, steps_a_second: Option<u64>) -> Result<Self> {
        let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
        let mut command = Command::new(program);
        command.arg(data).args(["--calls", &steps.to_string()]).stdin(stdin).stdout(stdout);
        command.args(steps_a_second.into_iter().flat_map(|rate| ["--rate".to_owned(), rate.to_string()]));
        let postmaster = Child::spawn(MOCK, &mut command)?;
        // With it go our copies of the mock's ends, which would hide its death.
        drop(command);
        let mut mock = Self { pid: 0, input, output: BufReader::new(output), postmaster };
        mock.pid = mock.read(|line| line.strip_prefix("ready ")?.parse().ok())?;
        mock.round()?;
        Ok(mock)
    }

    /// Returns the number of calls made, and their time.
    fn round(&mut self) -> Result<(u64, f64)> {
        self.input.write_all(b"\n")?;
        self.read(round_in)
    }

    fn read<T>(&mut self, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        self.postmaster.ensure_running()?;
        parse(line.trim()).with_context(|| format!("{MOCK} printed `{}`", line.trim()))
    }
}

fn round_in(line: &str) -> Option<(u64, f64)> {
    let (counts, seconds) = line.strip_prefix("done ")?.rsplit_once(' ')?;
    Some((
        counts.split(' ').map(|count| count.parse::<u64>().ok()).sum::<Option<u64>>()?,
        seconds.parse().ok()?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_is_the_sum_of_its_calls() {
        assert_eq!(round_in("done 100 100 4 4 0.250000"), Some((208, 0.25)));
        assert_eq!(["ready 12", "done 1 x 0.5", ""].map(round_in), [None; 3]);
    }
}
