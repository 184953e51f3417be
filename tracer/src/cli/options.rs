//! The command line. What is released here stays.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::assess::Assess;
use super::compare::Compare;
use super::moment::Moment;

#[cfg(target_os = "linux")]
use super::linux;

const AFTER_HELP: &str = "\
With no --pid and no -D, the one recovering server on this host is traced, or else the one primary. The probes need \
root; with --probes never, the server's own user may be enough. A trace changes nothing on the server. Ctrl-C ends it \
with a summary.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 --fail-on matched or a check did not hold.";

/// Find out why PostgreSQL replication lags or commits hang, and whether `recovery_prefetch` is to blame
#[derive(Parser)]
#[command(name = "fadvise-trace", version, args_conflicts_with_subcommands = true, max_term_width = 100)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Options {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    pub trace: linux::options::Trace,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Trace the servers of a cluster at once, and follow the worst trouble to its root cause
    Cluster(super::cluster::Cluster),
    /// Say whether a server is within limits, as before a switchover: exit with 0 if it is, or else with 3
    #[cfg(target_os = "linux")]
    Check(linux::check::Check),
    /// Show a cluster or its recordings on one screen, now and at any time in the past
    Top(super::top::Top),
    /// Report on recordings, a folder of recordings, or an strace or perf trace log
    Report(Report),
    /// Set two recordings, folders or logs side by side, for each GiB of WAL
    Compare(Compare),
    /// Predict from WAL alone what prefetch costs a standby. It needs no root
    Assess(Assess),
    /// Check that a trace can run here, and say what is missing
    #[cfg(target_os = "linux")]
    Doctor(linux::doctor::Args),
    /// Trace servers all the time: keep the newest recordings, and serve Prometheus metrics
    #[cfg(target_os = "linux")]
    Watch(linux::watch::Watch),
    /// Send a server's recording to standard output. `cluster` and `top` run this on each node
    #[cfg(target_os = "linux")]
    Stream(linux::stream::Stream),
}

#[derive(Args)]
pub(super) struct Report {
    /// A file or a folder, or - for standard input. The recordings of several servers are joined as a cluster
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// The form of the report
    #[arg(long, value_enum, default_value = "text")]
    pub format: ReportFormat,
    #[command(flatten)]
    pub span: Span,
    /// Only list the incidents, each with its number
    #[arg(long, conflicts_with = "incident")]
    pub list: bool,
    /// Write the report to this file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub reading: Reading,
    /// In text, print all, and not only what fits one screen
    #[arg(long)]
    pub verbose: bool,
}

/// The part of a trace to report on.
#[derive(Args, Clone, Copy, Default)]
pub(super) struct Span {
    /// Begin here: 2026-10-20T04:32:00Z, 04:32 (UTC), +5m from the start, or -10m from the end
    #[arg(long, value_name = "TIME", value_parser = Moment::parse, allow_hyphen_values = true)]
    pub from: Option<Moment>,
    /// End here, written as for --from
    #[arg(long, value_name = "TIME", value_parser = Moment::parse, allow_hyphen_values = true)]
    pub to: Option<Moment>,
    /// Report on the incident with this number in --list
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub incident: Option<u32>,
}

/// What a path does not say by itself.
#[derive(Args, Default)]
pub(super) struct Reading {
    /// For a log: a `pg_wal` or an archive that holds the WAL replayed
    #[arg(long, value_name = "DIR")]
    pub wal_dir: Option<PathBuf>,
    /// For a log without paths: the output of `ls -l /proc/PID/fd`
    #[arg(long, value_name = "LISTING")]
    pub fds: Option<PathBuf>,
    /// For a folder with several servers: only the one with this data directory
    #[arg(long, value_name = "DATADIR")]
    pub standby: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum TraceFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum ReportFormat {
    #[default]
    Text,
    Json,
    Markdown,
    Html,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum FailOn {
    Harmful,
}
