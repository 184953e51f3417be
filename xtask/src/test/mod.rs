//! Runs the tests on one PostgreSQL version, or every check that there is, and says how long each part took.

mod suite;

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::process::{Run, cargo, workspace};
use crate::tools::{self, apt};
use crate::versions;

/// What a full run adds to the tests, as cargo commands.
const BEYOND_TESTS: &[&str] = &[
    "xtask check-macos",
    "package --locked --allow-dirty --workspace --exclude fadvise-trace-ebpf --exclude xtask",
    "xtask dist --check",
    "xtask deploy-test",
    "xtask vm-test",
    "xtask fuzz --seconds 15",
];

/// One of those that hangs must not take the report with it.
const PATIENCE: &str = "30m";

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Test on every PostgreSQL version. Without a filter, also check the packages and the guests, and fuzz briefly
    #[arg(long)]
    full: bool,
    /// Arguments for each test program, such as --nocapture
    #[arg(last = true)]
    args: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut parts = Parts::default();
    parts.run("install", || install(args.full));
    suite::run(args, &mut parts)?;
    if args.full && args.filter.is_none() {
        for words in BEYOND_TESTS {
            let mut command = Command::new("timeout");
            command.args(["--foreground", PATIENCE]).arg(cargo().get_program()).args(words.split(' '));
            let name = words.split(" --").next().unwrap_or(words);
            parts.run(&format!("cargo {name}"), || command.current_dir(workspace()).run());
        }
    }
    parts.finish()
}

/// The parts that have run: the name of each, its seconds, and whether it passed.
#[derive(Default)]
struct Parts(Vec<(String, f64, bool)>);

impl Parts {
    /// A failure is only noted, so that one run reports them all.
    fn run(&mut self, name: &str, work: impl FnOnce() -> Result<()>) {
        eprintln!("==> {name}");
        let began = Instant::now();
        let passed = work().inspect_err(|error| eprintln!("error: {error:#}")).is_ok();
        self.0.push((name.to_owned(), began.elapsed().as_secs_f64(), passed));
    }

    fn finish(self) -> Result<()> {
        for (name, seconds, passed) in &self.0 {
            eprintln!("{seconds:6.0} s  {:6}  {name}", if *passed { "ok" } else { "FAILED" });
        }
        let failed: Vec<_> = self.0.iter().filter(|part| !part.2).map(|part| &*part.0).collect();
        ensure!(failed.is_empty(), "these parts failed: {}", failed.join("; "));
        eprintln!("All tests passed in {:.0} s", self.0.iter().map(|part| part.1).sum::<f64>());
        Ok(())
    }
}

/// What cannot be installed is only a warning here: the tests that need it fail, and the others still tell something.
fn install(full: bool) -> Result<()> {
    let mut packages = Vec::new();
    let lines = include_str!("../../test-packages.txt").lines().filter_map(|line| line.split('#').next());
    for line in lines.filter(|line| !line.trim().is_empty()) {
        match apt::choose(&line.split('|').map(str::trim).collect::<Vec<_>>())? {
            Some(package) => packages.push(package),
            None => {
                eprintln!("warning: apt cannot install `{line}`: some tests need your system's equivalent");
            }
        }
    }
    apt::install(&packages)?;
    let majors = versions::ALL.filter(|major| full || *major == versions::USUAL);
    for error in majors.map(tools::postgres).chain([tools::prometheus("promtool")]).filter_map(Result::err) {
        eprintln!("warning: {error:#}");
    }
    Ok(())
}
