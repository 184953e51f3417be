//! Reproduces the incident on a throwaway standby, traces it, and applies the fix.

mod switchover;
mod tracer;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use signal_hook::consts::SIGINT;
use signal_hook::flag;

use self::tracer::Tracer;
use crate::cluster::{Backlog, Options, Pair, Settings};
use crate::process::{is_root, ours_as_root, release_tracer};
use crate::scenario::{self, Setup};
use crate::tools;

pub const SCENARIO: &str = "update-5pct";

/// As on a small cloud volume.
pub const READ_IOPS: u32 = 500;

/// As in production, the data is much larger than the buffers. Replay runs ahead of its useless reads until it
/// must write out a block that is still being read, so this also bounds the reads that outlast the fix.
pub const STANDBY: Settings = &[("shared_buffers", "8MB")];

/// The fix comes after this long, or once half the backlog is replayed, so that there is an "after" to compare.
const FIX_AFTER: Duration = Duration::from_secs(8);

/// Keeps the whole demo under two minutes, even if replay does not catch up.
const LONGEST_TRACE: Duration = Duration::from_secs(80);

/// After replay has caught up, the tracer needs this long to decide the last calls.
const LINGER: Duration = Duration::from_secs(2);

const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// The workload whose WAL the standby replays
    #[arg(long, default_value = SCENARIO, value_name = "NAME", value_parser = scenarios())]
    scenario: String,
    /// pgbench's scale: each unit takes about 100 MB in /var/tmp
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    scale: u32,
    /// The standby's `recovery_prefetch` at the start
    #[arg(long, default_value = "on", value_parser = ["on", "off"])]
    prefetch: String,
    /// Cap the standby's reads a second, where cgroups allow; 0 for no cap
    #[arg(long, default_value_t = READ_IOPS)]
    iops: u32,
    /// The PostgreSQL version [default: the newest at hand]
    #[arg(long, value_name = "MAJOR", value_parser = clap::value_parser!(u32).range(14..))]
    pg: Option<u32>,
    /// The bin folder of your own PostgreSQL build
    #[arg(long, value_name = "DIR", conflicts_with = "pg")]
    pg_bin: Option<PathBuf>,
    /// Leave `recovery_prefetch` as it is to the end
    #[arg(long)]
    no_fix: bool,
    /// Show a switchover to that standby, from `check` to the fix
    #[arg(long, conflicts_with = "args")]
    switchover: bool,
    /// Run this fadvise-trace, and build none
    #[arg(long, value_name = "FILE")]
    tracer: Option<PathBuf>,
    /// Arguments for fadvise-trace
    #[arg(last = true)]
    args: Vec<OsString>,
}

fn scenarios() -> PossibleValuesParser {
    PossibleValuesParser::new(scenario::ALL.iter().map(|it| PossibleValue::new(it.name).help(it.about)))
}

pub fn run(args: &Args) -> Result<()> {
    let bin = match (&args.pg_bin, args.pg) {
        (Some(bin), _) => bin.clone(),
        (None, Some(major)) => tools::postgres(major)?,
        (None, None) => tools::any_postgres()?,
    };
    let tracer = args.tracer.clone().map_or_else(release_tracer, Ok)?;
    if !is_root() {
        say("Tracing needs root: going on through sudo");
        let mut again = ours_as_root(&env::current_exe()?)?;
        again.arg("demo");
        if args.tracer.is_none() {
            again.arg("--tracer").arg(&tracer);
        }
        return Err(again.args(env::args_os().skip(2)).exec()).context("cannot run sudo");
    }

    // The first Ctrl-C ends the demo in order. The second ends it at once, and the pair still vanishes.
    let interrupted = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, Arc::clone(&interrupted))?;
    flag::register(SIGINT, Arc::clone(&interrupted))?;
    let result = show(args, &bin, &tracer, &interrupted);
    // Ctrl-C also makes the step at hand fail, which is no news.
    ensure!(!interrupted.load(Ordering::Relaxed), "interrupted; the servers are removed");
    result
}

fn show(args: &Args, bin: &Path, tracer: &Path, interrupted: &AtomicBool) -> Result<()> {
    say(&format!("Using the PostgreSQL in {}", bin.display()));
    let setup =
        Setup { scale: args.scale, prefetch: args.prefetch == "on", standby: STANDBY, ..Setup::default() };
    let (pair, backlog) = scenario::named(&args.scenario)?.queue_telling(Options::new(bin), &setup, say)?;
    let progress = watch_replay(&pair, &backlog)?;
    if args.iops > 0 {
        match pair.standby.limit_read_iops(Some(args.iops)) {
            Ok(()) => {
                say(&format!("Capping the standby at {} reads a second, like a cloud volume", args.iops));
            }
            Err(error) => {
                say(&format!("Going on without a cap on reads, so replay may hardly lag: {error:#}"));
            }
        }
    }

    let mut to_fix = setup.prefetch && !args.no_fix && pair.standby.major()? >= 15;
    if args.switchover {
        return switchover::show(&pair, tracer, to_fix, || interrupted.load(Ordering::Relaxed));
    }
    let pid = pair.standby.startup_pid()?;
    say(&format!("Running `fadvise-trace --pid {pid}`, and resuming replay"));
    let mut tracer = Tracer::attach(tracer, pid, &args.args)?;
    pair.resume()?;

    let (began, mut replayed) = (Instant::now(), 0.0);
    while !interrupted.load(Ordering::Relaxed) && !tracer.has_ended()? {
        for share in progress.try_iter() {
            replayed = share?;
        }
        if replayed >= 1.0 {
            say(&format!("Replay caught up after {:.1} s", began.elapsed().as_secs_f64()));
            thread::sleep(LINGER);
            break;
        }
        if began.elapsed() > LONGEST_TRACE {
            say(&format!("Stopping with {:.0}% of the backlog replayed", 100.0 * replayed));
            break;
        }
        if to_fix && (began.elapsed() > FIX_AFTER || replayed > 0.5) {
            fix(&pair)?;
            to_fix = false;
        }
        thread::sleep(POLL);
    }
    tracer.finish()
}

/// Not with ALTER SYSTEM: on a starved disk, SQL can hang.
fn fix(pair: &Pair) -> Result<()> {
    say("Applying the fix: recovery_prefetch = off in postgresql.auto.conf, and a reload");
    pair.standby.configure(&[("recovery_prefetch", "off")])?;
    pair.standby.reload()
}

/// Reports the share of the backlog that is replayed. A thread asks, as an answer can take long, and it logs
/// in before the disk is starved.
fn watch_replay(pair: &Pair, backlog: &Backlog) -> Result<Receiver<Result<f64>>> {
    let Backlog { start, end } = backlog;
    let query = format!("select (pg_last_wal_replay_lsn() - '{start}') / ('{end}'::pg_lsn - '{start}')");
    let mut session = pair.standby.session()?;
    session.sql(&query)?;
    let (tell, progress) = mpsc::channel();
    thread::spawn(move || {
        while tell.send(session.sql(&query).and_then(|share| Ok(share.parse()?))).is_ok() {
            thread::sleep(POLL);
        }
    });
    Ok(progress)
}

fn say(step: &str) {
    let _ = writeln!(io::stderr(), "demo: {step}");
}
