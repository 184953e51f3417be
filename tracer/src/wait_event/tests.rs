use std::collections::BTreeSet;

use anyhow::{Context, Result};
use xtask::cluster::{Options, Pair, Session};
use xtask::process::wait_for;

use super::*;
use crate::model::Pid;
use crate::server::Target;

#[test]
fn a_number_means_different_things_in_different_versions() {
    let io = |number: u32, major| name(WaitEvent(0x0A00_0000 | number), Some(major));
    assert_eq!(io(15, 14), Some(Name { class: "IO", event: "DataFileRead" }));
    assert_eq!(io(15, 18), Some(Name { class: "IO", event: "CopyFileRead" }));
}

#[test]
fn what_is_not_known_has_no_name() {
    for (event, major) in [
        (0, Some(18)),
        (0x0A00_0000, None),
        (0x0A00_0000, Some(13)),
        (0x0A00_0000, Some(99)),
        (0x0100_0000, Some(18)),
        (0x0200_0000, Some(18)),
        (0x0A01_0000, Some(18)),
        (u32::MAX, Some(18)),
    ] {
        assert_eq!(name(WaitEvent(event), major), None, "{event:#x} on {major:?}");
    }
}

#[test]
fn the_names_are_those_of_pg_wait_events() -> Result<()> {
    for major in [17, 18] {
        let pair = Pair::new(xtask::tools::postgres(major)?)?;
        let rows = pair.primary.sql("select type, name from pg_wait_events")?;
        let theirs: BTreeSet<_> = rows.lines().map(String::from).collect();
        let ours =
            TABLE.iter().filter(|((version, _), _)| *version == major).map(|(_, name)| row(*name)).collect();
        assert_eq!(theirs.symmetric_difference(&ours).collect::<Vec<_>>(), [""; 0], "on {major}");
    }
    Ok(())
}

#[test]
fn the_startup_process_waits_for_what_pg_stat_activity_says() -> Result<()> {
    (15..=18).try_for_each(|major| wait_in_each_class(major).with_context(|| format!("on {major}")))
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
    expect("BufferPin|BufferPin")?;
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
