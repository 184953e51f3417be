//! Builds the test programs as the user, and runs the chosen tests in them as root.

use std::process::Command;
use std::{env, thread};

use anyhow::{Result, ensure};

use super::{Args, Parts};
use crate::cluster::TEMPLATES_VARIABLE;
use crate::process::{Executable, Run, build, cargo, ours_as_root};
use crate::{tools, versions};

/// With the same words in every cargo command, nothing is built twice.
const PACKAGES: [&str; 3] =
    ["--workspace", "--exclude=fadvise-trace-ebpf", "--features=fadvise-trace/live-tests,xtask/live-tests"];

/// The program whose tests run one at a time, because they judge where time goes or watch a whole machine.
const LIVE: &str = "live";

/// Its modules that only count what one server does, which other load cannot change. They run side by side.
const UNDISTURBED: [&str; 10] = [
    "assess::",
    "causes::archive::",
    "causes::stream::",
    "faults::",
    "hosts::",
    "postmortem::",
    "prediction::",
    "probes::",
    "scenarios::",
    "usage::",
];

/// The crates in which a trace spends its time.
const OPTIMISED: [&str; 5] =
    ["fadvise-trace", "fadvise-trace-pg", "fadvise-trace-evidence", "fadvise-trace-judge", "crc-fast"];

/// How the name of a test begins that only a full run includes.
const ONLY_IN_FULL: &str = "full_";

pub(super) fn run(args: &Args, parts: &mut Parts) -> Result<()> {
    let mut programs = Vec::new();
    parts.run("build", || {
        programs = build(&[&["test", "--no-run"], &PACKAGES[..]].concat())?;
        Ok(())
    });
    programs.retain(|program| program.is_test);
    // Quick results first.
    programs.sort_by_key(|program| (program.name == LIVE, program.package.clone(), program.name.clone()));

    let (mut chosen, mut left_out) = (0, 0);
    for program in &programs {
        let list =
            Command::new(&program.path).args(["--list", "--format=terse"]).args(&args.filter).text()?;
        let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
        let (names, others): (Vec<_>, Vec<_>) = names.partition(|name| args.full || !is_only_in_full(name));
        (chosen, left_out) = (chosen + names.len(), left_out + others.len());
        let (alone, together): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| runs_alone(program, name));
        if program.name == LIVE && alone.len() + together.len() > 0 {
            parts.run("optimise the tracer", optimise);
        }
        // A live test spends half of its time waiting.
        let many = 2 * thread::available_parallelism()?.get().min(4);
        for (names, threads, manner) in [(together, many, ""), (alone, 1, ", one at a time")] {
            if !names.is_empty() {
                let package = program.package.file_name().unwrap_or_default().display();
                parts.run(&format!("{package}: {}{manner}", program.name), || {
                    tests(program, &names, threads, args)
                });
            }
        }
    }
    if programs.is_empty() {
        return Ok(());
    }
    let filter = args.filter.as_deref().unwrap_or_default();
    ensure!(chosen > 0 || left_out == 0, "the tests with `{filter}` in their names run only with --full");
    ensure!(chosen > 0, "no test has `{filter}` in its name");
    if args.filter.is_none() {
        parts
            .run("examples in comments", || cargo().args(["test", "--locked", "--doc"]).args(PACKAGES).run());
    }
    Ok(())
}

/// Puts an optimised tracer, with its overflow checks, where the tests look for the program. A profile would also
/// optimise the tests themselves, which takes minutes.
fn optimise() -> Result<()> {
    let mut command = cargo();
    // The smallest test that needs the program. `cargo build` would choose other features, and build crates again.
    command.args(["test", "--locked", "--no-run", "--test=documents"]).args(PACKAGES);
    command.args(OPTIMISED.map(|name| format!("--config=profile.test.package.{name}.opt-level=1"))).run()
}

fn is_only_in_full(name: &str) -> bool {
    name.split("::").any(|part| part.starts_with(ONLY_IN_FULL))
}

fn runs_alone(program: &Executable, name: &str) -> bool {
    program.name == LIVE && !UNDISTURBED.iter().any(|module| name.starts_with(module))
}

fn tests(program: &Executable, names: &[&str], threads: usize, args: &Args) -> Result<()> {
    let templates = env::var_os(TEMPLATES_VARIABLE).map_or(tools::folder().join("templates"), Into::into);
    let mut command = ours_as_root("env".as_ref())?;
    command.arg(format!("{TEMPLATES_VARIABLE}={}", templates.display()));
    command.args(args.full.then(|| format!("{}=1", versions::FULL)));
    // Unlike the flag, this variable gives way to the user's own --test-threads.
    command.arg(format!("RUST_TEST_THREADS={threads}")).arg(&program.path);
    let status =
        command.current_dir(&program.package).args(&args.args).arg("--exact").args(names).status()?;
    ensure!(status.success(), "tests failed ({status})");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_start_of_a_name_keeps_a_test_for_a_full_run() {
        assert!(is_only_in_full("full_a") && is_only_in_full("hosts::modes::full_postgresql_14"));
        assert!(!is_only_in_full("faults::a_full_ring_is_counted"));
    }
}
