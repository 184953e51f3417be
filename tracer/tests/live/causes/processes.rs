//! Each process on the WAL's way meets each fault. The trace has to name the process, and what happened to it.

use std::fs;
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;
use xtask::cluster::{Confinement, Pair, Quota, Shutdown};
use xtask::process::{Run, wait_for};
use xtask::versions::one;

use super::{Case, Found, Running, SWITCH, UPDATE, diagnose, filler, reconfigure, small_pair};
use crate::support::{Trace, advice, postgres, run_commands, signal};

const PROCESSES: [&str; 3] = ["startup", "walreceiver", "checkpointer"];
const TABLE: &str = "create table wide as select g, repeat('x', 900) from generate_series(1, 80000) g";

/// Waits until the diagnosis has this cause, and says these things.
fn names(case: &Case, cause: &str, words: &[&str]) -> Result<()> {
    let says = |it: &serde_json::Value| format!("{} {}", it["text"], it["evidence"]).to_lowercase();
    case.await_with(cause, |it| words.iter().all(|word| says(it).contains(word))).map(drop)
}

#[test]
fn a_stopped_process_is_named_and_the_remedy_wakes_it() -> Result<()> {
    let pair = small_pair(postgres(one(16))?, &[])?;
    let _writer = Running::writer(&pair, UPDATE)?;
    for process in PROCESSES {
        let pid = pair.standby.pid_of(process)?;
        signal(pid, Signal::STOP)?;
        let case = Case::open(&pair)?;
        names(&case, "process_stopped", &[process, "for at least"])?;
        let found = case.close("process_stopped")?;
        assert_eq!(found.shows("stopped by a signal").culprit("pid"), pid);
        assert!(!found.everything.contains("Caught up"));
        run_commands(advice(&found.summary, "limit")[0])?;
        pair.catch_up()?;
    }
    Ok(())
}

#[test]
fn a_replay_that_was_stopped_in_a_read_is_not_said_to_be_blocked_in_it() -> Result<()> {
    let pair = postgres(one(17))?.settings(&[("full_page_writes", "off")]).start()?;
    pair.pgbench(&["--initialize", "--quiet", "--scale=1"])?;
    pair.clone_standby(&[("recovery_prefetch", "off")])?;
    let startup = pair.standby.startup_pid()?;
    pair.queue(|| pair.primary.sql("update pgbench_accounts set abalance = 1 where aid % 999 = 0"))?;
    let mut session = pair.standby.session()?;
    session.sql("select 'pg_wal_replay_resume'::regproc")?;
    pair.standby.evict()?;
    pair.standby.limit_read_iops(Some(5))?;
    session.sql("select pg_wal_replay_resume()")?;
    wait_for("a read", 30, || Ok(fs::read_to_string(format!("/proc/{startup}/stat"))?.contains(") D ")))?;
    signal(startup, Signal::STOP)?;
    let traced = Trace::json(&pair, &["--duration=3s"])?.wait()?;
    signal(startup, Signal::CONT)?;
    let summary = traced.summary();
    assert_eq!(summary["diagnosis"]["cause"], "process_stopped");
    assert!(summary["blocked"].is_null(), "{}", summary["blocked"]);
    Ok(())
}

#[test]
fn full_a_frozen_process_is_named_with_or_without_probes() -> Result<()> {
    let pair = small_pair(postgres(17)?, &[])?;
    for (process, probes) in
        PROCESSES.into_iter().flat_map(|it| [(it, "--probes=always"), (it, "--probes=never")])
    {
        let case = Case::with(&pair, probes)?;
        let _frozen = Confinement::new(&pair, Quota::Frozen(true), &[pair.standby.pid_of(process)?])?;
        names(&case, "process_stopped", &[process, "frozen"])?;
    }
    Ok(())
}

