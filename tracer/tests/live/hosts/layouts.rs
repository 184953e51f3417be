//! Files and titles that are not where, or what, they are by default.

use std::fs;
use std::process::Stdio;

use anyhow::Result;
use xtask::cluster::Shutdown;
use xtask::process::wait_for;
use xtask::versions::{NEWEST, one};

use super::fixture::{self, FEWEST_CALLS, assert_all, assert_traced, path_of, prefetches, relation, trace};
use crate::support::{BRISK, Trace, Traced, postgres, program, unpacked, whole};

#[test]
fn a_tablespace_and_a_linked_pg_wal_are_followed() -> Result<()> {
    let pair = postgres(one(16))?.start()?;
    let (theirs, ours) = (pair.folder("space")?, pair.root().join("a space"));
    pair.primary.sql(&format!("create tablespace space location '{}'", theirs.display()))?;
    fixture::create(&pair.primary, "tablespace space")?;
    let mapping = format!("--tablespace-mapping={}={}", theirs.display(), ours.display());
    pair.base_backup(&[&mapping, &format!("--waldir={}/wal", pair.root().display())])?;
    pair.standby.start()?;
    // The file is open before the trace begins, under a path that does not name the tablespace.
    pair.primary.sql("delete from t where id = 1")?;
    pair.catch_up()?;
    fixture::evict(&pair)?;
    assert!(pair.standby.data().join("pg_wal").is_symlink());

    let summary = assert_traced(&pair, trace(pair.standby.startup_pid()?)?)?;
    let table = relation(&summary, &pair, "t")?;
    assert_eq!(table["disk"]["wasted_reads"], table["fadvise"]["total"]);
    Ok(())
}

