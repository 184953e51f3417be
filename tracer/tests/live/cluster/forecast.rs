//! The forecast for a promotion, against the time that replay then takes on a capped disk, and on unlike standbys.

use std::fs;
use std::time::Instant;

use anyhow::Result;
use procfs_core::FromRead;
use procfs_core::process::Io;
use xtask::cluster::{Pair, Settings};
use xtask::versions::one;

use super::{check, named_pair, object};
use crate::support::{BRISK, Trace, filler, postgres, real};

const CHEAP: &str = "create table big as select g, repeat('x', 200) from generate_series(1, 300000) g";
const COSTLY: &str = "update pgbench_accounts set abalance = 1 where aid % 20 = 0";

fn holds(settings: Settings, workload: impl FnOnce(&Pair) -> Result<String>) -> Result<()> {
    let pair = postgres(one(18))?.settings(settings).start()?;
    pair.pgbench(&["--initialize", "--quiet", "--scale=3"])?;
    pair.clone_standby(&[("shared_buffers", "8MB")])?;
    let backlog = pair.queue(|| pair.primary.sql("checkpoint").and_then(|_| workload(&pair)))?;
    let (mut session, done) =
        (pair.standby.session()?, format!("select pg_last_wal_replay_lsn() >= '{}'", backlog.end));
    session.sql(&done)?;
    pair.standby.evict()?;
    pair.standby.limit_read_iops(Some(300))?;
    let trace = Trace::json(&pair, &[BRISK])?;
    session.sql("select pg_wal_replay_resume()")?;
    let interval = trace.interval("a forecast", |it| {
        it["replay"]["read_ahead_share"] == 1.0 && it["replay"]["promotion_seconds"].is_f64()
    })?;
    let began = Instant::now();
    xtask::process::wait_for("replay", 300, || Ok(session.sql(&done)? == "t"))?;
    let (forecast, took) = (real(&interval["replay"]["promotion_seconds"]), began.elapsed().as_secs_f64());
    println!("the forecast was {forecast:.1} s, and it took {took:.1} s");
    assert!((forecast / took - 1.0).abs() < 0.3);
    Ok(())
}

#[test]
fn full_cheap_wal_before_costly_wal_does_not_mislead() -> Result<()> {
    holds(&[("full_page_writes", "off")], |pair| pair.primary.script(&[CHEAP, COSTLY]))
}

#[test]
fn full_costly_wal_before_cheap_wal_does_not_mislead() -> Result<()> {
    holds(&[], |pair| pair.primary.script(&[COSTLY, CHEAP]))
}

/// Each update but the first to a page is a miss in small buffers, and none is in large ones.
#[test]
fn the_same_wal_is_forecast_to_take_longer_with_too_few_shared_buffers() -> Result<()> {
    let pair = postgres(one(18))?.settings(&[("full_page_writes", "off")]).start()?;
    pair.primary
        .sql("create table t with (fillfactor = 10) as select g, 0 as n from generate_series(1, 100000) g")?;
    pair.clone_standby(&[("shared_buffers", "1MB")])?;
    let roomy = pair.third(&[("shared_buffers", "128MB")])?;
    roomy.sql("select pg_wal_replay_pause()")?;
    let updates =
        Vec::from_iter((0..10).map(|it| format!("update t set n = 1 where g % 20 = {it};"))).concat();
    let backlog = pair.queue(|| pair.primary.sql(&updates))?;
    roomy.wait_until(&format!("pg_last_wal_receive_lsn() >= '{}'", backlog.end))?;
    let forecast = |server| {
        let run = check(server, &["--format=json", "--max-promotion=1h", "--wait=1m"])?;
        anyhow::Ok(real(&object(&run)["promotion_seconds"]))
    };
    let (cramped, roomy) = (forecast(&pair.standby)?, forecast(&roomy)?);
    assert!(cramped > 2.0 * roomy, "{cramped} s and {roomy} s");
    Ok(())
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
