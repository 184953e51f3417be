//! What `watch --probes auto` costs beside a healthy standby and a busy one, and how much it sees of an incident.

use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::goals::{Goal, print_table};
use super::kernel::Usage;
use super::quiet::getppid_seconds;
use super::stage::Stage;
use super::stats::{Spread, Unit, interleave};
use super::tool::{Seen, Tool};
use super::workload::SCATTERED;
use super::{Bench, say};
use crate::cluster::{Meter, Options, Pair};
use crate::process::{Run as _, wait_for};
use crate::watch::{Host, Watch};
use crate::{demo, scenario};

/// The steady load, in pgbench's transactions. Each run has the same, so that replay does the same work.
const TRANSACTIONS_A_SECOND: u32 = 1000;
const TRANSACTIONS: u32 = 5000;

/// The `getppid` loop comes in slices, and its figure is their median.
const SLICES: u32 = 15;
const CALLS_A_SLICE: u32 = 100_000;

/// After this long `watch` has logged in and read the catalogs. An untraced run rests for as long.
const SETTLE: Duration = Duration::from_secs(2);

/// An incident takes about as long as so many rounds of the steady load.
const ROUNDS_AN_INCIDENT: u32 = 3;

/// How often the whole table is updated. At the usual `--scale`, replay then takes about a minute, so it runs less often.
const CPU_REPEATS: usize = 40;
const CPU_RUNS: u32 = 8;

/// Between two scrapes during an incident. They must leave the cores to the servers.
const POLL: Duration = Duration::from_millis(40);

const STEADY_COLUMNS: [&str; 4] = ["Figure", "Untraced", "With `watch --probes auto`", "Over untraced"];
const INCIDENT_COLUMNS: [&str; 5] =
    ["Until the probes show as attached", "Until `harmful`", "Until replayed", "fadvise calls", "Traced"];

/// One run of the steady load.
struct Steady {
    seconds: f64,
    replay_cpu_seconds: f64,
    /// 0 in an untraced run.
    tracer_cpu_seconds: f64,
    getppid_seconds: f64,
}

/// The times count from when the update begins on the primary.
struct Incident {
    attached_seconds: f64,
    harmful_seconds: f64,
    replayed_seconds: f64,
    /// By PostgreSQL's account.
    calls: f64,
    traced_calls: f64,
}

pub(super) fn steady(bench: &mut Bench) -> Result<()> {
    say("Replaying a steady load, with and without `watch --probes auto`");
    let host = Host::new()?;
    let pair = Pair::new(&bench.bin)?;
    pair.pgbench(&["--initialize", "--quiet"])?;
    host.clone_standby(&pair, &[])?;
    // This brings each page's image, and leaves the data in the standby's buffers.
    pair.primary.script(&["update pgbench_accounts set abalance = 1", "vacuum"])?;
    load(&pair, TRANSACTIONS)?;
    let runs = interleave(bench.args.runs, &[false, true], |traced| run_steady(bench, &host, &pair, traced))?;

    let mut row = |name: &str, goal: &str, figure: fn(&Steady) -> f64, unit, limits| {
        let ratio = Spread::of_ratios(&runs[1], &runs[0], figure);
        bench.goals.add_cost(goal, ratio, Unit::Ratio, limits);
        let [untraced, traced] = [0, 1].map(|case| Spread::of(runs[case].iter().map(figure)).show(unit));
        vec![name.to_owned(), untraced, traced, ratio.show(Unit::Ratio)]
    };
    let rows = [
        row(
            "Another process's `getppid`",
            "With `auto`: another process's `getppid` beside a healthy standby, over untraced",
            |run| run.getppid_seconds,
            Unit::Nanoseconds,
            [1.03, 1.0],
        ),
        row(
            "Replay's CPU time for a transaction",
            "With `auto`: that standby's CPU time for replay, over untraced",
            |run| run.replay_cpu_seconds / f64::from(TRANSACTIONS),
            Unit::Nanoseconds,
            [1.03, 1.01],
        ),
    ];
    let rate = Unit::Count.show(TRANSACTIONS_A_SECOND.into());
    print_table(&format!("A healthy standby, at {rate} transactions a second"), &STEADY_COLUMNS, &rows);

    // Over all runs together: their median would hide the rarer chores.
    let sum = |figure: fn(&Steady) -> f64| runs[1].iter().map(figure).sum::<f64>();
    let share = sum(|run| run.tracer_cpu_seconds) / sum(|run| run.seconds);
    let [must, aim] = [0.005, 0.001].map(|limit| Goal::at_most(limit, Unit::Percent, share));
    let figure = "With `auto`: the tracer's CPU then, of one core";
    bench.goals.add(figure, Unit::Percent.show(share), &[must], &[aim]);
    Ok(())
}

