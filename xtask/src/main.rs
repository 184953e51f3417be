//! `cargo xtask`: the command line of the chores.

use std::process::ExitCode;

use clap::Parser;
use xtask::{bench, demo, deploy, dist, ebpf, fuzz, soak, test, vm};

/// Chores of fadvise-trace. Each installs what it lacks, and says so.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Reproduce the incident on a throwaway standby, trace it, and fix it
    Demo(demo::Args),
    /// Run the tests, the live ones included, as root
    Test(test::Args),
    /// Measure what tracing costs, beside strace, perf trace and bpftrace
    Bench(bench::Args),
    /// Run `watch` through incidents, restarts and calm spells, and check that it stays within its bounds
    Soak(soak::Args),
    /// Fuzz the parsers of WAL, recordings and logs
    Fuzz(fuzz::Args),
    /// Build the probes into tracer/probes.bpf.o
    BuildEbpf(ebpf::Args),
    /// Run clippy on the probes, with warnings denied
    ClippyEbpf,
    /// Build a static binary, a .deb and a container image for x86_64 and arm64, in target/dist
    Dist(dist::Args),
    /// Run the .deb under systemd, the DaemonSet against Kubernetes, and the image in containerd
    DeployTest(deploy::Args),
    /// Check that the program compiles for macOS
    CheckMacos,
    /// Check the static binaries on Debian's 6.1 and 6.12 kernels, under QEMU
    VmTest(vm::Args),
    #[command(hide = true)]
    Exact(vm::exact::Args),
}

fn main() -> ExitCode {
    let result = match Chore::parse() {
        Chore::Demo(args) => demo::run(&args),
        Chore::Test(args) => test::run(&args),
        Chore::Bench(args) => bench::run(&args),
        Chore::Soak(args) => soak::run(&args),
        Chore::Fuzz(args) => fuzz::run(&args),
        Chore::BuildEbpf(args) => ebpf::build(&args),
        Chore::ClippyEbpf => ebpf::clippy(),
        Chore::Dist(args) => dist::run(&args),
        Chore::DeployTest(args) => deploy::run(&args),
        Chore::CheckMacos => dist::macos::check(),
        Chore::VmTest(args) => vm::run(&args),
        Chore::Exact(args) => vm::exact::run(&args),
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
