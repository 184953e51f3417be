//! A source of WAL that is there, and still is not the right one.

use std::fs;

use anyhow::Result;
use rustix::process::Signal;
use xtask::cluster::{Link, Shutdown};
use xtask::process::wait_for;
use xtask::versions::one;

use super::{Case, EAGER, Running, UPDATE, diagnose, filler, reconfigure, small_pair};
use crate::cluster::check;
use crate::support::{postgres, real, signal};

#[test]
fn no_source_itself_and_another_cluster_are_named() -> Result<()> {
    let (pair, stranger) = (small_pair(postgres(one(16))?, &[])?, postgres(one(16))?.start()?);
    reconfigure(&pair, &[("primary_conninfo", "")])?;
    assert_eq!(diagnose(&pair, "no_wal_source")?.culprit("setting"), "primary_conninfo");
    reconfigure(&pair, &[("primary_conninfo", &stranger.primary.dsn())])?;
    diagnose(&pair, "wrong_primary")?.shows("system identifier");
    reconfigure(&pair, &[("primary_conninfo", &pair.standby.dsn())])?;
    let case = Case::open(&pair)?;
    case.await_with("wrong_primary", |it| it["evidence"].to_string().contains("this same standby")).map(drop)
}

#[test]
fn a_slot_that_another_standby_holds_is_named() -> Result<()> {
    let pair = small_pair(postgres(one(17))?, &[])?;
    pair.primary.sql("select pg_create_physical_replication_slot('shared', true)")?;
    let third = pair.third(&[("primary_slot_name", "shared")])?;
    pair.primary.wait_until("(select active from pg_replication_slots)")?;
    reconfigure(&pair, &[("primary_slot_name", "shared")])?;
    assert_eq!(diagnose(&pair, "slot_in_use")?.shows("is active for PID").culprit("slot"), "shared");
    third.stop(Shutdown::Fast)
}

#[test]
fn a_timeline_that_is_pinned_is_not_called_diverged() -> Result<()> {
    let pair = small_pair(postgres(one(16))?, &[("recovery_target_timeline", "current")])?;
    let heir = pair.third(&[])?;
    pair.catch_up()?;
    pair.primary.wait_until("(select count(*) = 2 from pg_stat_replication where state = 'streaming')")?;
    pair.primary.stop(Shutdown::Fast)?;
    heir.sql("select pg_promote()")?;
    reconfigure(&pair, &[("primary_conninfo", &heir.dsn())])?;
    diagnose(&pair, "timeline_pinned")?.shows("timeline 2 goes on from there");
    heir.stop(Shutdown::Fast)
}

#[test]
fn full_a_cascade_whose_upstream_is_behind_gets_no_all_clear() -> Result<()> {
    let pair = small_pair(postgres(16)?, &[])?;
    let link = Link::new(&pair)?;
    let middle = pair.third(&[("primary_conninfo", &link.conninfo)])?;
    reconfigure(&pair, &[("primary_conninfo", &middle.dsn())])?;
    pair.catch_up()?;
    link.set_rate(100 << 10);
    let _writer = Running::writer(&pair, "select pg_logical_emit_message(true, 'x', repeat('x', 30000))")?;
    assert!(real(&diagnose(&pair, "upstream_lags")?.summary["lag"]["seconds"]) >= 3.0);
    let run = check(&pair.standby, &["--max-promotion=1h"])?;
    assert!(run.stderr.contains("A promotion would lose it"), "{run:?}");
    middle.stop(Shutdown::Immediate)
}

#[test]
fn a_stopped_walsender_is_seen_by_asking_the_primary() -> Result<()> {
    let pair = small_pair(postgres(one(18))?, &[])?;
    let case = Case::with(&pair, &format!("--dsn={}", pair.primary.dsn()))?;
    case.trace.interval("a healthy standby", |it| it["diagnosis"]["stage"] == "none")?;
    let sender = pair.primary.sql("select pid from pg_stat_replication")?.parse()?;
    signal(sender, Signal::STOP)?;
    pair.primary.sql(UPDATE)?;
    let found = case.close("silent_link");
    signal(sender, Signal::CONT)?;
    assert!(real(&found?.shows("By SQL, the primary has").summary["lag"]["unreceived_bytes"]) > 0.0);
    Ok(())
}

#[test]
fn a_standby_that_waits_for_a_snapshot_is_named_until_it_opens() -> Result<()> {
    let pair = postgres(one(18))?.start()?;
    let mut open = pair.primary.session()?;
    open.sql("create table t (n int);")?;
    open.sql(&format!("begin; {} select 1", "savepoint s; insert into t values (1); ".repeat(80)))?;
    pair.base_backup(&[])?;
    pair.standby.configure(&[EAGER])?;
    pair.standby.spawn()?;
    wait_for("the stream", 60, || Ok(pair.standby.log().contains("started streaming")))?;
    diagnose(&pair, "snapshot_pending")?.shows("subtransactions");

    open.sql("commit")?;
    pair.primary.script(&[&filler(1), "checkpoint"])?;
    let status = pair.standby.data().join("postmaster.pid");
    wait_for("the first login", 60, || Ok(fs::read_to_string(&status)?.contains("ready")))?;
    Case::open(&pair)?.trace.interval("a healthy standby", |it| it["diagnosis"]["stage"] == "none").map(drop)
}

#[test]
fn a_fault_without_a_name_is_told_by_its_queue_and_its_error() -> Result<()> {
    let pair = small_pair(postgres(one(18))?, &[])?;
    reconfigure(
        &pair,
        &[("primary_conninfo", &format!("{} options=-cwork_mem=plenty", pair.primary.dsn()))],
    )?;
    let case = Case::open(&pair)?;
    case.await_with("unknown", |it| it["evidence"].to_string().contains("invalid value for parameter"))?;
    assert_eq!(case.close("unknown")?.summary["diagnosis"]["queue"], "unreceived");
    Ok(())
}
