//! Measures what tracing costs, beside strace, `perf trace` and bpftrace, and prints Markdown tables.
//!
//! No signal is caught. However this process ends, its children die with it, and the pairs take all files along.

mod assess;
mod auto;
mod child;
mod days;
mod forecast;
mod goals;
mod host;
mod kernel;
mod memory;
mod primary;
mod probes;
mod quiet;
mod replay;
mod stage;
mod stats;
mod synthetic;
mod throughput;
mod tool;
mod workload;

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::goals::Goals;
use self::stage::Stage;
use self::tool::Tool;
use self::workload::Workload;
use crate::process::{is_root, ours_as_root, release_tracer};
use crate::tools;

const POSTGRES: u32 = 18;

#[derive(clap::Args)]
pub struct Args {
    /// Measure only these parts
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    only: Vec<Part>,
    /// Use only this replay, in the parts `replay` and `probes`
    #[arg(long)]
    workload: Option<Workload>,
    /// How often each thing is measured
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// Further rounds of each replay without the peers, to tell small costs from noise
    #[arg(long, value_name = "N", default_value_t = 0)]
    more_runs: u32,
    /// Leave out strace, perf trace and bpftrace
    #[arg(long)]
    no_peers: bool,
    /// The size of the workloads: each unit takes about 250 MB in /var/tmp
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    scale: u32,
    /// Measure this fadvise-trace, and build none
    #[arg(long, value_name = "FILE")]
    tracer: Option<PathBuf>,
    /// An earlier release, to hold `report` against in the part `days`
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// The synthetic target, built before sudo
    #[arg(long, hide = true)]
    mock: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Replay time, the tracer's CPU time, and the size of a recording
    Replay,
    /// The probes' run time, by the kernel's statistics
    Probes,
    /// Disk reads that the tracer adds
    Disk,
    /// The cost to a getppid loop and to pgbench -S
    Bystanders,
    /// CPU time on an idle standby
    Idle,
    /// From start to `tracing`
    Start,
    /// Calls a second with none lost, on a synthetic target
    Throughput,
    /// What `watch --probes auto` costs beside a healthy standby, and sees of an incident
    Auto,
    /// What `--probes auto` costs a replay that is bound by the CPU
    AutoCpu,
    /// What `watch` costs beside a primary with 500 idle connections and a synchronous standby
    Primary,
    /// Resident memory
    Memory,
    /// The speed and memory of `report`
    Report,
    /// `report` on days of recordings
    Days,
    /// The speed and memory of `assess`
    Assess,
    /// How close the forecast for a promotion comes
    Forecast,
}

/// What all parts share.
struct Bench<'a> {
    args: &'a Args,
    /// The folder of the server programs.
    bin: PathBuf,
    tracer: PathBuf,
    goals: Goals,
}

impl Args {
    fn wants(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }

    fn wants_any(&self, parts: &[Part]) -> bool {
        parts.iter().any(|&part| self.wants(part))
    }

    fn has_peers(&self) -> bool {
        !self.no_peers && self.wants_any(&[Part::Replay, Part::Probes, Part::Bystanders])
    }

    /// Those of `tools` that take part.
    fn among(&self, tools: &[Tool]) -> Vec<Tool> {
        tools.iter().copied().filter(|tool| !(self.no_peers && tool.is_peer())).collect()
    }
}

pub fn run(args: &Args) -> Result<()> {
    let bin = tools::postgres(POSTGRES)?;
    if args.has_peers() {
        tool::install_peers()?;
    }
    let tracer = path::absolute(args.tracer.clone().map_or_else(release_tracer, Ok)?)?;
    ensure!(tracer.is_file(), "there is no {}: build it, or leave out --tracer", tracer.display());
    let build_mock = || args.mock.clone().map_or_else(throughput::build_mock, Ok);
    let mock = args.wants(Part::Throughput).then(build_mock).transpose()?;
    if !is_root() {
        say("Tracing needs root: going on through sudo");
        let mut again = ours_as_root(&env::current_exe()?)?;
        again.args(env::args_os().skip(1));
        if args.tracer.is_none() {
            again.arg("--tracer").arg(&tracer);
        }
        if let (None, Some(mock)) = (&args.mock, &mock) {
            again.arg("--mock").arg(mock);
        }
        return Err(again.exec()).context("cannot run sudo");
    }

    let began = Instant::now();
    let mut bench = Bench { args, bin, tracer, goals: Goals::default() };
    host::describe(&bench)?;
    let measured = measure(&mut bench, mock);
    // What was measured before a failure is still worth having.
    bench.goals.print();
    say(&format!("Ended after {:.0} s", began.elapsed().as_secs_f64()));
    measured
}

fn measure(bench: &mut Bench, mock: Option<PathBuf>) -> Result<()> {
    let args = bench.args;
    for &workload in Workload::value_variants() {
        let chosen = args.workload.is_none_or(|only| only == workload);
        let (replay, probes) = (chosen && args.wants(Part::Replay), chosen && args.wants(Part::Probes));
        let disk = workload == Workload::FadviseHeavy && args.wants(Part::Disk);
        if !(replay || probes || disk) {
            continue;
        }
        let stage = Stage::prepare(bench, workload.scenario()?, 1)?;
        if replay {
            replay::time(bench, &stage, workload)?;
        }
        if probes {
            probes::run_time(bench, &stage)?;
        }
        if disk {
            replay::disk_reads(bench, &stage)?;
        }
    }
    if args.wants_any(&[Part::Bystanders, Part::Idle, Part::Start, Part::Throughput]) {
        let pair = quiet::prepare(bench)?;
        if args.wants(Part::Bystanders) {
            quiet::bystanders(bench, &pair)?;
        }
        if args.wants(Part::Idle) {
            quiet::idle(bench, &pair)?;
        }
        if args.wants(Part::Start) {
            quiet::start(bench, &pair)?;
        }
        if let Some(mock) = mock {
            throughput::measure(bench, &mock, pair.root())?;
        }
    }
    if args.wants(Part::Auto) {
        auto::steady(bench)?;
        auto::reading(bench)?;
        auto::incidents(bench)?;
    }
    if args.wants(Part::AutoCpu) {
        auto::bound_by_cpu(bench)?;
    }
    if args.wants(Part::Primary) {
        primary::measure(bench)?;
    }
    if args.wants_any(&[Part::Memory, Part::Report]) {
        memory::measure(bench)?;
    }
    if args.wants(Part::Days) {
        days::measure(bench)?;
    }
    if args.wants(Part::Assess) {
        assess::measure(bench)?;
    }
    if args.wants(Part::Forecast) {
        forecast::measure(bench)?;
    }
    Ok(())
}

fn say(step: &str) {
    eprintln!("bench: {step}");
}
