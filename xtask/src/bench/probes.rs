//! The time that BPF programs run during a replay, by the kernel's statistics.
//!
//! The statistics cost time themselves, so these runs say nothing about replay time.

use anyhow::Result;

use super::goals::print_table;
use super::kernel::{ProgramRuns, enable_bpf_statistics};
use super::quiet::{getppid_seconds, page_seconds};
use super::stage::Stage;
use super::stats::{Spread, Unit, interleave};
use super::tool::Tool;
use super::{Bench, say};

const TOOLS: [Tool; 4] = [Tool::Tracer, Tool::EmptyProbes, Tool::BpftracePrinting, Tool::BpftraceCounting];

/// Enough calls of a bystander to tell what one run costs it.
const BYSTANDER_CALLS: u32 = 100_000;

const COLUMNS: [&str; 7] = [
    "Tool",
    "For all processes, of replay's CPU time",
    "For replay alone",
    "For each call traced",
    "Runs for other processes",
    "One run for another process",
    "One for a page that it adds to the page cache",
];

struct Run {
    all: ProgramRuns,
    /// The runs for processes other than the target. Their time is an estimate.
    others: ProgramRuns,
    /// The time of one run for a bystander. 0 if its calls run no program.
    way_out_seconds: f64,
    /// The same for a page that a bystander adds to the page cache.
    page_seconds: f64,
    replay_cpu_seconds: f64,
    calls: f64,
}

impl Run {
    fn own_seconds(&self) -> f64 {
        self.all.seconds - self.others.seconds
    }
}

pub(super) fn run_time(bench: &mut Bench, stage: &Stage) -> Result<()> {
    say(&format!("Replaying {} with BPF statistics on", stage.name));
    let tools = bench.args.among(&TOOLS);
    let runs = interleave(bench.args.runs, &tools, |tool| measure(bench, stage, tool))?;
    let row = |(tool, runs): (&Tool, &Vec<Run>)| {
        let spread = |figure: fn(&Run) -> f64| Spread::of(runs.iter().map(figure));
        // Only the tracer counts all of replay's calls, which tells their runs from the others.
        let if_ours = |cell: String| if tool.is_ours() { cell } else { String::new() };
        let each_call = spread(|run| run.own_seconds() / run.calls).show(Unit::Nanoseconds);
        vec![
            tool.name().to_owned(),
            spread(|run| run.all.seconds / run.replay_cpu_seconds).show(Unit::Percent),
            if_ours(spread(|run| run.own_seconds() / run.replay_cpu_seconds).show(Unit::Percent)),
            if tool.sees_calls() { each_call } else { String::new() },
            if_ours(spread(|run| run.others.count / run.all.count).show(Unit::Percent)),
            if_ours(spread(|run| run.way_out_seconds).show(Unit::Nanoseconds)),
            if_ours(spread(|run| run.page_seconds).show(Unit::Nanoseconds)),
        ]
    };
    let rows: Vec<_> = tools.iter().zip(&runs).map(row).collect();
    print_table(&format!("Run time of BPF programs: {}", stage.name), &COLUMNS, &rows);

    let share = Spread::of(runs[0].iter().map(|run| run.all.seconds / run.replay_cpu_seconds));
    let figure = format!("The probes' run time, of replay's CPU time: {}", stage.name);
    bench.goals.add_cost(&figure, share, Unit::Percent, [0.05, 0.01]);
    Ok(())
}

fn measure(bench: &Bench, stage: &Stage, tool: Tool) -> Result<Run> {
    let attached = tool.attach(bench, stage.restore()?, stage.folder())?;
    let holder = attached.pid()?;
    let statistics = enable_bpf_statistics()?;
    let (replay, [start, end]) = stage.replay(1, || ProgramRuns::of(holder))?;
    let all = end - start;
    let before = ProgramRuns::of(holder)?;
    getppid_seconds(BYSTANDER_CALLS);
    let bystander = ProgramRuns::of(holder)? - before;
    page_seconds(stage.folder())?;
    let pages = ProgramRuns::of(holder)? - before - bystander;
    drop(statistics);
    let seen = attached.finish()?.seen;

    let (mut others, mut way_out_seconds) = (ProgramRuns::default(), 0.0);
    if tool.is_ours() {
        // One program runs as a call begins, and one as it ends.
        let count = (all.count - 2.0 * seen.syscalls as f64).max(0.0);
        way_out_seconds = bystander.seconds / bystander.count;
        others = ProgramRuns { count, seconds: count * way_out_seconds };
    }
    let calls = if tool.is_ours() { seen.syscalls } else { replay.calls } as f64;
    Ok(Run {
        all,
        others,
        way_out_seconds,
        page_seconds: pages.seconds / pages.count.max(1.0),
        replay_cpu_seconds: replay.cpu_seconds,
        calls,
    })
}