fn run_steady(bench: &Bench, host: &Host, pair: &Pair, traced: bool) -> Result<Steady> {
    rustix::fs::sync();
    let watch = traced.then(|| start_calm(bench, host, pair)).transpose()?;
    thread::sleep(SETTLE);
    let startup = pair.standby.startup_pid()?;
    let cpu_seconds = || {
        let tracer = watch.as_ref().map_or(Ok(Usage::default()), |watch| Usage::so_far(watch.pid))?;
        anyhow::Ok([Usage::so_far(startup)?, tracer].map(|usage| usage.cpu_seconds))
    };

    let (began, before) = (Instant::now(), cpu_seconds()?);
    load(pair, TRANSACTIONS)?;
    // Serving a scrape is a part of the cost.
    watch.as_ref().map(Watch::scrape).transpose()?;
    let (seconds, after) = (began.elapsed().as_secs_f64(), cpu_seconds()?);

    // The loop takes a core, which would change how the WAL arrives. So it has a load of its own.
    let getppid_seconds = thread::scope(|scope| {
        let loading = scope.spawn(|| load(pair, TRANSACTIONS_A_SECOND));
        thread::sleep(Duration::from_millis(100));
        let slices = Spread::of((0..SLICES).map(|_| getppid_seconds(CALLS_A_SLICE)));
        loading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| slices.median)
    })?;

    watch.map(|mut it| it.stop(Signal::TERM)).transpose()?;
    let [replay_cpu_seconds, tracer_cpu_seconds] = [after[0] - before[0], after[1] - before[1]];
    Ok(Steady { seconds, replay_cpu_seconds, tracer_cpu_seconds, getppid_seconds })
}

/// Returns once the standby has replayed it.
fn load(pair: &Pair, transactions: u32) -> Result<()> {
    let size = [format!("--rate={TRANSACTIONS_A_SECOND}"), format!("--transactions={transactions}")];
    pair.pgbench(&["--no-vacuum", "--protocol=prepared", "--random-seed=1", &size[0], &size[1]])?;
    pair.catch_up().map(drop)
}

fn probed_seconds(watch: &Watch) -> Result<f64> {
    watch.scrape()?.sum("probed_seconds_total", "").context("the metrics do not say when the probes were on")
}

