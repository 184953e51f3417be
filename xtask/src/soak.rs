//! Runs `watch` for a long time, with load and restarts, and judges what it holds on to.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use crate::cluster::{Options, Pair, Shutdown};
use crate::process::{Run, is_root, ours_as_root, release_tracer};
use crate::tools;
use crate::watch::{Host, Scrape, Watch, recorded_bytes};

/// The least that `--keep` takes, so that the folder fills early.
const KEEP_BYTES: u64 = 1_000_000;
/// A round is some load, a restart of one standby, and a reading.
const ROUND: Duration = Duration::from_secs(15);
/// Within a round, a burst of load and a scrape come this often.
const BEAT: Duration = Duration::from_secs(3);
const LONGEST_ATTACH: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// How long to run
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(2..=10_000))]
    minutes: u64,
    /// Run this fadvise-trace, and build none
    #[arg(long, value_name = "FILE")]
    tracer: Option<PathBuf>,
}

struct Reading {
    resident_kib: u64,
    descriptors: u64,
    threads: u64,
    folder_bytes: u64,
    /// From when the new startup process appeared.
    attach: Duration,
}

pub fn run(args: &Args) -> Result<()> {
    let tracer = fs::canonicalize(args.tracer.clone().map_or_else(release_tracer, Ok)?)?;
    if !is_root() {
        let mut command = ours_as_root(&std::env::current_exe()?)?;
        return command.args(["soak", &format!("--minutes={}", args.minutes), "--tracer"]).arg(tracer).run();
    }
    let (host, folder) = (Host::new()?, tempfile::tempdir_in("/var/tmp")?);
    // The first standby restarts in every round, which shows what a trace leaves behind. The second never
    // does, which shows what a trace gathers.
    let pairs = [pair(&host)?, pair(&host)?];
    let flags = [format!("--record-dir={}", folder.path().display()), format!("--keep={KEEP_BYTES}")];
    let mut watch = host.watch(&[&tracer.to_string_lossy()], &[&flags[0], &flags[1]])?;
    watch.await_attaches(pairs.len())?;

    println!("seconds  RSS KiB  descriptors  threads  folder bytes  attach ms  fadvise calls  lost");
    let (began, mut readings, mut last) = (Instant::now(), Vec::new(), Scrape::default());
    while began.elapsed().as_secs() < args.minutes * 60 {
        let round = Instant::now();
        let shutdown = if readings.len() % 3 == 2 { Shutdown::Immediate } else { Shutdown::Fast };
        let (attach, mut folder_bytes) = (restart(&host, &pairs[0], shutdown, &watch)?, 0);
        while round.elapsed() < ROUND {
            let beat = Instant::now();
            pairs.iter().try_for_each(load)?;
            std::thread::sleep(BEAT.saturating_sub(beat.elapsed()));
            let scrape = watch.scrape()?;
            scrape.follows(&last)?;
            (last, folder_bytes) = (scrape, folder_bytes.max(recorded_bytes(folder.path())?));
        }
        let Reading { resident_kib, descriptors, threads, .. } =
            *readings.push_mut(read(&watch, folder_bytes, attach)?);
        let [calls, lost] = ["fadvise_calls_total", "lost_events_total"].map(|name| last.sum(name, ""));
        println!(
            "{:7} {resident_kib:8} {descriptors:12} {threads:8} {folder_bytes:13} {:10} {:14} {:5}",
            began.elapsed().as_secs(),
            attach.as_millis(),
            calls.unwrap_or_default(),
            lost.unwrap_or_default(),
        );
    }
    watch.stop(Signal::TERM)?;
    watch.said("warning").iter().for_each(|warning| println!("{warning}"));
    ensure!(
        last.sum("fadvise_calls_total", "") > Some(0.0),
        "the load caused no prefetch, and proves nothing"
    );
    judge(&readings)
}

