//! Records the states in `tests/data/states` anew, and judges the new recordings as the kept ones are judged.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;
use xtask::cluster::Options;
use xtask::process::{Run, workspace};
use xtask::scenario::{self, Scenario, Setup};
use xtask::tools;
use xtask::versions::{NEWEST, PREFETCHING, USUAL};

use super::{MIXED, SMALL, kernel_reads, trace};
use crate::states::{self, States, assert_reads_match};
use crate::support::{Trace, postgres, unpacked};

/// A scan that changes every other page or so. Whether readahead keeps going depends on the kernel.
const SPARSE: Scenario = Scenario {
    name: "sparse",
    about: "update most rows of a table with one in each page",
    settings: &[("full_page_writes", "off")],
    load: |pair, scale| (scenario::named("row-per-page")?.load)(pair, scale),
    workload: |pair, _| pair.primary.sql("update wide set n = n + 1 where hashint4(id) % 2 = 0"),
};

fn record(server: &Options, states: &States) -> Result<()> {
    let flag = |name: &str| format!("--record={}", states.recording(name).display());
    let mut truths = json!({});
    let mut keep = |name: &str, scenario, setup, more: Option<&serde_json::Value>| {
        let (_, truth) = trace(scenario, server, &setup, &[&flag(name)])?;
        truths[name] = json!({"prefetches": truth.counters.prefetch, "kernel_reads": kernel_reads(&truth)});
        if let Some(reads) = more {
            truths[name]["reads_without_prefetch"] = reads.clone();
        }
        anyhow::Ok(())
    };
    let off = Setup { prefetch: false, ..SMALL };
    for scenario in scenario::ALL.iter().chain([&SPARSE, &MIXED]) {
        let (summary, truth) = trace(scenario, server, &off, &[])?;
        assert_eq!(summary["verdict"], "off");
        assert_reads_match(&summary, kernel_reads(&truth));
        keep(scenario.name, scenario, SMALL, Some(&summary["disk"]["relation_reads"]))?;
    }
    let (incident, scan) = (scenario::named("update-5pct")?, scenario::named("update-5pct-no-fpw")?);
    keep("update-5pct-capped", incident, Setup { iops: Some(states::CAP), ..SMALL }, None)?;
    keep("update-5pct-no-fpw-capped", scan, Setup { iops: Some(3000), ..SMALL }, None)?;
    keep("update-5pct-no-fpw-off", scan, off, None)?;
    let idle = server.start()?;
    idle.clone_standby(&[])?;
    idle.catch_up()?;
    Trace::json(&idle, &[&flag("idle"), "--no-sql", "--duration=3s"])?.wait()?;
    Ok(fs::write(states.truth_file(), format!("{truths:#}\n"))?)
}

/// Returns the folder of the new recordings.
fn record_and_judge(server: &Options) -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    let states = States(folder.path().to_owned());
    record(server, &states)?;
    states.each_call_has_a_class_and_the_reads_are_the_kernels()?;
    states.the_incident_is_harmful_with_and_without_a_cap()?;
    states.without_images_a_scan_is_converted_and_random_reads_are_not()?;
    states.the_estimate_is_near_a_run_with_prefetch_off()?;
    Ok(folder)
}

/// A kept recording must not tell where the tools or the checkout lie.
fn replace_kept(fresh: &Path) -> Result<()> {
    let States(kept) = States::kept();
    let owner = kept.metadata()?;
    for entry in fs::read_dir(fresh)? {
        let entry = entry?;
        let (bytes, path) = (fs::read(entry.path())?, kept.join(entry.file_name()));
        let text = unpacked(&bytes)?;
        for local in [&tools::folder(), workspace()] {
            assert!(
                !text.contains(&*local.to_string_lossy()),
                "{} names {}",
                path.display(),
                local.display()
            );
        }
        fs::write(&path, bytes)?;
        chown(path, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(())
}

#[test]
fn full_states_on_the_usual_version() -> Result<()> {
    if std::env::var_os("FADVISE_TRACE_RENEW").is_none() {
        return record_and_judge(&postgres(USUAL)?).map(drop);
    }
    // A recording names the folder of the server's programs, so ours run from a temporary one.
    let copy = tempfile::Builder::new().prefix("fadvise-trace-").tempdir_in("/var/tmp")?;
    let mut bin = tools::postgres(USUAL)?;
    if bin.starts_with(tools::folder()) {
        Command::new("cp")
            .args(["--archive", "--no-target-directory"])
            .args([&bin.join(".."), copy.path()])
            .run()?;
        bin = copy.path().join("bin");
    }
    replace_kept(record_and_judge(&Options::new(bin))?.path())
}

#[test]
fn full_states_on_the_oldest_version() -> Result<()> {
    record_and_judge(&postgres(*PREFETCHING.start())?).map(drop)
}

#[test]
fn full_states_on_the_newest_version() -> Result<()> {
    record_and_judge(&postgres(NEWEST)?).map(drop)
}
