//! Replay, or the walreceiver, that something on the standby holds back.

use anyhow::Result;
use rustix::process::Signal;
use xtask::cause::Cause;
use xtask::cluster::{Pair, Quota, Shutdown};
use xtask::scenario::{self, Setup};
use xtask::versions::{ALL, PREFETCHING, USUAL, each, one};

use super::{Case, SWITCH, UPDATE, diagnose, filler, small_pair};
use crate::cluster::check;
use crate::support::{advice, postgres, real, run_commands, signal, whole};

const WIDE_TABLE: &str = "create table wide as select g, repeat('x', 900) from generate_series(1, 60000) g";

#[test]
fn the_backend_that_blocks_replay_is_named_among_others() -> Result<()> {
    for major in each(PREFETCHING) {
        for cause in [Cause::SnapshotConflict, Cause::LockConflict] {
            let mut staged = cause.stage(postgres(major)?)?;
            let blocker = staged.blocker.as_mut().unwrap().sql("select pg_backend_pid()")?;
            let mut idle = staged.pair.standby.session()?;
            idle.sql("select 1")?;
            let case = Case::open(&staged.pair)?;
            case.await_with("recovery_conflict", |it| it["culprit"]["pid"].is_u64())?;
            let found = case.close("recovery_conflict")?;
            assert_eq!(found.culprit("pid").to_string(), blocker, "{cause:?} on {major}");
            assert!(real(&found.summary["lag"]["seconds"]) >= 1.0);
        }
    }
    Ok(())
}

#[test]
fn a_held_replay_says_how_old_the_next_commit_is_and_that_commits_may_hang() -> Result<()> {
    let pair = Cause::ApplyDelay.stage(postgres(one(16))?)?.pair;
    let case = Case::open(&pair)?;
    assert_eq!(case.await_cause("apply_delay")?["diagnosis"]["holds_walreceiver"], false);
    signal(pair.standby.walreceiver_pid()?, Signal::TERM)?;
    case.await_with("apply_delay", |it| it["holds_walreceiver"] == true)?;
    let summary = case.close("apply_delay")?.summary;
    assert!(summary["diagnosis"]["text"].as_str().unwrap().contains("commits on the primary may hang now"));
    let (age, traced) = (real(&summary["lag"]["seconds"]), real(&summary["seconds"]));
    assert!((traced..real(&summary["lag"]["last_commit_seconds"])).contains(&age), "{}", summary["lag"]);
    Ok(())
}

#[test]
fn a_process_that_ignores_a_barrier_is_named_and_the_remedy_frees_it() -> Result<()> {
    for major in each([15, 19]) {
        let pair = small_pair(postgres(major)?, &[])?;
        pair.primary.sql("create database scratch")?;
        let mut session = pair.standby.session()?;
        let stuck: u32 = session.sql("select pg_backend_pid()")?.parse()?;
        signal(stuck, Signal::STOP)?;
        pair.primary.sql("drop database scratch")?;
        let case = Case::open(&pair)?;
        case.await_with("waiting_for_process", |it| it["culprit"]["pid"] == stuck)?;
        run_commands(advice(&case.close("waiting_for_process")?.summary, "limit")[0])?;
        pair.catch_up()?;
    }
    Ok(())
}

#[test]
fn a_cpu_quota_is_told_from_a_busy_core() -> Result<()> {
    let pair = small_pair(postgres(one(16))?, &[])?;
    pair.primary.script(&["create table big (n int)", "checkpoint"])?;
    pair.catch_up()?;
    pair.standby.sql("checkpoint")?;
    pair.queue(|| pair.primary.sql("insert into big select generate_series(1, 1500000)"))?;
    let mut session = pair.standby.session()?;
    session.sql("select pg_is_wal_replay_paused()")?;
    pair.standby.impose(Quota::CpuPercent(4))?;
    let case = Case::open(&pair)?;
    session.sql("select pg_wal_replay_resume()")?;
    case.await_with("cpu_quota", |it| it["culprit"]["relation"] == "public.big")?;
    case.close("cpu_quota")?.shows("0.04 cores").shows("Heap/INSERT");
    Ok(())
}

#[test]
fn full_a_busy_core_is_named_with_its_relation() -> Result<()> {
    let pair = Cause::CpuBound.stage(postgres(17)?)?.pair;
    assert!(diagnose(&pair, "cpu")?.shows("Heap/").culprit("relation").is_string());
    Ok(())
}

#[test]
fn full_a_memory_limit_is_told_from_needed_reads() -> Result<()> {
    let pair = postgres(USUAL)?.settings(&[("full_page_writes", "off")]).start()?;
    pair.primary.script(&[WIDE_TABLE, "create index on wide (g)", "vacuum freeze wide"])?;
    pair.clone_standby(&[("shared_buffers", "2MB")])?;
    let churn = "do $$ declare k int; begin for i in 1..150000 loop k := 1 + (random() * 59999)::int;
        perform from wide where g = k for update; if i % 500 = 0 then commit; end if; end loop; end $$";
    pair.queue(|| pair.primary.sql(churn))?;
    let mut session = pair.standby.session()?;
    session.sql("select pg_is_wal_replay_paused()")?;
    pair.standby.evict()?;
    pair.standby.limit_read_iops(Some(400))?;
    let case = Case::open(&pair)?;
    session.sql("select pg_wal_replay_resume()")?;
    case.close("disk_reads")?.shows("its cgroup allows 400");

    pair.standby.impose(Quota::MemoryBytes(20 << 20))?;
    pair.standby.limit_read_iops(Some(3000))?;
    diagnose(&pair, "memory_limit")?.shows("its limit of 20 MiB");
    Ok(())
}