#[test]
fn full_a_killed_process_is_named() -> Result<()> {
    for process in PROCESSES {
        let pair = small_pair(postgres(18)?, &[])?;
        let (case, pid) = (Case::open(&pair)?, pair.standby.pid_of(process)?);
        case.trace.interval("a healthy standby", |it| it["diagnosis"]["stage"] == "none")?;
        signal(pid, Signal::KILL)?;
        let found = Found::of(&pair, case.trace.wait()?, "replay_fails")?;
        assert_eq!(found.shows(process).shows("killed by signal 9").culprit("pid"), pid);
    }
    Ok(())
}

/// A standby with many dirty buffers. At a restore point its recovery ends, and waits for the checkpointer.
fn about_to_finish() -> Result<Pair> {
    let target = [("recovery_target_name", "end"), ("recovery_target_action", "promote")];
    let pair = small_pair(
        postgres(17)?,
        &[&target[..], &[("fsync", "on"), ("shared_buffers", "128MB"), ("bgwriter_lru_maxpages", "0")]]
            .concat(),
    )?;
    pair.primary.sql(TABLE)?;
    pair.catch_up()?;
    Ok(pair)
}

#[test]
fn full_a_process_without_a_cpu_is_named_with_the_one_that_takes_it() -> Result<()> {
    for (process, cause, word) in [
        ("startup", "cpu", "replay"),
        ("walreceiver", "cpu", "walreceiver"),
        ("checkpointer", "final_checkpoint", "checkpointer"),
    ] {
        let pair = about_to_finish()?;
        let hog = Running::start(Command::new("sh").args(["-c", "while :; do :; done"]))?;
        let (case, pids) = (Case::open(&pair)?, [pair.standby.pid_of(process)?, hog.0.id()]);
        // In one cgroup, the two compete with each other, whatever sessions they are in.
        let _together = Confinement::new(&pair, Quota::CpuPercent(400), &pids)?;
        pids.iter().try_for_each(|pid| {
            Command::new("taskset").args(["-cp", "0", &pid.to_string()]).text().map(drop)
        })?;
        Command::new("chrt").args(["--idle", "--pid", "0", &pids[0].to_string()]).run()?;
        match process {
            "checkpointer" => pair.primary.script(&["select pg_create_restore_point('end')", SWITCH])?,
            _ => pair.primary.script(&["update wide set g = -g", &filler(100)])?,
        };
        names(&case, cause, &[word, "for a cpu", &format!("process {} (sh), outside this server", pids[1])])?;
    }
    Ok(())
}

#[test]
fn full_a_process_without_a_disk_is_named() -> Result<()> {
    for (process, cause, words) in [
        ("walreceiver", "slow_wal_disk", ["walreceiver", "writes and syncs"]),
        ("checkpointer", "final_checkpoint", ["checkpointer", "sync"]),
    ] {
        let pair = about_to_finish()?;
        let case = Case::open(&pair)?;
        let _slow = Confinement::new(&pair, Quota::Writes(1 << 20), &[pair.standby.pid_of(process)?])?;
        pair.primary.sql(&if process == "checkpointer" {
            format!("select pg_create_restore_point('end'); {SWITCH}")
        } else {
            filler(40)
        })?;
        names(&case, cause, &words)?;
    }
    let pair = postgres(17)?.settings(&[("full_page_writes", "off")]).start()?;
    pair.primary.sql(TABLE)?;
    pair.clone_standby(&[("recovery_prefetch", "off")])?;
    pair.standby.evict()?;
    pair.standby.limit_read_iops(Some(20))?;
    let case = Case::open(&pair)?;
    pair.primary.sql("delete from wide where g in (select (random() * 80000)::int from generate_series(1, 9000)) and g % 3 = 0")?;
    names(&case, "disk_reads", &["replay", "20 reads a second"])
}

