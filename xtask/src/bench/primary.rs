//! What `watch` costs beside a busy primary with many idle connections and a synchronous standby.

use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use super::child::Child;
use super::goals::{Goal, print_table};
use super::kernel::Usage;
use super::quiet::transactions_a_second;
use super::stats::{Spread, Unit, interleave};
use super::{Bench, say};
use crate::cluster::{Options, Pair, Server, Shutdown};
use crate::process::{Run as _, wait_for};
use crate::watch::{Host, Watch};

const CONNECTIONS: u32 = 500;
const LOAD: [&str; 5] =
    ["--builtin=simple-update", "--no-vacuum", "--protocol=prepared", "--client=4", "--time=3"];

/// The rest before each run, in which `watch` reaches its steady state.
const SETTLE: Duration = Duration::from_secs(1);

struct Run {
    seconds: f64,
    transactions_a_second: f64,
    /// Nothing in an untraced run.
    tracer: Usage,
}

pub(super) fn measure(bench: &mut Bench) -> Result<()> {
    say(&format!(
        "Running pgbench on a primary with {CONNECTIONS} idle connections, with and without `watch`"
    ));
    let host = Host::new()?;
    let pair =
        Options::new(&bench.bin).settings(&[("max_connections", &(CONNECTIONS + 20).to_string())]).start()?;
    pair.pgbench(&["--initialize", "--quiet"])?;
    let primary = switch_over(&host, &pair)?;
    let mut idle = connect(&pair, primary)?;
    // This brings each page's image, and fills the buffers.
    load(primary)?;
    let runs = interleave(bench.args.runs, &[false, true], |traced| {
        rustix::fs::sync();
        run(primary, traced.then(|| start(bench, &host, &pair)).transpose()?)
    })?;
    idle.ensure_running()?;

    let ratio = Spread::of_ratios(&runs[1], &runs[0], |run| run.transactions_a_second);
    let rates = runs.iter().map(|runs| Spread::of(runs.iter().map(|run| run.transactions_a_second)));
    let row =
        rates.map(|it| it.show(Unit::Count)).chain([ratio.show(Unit::Ratio), ratio.show_bounds(Unit::Ratio)]);
    print_table(
        &format!("pgbench's transactions a second, on a primary with {CONNECTIONS} idle connections"),
        &["Untraced", "With `watch`", "Over untraced", "Its median, with 95% confidence"],
        &[row.collect()],
    );

    // Over all runs together: their median would hide the rarer chores.
    let sum = |figure: fn(&Run) -> f64| runs[1].iter().map(figure).sum::<f64>();
    let share = sum(|run| run.tracer.cpu_seconds) / sum(|run| run.seconds);
    let peak = runs[1].iter().map(|run| run.tracer.peak_bytes).fold(0.0, f64::max);
    for (figure, unit, value, limit) in [
        ("On a primary: the CPU of `watch`, of one core", Unit::Percent, share, 0.005),
        ("On a primary: its peak resident memory", Unit::Mebibytes, peak, f64::from(64 << 20)),
    ] {
        bench.goals.add(figure, unit.show(value), &[Goal::at_most(limit, unit, value)], &[]);
    }
    let loss = Spread::of(
        runs[1]
            .iter()
            .zip(&runs[0])
            .map(|(with, without)| 1.0 - with.transactions_a_second / without.transactions_a_second),
    );
    let must = Goal::median_at_most(0.01, Unit::Percent, loss);
    bench.goals.add(
        "On a primary: the throughput that pgbench loses",
        loss.show(Unit::Percent),
        &[must],
        &[],
    );
    Ok(())
}

/// Has the pair swap roles, so that `host` holds the primary and nothing else. Returns that primary.
fn switch_over<'a>(host: &Host, pair: &'a Pair) -> Result<&'a Server> {
    let (old, new) = (&pair.primary, &pair.standby);
    host.clone_standby(pair, &[("synchronous_standby_names", "*")])?;
    pair.catch_up()?;
    old.stop(Shutdown::Fast)?;
    new.sql("select pg_promote()")?;
    old.configure(&[("primary_conninfo", &new.dsn())])?;
    fs::write(old.data().join("standby.signal"), "")?;
    old.start()?;
    new.wait_until("exists (select from pg_stat_replication where sync_state = 'sync')")?;
    Ok(new)
}

/// The connections last as long as the child does.
fn connect(pair: &Pair, primary: &Server) -> Result<Child> {
    let script = pair.folder("idle")?.join("sleep.sql");
    fs::write(&script, "select 1;\n\\sleep 600 s\n")?;
    let mut pgbench = primary.client("pgbench");
    pgbench
        .args(["--no-vacuum", "--transactions=1000", &format!("--client={CONNECTIONS}"), "--file"])
        .arg(script);
    let mut child = Child::spawn("the idle pgbench", pgbench.stdout(Stdio::null()))?;
    let idle = "select count(*) from pg_stat_activity where state = 'idle' and query like 'select 1%'";
    wait_for("the idle connections", 120, || {
        child.ensure_running()?;
        Ok(primary.sql(idle)? == CONNECTIONS.to_string())
    })?;
    Ok(child)
}

/// As the unit runs it.
fn start(bench: &Bench, host: &Host, pair: &Pair) -> Result<Watch> {
    let folder = pair.root().join("recordings");
    let watch = host.watch(
        &[&bench.tracer.to_string_lossy()],
        &["--probes=auto", "--record-dir", &folder.to_string_lossy()],
    )?;
    watch.until("the primary's synchronous standby", |it| it.sum("replica_synchronous", "") == Some(1.0))?;
    Ok(watch)
}

fn run(primary: &Server, watch: Option<Watch>) -> Result<Run> {
    thread::sleep(SETTLE);
    let usage = || watch.as_ref().map_or(Ok(Usage::default()), |watch| Usage::so_far(watch.pid));
    let (began, before) = (Instant::now(), usage()?);
    let transactions_a_second = load(primary)?;
    // Serving a scrape is a part of the cost.
    watch.as_ref().map(Watch::scrape).transpose()?;
    let run =
        Run { seconds: began.elapsed().as_secs_f64(), transactions_a_second, tracer: usage()?.since(before) };
    if let Some(mut watch) = watch {
        ensure!(
            watch.links()? == 0,
            "probes were attached beside a healthy primary:\n{}",
            watch.said("").join("\n")
        );
        watch.stop(Signal::TERM)?;
    }
    Ok(run)
}

/// Returns the transactions a second.
fn load(primary: &Server) -> Result<f64> {
    let output = primary.client("pgbench").args(LOAD).text()?;
    transactions_a_second(&output).with_context(|| format!("pgbench printed no rate: {output}"))
}
