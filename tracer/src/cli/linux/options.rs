//! The flags of a trace, some of which `doctor` and `watch` share. What is released here stays.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use evidence::Pid;

use crate::cli::moment;
pub(crate) use crate::cli::options::TraceFormat;
use crate::live::Mode;
use crate::output::say;
use crate::probe::{Probes, diagnosis};
use crate::server::Choice;
use crate::sql::Login;

#[derive(Args)]
pub(crate) struct Trace {
    #[command(flatten)]
    pub server: Server,
    /// End after this long, such as 60s or 5m
    #[arg(long, value_name = "TIME", value_parser = moment::length)]
    pub duration: Option<Duration>,
    /// Print a line this often; at least 100ms
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    pub interval: Duration,
    #[command(flatten)]
    pub probes: Probing,
    /// Text for people, or JSON Lines for programs
    #[arg(long, value_enum, default_value = "text")]
    pub format: TraceFormat,
    /// Also print a line for each fadvise, pread, pwrite and sync call
    #[arg(long)]
    pub events: bool,
    /// Also store the trace in a new file, for `fadvise-trace report`
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    pub sql: Sql,
    /// Exit with status 3: harmful if prefetch was, lagging unless the server was shown to be well; or both, with a comma
    #[arg(long, value_enum, value_name = "FINDING", value_delimiter = ',')]
    pub fail_on: Vec<FailOn>,
    /// Print the whole summary, and not only what fits one screen; also what the probes log
    #[arg(long)]
    pub verbose: bool,
}

#[derive(Args)]
pub(crate) struct Server {
    /// Any process of a standby or a primary: the postmaster, or one of its children
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub pid: Option<u32>,
    /// The data directory of a standby or a primary; a server that is down is waited for, and one that fails is followed
    #[arg(short = 'D', value_name = "DATADIR", conflicts_with = "pid")]
    pub data_directory: Option<PathBuf>,
}

impl Server {
    pub(crate) fn choice(&self) -> Choice {
        let by_pid = self.pid.map(|pid| Choice::Pid(Pid(pid)));
        by_pid.or(self.data_directory.clone().map(Choice::DataDirectory)).unwrap_or(Choice::Any)
    }
}

#[derive(Args)]
pub(crate) struct Probing {
    /// When the eBPF probes are attached. With auto, in short windows, and throughout only while replay waits. With never, the server is only sampled, and what prefetch does is predicted
    #[arg(long = "probes", value_enum, value_name = "WHEN", default_value = "always")]
    pub mode: Mode,
}

impl Probing {
    pub(crate) fn check_privileges(&self) -> Result<()> {
        if self.mode == Mode::Never { diagnosis::check_descriptors() } else { diagnosis::check_privileges() }
    }

    /// With `verbose`, what they log is printed.
    pub(crate) fn load(&self, verbose: bool) -> Result<Probes> {
        if self.mode == Mode::Never { Probes::none() } else { Probes::load(verbose.then_some(say)) }
    }
}

#[derive(Args)]
pub(crate) struct Sql {
    /// A standby's primary, to ask once a second where its WAL ends. The traced server gets no query
    #[arg(long)]
    pub dsn: Option<String>,
    /// Never log in, which is the default
    #[arg(long, conflicts_with = "dsn")]
    pub no_sql: bool,
}

impl Sql {
    pub(crate) fn login(&self) -> Result<Option<Login>> {
        self.dsn.as_deref().map(Login::new).transpose()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum FailOn {
    Harmful,
    Lagging,
}

fn interval(text: &str) -> Result<Duration, String> {
    let length = moment::length(text)?;
    (length >= Duration::from_millis(100)).then_some(length).ok_or_else(|| "give 100ms or more".to_owned())
}
