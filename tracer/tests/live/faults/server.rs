//! The server changes its role or its timeline, or goes away.

use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;
use xtask::cluster::{Pair, Shutdown};
use xtask::process::{Run, wait_for};
use xtask::versions::{NEWEST, USUAL, one};

use super::while_stopped;
use crate::hosts::fixture::{self, JSON, assert_all, prefetches, replay, trace, under};
use crate::support::{BRISK, Trace, postgres, signal};

fn ends_with_an_exact_summary(end: impl FnOnce(&Pair) -> Result<()>) -> Result<()> {
    let pair = fixture::pair(one(NEWEST), &[])?;
    let trace = trace(pair.standby.startup_pid()?)?;
    let calls = replay(&pair)?;
    end(&pair)?;
    let traced = trace.wait()?;
    let summary = traced.summary();
    assert_eq!((traced.status, summary["end_reason"].as_str()), (Some(0), Some("target_exit")));
    assert_all(&summary, "fpi_covered", calls);
    assert_eq!(summary["settings"]["recovery_prefetch"], "try");
    Ok(())
}

#[test]
fn promotion_ends_the_trace() -> Result<()> {
    ends_with_an_exact_summary(|pair| pair.standby.sql("select pg_promote()").map(drop))
}

#[test]
fn a_restart_ends_the_trace() -> Result<()> {
    ends_with_an_exact_summary(|pair| pair.standby.stop(Shutdown::Fast).and_then(|()| pair.standby.start()))
}

#[test]
fn a_killed_startup_process_ends_the_trace() -> Result<()> {
    ends_with_an_exact_summary(|pair| signal(pair.standby.startup_pid()?, Signal::KILL))
}

/// The tracer is stopped meanwhile, so only the probes can notice that the process has gone.
#[test]
fn a_process_that_reuses_the_pid_is_not_traced() -> Result<()> {
    let pair = fixture::primary(postgres(USUAL)?)?;
    pair.base_backup(&[])?;
    let outlive = r#""$@"; exec sleep 600"#;
    pair.standby.start_under(&[
        "unshare",
        "--pid",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        outlive,
        "sh",
    ])?;
    pair.catch_up()?;
    let pid: u32 =
        pair.standby.sql("select pid from pg_stat_activity where backend_type = 'startup'")?.parse()?;
    let pid_of =
        |options: [&str; 2]| Command::new("ps").args(options).args(["--no-headers", "-o", "ppid,pid"]).text();
    let family = pid_of(["--pid", &pair.standby.postmaster_pid()?.to_string()])?;
    let enter = ["nsenter", "--pid", "--mount", "-t", family.split(' ').next().unwrap_or_default()];

    let trace = Trace::start(under(&enter).args(JSON).arg(format!("--pid={pid}")))?;
    let calls = replay(&pair)?;
    let tracer =
        pid_of(["--ppid", &trace.pid().to_string()])?.rsplit(' ').next().unwrap_or_default().parse()?;
    while_stopped(tracer, || {
        pair.standby.stop(Shutdown::Immediate)?;
        let reuse =
            format!("echo {} >/proc/sys/kernel/ns_last_pid; sync /etc/passwd & wait; echo $!", pid - 1);
        wait_for("the pid to be reused", 60, || {
            Ok(Command::new("env").args(enter).args(["sh", "-c", &reuse]).text()? == pid.to_string())
        })
    })?;
    // nsenter stops when its child does.
    signal(trace.pid(), Signal::CONT)?;
    let summary = trace.wait()?.summary();
    assert_all(&summary, "fpi_covered", calls);
    assert_eq!((summary["end_reason"].as_str(), summary["sync"].as_u64()), (Some("target_exit"), Some(0)));
    assert!(!summary["syscalls"].to_string().contains("execve"), "{}", summary["syscalls"]);
    Ok(())
}

#[test]
fn a_new_timeline_is_followed() -> Result<()> {
    let pair = fixture::pair(one(17), &[("wal_retrieve_retry_interval", "100ms")])?;
    let (before, trace) = (prefetches(&pair.standby)?, Trace::json(&pair, &["--events", BRISK])?);
    pair.primary.script(&["checkpoint", "delete from t where id % 20 = 0 and id < 15000"])?;
    pair.catch_up()?;
    pair.primary.stop(Shutdown::Fast)?;
    std::fs::write(pair.primary.data().join("standby.signal"), "")?;
    pair.primary.start()?;
    pair.primary.sql("select pg_promote()")?;
    replay(&pair)?;

    let traced = trace.finish()?;
    assert_all(&traced.summary(), "fpi_covered", prefetches(&pair.standby)? - before);
    assert_eq!(fixture::reason(&traced.summary(), "wal"), "");
    assert!(["pg_wal/00000001", "pg_wal/00000002"].iter().all(|timeline| traced.stdout.contains(timeline)));
    Ok(())
}
