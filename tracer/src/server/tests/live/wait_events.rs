//! The wait events are those of each server's own program, and of its running startup process.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use evidence::Pid;
use pg::wait_event::{Name, name};
use xtask::cluster::{Options, Session};
use xtask::process::{Run, wait_for};
use xtask::versions::{ALL, PREFETCHING, each};

use crate::server::Target;

const ACCEPT: &str = "FADVISE_TRACE_ACCEPT";

/// A minor release only ever appends to a class. So a file may know more than the installed release does.
#[test]
fn wait_events_are_those_of_the_server() -> Result<()> {
    let (folder, here) = (tempfile::tempdir()?, Path::new(env!("CARGO_MANIFEST_DIR")).to_owned());
    let library = folder.path().join("list_waits.so");
    Command::new("cc")
        .args(["-shared", "-fPIC", "-o"])
        .args([&library, &here.join("src/server/tests/live/list_waits.c")])
        .run()?;
    for major in each(ALL) {
        let mut postgres = Command::new(xtask::tools::postgres(major)?.join("postgres"));
        let listed = postgres.arg("--version").env("LD_PRELOAD", &library).text()?;
        let theirs = BTreeSet::from_iter(listed.lines());
        ensure!(theirs.len() > 200, "PostgreSQL {major} listed only: {listed}");

        let path = here.join(format!("pg/src/waits/{major}.txt"));
        let file = fs::read_to_string(&path)?;
        let is_later =
            |line: &&str| theirs.iter().all(|known| known[..2] != line[..2] || known[..8] < line[..8]);
        let all = BTreeSet::from_iter(file.lines().filter(is_later).chain(theirs.iter().copied()));
        if std::env::var_os(ACCEPT).is_some() {
            fs::write(&path, String::from_iter(all.iter().flat_map(|line| [line, "\n"])))?;
        } else {
            let ours = BTreeSet::from_iter(file.lines());
            let differing = Vec::from_iter(ours.symmetric_difference(&all));
            ensure!(differing.is_empty(), "{major} differs in {differing:?}: accept that with {ACCEPT}=1");
        }
    }
    Ok(())
}

#[test]
fn the_startup_process_waits_for_what_pg_stat_activity_says() -> Result<()> {
    each(PREFETCHING)
        .into_iter()
        .try_for_each(|major| wait_in_each_class(major).with_context(|| format!("on {major}")))
}

fn row(name: Name) -> String {
    format!("{}|{}", name.class, name.event)
}

/// Makes a standby's startup process wait in one way after another.
fn wait_in_each_class(major: u32) -> Result<()> {
    let settings =
        [("full_page_writes", "off"), ("recovery_prefetch", "off"), ("max_standby_streaming_delay", "-1")];
    let pair = Options::new(xtask::tools::postgres(major)?).settings(&settings).start()?;
    let (primary, standby) = (&pair.primary, &pair.standby);
    primary.script(&[
        "create table t as select 1 as n",
        "create table cold with (fillfactor = 10) as select generate_series(1, 50000) as n",
    ])?;
    pair.clone_standby(&[])?;
    let target = Target::open(Pid(standby.startup_pid()?))?;
    let mut observer = standby.session()?;
    let mut expect = |expected: &str| {
        let sql = "select wait_event_type, wait_event from pg_stat_activity where backend_type = 'startup'";
        let mut seen = Default::default();
        let agreed = wait_for(expected, 120, || {
            seen = (observer.sql(sql)?, name(target.wait_event(), Some(major)).map(row));
            Ok(seen.0 == expected && seen.1.as_deref() == Some(expected))
        });
        agreed.with_context(|| format!("pg_stat_activity and the process gave {seen:?}"))
    };
    let holding = |statements: &str| -> Result<Session> {
        pair.catch_up()?;
        let mut session = standby.session()?;
        session.sql(statements)?;
        Ok(session)
    };
    expect("Activity|RecoveryWalStream")?;

    let reader = holding("begin; table t")?;
    primary.sql("begin; lock table t; commit")?;
    pair.flush()?;
    expect("Lock|relation")?;
    drop(reader);

    // Rows that never committed can be pruned without a conflict over snapshots.
    primary.script(&["begin; insert into t select generate_series(1, 20); rollback"])?;
    let cursor = holding("begin; declare c cursor for table t; fetch c")?;
    primary.sql("vacuum (freeze, truncate off) t")?;
    pair.flush()?;
    expect(if major < 19 { "BufferPin|BufferPin" } else { "Buffer|BufferCleanup" })?;
    drop(cursor);

    pair.queue(|| primary.sql("delete from cold where n % 200 = 0"))?;
    expect("IPC|RecoveryPause")?;

    // Under the cap, a new login or a first call would wait for the catalogs.
    let mut warm = standby.session()?;
    warm.sql("prepare resume as select pg_wal_replay_resume(); explain execute resume")?;
    standby.evict()?;
    standby.limit_read_iops(Some(2))?;
    warm.sql("execute resume")?;
    let reading = expect("IO|DataFileRead");
    standby.limit_read_iops(None)?;
    reading?;

    standby.configure(&[("recovery_min_apply_delay", "1h")])?;
    standby.reload()?;
    standby.wait_until("current_setting('recovery_min_apply_delay') = '1h'")?;
    pair.flush()?;
    expect("Timeout|RecoveryApplyDelay")
}
