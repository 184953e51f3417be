//! Builds the fuzz targets in `tracer/src/fuzz` with stable Rust, and runs them under libFuzzer.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, cargo, on_path, workspace};
use crate::tools::apt;

const TARGETS: [&str; 6] = ["wal", "recording", "logs", "catalogs", "archive", "messages"];

/// What libFuzzer steers by. Every crate gets these, except build scripts and macros.
const COVERAGE: [&str; 5] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

/// An input that takes this many seconds counts as a hang. Most take a millisecond.
const HANG_SECONDS: u32 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The parser to fuzz [default: each in turn]
    #[arg(value_parser = TARGETS)]
    target: Option<String>,
    /// How long to fuzz each
    #[arg(long, value_name = "N", default_value_t = 180, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub fn run(args: &Args) -> Result<()> {
    // libFuzzer is written in C++.
    if on_path("c++").is_none() {
        apt::install(&["g++"])?;
    }
    let folder = workspace().join("target/fuzz");
    // The same versions as the tracer has. Cargo adds libFuzzer to the copy.
    fs::copy(workspace().join("Cargo.lock"), workspace().join("tracer/fuzz/Cargo.lock"))?;
    let host = Command::new("rustc").args(["--print", "host-tuple"]).output()?.stdout;
    let host = str::from_utf8(&host)?.trim();
    // With a target named, the flags stay away from what runs during the build.
    cargo()
        .args([
            "build",
            "--release",
            "--features=link",
            "--manifest-path=tracer/fuzz/Cargo.toml",
            "--target",
            host,
        ])
        .arg("--target-dir")
        .arg(&folder)
        .env("RUSTFLAGS", format!("--cfg=fuzzing {}", COVERAGE.join(" ")))
        .run()?;
    let program = folder.join(host).join("release/fadvise-trace-fuzz");
    let chosen = |target: &&str| args.target.as_deref().is_none_or(|wanted| wanted == *target);
    TARGETS.into_iter().filter(chosen).try_for_each(|target| fuzz(&program, &folder, target, args.seconds))
}

/// The corpus stays in `folder`, so that the next run goes on from it.
fn fuzz(program: &Path, folder: &Path, target: &str, seconds: u32) -> Result<()> {
    let corpus = folder.join("corpus").join(target);
    fs::create_dir_all(&corpus)?;
    eprintln!("Fuzzing {target} for {seconds} s");
    Command::new(program)
        .envs([("FUZZ_TARGET", target.as_ref()), ("FUZZ_CORPUS", corpus.as_os_str())])
        .args([format!("-max_total_time={seconds}"), format!("-timeout={HANG_SECONDS}")])
        .arg(format!("-dict={}", workspace().join("tracer/fuzz/words.dict").display()))
        .arg(format!("-artifact_prefix={}/{target}-", folder.display()))
        .args(["-verbosity=0", "-print_funcs=0", "-print_final_stats=1"])
        .arg(&corpus)
        .run()
        .with_context(|| {
            format!(
                "to repeat the failure, run `FUZZ_TARGET={target} {} FILE` on the file above",
                program.display()
            )
        })
}
