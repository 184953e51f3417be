//! WAL that is gone, or is something else, by the time that the tracer reads it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use xtask::cluster::Pair;
use xtask::versions::{USUAL, one};

use super::while_stopped;
use crate::hosts::fixture::{self, FEWEST_CALLS, assert_traced, prefetches, reason, relation, trace};
use crate::support::{postgres, whole};

/// Replays changes to `t` behind the tracer's back, and lets `spoil` loose on their segment. Those calls must be
/// unknown, and those on a second table, in a later segment, classified again. Returns the reason given.
fn spoiled(pair: &Pair, spoil: impl FnOnce(&Path) -> Result<()>) -> Result<String> {
    let trace = trace(pair.standby.startup_pid()?)?;
    let unknown = while_stopped(trace.pid(), || {
        let calls = fixture::replay(pair)?;
        let segment = pair.primary.sql("select pg_walfile_name(pg_switch_wal())")?;
        pair.catch_up()?;
        spoil(&pair.standby.data().join("pg_wal").join(segment))?;
        Ok(calls)
    })?;
    let before = prefetches(&pair.standby)?;
    pair.primary.sql("delete from later where id % 20 = 0")?;
    pair.catch_up()?;
    let covered = prefetches(&pair.standby)? - before;

    let summary = trace.finish()?.summary();
    let counts =
        |figures: &Value| ["total", "unknown", "fpi_covered"].map(|it| whole(&figures["fadvise"][it]));
    assert!(unknown.min(covered) >= FEWEST_CALLS);
    assert_eq!(counts(&summary), [unknown + covered, unknown, covered], "{}", summary["fadvise"]);
    assert_eq!(counts(relation(&summary, pair, "t")?)[2], 0);
    Ok(reason(&summary, "wal").to_owned())
}

/// A pair with two tables. The standby cannot see what is in the folder `outside`.
fn two_tables(recycle: &str) -> Result<Pair> {
    let pair = fixture::primary(postgres(one(17))?)?;
    pair.primary.script(&["create table later as table t", "vacuum later"])?;
    pair.base_backup(&[])?;
    pair.standby.configure(&[("wal_keep_size", "0"), ("wal_recycle", recycle)])?;
    pair.folder("outside")?;
    fixture::start_after_mounting(&pair, "mount -t tmpfs none outside")?;
    Ok(pair)
}

#[test]
fn calls_from_a_segment_that_was_removed_or_recycled_are_unknown() -> Result<()> {
    for recycle in ["on", "off"] {
        let pair = two_tables(recycle)?;
        let reason = spoiled(&pair, |segment| {
            pair.primary.sql("checkpoint")?;
            pair.catch_up()?;
            pair.standby.sql("checkpoint")?;
            assert!(!segment.exists());
            Ok(())
        })?;
        assert!(reason.contains("wal_keep_size"), "{reason:?}");
    }
    Ok(())
}

#[test]
fn a_fifo_in_place_of_a_segment_is_not_opened() -> Result<()> {
    let pair = two_tables("on")?;
    let reason = spoiled(&pair, |segment| fixture::replace_with_fifo(segment, &pair.root().join("kept")))?;
    assert!(reason.contains("not a regular file"), "{reason:?}");
    Ok(())
}

/// The link leads to the real segment, so following it would give the calls a class.
#[test]
fn a_link_in_place_of_a_segment_does_not_lead_out_of_the_servers_root() -> Result<()> {
    let pair = two_tables("on")?;
    let outside = pair.root().join("outside/segment");
    let reason =
        spoiled(&pair, |segment| Ok(fs::rename(segment, &outside).and(symlink(&outside, segment))?))?;
    assert!(reason.contains("is missing"), "{reason:?}");
    Ok(())
}

#[test]
fn a_trace_does_without_pg_control() -> Result<()> {
    for fifo in [true, false] {
        let pair = fixture::primary(postgres(USUAL)?.initdb(&["--wal-segsize=2"]))?;
        pair.base_backup(&[])?;
        let outside = pair.folder("outside")?;
        fixture::start_after_mounting(&pair, "mount -t tmpfs none outside")?;
        let (control, kept) = (pair.standby.data().join("global/pg_control"), pair.root().join("kept"));
        // Another cluster's, whose segment size would lead the decoder astray.
        let other = postgres(USUAL)?.start()?;
        fs::copy(other.primary.data().join("global/pg_control"), outside.join("pg_control"))?;
        rustix::fs::chmod(outside.join("pg_control"), 0o644.into())?;
        if fifo {
            fixture::replace_with_fifo(&control, &kept)?;
        } else {
            fs::rename(&control, &kept).and(symlink(outside.join("pg_control"), &control))?;
        }
        let trace = trace(pair.standby.startup_pid()?)?;
        fs::rename(kept, control)?;
        assert_traced(&pair, trace)?;
    }
    Ok(())
}