#[test]
fn full_prefetch_is_named_before_the_reads_that_it_delays() -> Result<()> {
    let setup =
        Setup { scale: 4, iops: Some(300), standby: &[("shared_buffers", "8MB")], ..Setup::default() };
    let (pair, _) = scenario::named("update-5pct")?.queue(postgres(USUAL)?, &setup)?;
    let case = Case::open(&pair)?;
    pair.resume()?;
    case.await_with("prefetch_waste", |it| it["culprit"]["relation"] == "public.pgbench_accounts")?;
    assert_eq!(case.close("prefetch_waste")?.summary["headline"], "Prefetch is slowing replay");
    Ok(())
}

/// Its standby syncs, and nothing waits to be written.
fn syncing_pair(major: u32, prepare: impl FnOnce(&Pair) -> Result<String>) -> Result<Pair> {
    let pair = small_pair(postgres(major)?, &[("fsync", "on"), ("shared_buffers", "8MB")])?;
    prepare(&pair)?;
    pair.primary.script(&[SWITCH, "checkpoint"])?;
    pair.catch_up()?;
    pair.standby.sql("checkpoint")?;
    Ok(pair)
}

#[test]
fn a_slow_disk_under_the_walreceiver_is_not_blamed_on_the_link() -> Result<()> {
    for major in each([*ALL.start(), *ALL.end()]) {
        let pair = syncing_pair(major, |pair| pair.primary.sql(UPDATE))?;
        pair.standby.impose(Quota::Writes(1 << 20))?;
        pair.primary.sql(&filler(40))?;
        diagnose(&pair, "slow_wal_disk")?.shows("limits its writes to 1 MiB/s");
        let run = check(&pair.standby, &["--max-promotion=1h"])?;
        assert!(run.status == Some(3) && run.stdout.contains("write a whole segment"), "{run:?}");
    }
    Ok(())
}

#[test]
fn full_the_copy_of_a_database_is_told_from_other_writes() -> Result<()> {
    let pair = syncing_pair(16, |pair| {
        pair.primary.sql("create database model")?;
        pair.primary.script_in("model", &[WIDE_TABLE])
    })?;
    pair.queue(|| pair.primary.sql("create database tenant template model strategy file_copy"))?;
    pair.standby.impose(Quota::Writes(4 << 20))?;
    pair.resume()?;
    diagnose(&pair, "copying_database")?;
    pair.standby.impose(Quota::Writes(0))?;

    // Replay syncs a relation's files before it truncates them, and pg_control with them.
    let rounds = ["insert into t select generate_series(1, 1000)", "delete from t", "vacuum t"];
    pair.queue(|| pair.primary.script(&rounds.repeat(100)))?;
    pair.standby.impose(Quota::Writes(16 << 10))?;
    pair.resume()?;
    diagnose(&pair, "disk_writes").map(drop)
}

#[test]
fn full_a_checkpointer_whose_queue_is_full_is_named() -> Result<()> {
    let partitions = "do $$ begin for i in 1..1500 loop
        execute format('create table p%s partition of p for values in (%s)', i, i); end loop; end $$";
    let options = postgres(17)?.settings(&[("max_locks_per_transaction", "256")]);
    let pair = small_pair(options, &[("shared_buffers", "8MB")])?;
    pair.primary.script(&["create table p (k int) partition by list (k)", partitions])?;
    pair.catch_up()?;
    let checkpointer = pair.standby.pid_of("checkpointer")?;
    signal(checkpointer, Signal::STOP)?;
    pair.primary.sql("drop table p")?;
    let case = Case::open(&pair)?;
    case.await_with("waiting_for_checkpointer", |it| it["culprit"]["pid"] == checkpointer)?;
    case.close("waiting_for_checkpointer")?.shows("has been stopped by a signal");
    Ok(())
}

#[test]
fn full_a_setting_below_the_primary_is_named_with_both_values() -> Result<()> {
    let pair = small_pair(postgres(17)?, &[])?;
    pair.primary.stop(Shutdown::Fast)?;
    pair.primary.configure(&[("max_connections", "150")])?;
    pair.primary.start()?;
    let found = diagnose(&pair, "parameter_mismatch")?;
    assert_eq!(found.shows("is 100 here, and 150 on the primary").culprit("setting"), "max_connections");
    Ok(())
}

#[test]
fn a_healthy_standby_under_load_has_no_cause() -> Result<()> {
    let pair = small_pair(postgres(one(19))?, &[("restore_command", "false")])?;
    pair.pgbench(&["--initialize", "--quiet"])?;
    pair.catch_up()?;
    let case = Case::open(&pair)?;
    pair.pgbench(&["--no-vacuum", "--time=3", "--client=2"])?;
    let summary = case.close("none")?.summary;
    assert!(
        summary["spells"].as_array().unwrap().iter().all(|spell| spell["stage"] == "none"),
        "{}",
        summary["spells"]
    );
    assert!(summary["progress"].is_null() && real(&summary["lag"]["seconds"]) < 1.0);
    assert!(whole(&summary["pread"]["wal"]) > 100);
    Ok(())
}

#[test]
fn a_pause_is_named_and_the_remedy_ends_it() -> Result<()> {
    let pair = small_pair(postgres(one(16))?, &[])?;
    pair.queue(|| pair.primary.sql(UPDATE))?;
    run_commands(advice(&diagnose(&pair, "pause")?.summary, "limit")[0])?;
    pair.catch_up().map(drop)
}
