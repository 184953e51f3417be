//! Runs the program to its end, and reads what it prints. The live tests use this too.

use std::ffi::OsStr;
use std::process::{Command, Output};

use anyhow::Result;
use serde_json::Value;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_fadvise-trace");

/// The program, without the variables that would send its SQL elsewhere.
pub(crate) fn program() -> Command {
    let mut command = Command::new(PROGRAM);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    command
}

/// What a run printed, and how it ended.
#[derive(Debug)]
pub(crate) struct Traced {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Traced {
    pub(crate) fn of(command: &mut Command) -> Result<Self> {
        let Output { status, stdout, stderr } = command.output()?;
        Ok(Self {
            status: status.code(),
            stdout: String::from_utf8(stdout)?,
            stderr: String::from_utf8(stderr)?,
        })
    }

    pub(crate) fn summary(&self) -> Value {
        let last = self.stdout.lines().last().unwrap_or_else(|| panic!("no output: {}", self.stderr));
        let summary: Value = serde_json::from_str(last).expect(last);
        assert_eq!(summary["type"], "summary");
        summary
    }
}

/// Runs `fadvise-trace report`.
pub(crate) fn report(path: impl AsRef<OsStr>, arguments: &[&str]) -> Result<Traced> {
    Traced::of(program().arg("report").arg(path).args(arguments))
}

#[track_caller]
pub(crate) fn whole(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

#[track_caller]
pub(crate) fn real(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}
