//! Reads the command line, and runs what it asks for.

mod analysis;
mod assess;
mod cluster;
mod compare;
mod destination;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(test)]
mod manual;
pub(crate) mod moment;
mod options;
mod report;
mod secrets;
mod source;
mod top;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use self::options::{Command, Options};
use crate::output::say;

pub fn run() -> ExitCode {
    if let Err(message) = secrets::check(std::env::args_os().skip(1)) {
        Options::command().error(ErrorKind::UnknownArgument, message).exit();
    }
    let options = Options::parse();
    let result = match &options.command {
        Some(Command::Cluster(options)) => cluster::run(options),
        Some(Command::Top(options)) => top::run(options),
        #[cfg(target_os = "linux")]
        Some(Command::Check(options)) => linux::check::run(options),
        #[cfg(target_os = "linux")]
        Some(Command::Stream(options)) => linux::stream::run(options),
        Some(Command::Report(options)) => report::run(options),
        Some(Command::Compare(options)) => compare::run(options),
        Some(Command::Assess(options)) => assess::run(options),
        #[cfg(target_os = "linux")]
        Some(Command::Doctor(args)) => linux::doctor::run(args),
        #[cfg(target_os = "linux")]
        Some(Command::Watch(options)) => linux::watch::run(options),
        #[cfg(target_os = "linux")]
        None => linux::trace::run(&options.trace),
        #[cfg(not(target_os = "linux"))]
        None => {
            Err(anyhow::anyhow!("tracing needs Linux. Record on the standby's host, and run `report` here"))
        }
    };
    result.unwrap_or_else(|error| {
        say(&format!("fadvise-trace: {error:#}"));
        ExitCode::FAILURE
    })
}
