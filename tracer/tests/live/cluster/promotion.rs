//! A promotion is the headline while it lasts, and is no trouble afterwards.

use std::fs;

use anyhow::Result;
use xtask::scenario::{self, Setup};
use xtask::versions::one;

use super::{column, named_pair, set};
use crate::support::{BRISK, Running, Trace, postgres, program, report};

#[test]
fn a_requested_promotion_is_the_headline_with_its_forecast_and_its_fix() -> Result<()> {
    let setup = Setup { scale: 3, standby: &[("shared_buffers", "8MB")], ..Setup::default() };
    let (pair, _) = scenario::named("update-5pct")?.queue(postgres(one(17))?, &setup)?;
    let recording = pair.root().join("promotion.fadvise");
    pair.standby.limit_read_iops(Some(150))?;
    let trace = Trace::json(&pair, &[BRISK, &format!("--record={}", recording.display())])?;
    pair.run("pg_ctl", &["promote", "--no-wait", "-D", super::path(&pair.standby)])?;
    trace.interval("the promotion", |it| {
        it["replay"]["promoting"] == true
            && it["replay"]["promotion_seconds"].is_f64()
            && it["diagnosis"]["cause"] == "prefetch_waste"
    })?;
    let summary = trace.stop()?.summary();
    let text = report(&recording, &[])?.stdout;
    println!("{text}");
    assert!(text.lines().next().unwrap().contains("PROMOTION") && text.contains("recovery_prefetch=off"));
    assert!(
        column(&summary["timeline"], "kind").contains(&&"promotion_requested".into()),
        "{}",
        summary["timeline"]
    );
    Ok(())
}

#[test]
fn a_switchover_is_no_trouble_for_the_new_primary_or_for_the_standby_that_follows_it() -> Result<()> {
    let pair = named_pair(postgres(one(18))?, &[("restore_command", "cp ../archive/%f %p")])?;
    fs::create_dir(pair.root().join("archive"))?;
    let third =
        pair.third(&[("restore_command", "cp ../archive/%f %p"), ("wal_retrieve_retry_interval", "200ms")])?;
    let writer = Running::writer(&pair, "update t set n = n + 1")?;
    let traces = [&pair.standby, &third]
        .map(|it| Trace::start(program().args([BRISK, "--format=json", "-D"]).arg(it.data())));
    let [leader, follower] = traces;
    let (leader, follower) = (leader?, follower?);
    follower.interval("health", |it| it["diagnosis"]["cause"] == "none")?;
    drop(writer);
    pair.primary.stop(xtask::cluster::Shutdown::Fast)?;
    pair.standby.sql("select pg_promote()")?;
    set(&third, &[("primary_conninfo", &pair.standby.dsn())])?;
    pair.standby.wait_until("(select state = 'streaming' from pg_stat_replication)")?;
    pair.standby.sql("update t set n = 0")?;
    follower.interval("the new stream", |it| {
        it["walreceiver"] == "streaming" && it["diagnosis"]["cause"] == "none"
    })?;
    let (leader, follower) = (leader.interrupt()?, follower.interrupt()?);
    for run in [&leader, &follower] {
        let summary = run.summary();
        assert!(!run.stdout.contains("is missing") && summary["missing_segment"].is_null(), "{summary}");
    }
    let summary = follower.summary();
    for kind in ["new_upstream", "new_timeline"] {
        assert!(column(&summary["timeline"], "kind").contains(&&kind.into()), "{kind}");
    }
    Ok(())
}
