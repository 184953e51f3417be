//! The forecast for a promotion, against the time that replay then takes on a capped disk, and on unlike standbys.

use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use procfs_core::FromRead;
use procfs_core::process::Io;
use serde_json::Value;
use xtask::cluster::{Pair, Quota, Server, Settings};
use xtask::versions::one;

use super::{check, named_pair, object};
use crate::support::{BRISK, Running, Trace, filler, postgres, real};

const CHEAP: &str = "create table big as select g, repeat('x', 200) from generate_series(1, 300000) g";
const COSTLY: &str = "update pgbench_accounts set abalance = 1 where aid % 20 = 0";

/// That of `check`, once it can be relied on.
fn forecast(server: &Server) -> Result<f64> {
    let run = check(server, &["--format=json", "--max-promotion=1h", "--wait=1m"])?;
    Ok(real(&object(&run)["promotion_seconds"]))
}

/// The forecasts of `check` before and during replay must hold, and each of a trace while over 8 s are left.
fn holds(settings: Settings, buffers: &str, workload: &[&str]) -> Result<()> {
    let pair = postgres(one(18))?.settings(settings).start()?;
    pair.pgbench(&["--initialize", "--quiet", "--scale=3", "--init-steps=dtGp"])?;
    pair.clone_standby(&[("shared_buffers", buffers)])?;
    let backlog =
        pair.queue(|| pair.primary.sql("checkpoint").and_then(|_| pair.primary.script(workload)))?;
    let (mut session, done) =
        (pair.standby.session()?, format!("select pg_last_wal_replay_lsn() >= '{}'", backlog.end));
    session.sql(&done)?;
    session.sql("select 'pg_wal_replay_resume'::regproc")?;
    pair.standby.evict()?;
    pair.standby.limit_read_iops(Some(300))?;
    let checked = || {
        let answer = object(&check(&pair.standby, &["--format=json"])?);
        let forecast = answer["promotion_seconds"].as_f64().context("no forecast, as before Linux 6.5")?;
        anyhow::Ok((forecast, Instant::now()))
    };
    let mut forecasts = vec![checked()?];
    session.sql("select pg_wal_replay_resume()")?;
    forecasts.push(checked()?);
    let trace = Trace::json(&pair, &[BRISK])?;
    while session.sql(&done)? != "t" {
        let interval = trace.interval("a forecast", |it| it["replay"]["promotion_seconds"].is_f64())?;
        forecasts.push((real(&interval["replay"]["promotion_seconds"]), Instant::now()));
    }
    let pairs = forecasts.iter().map(|(forecast, at)| (*forecast, at.elapsed().as_secs_f64()));
    let pairs = Vec::from_iter(pairs.filter(|(_, took)| *took > 8.0));
    println!("the forecasts, each with the time that it then took: {pairs:.1?}");
    assert!(pairs.len() > 4 && pairs.iter().all(|(forecast, took)| (forecast / took - 1.0).abs() < 0.3));
    Ok(())
}

#[test]
fn full_cheap_wal_before_costly_wal_does_not_mislead() -> Result<()> {
    holds(&[("full_page_writes", "off")], "8MB", &[CHEAP, COSTLY])
}

#[test]
fn full_costly_wal_before_cheap_wal_does_not_mislead() -> Result<()> {
    holds(&[], "8MB", &[COSTLY, CHEAP])
}

/// Every block has an image, and the buffers hold them all. So replay waits only for one page of the free space map.
#[test]
fn a_vacuum_is_forecast_while_replay_stands_still_behind_its_own_prefetches() -> Result<()> {
    holds(&[], "256MB", &["vacuum (freeze) pgbench_accounts"])
}

/// Replay does nothing for the hints, but then needs one block from behind all their prefetches.
#[test]
fn the_prefetches_for_hints_without_an_image_are_counted() -> Result<()> {
    let pair = postgres(one(18))?.settings(&[("full_page_writes", "off"), ("autovacuum", "off")]).start()?;
    pair.primary.script(&[
        "create table t with (fillfactor = 10) as select g from generate_series(1, 66000) g",
        "create table last as select 0 as n",
    ])?;
    pair.clone_standby(&[("shared_buffers", "128MB")])?;
    pair.queue(|| pair.primary.script(&["checkpoint", "select count(*) from t", "update last set n = 1"]))?;
    let pages: f64 = pair.primary.sql("select pg_relation_size('t') / 8192")?.parse()?;
    pair.standby.evict()?;
    pair.standby.limit_read_iops(Some(100))?;
    assert!((forecast(&pair.standby)? / (pages / 100.0) - 1.0).abs() < 0.1, "{pages} pages");
    Ok(())
}

#[test]
fn no_limit_holds_while_another_reader_takes_the_disk_from_a_paused_standby() -> Result<()> {
    let pair = postgres(one(18))?.settings(&[("full_page_writes", "off"), ("autovacuum", "off")]).start()?;
    pair.pgbench(&["--initialize", "--quiet", "--scale=1"])?;
    pair.clone_standby(&[])?;
    pair.queue(|| pair.primary.sql(COSTLY))?;
    pair.standby.evict()?;
    pair.standby.limit_read_iops(Some(50))?;
    let script = r#"echo $$ >"$0/cgroup.procs"; exec dd iflag=direct bs=4k of=/dev/null if="$1""#;
    let file = pair.primary.data().join(pair.primary.sql("select pg_relation_filepath('pgbench_accounts')")?);
    let rival =
        Running::start(Command::new("sh").args(["-c", script]).arg(pair.standby.cgroup()?).arg(file))?;
    let answer = object(&check(&pair.standby, &["--format=json", "--max-promotion=1h", "--wait=5s"])?);
    assert!(answer["text"].as_str().unwrap().contains("is not known, because other reads take"));
    assert_eq!([&answer["ok"], &answer["promotion_seconds"]], [&false.into(), &Value::Null]);

    drop(rival);
    let answer = object(&check(&pair.standby, &["--format=json", "--max-promotion=1h", "--wait=1m"])?);
    assert_eq!(answer["ok"], true);
    Ok(())
}