/// The pair's WAL is recycled, and its table is much larger than the standby's buffers.
fn pair(host: &Host) -> Result<Pair> {
    let settings = [("wal_keep_size", "128MB"), ("max_wal_size", "64MB")];
    let pair = Options::new(tools::postgres(crate::versions::USUAL)?).settings(&settings).start()?;
    pair.pgbench(&["--initialize", "--quiet", "--scale=1", "--fillfactor=50"])?;
    host.clone_standby(&pair, &[("shared_buffers", "1MB")])?;
    Ok(pair)
}

/// Returns how long `watch` took to attach again.
fn restart(host: &Host, pair: &Pair, shutdown: Shutdown, watch: &Watch) -> Result<Duration> {
    // Without a checkpoint, each restart would replay more than the last.
    pair.primary.sql("checkpoint")?;
    pair.catch_up()?;
    pair.standby.stop(shutdown)?;
    let attaches = watch.said("tracing").len();
    std::thread::scope(|scope| {
        let starting = scope.spawn(|| host.start_standby(pair));
        let attached = pair.standby.startup_pid().and_then(|_| {
            let appeared = Instant::now();
            watch.await_attaches(attaches + 1).map(|()| appeared.elapsed())
        });
        starting.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(attached)
    })
}

/// Touches every page of a table, and replaces another, so that relations come and go.
fn load(pair: &Pair) -> Result<()> {
    pair.primary.script(&[
        "update pgbench_accounts set abalance = abalance + 1 where aid % 30 = 0",
        "drop table if exists passing",
        "create table passing as select generate_series(1, 1000) as n",
    ])?;
    pair.catch_up().map(drop)
}

fn read(watch: &Watch, folder_bytes: u64, attach: Duration) -> Result<Reading> {
    let status = fs::read_to_string(format!("/proc/{}/status", watch.pid))?;
    let number = |key: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
        value.and_then(|value| value.parse().ok()).with_context(|| format!("watch's status lacks {key}"))
    };
    let descriptors = fs::read_dir(format!("/proc/{}/fd", watch.pid))?.count() as u64;
    Ok(Reading {
        resident_kib: number("VmRSS:")?,
        descriptors,
        threads: number("Threads:")?,
        folder_bytes,
        attach,
    })
}

/// Compares the last quarter of the run with the second. The first is for warming up.
fn judge(readings: &[Reading]) -> Result<()> {
    let quarter = readings.len() / 4;
    ensure!(quarter > 0, "the run was too short to judge: give it more --minutes");
    let mut failed = false;
    let mut check = |good: bool, finding: String| {
        println!("{} {finding}", if good { "ok    " } else { "FAILED" });
        failed |= !good;
    };
    let mut flat = |what: &str, of: fn(&Reading) -> u64, slack: u64| {
        let median = |part: &[Reading]| {
            let mut values = Vec::from_iter(part.iter().map(of));
            *values.select_nth_unstable(part.len() / 2).1
        };
        let (early, late) =
            (median(&readings[quarter..2 * quarter]), median(&readings[readings.len() - quarter..]));
        check(late <= early + slack, format!("{what}: {early}, then {late} (may rise by {slack})"));
    };
    flat("RSS in KiB", |reading| reading.resident_kib, 4096);
    // A login or a WAL segment may be open at the moment of a reading.
    flat("descriptors", |reading| reading.descriptors, 3);
    flat("threads", |reading| reading.threads, 2);
    let fullest = readings.iter().map(|reading| reading.folder_bytes).max().unwrap_or(0);
    check(fullest <= KEEP_BYTES, format!("folder: at most {fullest} of {KEEP_BYTES} bytes"));
    let slowest = readings.iter().map(|reading| reading.attach).max().unwrap_or_default();
    check(slowest <= LONGEST_ATTACH, format!("{} restarts: attached within {slowest:.2?}", readings.len()));
    ensure!(!failed, "watch did not stay within its bounds");
    Ok(())
}
