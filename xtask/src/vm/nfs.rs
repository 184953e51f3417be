//! Checks a tracer on a standby whose data directory is on NFS, against the NFS client's own count of bytes.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::exact::{Trace, expect};
use crate::cluster::{Meter, Pair, Shutdown};
use crate::process::Run;

/// Where a guest has `nfs.sh`.
pub(super) const SCRIPT: &str = "/guest/nfs";

/// Changes some 1,600 pages of the scenario's table.
const WORKLOAD: &str = "update pgbench_accounts set abalance = 2 where aid % 30 = 1 and aid < 100000";

/// Moves the standby of a pair that has pgbench's tables to NFS, and replays a backlog there.
pub(super) fn check(tracer: &Path, pair: &Pair) -> Result<()> {
    let began = Instant::now();
    pair.standby.limit_read_iops(None)?;
    // Then its next start has nothing to replay again.
    pair.primary.sql("checkpoint")?;
    pair.catch_up()?;
    pair.standby.stop(Shutdown::Fast)?;
    Command::new(SCRIPT).arg(pair.standby.data()).run()?;
    let result = pair.standby.start().and_then(|()| replay(tracer, pair));
    pair.standby.stop(Shutdown::Immediate)?;
    Command::new("/guest/busybox").arg("umount").arg(pair.standby.data()).run()?;
    println!("NFS took {} s", began.elapsed().as_secs());
    result
}

fn replay(tracer: &Path, pair: &Pair) -> Result<()> {
    let backlog = pair.queue(|| pair.primary.script(&["checkpoint", WORKLOAD]))?;
    let table = pair.primary.sql("select pg_relation_filepath('pgbench_accounts')")?;
    let trace = Trace::start(tracer, pair.standby.startup_pid()?, &[])?;
    // Only this file, so that the catalogs, which backends read, add nothing to the client's count.
    let file = fs::File::open(pair.standby.data().join(table))?;
    file.sync_data()?;
    rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed)?;
    // The tracer reads catalogs, and WAL from before the move.
    let by_standby = || anyhow::Ok(bytes_from_server()?.saturating_sub(trace.own_read_bytes()?));
    let (meter, before) = (Meter::start(&pair.standby)?, by_standby()?);
    pair.resume()?;
    pair.wait_replayed(&backlog.end)?;
    let calls = meter.read()?.counters.prefetch;
    let counted = by_standby()?.saturating_sub(before);
    let (_, summary) = trace.stop()?;

    ensure!(calls > 1000, "the standby made only {calls} calls");
    expect(&summary, "/fadvise/total", calls)?;
    expect(&summary, "/fadvise/unknown", 0)?;
    let traced = ["relation_bytes", "wal_bytes"].map(|field| summary["disk"][field].as_u64());
    // Debian calls every 6.1 kernel 6.1.0, and the first ones did not charge NFS's reads.
    if rustix::system::uname().release().to_bytes().starts_with(b"6.1.0") {
        expect(&summary, "/disk/relation_bytes", Value::Null)?;
        ensure!(summary["missing"].to_string().contains("Linux 6.3"), "no remedy in {}", summary["missing"]);
        let verdict = summary["verdict"].as_str().unwrap_or_default();
        ensure!(["inconclusive", "harmful"].contains(&verdict), "an all-clear without disk reads: {summary}");
        println!("NFS: {verdict}; {calls} fadvise calls, as PostgreSQL counted; disk reads unknown");
        return Ok(());
    }
    let traced =
        traced.into_iter().sum::<Option<u64>>().with_context(|| format!("no disk reads in {summary}"))?;
    let figures = format!("{traced} bytes read, and the NFS client counted {counted}");
    ensure!(traced.abs_diff(counted) * 50 <= counted, "more than 2% apart: the tracer saw {figures}");
    expect(&summary, "/verdict", "harmful")?;
    println!("NFS: harmful; {calls} fadvise calls, as PostgreSQL counted; {figures}");
    Ok(())
}

/// What the one NFS mount has read from its server.
fn bytes_from_server() -> Result<u64> {
    let statistics = fs::read_to_string("/proc/self/mountstats")?;
    let bytes = statistics.lines().find_map(|line| line.trim().strip_prefix("bytes:"));
    Ok(bytes.and_then(|line| line.split_whitespace().nth(4)).context("there is no NFS mount")?.parse()?)
}
