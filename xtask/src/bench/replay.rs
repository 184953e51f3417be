//! What each tool costs a replay, and what the tracer itself uses meanwhile.

use std::fs;

use anyhow::Result;

use super::goals::{Goal, print_table};
use super::kernel::Usage;
use super::stage::{Replay, Stage};
use super::stats::{Spread, Unit, interleave};
use super::tool::{Outcome, Tool, recording_in};
use super::workload::Workload;
use super::{Bench, say};

/// The first is the base of all ratios, and the peers come last.
const TOOLS: [Tool; 8] = [
    Tool::Untraced,
    Tool::EmptyProbes,
    Tool::Tracer,
    Tool::Recorder,
    Tool::Strace,
    Tool::Perf,
    Tool::BpftracePrinting,
    Tool::BpftraceCounting,
];

const COLUMNS: [&str; 8] = [
    "Tool",
    "Replay time",
    "Over untraced",
    "That median, with 95% confidence",
    "Replay's CPU time, over untraced",
    "Tool's CPU time, of untraced replay's",
    "Calls seen, worst run",
    "fadvise calls missed, worst run",
];

struct Run {
    replay: Replay,
    outcome: Outcome,
    /// Of the recording, if one was made.
    bytes: u64,
}

/// One tool's runs, summed up.
struct Cost<'a> {
    tool: Tool,
    runs: &'a [Run],
    slowdown: Spread,
    cpu_share: Spread,
    /// The same, counting the tool's start.
    whole_cpu_share: Spread,
}

pub(super) fn time(bench: &mut Bench, stage: &Stage, workload: Workload) -> Result<()> {
    let (tools, rounds) = (bench.args.among(&TOOLS), bench.args.runs);
    say(&format!("Replaying {} {rounds} times in each of {} ways", stage.name, tools.len()));
    // The first run also warms the programs' own pages.
    stage.run(bench, Tool::Tracer, 1)?;
    let mut waldump = Vec::new();
    let mut measure = |tool| {
        let (replay, outcome) = stage.run(bench, tool, 1)?;
        if tool == Tool::Untraced {
            waldump.push(stage.waldump_seconds()? / replay.cpu_seconds);
        }
        let bytes =
            if tool == Tool::Recorder { fs::metadata(recording_in(stage.folder()))?.len() } else { 0 };
        Ok(Run { replay, outcome, bytes })
    };
    let mut runs = interleave(rounds, &tools, &mut measure)?;
    let without_peers: Vec<Tool> = tools.iter().copied().take_while(|tool| !tool.is_peer()).collect();
    for (runs, more) in runs.iter_mut().zip(interleave(bench.args.more_runs, &without_peers, measure)?) {
        runs.extend(more);
    }
    let untraced = &runs[0];
    let costs: Vec<Cost> =
        tools.iter().zip(&runs).map(|(&tool, runs)| Cost::new(tool, runs, untraced)).collect();

    let Replay { calls, fadvise, .. } = untraced[0].replay;
    let [calls, fadvise] = [calls, fadvise].map(|count| Unit::Count.show(count as f64));
    let rows: Vec<_> = costs.iter().map(|cost| cost.row(untraced)).collect();
    print_table(
        &format!("Replay of {}: {calls} calls, {fadvise} of them fadvise", stage.name),
        &COLUMNS,
        &rows,
    );

    judge(bench, stage.name, &costs, Spread::of(waldump));
    if let Some(cost) =
        costs.iter().find(|cost| cost.tool == Tool::Recorder && workload == Workload::FadviseHeavy)
    {
        let each = |run: &Run| run.bytes as f64 / (run.outcome.seen.fadvise + run.outcome.seen.pread) as f64;
        let size = Spread::of(cost.runs.iter().map(each));
        let figure = format!("Recording, for each fadvise or pread call: {}", stage.name);
        bench.goals.add(
            &figure,
            size.show(Unit::Bytes),
            &[Goal::at_most(16.0, Unit::Bytes, size.median)],
            &[],
        );
    }
    Ok(())
}

impl<'a> Cost<'a> {
    fn new(tool: Tool, runs: &'a [Run], untraced: &[Run]) -> Self {
        let share = |seconds: fn(&Outcome) -> f64| {
            Spread::of(
                runs.iter().zip(untraced).map(|(run, base)| seconds(&run.outcome) / base.replay.cpu_seconds),
            )
        };
        Self {
            tool,
            runs,
            slowdown: Spread::of_ratios(runs, untraced, |run| run.replay.seconds),
            cpu_share: share(|it| it.usage.cpu_seconds),
            whole_cpu_share: share(|it| it.usage.cpu_seconds + it.start_cpu_seconds),
        }
    }

