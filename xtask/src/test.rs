//! Runs every test of the workspace: builds as the user, and runs as root.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::{Executable, Run, build, cargo, ours_as_root};
use crate::tools::{self, apt};
use crate::versions;

/// The tests in this binary count a whole machine's events or load its disk, so they run one at a time.
const SERIAL: &str = "live";

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Arguments for each test binary, such as --nocapture
    #[arg(last = true)]
    args: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    install()?;
    let mut binaries = build(&["test", "--workspace", "--features=fadvise-trace/live-tests", "--no-run"])?;
    binaries.retain(|binary| binary.is_test);
    // Quick results first.
    binaries.sort_by_key(|binary| (binary.name == SERIAL, binary.package.clone(), binary.name.clone()));

    let (mut ran, mut failed) = (false, Vec::new());
    for binary in &binaries {
        if !has_match(binary, args)? {
            continue;
        }
        ran = true;
        eprintln!("Running {}", binary.path.display());
        let mut command = ours_as_root(&binary.path)?;
        command.current_dir(&binary.package).args(&args.filter).args(&args.args);
        if binary.name == SERIAL {
            command.arg("--test-threads=1");
        }
        if !command.status()?.success() {
            failed.push(&*binary.name);
        }
    }
    ensure!(ran, "no test has `{}` in its name", args.filter.as_deref().unwrap_or_default());
    if args.filter.is_none()
        && !cargo().args(["test", "--locked", "--workspace", "--doc"]).status()?.success()
    {
        failed.push("the documentation");
    }
    ensure!(failed.is_empty(), "tests failed in: {}", failed.join(", "));
    eprintln!("All tests passed");
    Ok(())
}

fn has_match(binary: &Executable, args: &Args) -> Result<bool> {
    let list = Command::new(&binary.path).args(["--list", "--format=terse"]).args(&args.filter).text()?;
    Ok(!list.is_empty())
}

/// What cannot be installed is only a warning here: the tests that need it fail, and the others still tell something.
fn install() -> Result<()> {
    let mut packages = Vec::new();
    let lines = include_str!("../test-packages.txt").lines().filter_map(|line| line.split('#').next());
    for line in lines.filter(|line| !line.trim().is_empty()) {
        match apt::choose(&line.split('|').map(str::trim).collect::<Vec<_>>())? {
            Some(package) => packages.push(package),
            None => {
                eprintln!("warning: apt cannot install `{line}`: some tests need your system's equivalent")
            }
        }
    }
    apt::install(&packages)?;
    let servers =
        versions::each(versions::ALL).into_iter().map(tools::postgres).chain([tools::prometheus("promtool")]);
    for error in servers.filter_map(Result::err) {
        eprintln!("warning: {error:#}");
    }
    Ok(())
}
