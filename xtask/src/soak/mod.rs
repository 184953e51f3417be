//! Runs `watch --probes auto` for a long time, through troubled and calm spells, and reads what it holds on to.

mod judge;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;

use self::judge::{Reading, judge};
use crate::cluster::{Options, Pair, Shutdown};
use crate::process::{Run, is_root, ours_as_root, release_tracer};
use crate::tools;
use crate::watch::{Host, Scrape, Watch, recorded_bytes};

/// The least that `--keep` takes, so that the folder fills early.
const KEEP_BYTES: u64 = 1_000_000;
/// A round is some load and a reading.
const ROUND: Duration = Duration::from_secs(15);
/// Within a round, a burst of load and a scrape come this often. So does a restart, in a troubled spell.
const BEAT: Duration = Duration::from_secs(3);
/// Troubled and calm spells take turns, and each has so many rounds.
const SPELL: usize = 2;

#[derive(clap::Args)]
pub struct Args {
    /// How long to run
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(2..=10_000))]
    minutes: u64,
    /// Run this fadvise-trace, and build none
    #[arg(long, value_name = "FILE")]
    tracer: Option<PathBuf>,
}

struct Soak<'a> {
    host: &'a Host,
    /// It restarts again and again, which shows what a trace leaves behind.
    restarting: &'a Pair,
    /// It never does, which shows what a trace gathers.
    lasting: &'a Pair,
    folder: &'a Path,
    watch: Watch,
    last: Scrape,
    /// For each restart, the time from when the new startup process appeared until it was followed.
    attaches: Vec<Duration>,
}

pub fn run(args: &Args) -> Result<()> {
    let tracer = fs::canonicalize(args.tracer.clone().map_or_else(release_tracer, Ok)?)?;
    if !is_root() {
        let mut command = ours_as_root(&std::env::current_exe()?)?;
        return command.args(["soak", &format!("--minutes={}", args.minutes), "--tracer"]).arg(tracer).run();
    }
    let (host, folder) = (Host::new()?, tempfile::tempdir_in("/var/tmp")?);
    let (restarting, lasting) = (&pair(&host)?, &pair(&host)?);
    let flags = [format!("--record-dir={}", folder.path().display()), format!("--keep={KEEP_BYTES}")];
    let watch = host.watch(&[&tracer.to_string_lossy()], &[&flags[0], &flags[1]])?;
    watch.await_attaches(2)?;
    let (last, attaches) = (Scrape::default(), Vec::new());
    let mut soak = Soak { host: &host, restarting, lasting, folder: folder.path(), watch, last, attaches };
    [restarting, lasting].into_iter().try_for_each(|pair| soak.watch.await_probes(&label(pair), false))?;

    println!(
        "seconds  spell     probes  links  RSS KiB  descriptors  threads  folder bytes  fadvise calls  lost"
    );
    let (began, mut readings) = (Instant::now(), Vec::new());
    while began.elapsed().as_secs() < args.minutes * 60 {
        let reading = soak.round((readings.len() / SPELL).is_multiple_of(2))?;
        let Reading { links, resident_kib, descriptors, threads, folder_bytes, .. } = reading;
        let [calls, lost] = ["fadvise_calls_total", "lost_events_total"].map(|name| soak.last.sum(name, ""));
        println!(
            "{:7}  {:8}  {:6} {links:6} {resident_kib:8} {descriptors:12} {threads:8} {folder_bytes:13} {:14} {:5}",
            began.elapsed().as_secs(),
            if reading.is_troubled { "troubled" } else { "calm" },
            format!("{:.0}%", 100.0 * reading.probed_share),
            calls.unwrap_or_default(),
            lost.unwrap_or_default(),
        );
        readings.push(reading);
    }
    soak.watch.stop(Signal::TERM)?;
    soak.watch.said("warning").iter().for_each(|warning| println!("{warning}"));
    judge(&readings, &soak.attaches)
}

