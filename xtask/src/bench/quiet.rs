//! What tracing an idle, streaming standby costs: other processes, the tracer itself, and whoever waits for it.

use std::os::unix::fs::FileExt;
use std::os::unix::process::parent_id;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};
use rustix::time::{ClockId, clock_gettime};

use super::goals::{Goal, print_table};
use super::kernel::Usage;
use super::stats::{Spread, Unit, interleave};
use super::tool::{Attached, Tool};
use super::{Bench, say};
use crate::cluster::Pair;
use crate::process::Run as _;

/// The first is the base of all ratios.
const TOOLS: [Tool; 4] = [Tool::Untraced, Tool::Tracer, Tool::EmptyProbes, Tool::BpftraceCounting];

const GETPPID_CALLS: u32 = 2_000_000;

/// So much is added to the page cache, by reads long enough that the calls themselves hardly count.
const CACHED_BYTES: u64 = 256 << 20;
const READ_BYTES: usize = 512 << 10;

/// After this long a tracer has logged in and found its process, and is in its steady state.
const SETTLE: Duration = Duration::from_millis(300);

const COLUMNS: [&str; 7] = [
    "Tool",
    "One `getppid`",
    "Over untraced",
    "One page into the page cache",
    "Over untraced",
    "`pgbench -S`, transactions a second",
    "Over untraced",
];

struct Run {
    getppid_seconds: f64,
    page_seconds: f64,
    transactions_a_second: f64,
}

pub(super) fn prepare(bench: &Bench) -> Result<Pair> {
    say("Starting an idle standby");
    let pair = Pair::new(&bench.bin)?;
    pair.pgbench(&["--initialize", "--quiet"])?;
    pair.clone_standby(&[])?;
    pair.catch_up()?;
    rustix::fs::sync();
    Ok(pair)
}

/// The CPU time that one call takes, in a tight loop.
pub(super) fn getppid_seconds(calls: u32) -> f64 {
    let (began, mut left) = (cpu_seconds(), calls);
    // Without optimisation, a range's iterator would add to the call, and so hide a part of a tool's cost.
    while left > 0 {
        let _ = parent_id();
        left -= 1;
    }
    (cpu_seconds() - began) / f64::from(calls)
}

