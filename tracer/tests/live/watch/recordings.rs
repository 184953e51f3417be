//! The folder of recordings, written with no more rights than the systemd unit gives.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::Value;
use xtask::cluster::Shutdown;
use xtask::process::wait_for;
use xtask::versions::one;
use xtask::watch::{Host, Watch, recorded_bytes};

use super::{deployed, idle_on, pair_on, touch_every_page};
use crate::support::{PROGRAM, report, whole};

fn record(host: &Host, folder: &Path) -> Result<Watch> {
    let unit = fs::read_to_string(deployed("fadvise-trace.service"))?;
    let set = unit.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).context("no set")?;
    let set = format!("--bounding-set=-all{}", set.replace(' ', "").to_lowercase().replace("cap_", ",+"));
    let flags = ["--probes=always", "--keep=1MB", "--record-dir", &folder.to_string_lossy()];
    host.watch(&["setpriv", "--no-new-privs", &set, PROGRAM], &flags)
}

fn summary(path: &Path, arguments: &[&str]) -> Result<Value> {
    let reported = report(path, &[&["--format=json"], arguments].concat())?;
    ensure!(reported.status == Some(0), "{}", reported.stderr);
    Ok(reported.summary())
}

fn has(list: &Value, field: &str, wanted: &str) -> bool {
    list.as_array().into_iter().flatten().any(|item| item[field] == wanted)
}

#[test]
fn a_report_reads_across_restarts_and_while_watch_writes() -> Result<()> {
    let (host, folder) = (Host::new()?, tempfile::tempdir()?);
    let (pair, _other) = (pair_on(&host, one(18))?, idle_on(&host)?);
    fs::write(pair.standby.data().join("pg_hba.conf"), "local all all peer\n")?;
    pair.standby.reload()?;
    let standby = format!("--standby={}", pair.standby.data().display());
    let summary = |arguments: &[&str]| summary(folder.path(), &[&[&*standby], arguments].concat());
    let await_calls = |least: u64| {
        let enough = |it: Value| whole(&it["fadvise"]["total"]) - whole(&it["fadvise"]["pending"]) > least;
        wait_for("the recording", 120, || Ok(summary(&[]).is_ok_and(enough)))
    };
    let mut watch = record(&host, folder.path())?;
    watch.await_attaches(2)?;
    touch_every_page(&pair)?;
    await_calls(1000)?;
    let first = summary(&[])?;
    // The recording has no end yet, and the servers run without fsync. The capabilities cost nothing more.
    let expected = |lack: &Value| lack["what"] == "input" || lack["what"] == "walreceiver_latency";
    assert!(first["missing"].as_array().is_some_and(|lacks| lacks.iter().all(expected)), "{first}");

    pair.standby.stop(Shutdown::Fast)?;
    watch.until("the standby to be gone", |it| it.sum("attached", "") == Some(1.0))?;
    let between = pair.primary.sql("select to_json(now()) #>> '{}'")?;
    host.start_standby(&pair)?;
    watch.await_attaches(3)?;
    touch_every_page(&pair)?;
    await_calls(whole(&first["fadvise"]["total"]) + 1000)?;
    watch.stop(Signal::TERM)?;

    let all = summary(&[])?;
    assert_eq!(all["end_reason"], "signal");
    assert!(has(&all["timeline"], "kind", "trace_resumed"), "{all}");
    assert!(has(&all["relations"], "name", "public.pgbench_accounts"), "{all}");
    let calls = |flag| anyhow::Ok(whole(&summary(&[flag, &between])?["fadvise"]["total"]));
    let (before, after) = (calls("--to")?, calls("--from")?);
    assert!(before > 1000 && after > 1000, "{before} and {after}");
    assert_eq!(before + after, whole(&all["fadvise"]["total"]));
    assert!(report(folder.path(), &[])?.stderr.contains("Choose one"));
    Ok(())
}

#[test]
fn full_the_folder_stays_within_its_size_and_keeps_foreign_files() -> Result<()> {
    let (host, folder) = (Host::new()?, tempfile::tempdir()?);
    let pair = pair_on(&host, 18)?;
    let foreign = ["notes.txt", "main-20200101T000000Z-000.fadvise"].map(|name| folder.path().join(name));
    foreign.iter().try_for_each(|path| fs::write(path, "mine"))?;
    let mut watch = record(&host, folder.path())?;
    watch.await_attaches(1)?;
    touch_every_page(&pair)?;

    let files = || anyhow::Ok(BTreeSet::from_iter(fs::read_dir(&folder)?.flatten().map(|it| it.path())));
    let mut seen = BTreeSet::<PathBuf>::new();
    wait_for("the oldest files to go", 600, || {
        pair.primary.sql("update pgbench_accounts set abalance = 0 where aid % 4 = 0")?;
        pair.catch_up()?;
        assert!(recorded_bytes(folder.path())? <= 1_000_000 + "mine".len() as u64);
        let now = files()?;
        seen.extend(now.clone());
        Ok(seen.len() >= now.len() + 2)
    })?;
    watch.stop(Signal::TERM)?;
    for path in &foreign {
        assert_eq!(fs::read_to_string(path)?, "mine");
    }
    let left = summary(folder.path(), &[])?;
    assert!(has(&left["relations"], "name", "public.pgbench_accounts"), "names outlive their file: {left}");
    Ok(())
}