#[test]
fn a_pipe_that_nobody_reads_is_not_taken_for_a_disk() -> Result<()> {
    let pair = small_pair(postgres(one(17))?, &[("logging_collector", "on")])?;
    let logger = pair.standby.pid_of("logger")?;
    signal(logger, Signal::STOP)?;
    // Replay then logs each attempt to get WAL.
    let noisy =
        [("log_min_messages", "debug2"), ("wal_retrieve_retry_interval", "1ms"), ("primary_conninfo", "")];
    let filling = Running::start(
        pair.standby.client("psql").args(["-c", "do $$ begin raise log '%', repeat('x', 200000); end $$"]),
    )?;
    pair.standby.configure(&noisy)?;
    let startup = pair.standby.startup_pid()?;
    wait_for("a full pipe", 60, || {
        signal(startup, Signal::HUP)?;
        Ok(fs::read_to_string(format!("/proc/{startup}/wchan"))?.contains("pipe_write"))
    })?;
    for probes in ["--probes=always", "--probes=never"] {
        let case = Case::with(&pair, probes)?;
        names(&case, "process_blocked", &["standard error", &format!("process {logger}")])?;
        let found = case.close("process_blocked")?;
        assert_ne!(found.summary["limited_by"], "disk");
        assert_eq!(advice(&found.summary, "limit")[0]["commands"][0], format!("kill -CONT {logger}"));
    }
    drop(filling);
    signal(logger, Signal::CONT)?;
    pair.standby.stop(Shutdown::Immediate)
}

/// Replay keeps up throughout, and no WAL is removed.
#[test]
fn a_blocked_checkpointer_gets_no_all_clear() -> Result<()> {
    let pair = small_pair(postgres(one(17))?, &[("archive_cleanup_command", "sleep 600")])?;
    pair.primary.sql(&format!("{UPDATE}; checkpoint"))?;
    pair.catch_up()?;
    let _waiting = Running::start(pair.standby.client("psql").args(["-c", "checkpoint"]))?;
    let found = Case::with(&pair, "--probes=never")?.close("process_blocked")?;
    found.shows("for archive_cleanup_command, pid").shows("No restartpoint is made");
    assert_eq!(*found.culprit("pid"), pair.standby.pid_of("checkpointer")?);
    pair.standby.stop(Shutdown::Immediate)
}

#[test]
fn a_postmaster_that_is_blocked_on_its_log_gets_no_all_clear() -> Result<()> {
    let pair = small_pair(postgres(one(17))?, &[("logging_collector", "on")])?;
    let (logger, postmaster) = (pair.standby.pid_of("logger")?, pair.standby.postmaster_pid()?);
    signal(logger, Signal::STOP)?;
    let filling = Running::start(
        pair.standby.client("psql").args(["-c", "do $$ begin raise log '%', repeat('x', 200000); end $$"]),
    )?;
    // It logs each reload.
    wait_for("a full pipe", 60, || {
        signal(postmaster, Signal::HUP)?;
        Ok(fs::read_to_string(format!("/proc/{postmaster}/wchan"))?.contains("pipe_write"))
    })?;
    let found = Case::with(&pair, "--probes=never")?.close("process_blocked")?;
    found.shows("The postmaster").shows("standard error").shows("takes no login");
    drop(filling);
    signal(logger, Signal::CONT)?;
    pair.standby.stop(Shutdown::Immediate)
}

#[test]
fn full_a_healthy_standby_gets_no_cause_in_ten_minutes() -> Result<()> {
    let options = postgres(18)?.settings(&[
        ("archive_mode", "on"),
        ("checkpoint_timeout", "30s"),
        ("archive_timeout", "20s"),
    ]);
    let pair = small_pair(options, &[("checkpoint_timeout", "30s")])?;
    let archive = pair.folder("archive")?;
    pair.primary.configure(&[("archive_command", &format!("cp %p {}/%f", archive.display()))])?;
    pair.primary.reload()?;
    reconfigure(&pair, &[("restore_command", &format!("cp {}/%f %p", archive.display()))])?;
    pair.pgbench(&["--initialize", "--quiet", "--scale=5"])?;
    pair.catch_up()?;
    let trace = Trace::json(&pair, &["--fail-on=lagging"])?;
    pair.pgbench(&["--no-vacuum", "--time=600", "--client=2", "--rate=300"])?;
    let spells = trace.stop()?.summary()["spells"].take();
    assert!(spells.as_array().unwrap().iter().all(|spell| spell["stage"] == "none"), "{spells}");
    diagnose(&pair, "no_writes").map(drop)
}
