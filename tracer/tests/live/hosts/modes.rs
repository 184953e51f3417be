//! Recovery of other kinds than a hot standby's that streams and prefetches.

use std::fs;

use anyhow::Result;
use xtask::cluster::Shutdown;
use xtask::versions::{NEWEST, USUAL, one};

use super::fixture::{self, FEWEST_CALLS, assert_all, items, prefetches, reason, relation, trace};
use crate::support::{postgres, whole};

const NO_IMAGES: [(&str, &str); 1] = [("full_page_writes", "off")];

#[test]
fn without_hot_standby_nothing_is_lost() -> Result<()> {
    let pair = fixture::primary(postgres(USUAL)?)?;
    pair.clone_standby(&[("hot_standby", "off"), ("wal_receiver_status_interval", "1")])?;
    let catch_up = || {
        pair.primary
            .wait_until(&format!("bool_or(replay_lsn >= '{}') from pg_stat_replication", pair.flush()?))
    };
    catch_up()?;
    let trace = trace(pair.standby.startup_pid()?)?;
    fixture::delete(&pair.primary)?;
    catch_up()?;
    let summary = trace.settle()?.summary();
    // The counter outlives recovery.
    pair.run("pg_ctl", &["promote", "-D", "standby"])?;
    assert_all(&summary, "fpi_covered", prefetches(&pair.standby)?);
    assert_eq!(relation(&summary, &pair, "t")?["name"], "public.t", "{}", summary["missing"]);
    assert_eq!(summary["replay"]["backlog_bytes"], 0);
    Ok(())
}

#[test]
fn a_primary_in_crash_recovery_is_traced_to_its_end() -> Result<()> {
    let pair = fixture::primary(postgres(USUAL)?)?;
    fixture::delete(&pair.primary)?;
    pair.primary.stop(Shutdown::Immediate)?;
    // The server reads this file just before replay, so it waits there until the probes are live.
    let (gate, kept) =
        (pair.primary.data().join("pg_logical/replorigin_checkpoint"), pair.root().join("kept"));
    fixture::replace_with_fifo(&gate, &kept)?;
    pair.primary.spawn()?;
    let trace = trace(pair.primary.startup_pid()?)?;
    fs::write(&gate, fs::read(kept)?)?;

    let traced = trace.wait()?;
    xtask::process::wait_for("logins", 60, || Ok(pair.primary.sql("select").is_ok()))?;
    let summary = traced.summary();
    assert_all(&summary, "fpi_covered", prefetches(&pair.primary)?);
    assert_eq!((traced.status, summary["end_reason"].as_str()), (Some(0), Some("target_exit")));
    assert_eq!(summary["server"]["crash_recovery"], true);
    assert!(items(&summary["advice"]).all(|advice| advice["topic"] != "primary"), "{}", summary["advice"]);
    relation(&summary, &pair, "t").map(drop)
}

#[test]
fn wal_from_restore_command_is_decoded() -> Result<()> {
    let archiving = [("archive_mode", "on"), ("archive_command", "cp %p ../next && mv ../next ../%f")];
    let pair = fixture::primary(postgres(one(17))?.initdb(&["--wal-segsize=1"]).settings(&archiving))?;
    pair.clone_standby(&[
        ("primary_conninfo", ""),
        ("restore_command", "cp ../%f %p"),
        ("wal_retrieve_retry_interval", "100ms"),
    ])?;
    let catch_up = || {
        let end = pair.flush()?;
        pair.primary.sql("select pg_switch_wal()")?;
        pair.wait_replayed(&end)
    };
    catch_up()?;
    let (before, trace) = (prefetches(&pair.standby)?, trace(pair.standby.startup_pid()?)?);
    fixture::delete(&pair.primary)?;
    catch_up()?;
    let summary = trace.settle()?.summary();
    assert_all(&summary, "fpi_covered", prefetches(&pair.standby)? - before);
    assert_eq!((summary["walreceiver"].as_str(), reason(&summary, "wal")), (Some("down"), ""));
    Ok(())
}

#[test]
fn direct_io_turns_prefetch_off_and_every_read_goes_to_disk() -> Result<()> {
    let pair = fixture::primary(postgres(one(NEWEST))?.settings(&NO_IMAGES))?;
    pair.clone_standby(&[("debug_io_direct", "data")])?;
    pair.catch_up()?;
    let trace = trace(pair.standby.startup_pid()?)?;
    assert_eq!(fixture::replay(&pair)?, 0);
    let summary = trace.settle()?.summary();
    assert_eq!((whole(&summary["fadvise"]["total"]), summary["verdict"].as_str()), (0, Some("off")));
    assert!(summary["reasons"].to_string().contains("debug_io_direct"), "{}", summary["reasons"]);
    let table = relation(&summary, &pair, "t")?;
    let pages = pair.primary.sql("select count(distinct (ctid::text::point)[0]) from t")?.parse::<u64>()?;
    assert!((pages - 1..=pages).contains(&whole(&table["pread"])), "{pages} {table}");
    // Disk reads also count the visibility map's one page.
    assert_eq!(table["disk"]["relation_reads"], whole(&table["pread"]) + 1);
    Ok(())
}

#[test]
fn full_postgresql_14_has_no_prefetch_and_is_triaged() -> Result<()> {
    let pair = fixture::primary(postgres(14)?.settings(&NO_IMAGES))?;
    pair.clone_standby(&[])?;
    let backlog = pair.queue(|| fixture::delete(&pair.primary))?;
    fixture::evict(&pair)?;
    let trace = trace(pair.standby.startup_pid()?)?;
    let paused = trace.interval("the pause", |interval| interval["limited_by"] == "pause")?;
    assert!(whole(&paused["replay"]["backlog_bytes"]) > 0);
    pair.replay(&backlog)?;
    let summary = trace.settle()?.summary();
    assert_eq!((whole(&summary["fadvise"]["total"]), summary["verdict"].as_str()), (0, Some("off")));
    assert!(summary["reasons"].to_string().contains("no recovery prefetch"), "{}", summary["reasons"]);
    let table = relation(&summary, &pair, "t")?;
    assert!(whole(&table["pread"]) >= FEWEST_CALLS && whole(&table["disk"]["relation_reads"]) > 0, "{table}");
    assert_eq!((table["name"].as_str(), reason(&summary, "wal")), (Some("public.t"), ""));
    Ok(())
}