/// The CPU time that it takes to add one page to the page cache, and read it. The file is a hole, so no disk is
/// involved, and without readahead each page is added by itself. That is the worst case for a hook on those additions.
pub(super) fn page_seconds(folder: &Path) -> Result<f64> {
    let (file, mut buffer) = (tempfile::tempfile_in(folder)?, vec![0; READ_BYTES]);
    file.set_len(CACHED_BYTES)?;
    fadvise(&file, 0, None, Advice::Random)?;
    let began = cpu_seconds();
    (0..CACHED_BYTES).step_by(READ_BYTES).try_for_each(|at| file.read_exact_at(&mut buffer, at))?;
    Ok((cpu_seconds() - began) / (CACHED_BYTES / rustix::param::page_size() as u64) as f64)
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn attach_and_settle(bench: &Bench, pair: &Pair, tool: Tool) -> Result<Attached> {
    let attached = tool.attach(bench, pair.standby.startup_pid()?, pair.root())?;
    // The probes take a longer way for every process until theirs has made a call. This has it make some.
    pair.catch_up()?;
    thread::sleep(SETTLE);
    Ok(attached)
}

pub(super) fn bystanders(bench: &mut Bench, pair: &Pair) -> Result<()> {
    say("Running a getppid loop, cold reads and pgbench -S beside the tools");
    let pgbench = || {
        let mut pgbench = pair.standby.client("pgbench");
        let output =
            pgbench.args(["-S", "--no-vacuum", "--protocol=prepared", "--client=2", "--time=1"]).text()?;
        transactions_a_second(&output).with_context(|| format!("pgbench printed no rate: {output}"))
    };
    // This warms shared buffers.
    pgbench()?;
    let tools = bench.args.among(&TOOLS);
    let runs = interleave(bench.args.runs, &tools, |tool| {
        rustix::fs::sync();
        let attached = attach_and_settle(bench, pair, tool)?;
        let run = Run {
            getppid_seconds: getppid_seconds(GETPPID_CALLS),
            page_seconds: page_seconds(pair.root())?,
            transactions_a_second: pgbench()?,
        };
        attached.finish()?;
        Ok(run)
    })?;

    let slowdown = |of: &Vec<Run>| Spread::of_ratios(of, &runs[0], |run| run.getppid_seconds);
    let paging = |of: &Vec<Run>| Spread::of_ratios(of, &runs[0], |run| run.page_seconds);
    let rate = |of: &Vec<Run>| Spread::of_ratios(of, &runs[0], |run| run.transactions_a_second);
    let row = |(&tool, runs): (&Tool, &Vec<Run>)| {
        let ratio = |it: Spread| if tool == Tool::Untraced { String::new() } else { it.show(Unit::Ratio) };
        vec![
            tool.name().to_owned(),
            Spread::of(runs.iter().map(|run| run.getppid_seconds)).show(Unit::Nanoseconds),
            ratio(slowdown(runs)),
            Spread::of(runs.iter().map(|run| run.page_seconds)).show(Unit::Nanoseconds),
            ratio(paging(runs)),
            Spread::of(runs.iter().map(|run| run.transactions_a_second)).show(Unit::Count),
            ratio(rate(runs)),
        ]
    };
    print_table("Other processes", &COLUMNS, &tools.iter().zip(&runs).map(row).collect::<Vec<_>>());

    let (ours, bpftrace) = (slowdown(&runs[1]), runs.get(3).map(slowdown));
    bench.goals.add(
        "Another process's `getppid` loop, traced over untraced",
        ours.show(Unit::Ratio),
        &[Goal::at_most(1.15, Unit::Ratio, ours.median)],
        &[Goal::new("no worse than under bpftrace", bpftrace.map(|peer| ours.median <= peer.median))],
    );
    bench.goals.add("`pgbench -S`'s rate, traced over untraced", rate(&runs[1]).show(Unit::Ratio), &[], &[]);
    Ok(())
}

pub(super) fn transactions_a_second(output: &str) -> Option<f64> {
    output.lines().find_map(|line| line.strip_prefix("tps = "))?.split(' ').next()?.parse().ok()
}

/// One span of a second for each run: the median of single seconds would hide the rarer chores.
pub(super) fn idle(bench: &mut Bench, pair: &Pair) -> Result<()> {
    let seconds = bench.args.runs;
    say(&format!("Tracing the idle standby for {seconds} s"));
    let attached = attach_and_settle(bench, pair, Tool::Tracer)?;
    let (began, before) = (Instant::now(), Usage::so_far(attached.pid()?)?);
    thread::sleep(Duration::from_secs(seconds.into()));
    let share = Usage::so_far(attached.pid()?)?.since(before).cpu_seconds / began.elapsed().as_secs_f64();
    attached.finish()?;
    let [must, aim] = [0.005, 0.001].map(|limit| Goal::at_most(limit, Unit::Percent, share));
    bench.goals.add("CPU on an idle standby, of one core", Unit::Percent.show(share), &[must], &[aim]);
    Ok(())
}

pub(super) fn start(bench: &mut Bench, pair: &Pair) -> Result<()> {
    say("Starting the tracer again and again");
    let pid = pair.standby.startup_pid()?;
    let start = |_| {
        let attached = Tool::Tracer.attach(bench, pid, pair.root())?;
        let seconds = attached.seconds;
        attached.finish()?;
        // The kernel frees the last run's programs and maps meanwhile.
        thread::sleep(SETTLE);
        Ok(seconds)
    };
    let seconds = Spread::of((0..bench.args.runs).map(start).collect::<Result<Vec<_>>>()?);
    bench.goals.add_cost("From start to `tracing`", seconds, Unit::Milliseconds, [0.3, 0.1]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pgbenchs_rate_is_read() {
        let output = "latency average = 0.051 ms\ntps = 39215.5 (without initial connection time)";
        assert_eq!(transactions_a_second(output), Some(39215.5));
        assert_eq!(transactions_a_second("latency average = 0.051 ms"), None);
    }
}