/// Those of two paused standbys with these shared buffers, for the WAL of one workload.
fn forecasts_with(pair: &Pair, [first, second]: [&str; 2], workload: &str) -> Result<[f64; 2]> {
    pair.clone_standby(&[("shared_buffers", first)])?;
    let other = pair.third(&[("shared_buffers", second)])?;
    other.sql("select pg_wal_replay_pause()")?;
    let backlog = pair.queue(|| pair.primary.sql(workload))?;
    other.wait_until(&format!("pg_last_wal_receive_lsn() >= '{}'", backlog.end))?;
    Ok([forecast(&pair.standby)?, forecast(&other)?])
}

/// Each update but the first to a page is a miss in small buffers, and none is in large ones.
#[test]
fn the_same_wal_is_forecast_to_take_longer_with_too_few_shared_buffers() -> Result<()> {
    let pair = postgres(one(18))?.settings(&[("full_page_writes", "off")]).start()?;
    pair.primary
        .sql("create table t with (fillfactor = 10) as select g, 0 as n from generate_series(1, 100000) g")?;
    let updates =
        Vec::from_iter((0..10).map(|it| format!("update t set n = 1 where g % 20 = {it};"))).concat();
    let [cramped, roomy] = forecasts_with(&pair, ["1MB", "128MB"], &updates)?;
    assert!(cramped > 2.0 * roomy, "{cramped} s and {roomy} s");
    Ok(())
}

#[test]
fn dropped_tables_are_forecast_to_take_longer_with_more_shared_buffers() -> Result<()> {
    let each = |what| {
        format!("do $$ begin for i in 1..1000 loop execute format('{what}', i); commit; end loop; end $$")
    };
    let pair = postgres(one(18))?.start()?;
    pair.primary.sql(&each("create table t%s ()"))?;
    let [cramped, roomy] = forecasts_with(&pair, ["16MB", "2GB"], &each("drop table t%s"))?;
    assert!(roomy > 2.0 * cramped, "{cramped} s and {roomy} s");
    Ok(())
}

/// Asks for the forecast, and promotes.
fn the_promotion_takes_as_long_as_forecast(pair: &Pair) -> Result<()> {
    let mut session = pair.standby.session()?;
    session.sql("select 'pg_promote'::regproc")?;
    let (forecast, began) = (forecast(&pair.standby)?, Instant::now());
    assert_eq!(session.sql("select pg_promote(true, 120)")?, "t");
    let took = began.elapsed().as_secs_f64();
    println!("forecast {forecast:.1} s, took {took:.1} s");
    assert!((forecast / took - 1.0).abs() < 0.3);
    Ok(())
}

#[test]
fn full_blocks_that_outgrow_the_memory_are_forecast_to_be_read_again() -> Result<()> {
    let pair = postgres(one(18))?.settings(&[("full_page_writes", "off"), ("autovacuum", "off")]).start()?;
    pair.primary.script(&[
        "create table t with (fillfactor = 10) as select g from generate_series(1, 330000) g",
        "create index on t (g)",
        "vacuum freeze t",
    ])?;
    pair.clone_standby(&[("shared_buffers", "2MB")])?;
    let churn = "do $$ declare k int; begin for i in 1..90000 loop k := 1 + (random() * 329999)::int;
        perform from t where g = k for update; if i % 500 = 0 then commit; end if; end loop; end $$";
    pair.queue(|| pair.primary.sql(churn))?;
    pair.standby.evict()?;
    pair.standby.impose(Quota::MemoryBytes(40 << 20))?;
    pair.standby.limit_read_iops(Some(3000))?;
    the_promotion_takes_as_long_as_forecast(&pair)
}

#[test]
fn the_segment_that_a_promotion_writes_is_counted() -> Result<()> {
    let pair = named_pair(postgres(one(17))?, &[("fsync", "on")])?;
    pair.standby.impose(Quota::Writes(2 << 20))?;
    let result = the_promotion_takes_as_long_as_forecast(&pair);
    pair.standby.impose(Quota::Writes(0)).and(result)
}

#[test]
fn a_large_backlog_on_disk_is_read_to_its_end_and_only_its_start_stays_in_the_page_cache() -> Result<()> {
    let pair = named_pair(postgres(one(17))?, &[])?;
    pair.queue(|| pair.primary.sql(&filler(360)))?;
    pair.standby.evict_wal()?;
    let run = check(&pair.standby, &["--format=json", "--max-promotion=1h", "--wait=3m"])?;
    assert_eq!(object(&run)["ok"], true);

    let from_disk = || Io::from_file("/proc/thread-self/io").map(|it| it.read_bytes);
    let before = from_disk()?;
    for file in fs::read_dir(pair.standby.data().join("pg_wal"))? {
        _ = fs::read(file?.path());
    }
    // Only the 256 MiB are kept, though the check has read nine tenths.
    let size = pair.standby.sql("select sum(size) from pg_ls_waldir()")?.parse::<u64>()?;
    assert!(size.saturating_sub(from_disk()? - before) < 280 << 20);
    Ok(())
}