/// The standby's files are dropped from the page cache each second, so that each update is a disk read.
pub(super) fn reading(bench: &mut Bench) -> Result<()> {
    say("Replaying a steady load that reads from disk");
    let host = Host::new()?;
    let pair = scenario::named("random-no-fpw")?.start(Options::new(&bench.bin), bench.args.scale, |_| ())?;
    host.clone_standby(&pair, &[("shared_buffers", "1MB")])?;
    let (mut watch, startup) = (start_calm(bench, &host, &pair)?, pair.standby.startup_pid()?);
    let (began, before) = (Instant::now(), Usage::so_far(startup)?);
    thread::scope(|scope| {
        let loading =
            scope.spawn(|| pair.pgbench(&["--no-vacuum", "--skip-some-updates", "--rate=300", "--time=120"]));
        while !loading.is_finished() {
            pair.standby.evict()?;
            thread::sleep(Duration::from_secs(1));
        }
        loading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    let seconds = began.elapsed().as_secs_f64();
    let (share, rate) =
        (probed_seconds(&watch)? / seconds, Usage::so_far(startup)?.since(before).read_bytes / seconds);
    let figure = format!(
        "With `auto`: time with probes on, for a standby that keeps up and reads {} a second",
        Unit::Mebibytes.show(rate)
    );
    let [must, aim] = [0.1, 0.03].map(|limit| Goal::at_most(limit, Unit::Percent, share));
    bench.goals.add(&figure, Unit::Percent.show(share), &[must], &[aim]);
    watch.stop(Signal::TERM)
}

pub(super) fn bound_by_cpu(bench: &mut Bench) -> Result<()> {
    let stage = Stage::prepare(bench, &SCATTERED, CPU_REPEATS)?;
    say("Replaying it untraced, and with `auto`");
    let replay = |tool| Ok(stage.run(bench, tool, CPU_REPEATS)?.0.seconds);
    let runs = interleave(bench.args.runs.min(CPU_RUNS), &[Tool::Untraced, Tool::Auto], replay)?;
    let auto = Spread::of_ratios(&runs[1], &runs[0], |seconds| *seconds);
    let untraced = Spread::of(runs[0].iter().copied()).show(Unit::Seconds);
    let figure = format!("With `auto`: time of a CPU-bound replay, over its untraced {untraced}");
    bench.goals.add_cost(&figure, auto, Unit::Ratio, [1.02, 1.01]);
    Ok(())
}

pub(super) fn incidents(bench: &mut Bench) -> Result<()> {
    let count = (bench.args.runs / ROUNDS_AN_INCIDENT).max(1);
    let run = |number| {
        say(&format!("Streaming the demo's incident to a calm standby: {number} of {count}"));
        run_incident(bench)
    };
    let runs = (1..=count).map(run).collect::<Result<Vec<_>>>()?;
    let spread = |figure: fn(&Incident) -> f64| Spread::of(runs.iter().map(figure));
    let (harmful, share) = (spread(|run| run.harmful_seconds), spread(|run| run.traced_calls / run.calls));
    let row = vec![
        spread(|run| run.attached_seconds).show(Unit::Seconds),
        harmful.show(Unit::Seconds),
        spread(|run| run.replayed_seconds).show(Unit::Seconds),
        spread(|run| run.calls).show(Unit::Count),
        spread(|run| run.traced_calls).show(Unit::Count),
    ];
    let title = format!("The demo's incident on a live stream, at {} reads a second", demo::READ_IOPS);
    print_table(&format!("{title} (runs: {count})"), &INCIDENT_COLUMNS, &[row]);

    let figure = "With `auto`: from the start of the demo's incident to `harmful` in the metrics";
    bench.goals.add_cost(figure, harmful, Unit::Seconds, [2.0, 0.5]);
    let [must, aim] = [0.9, 0.99].map(|limit| Goal::at_least(limit, Unit::Percent, share.median));
    let figure = "With `auto`: that incident's fadvise calls that were traced";
    bench.goals.add(figure, share.show(Unit::Percent), &[must], &[aim]);
    Ok(())
}

/// Each has its own servers and its own `watch`, which so remembers no earlier trouble.
fn run_incident(bench: &Bench) -> Result<Incident> {
    let (host, scenario, scale) = (Host::new()?, scenario::named(demo::SCENARIO)?, bench.args.scale);
    let pair = scenario.start(Options::new(&bench.bin), scale, |_| ())?;
    host.clone_standby(&pair, demo::STANDBY)?;
    pair.primary.sql("checkpoint")?;
    pair.catch_up()?;
    rustix::fs::sync();
    let mut watch = start_calm(bench, &host, &pair)?;
    thread::sleep(SETTLE);
    let meter = Meter::start(&pair.standby)?;
    pair.standby.evict()?;
    pair.standby.limit_read_iops(Some(demo::READ_IOPS))?;
    wait_for("the probes to be off", 60, || Ok(watch.links()? == 0))?;

    let began = Instant::now();
    let (attached_seconds, harmful_seconds) = thread::scope(|scope| {
        let updating = scope.spawn(|| (scenario.workload)(&pair, scale));
        let seconds_until = |name, labels| {
            let shown = wait_for(&format!("{name}{{{labels}}} to be 1"), 60, || {
                let is_shown = watch.scrape()?.sum(name, labels) == Some(1.0);
                thread::sleep(if is_shown { Duration::ZERO } else { POLL });
                Ok(is_shown)
            });
            shown.with_context(|| watch.said("").join("\n")).map(|()| began.elapsed().as_secs_f64())
        };
        let attached = seconds_until("probes_attached", "")?;
        let harmful = seconds_until("verdict", r#"verdict="harmful""#)?;
        updating.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|_| (attached, harmful))
    })?;
    pair.catch_up()?;
    let replayed_seconds = began.elapsed().as_secs_f64();
    pair.standby.limit_read_iops(None)?;
    let calls = meter.read()?.counters.prefetch as f64;
    watch.stop(Signal::TERM)?;

    let report =
        Command::new(&bench.tracer).arg("report").arg(recordings(&pair)).arg("--format=json").text()?;
    let traced_calls = Seen::in_summary(report.lines().last().unwrap_or_default())?.fadvise as f64;
    Ok(Incident { attached_seconds, harmful_seconds, replayed_seconds, calls, traced_calls })
}

/// Starts `watch` as the unit does, and returns once it follows the standby with its probes off.
fn start_calm(bench: &Bench, host: &Host, pair: &Pair) -> Result<Watch> {
    let folder = format!("--record-dir={}", recordings(pair).display());
    let watch = host.watch(&[&bench.tracer.to_string_lossy()], &[&folder])?;
    watch.await_attaches(1)?;
    watch.await_probes("", false)?;
    Ok(watch)
}

fn recordings(pair: &Pair) -> PathBuf {
    pair.root().join("recordings")
}