    fn row(&self, untraced: &[Run]) -> Vec<String> {
        let seconds = Spread::of(self.runs.iter().map(|run| run.replay.seconds));
        let mut row = vec![self.tool.name().to_owned(), seconds.show(Unit::Milliseconds)];
        if self.tool != Tool::Untraced {
            row.extend([
                self.slowdown.show(Unit::Ratio),
                self.slowdown.show_bounds(Unit::Ratio),
                Spread::of_ratios(self.runs, untraced, |run| run.replay.cpu_seconds).show(Unit::Ratio),
            ]);
        }
        if self.tool.sees_calls() {
            let seen = self.runs.iter().map(|run| run.outcome.seen.calls as f64 / run.replay.calls as f64);
            let missed =
                self.runs.iter().map(|run| run.replay.fadvise.saturating_sub(run.outcome.seen.fadvise));
            row.extend([
                self.cpu_share.show(Unit::Percent),
                format!("{:.1}%", 100.0 * seen.fold(f64::INFINITY, f64::min)),
                Unit::Count.show(missed.max().unwrap_or(0) as f64),
            ]);
        }
        row.resize(COLUMNS.len(), String::new());
        row
    }
}

fn judge(bench: &mut Bench, name: &str, costs: &[Cost], waldump: Spread) {
    let loggers = costs.iter().filter(|cost| cost.tool.is_peer() && cost.tool != Tool::BpftraceCounting);
    let best_peer = loggers.map(|cost| cost.slowdown.median).reduce(f64::min);
    for cost in costs.iter().filter(|cost| cost.tool.is_ours()) {
        let case = format!("{name}{}", if cost.tool == Tool::Recorder { ", with `--record`" } else { "" });
        let (slowdown, cpu) = (cost.slowdown.median, cost.cpu_share.median);
        let is_whole =
            |run: &Run| run.outcome.seen.lost == 0 && run.outcome.seen.fadvise == run.replay.fadvise;
        bench.goals.add(
            &format!("Replay time, traced over untraced: {case}"),
            cost.slowdown.show(Unit::Ratio),
            &[
                Goal::median_at_most(1.05, Unit::Ratio, cost.slowdown),
                Goal::new("ahead of every peer that logs each call", best_peer.map(|peer| slowdown < peer)),
                Goal::new("no call lost", cost.runs.iter().all(is_whole)),
            ],
            &[Goal::median_at_most(1.01, Unit::Ratio, cost.slowdown)],
        );
        let under_waldump =
            format!("less than the {} of `pg_waldump --stats`", Unit::Percent.show(waldump.median));
        bench.goals.add(
            &format!("The tracer's CPU time, of replay's: {case}"),
            cost.cpu_share.show(Unit::Percent),
            &[Goal::at_most(0.25, Unit::Percent, cpu)],
            &[Goal::at_most(0.1, Unit::Percent, cpu), Goal::new(under_waldump, cpu < waldump.median)],
        );
        bench.goals.add(
            &format!("The same, counting the tracer's start: {case}"),
            cost.whole_cpu_share.show(Unit::Percent),
            &[Goal::at_most(0.25, Unit::Percent, cost.whole_cpu_share.median)],
            &[],
        );
    }
}

/// On a cold cache, where a tracer that read ahead of replay would go to disk.
pub(super) fn disk_reads(bench: &mut Bench, stage: &Stage) -> Result<()> {
    say(&format!("Replaying {} on a cold cache", stage.name));
    // The tracer's own pages are no part of the steady state.
    stage.run(bench, Tool::Tracer, 1)?;
    let pid = stage.restore()?;
    stage.evict()?;
    let attached = Tool::Tracer.attach(bench, pid, stage.folder())?;
    let (_, [before, after]) = stage.replay(1, || Usage::so_far(pid))?;
    let by_replay = after.since(before).read_bytes;
    let bytes = attached.finish()?.usage.read_bytes;
    bench.goals.add(
        "Disk reads that the tracer adds, on a cold cache",
        format!("{} bytes, beside replay's {}", Unit::Count.show(bytes), Unit::Mebibytes.show(by_replay)),
        &[Goal::new("none", bytes == 0.0)],
        &[],
    );
    Ok(())
}
