//! Reads the command line, and runs what it asks for.

mod doctor;
#[cfg(test)]
mod manual;
mod moment;
mod options;
mod report;
mod secrets;
mod source;
mod trace;
mod watch;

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
        None => trace::run(&options.trace),
        Some(Command::Doctor(args)) => doctor::run(args),
        Some(Command::Report(options)) => report::run(options),
        Some(Command::Watch(options)) => watch::run(options),
    };
    result.unwrap_or_else(|error| {
        say(&format!("fadvise-trace: {error:#}"));
        ExitCode::FAILURE
    })
}
