//! Says what the figures were measured on.

use std::ffi::OsStr;
use std::process::Command;
use std::{fs, thread};

use anyhow::Result;

use super::goals::print_table;
use super::{Bench, kernel};
use crate::process::Run;

pub(super) fn describe(bench: &Bench) -> Result<()> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (cpuinfo, system) = (read("/proc/cpuinfo"), rustix::system::uname());
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(system.machine().to_string_lossy(), |(_, model)| model.into());
    let is_virtual = cpuinfo.split_whitespace().any(|flag| flag == "hypervisor");
    let cores =
        format!("{}{} cores", thread::available_parallelism()?, if is_virtual { " virtual" } else { "" });
    let memory = kernel::field(&read("/proc/meminfo"), "MemTotal").unwrap_or(0) as f64 / f64::from(1 << 20);
    let filesystem = Command::new("df").args(["--output=fstype", "/var/tmp"]).text()?;
    let filesystem = filesystem.lines().last().unwrap_or_default();
    let clock = read("/sys/devices/system/clocksource/clocksource0/current_clocksource");

    let mut versions = vec![version(&bench.tracer)?, version(bench.bin.join("postgres"))?];
    if bench.args.has_peers() {
        versions.extend([version("strace")?, version("perf")?, version("bpftrace")?]);
    }
    let (runs, scale) = (bench.args.runs, bench.args.scale);
    let more = match bench.args.more_runs {
        0 => String::new(),
        more => format!(" ({more} more of each replay without a peer)"),
    };
    let rows = [
        ("Hardware", format!("{model}, {cores}, {memory:.0} GiB, {filesystem}")),
        ("Kernel", format!("Linux {}, clock source {}", system.release().to_string_lossy(), clock.trim())),
        ("Programs", versions.join(", ")),
        ("Load at the start", read("/proc/loadavg").split(' ').next().unwrap_or_default().to_owned()),
        (
            "Figures",
            format!("The median of {runs} runs{more} at scale {scale}, with the quartiles in brackets"),
        ),
    ];
    print_table("Setup", &["What", "Which"], &rows.map(|(what, which)| vec![what.to_owned(), which]));
    Ok(())
}

fn version(program: impl AsRef<OsStr>) -> Result<String> {
    let text = Command::new(program).arg("--version").text()?;
    Ok(text.lines().next().unwrap_or_default().replace(" --", "").replace(" version", ""))
}