impl Soak<'_> {
    fn round(&mut self, is_troubled: bool) -> Result<Reading> {
        let (round, mut folder_bytes, probed) = (Instant::now(), 0, self.probed_seconds()?);
        while round.elapsed() < ROUND {
            let beat = Instant::now();
            if is_troubled {
                self.restart()?;
            }
            for pair in [self.restarting, self.lasting] {
                if is_troubled { heavy_load(pair) } else { light_load(pair) }?;
                pair.catch_up()?;
            }
            std::thread::sleep(BEAT.saturating_sub(beat.elapsed()));
            let scrape = self.watch.scrape()?;
            scrape.follows(&self.last)?;
            (self.last, folder_bytes) = (scrape, folder_bytes.max(recorded_bytes(self.folder)?));
        }
        let probed_share = (self.probed_seconds()? - probed) / round.elapsed().as_secs_f64();
        Ok(Reading { is_troubled, probed_share, folder_bytes, ..self.read()? })
    }

    /// Of the standby that never restarts.
    fn probed_seconds(&self) -> Result<f64> {
        self.watch
            .scrape()?
            .sum("probed_seconds_total", &label(self.lasting))
            .context("the metrics do not say when the probes were on")
    }

    fn restart(&mut self) -> Result<()> {
        let (host, pair, watch) = (self.host, self.restarting, &self.watch);
        // Without a checkpoint, each restart would replay more than the last.
        pair.primary.sql("checkpoint")?;
        pair.catch_up()?;
        pair.standby.stop(if self.attaches.len() % 3 == 2 { Shutdown::Immediate } else { Shutdown::Fast })?;
        let attaches = watch.said("tracing").len();
        let attach = std::thread::scope(|scope| {
            let starting = scope.spawn(|| host.start_standby(pair));
            let attached = pair.standby.startup_pid().and_then(|_| {
                let appeared = Instant::now();
                watch.await_attaches(attaches + 1).map(|()| appeared.elapsed())
            });
            starting.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(attached)
        })?;
        self.attaches.push(attach);
        Ok(())
    }

    fn read(&self) -> Result<Reading> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.watch.pid))?;
        let number = |key: &str| {
            let value = status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
            value.and_then(|value| value.parse().ok()).with_context(|| format!("watch's status lacks {key}"))
        };
        Ok(Reading {
            links: self.watch.links()?,
            resident_kib: number("VmRSS:")?,
            descriptors: fs::read_dir(format!("/proc/{}/fd", self.watch.pid))?.count() as u64,
            threads: number("Threads:")?,
            ..Reading::default()
        })
    }
}

/// The pair's WAL is recycled, and its table is much larger than the standby's buffers.
fn pair(host: &Host) -> Result<Pair> {
    let settings = [("wal_keep_size", "128MB"), ("max_wal_size", "64MB")];
    let pair = Options::new(tools::postgres(crate::versions::USUAL)?).settings(&settings).start()?;
    pair.pgbench(&["--initialize", "--quiet", "--scale=1", "--fillfactor=50"])?;
    host.clone_standby(&pair, &[("shared_buffers", "1MB")])?;
    pair.catch_up()?;
    Ok(pair)
}

fn label(pair: &Pair) -> String {
    format!(r#"standby="{}""#, pair.standby.data().display())
}

/// Touches every page of a table, and replaces another, so that relations come and go.
fn heavy_load(pair: &Pair) -> Result<String> {
    pair.primary.script(&[
        "update pgbench_accounts set abalance = abalance + 1 where aid % 15 = 0",
        "drop table if exists passing",
        "create table passing as select generate_series(1, 1000) as n",
    ])
}

/// Keeps WAL coming, and is too little for a backlog or for many disk reads.
fn light_load(pair: &Pair) -> Result<String> {
    pair.pgbench(&["--no-vacuum", "--transactions=20"])
}
