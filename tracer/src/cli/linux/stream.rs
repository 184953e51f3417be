//! `fadvise-trace stream`: a node's side of `cluster` and `top`. Other releases run it, so its flags stay.

use std::io::{IsTerminal, stdout};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use evidence::Pid;

use super::session::{Session, probes_at_hand};
use crate::cli::moment;
use crate::live::Mode;
use crate::nodes::decode_directory;
use crate::recorder::Recorder;
use crate::server::{Choice, Subject};

#[derive(Args)]
pub(crate) struct Stream {
    /// Any process of the server
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: Option<u32>,
    /// Its data directory, with %20 for a space and so on, as in a URL
    #[arg(long, value_name = "DATADIR", conflicts_with = "pid")]
    directory: Option<String>,
    /// End after this long, or else once nobody reads
    #[arg(long, value_name = "TIME", value_parser = moment::length)]
    duration: Option<Duration>,
}

pub(crate) fn run(options: &Stream) -> Result<ExitCode> {
    ensure!(
        !stdout().is_terminal(),
        "a recording is not for a terminal. Run `fadvise-trace cluster`, or send it to a file"
    );
    let directory = options.directory.as_deref().map(decode_directory).map(Choice::DataDirectory);
    let subject =
        Subject::find_lasting(&options.pid.map(Pid).map(Choice::Pid).or(directory).unwrap_or(Choice::Any))?;
    let mode = if options.duration.is_some() { Mode::Always } else { Mode::Auto };
    let (probes, interval) = (probes_at_hand(mode)?, Duration::from_secs(1));
    let session = Session { subject, probes, interval, duration: options.duration, login: None };
    session.run(|| Recorder::to_output().map(Some), (), std::future::pending(), |_| Ok(ExitCode::SUCCESS))
}