#[test]
fn a_tablespace_created_during_the_trace_is_measured_from_its_first_call() -> Result<()> {
    let pair = postgres(one(17))?.start()?;
    let space = pair.folder("space")?;
    pair.folder("other")?;
    pair.base_backup(&[])?;
    pair.standby.configure(&[("shared_buffers", "1MB")])?;
    fixture::start_after_mounting(&pair, "mount --bind other space")?;

    // Only a recording shows when a name arrives.
    let recording = pair.root().join("recording");
    let record = format!("--record={}", recording.display());
    let (before, trace) = (prefetches(&pair.standby)?, Trace::json(&pair, &["--events", BRISK, &record])?);
    pair.primary.sql(&format!("create tablespace space location '{}'", space.display()))?;
    fixture::create(&pair.primary, "tablespace space")?;
    fixture::replay(&pair)?;
    let named = || unpacked(&fs::read(&recording)?).map(|facts| facts.contains(r#""name":"t""#));
    // A chunk may be half written.
    wait_for("the name", 60, || Ok(named().unwrap_or(false)))?;
    let traced = trace.finish()?;
    let summary = traced.summary();
    assert_eq!(summary["fadvise"]["total"], prefetches(&pair.standby)? - before);
    assert_eq!(summary["fadvise"]["unknown"], 0);
    let table = relation(&summary, &pair, "t")?;
    assert_eq!(table["name"], "public.t");
    assert!(whole(&table["fadvise"]["fpi_covered"]) >= FEWEST_CALLS / 2, "{table}");
    let events = traced.objects("event");
    let calls: Vec<_> = events.iter().filter(|it| it["class"].is_string()).collect();
    assert_eq!(summary["fadvise"]["total"], calls.len());
    assert_eq!(calls.iter().find(|call| call["disk_bytes"].is_null()), None);
    Ok(())
}

#[test]
fn blocks_past_the_first_gibibyte_meet_their_records() -> Result<()> {
    const BLOCKS: u64 = 131_072;
    let pair = postgres(one(17))?.start()?;
    pair.primary.sql("create table t (id int, pad char(100))")?;
    pair.base_backup(&[])?;
    // A hole reads as pages that were never used.
    for server in [&pair.primary, &pair.standby] {
        fs::File::options()
            .write(true)
            .open(server.data().join(path_of(&pair, "t")?))?
            .set_len(BLOCKS * 8192)?;
    }
    pair.standby.start()?;
    pair.primary.script(&[fixture::FILL, "checkpoint"])?;
    pair.catch_up()?;
    pair.standby.stop(Shutdown::Fast)?;
    pair.standby.start()?;
    pair.catch_up()?;

    let (before, trace) = (prefetches(&pair.standby)?, Trace::json(&pair, &["--events", BRISK])?);
    pair.primary.sql(&format!("delete from t where id % 20 = 0 and ctid > '({BLOCKS},0)'"))?;
    pair.catch_up()?;
    let traced = trace.finish()?;
    let summary = traced.summary();
    assert_all(&summary, "fpi_covered", prefetches(&pair.standby)? - before);
    let path = &relation(&summary, &pair, "t")?["path"];
    let events = traced.objects("event");
    let calls: Vec<_> = events.iter().filter(|it| it["class"].is_string() && it["path"] == *path).collect();
    assert!(calls.len() as u64 >= FEWEST_CALLS);
    assert!(calls.iter().all(|call| (BLOCKS..BLOCKS + 600).contains(&whole(&call["block"]))), "{}", calls[0]);
    Ok(())
}

#[test]
fn small_segments_with_compressed_images_are_decoded() -> Result<()> {
    let options = postgres(one(15))?.initdb(&["--wal-segsize=1"]).settings(&[("wal_compression", "pglz")]);
    let pair = options.start()?;
    // The blanks compress and the digests do not, so the images fill several segments.
    let table = "create table t as select id, md5(id::text) || md5(-id || 'a') || md5(id || 'b') as pad, repeat(' ', 99) \
                 from generate_series(1, 30000) id";
    pair.primary.script(&[table, "vacuum t"])?;
    pair.clone_standby(&[])?;
    let from = pair.catch_up()?;
    assert_traced(&pair, trace(pair.standby.startup_pid()?)?)?;
    let dump = pair.run("pg_waldump", &["-b", "-p", "primary/pg_wal", "-s", &from, "-e", &pair.flush()?])?;
    assert!(dump.contains("method: pglz"));
    assert_eq!(pair.primary.sql(&format!("select pg_current_wal_lsn() - '{from}' > 2 << 20"))?, "t");
    Ok(())
}

#[test]
fn titles_do_not_mislead() -> Result<()> {
    for (name, updated) in [("east 1: main db", "on"), ("", "on"), ("", "off")] {
        let pair = fixture::primary(postgres(one(NEWEST))?)?;
        pair.primary.script(&["create role startup login", "create database recovering"])?;
        pair.clone_standby(&[("cluster_name", name), ("update_process_title", updated)])?;
        pair.catch_up()?;
        let startup = pair.standby.startup_pid()?;
        let mut sessions = Vec::new();
        for server in [&pair.primary, &pair.standby] {
            sessions.push(
                server.client("psql").args(["-Xq", "recovering", "startup"]).stdin(Stdio::piped()).spawn()?,
            );
            server.wait_until("exists (select from pg_stat_activity where usename = 'startup')")?;
        }
        let backend = "select pid from pg_stat_activity where usename = 'startup'";

        let flags = ["--duration=1s", "--format=json", "--pid", &pair.primary.sql(backend)?];
        let traced = Traced::of(program().args(flags))?;
        assert_eq!(traced.objects("summary")[0]["server"]["pid"], pair.primary.postmaster_pid()?);
        let summary = assert_traced(&pair, trace(pair.standby.sql(backend)?.parse()?)?)?;
        assert_eq!(summary["server"]["pid"], startup);
        assert_eq!(summary["server"]["cluster_name"].as_str().unwrap_or_default(), name);
        for mut session in sessions {
            session.wait()?;
        }
    }
    Ok(())
}
