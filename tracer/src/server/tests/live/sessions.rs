//! Checks which sessions are named among bystanders, and whether the server takes logins.

use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use evidence::{Logins, Suspect, Time};
use rustix::process::{Pid, Signal, kill_process};
use xtask::cluster::{Pair, Session, Shutdown};
use xtask::process::wait_for;
use xtask::versions::{ALL, each};

use super::{pair, primary, sample_until, target_of};
use crate::server::Target;

const SNAPSHOT: &str = "begin isolation level repeatable read; select 1";
/// Truncation would take a lock.
const VACUUM: &str = "vacuum (truncate off) t";

fn on_each_version(test: fn(u32) -> Result<()>) -> Result<()> {
    each(ALL).into_iter().try_for_each(|major| test(major).with_context(|| format!("on {major}")))
}

/// A session on the standby that has run these statements.
struct Client {
    session: Session,
    pid: u32,
}

fn client(pair: &Pair, database: &str, statements: &str) -> Result<Client> {
    let mut session = pair.standby.session()?;
    session.sql(&format!("\\connect {database} reader\nset application_name = 'nightly report'"))?;
    let pid = session.sql("select pg_backend_pid()")?.parse()?;
    session.sql(statements)?;
    Ok(Client { session, pid })
}

/// Leaves a statement running.
fn busy_client(pair: &Pair, statement: &str, event: &str) -> Result<Child> {
    let mut psql = pair.standby.client("psql");
    let child = psql.args(["-c", statement]).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    pair.standby.wait_until(&format!(
        "exists (select from pg_stat_activity where wait_event = '{event}' and application_name = 'psql')"
    ))?;
    Ok(child)
}

/// No look may name any other, and one must name them all, as `pg_stat_activity` has them.
fn assert_named(pair: &Pair, target: &mut Target, pids: &[u32], certain: bool) -> Result<()> {
    let sample = sample_until(target, "the sessions", |sample| {
        let named = sample.look.as_ref().map_or(&[][..], |look| &look.processes);
        assert!(
            named.iter().all(|it| pids.contains(&it.inner_pid) && it.certain == certain),
            "{pids:?}: {named:#?}"
        );
        Ok(named.len() == pids.len())
    })?;
    for Suspect { inner_pid, application, user, began, transaction_began, title, .. } in
        sample.look.unwrap().processes
    {
        let micros = |time: Option<Time>| time.unwrap().0 / 1000;
        let asked = pair.standby.sql(&format!(
            "select application_name, usename, (extract(epoch from backend_start) * 1e6)::bigint,
                    (extract(epoch from xact_start) * 1e6)::bigint from pg_stat_activity where pid = {inner_pid}"
        ))?;
        let (application, user) = (application.unwrap(), user.unwrap());
        assert_eq!(format!("{application}|{user}|{}|{}", micros(began), micros(transaction_began)), asked);
        assert!(!title.contains("from"), "{title}");
    }
    Ok(())
}

fn conflicts(major: u32) -> Result<()> {
    let pair = pair(major, &[("max_standby_streaming_delay", "-1"), ("deadlock_timeout", "10ms")])?;
    let table = |name| {
        format!(
            "create table {name} with (autovacuum_enabled = off) as select 0 as n from generate_series(1, 50)"
        )
    };
    pair.primary.script(&["create role reader superuser login", &table("t"), &table("other")])?;
    pair.catch_up()?;
    let open = |statements| client(&pair, "postgres", statements);
    let write = |statements: &[&str], event| {
        pair.primary.script(statements)?;
        pair.flush()?;
        pair.wait_for_event(event)?;
        target_of(&pair.standby)
    };
    let _idle = (open("table t")?, open("begin; select 1")?);
    let elsewhere = client(&pair, "template1", SNAPSHOT)?;
    let locks_another = open("begin; table other")?;

    let (mut first, second) = (open("begin; savepoint s; table t")?, open("begin; table t")?);
    let mut target = write(&["begin; lock table t; commit"], "relation")?;
    let mut queued = busy_client(&pair, "select from t", "relation")?;
    assert_named(&pair, &mut target, &[first.pid, second.pid], true).context("a lock")?;
    // It stays in the list of those that replay once signalled, with its transaction open.
    first.session.sql("rollback to s")?;
    drop(second);
    queued.wait()?;
    pair.catch_up()?;

    let (old, mut closed) = (open(SNAPSHOT)?, open("begin; declare c cursor for select 1")?);
    pair.primary.sql("update t set n = 1")?;
    pair.catch_up()?;
    let newer = open(SNAPSHOT)?;
    let mut target = write(&[VACUUM], "RecoveryConflictSnapshot")?;
    // It has no snapshot any more, but replay waits for the end of its transaction.
    closed.session.sql("close c")?;
    assert_named(&pair, &mut target, &[old.pid, closed.pid], true).context("a snapshot")?;
    drop((old, closed, newer));
    pair.catch_up()?;

    // No snapshot ever saw an aborted row, so only a pin is in the way of its removal.
    let pins_another = open("begin; table t; declare c cursor for table other; fetch c")?;
    let pins =
        open("begin; savepoint s; declare c cursor for table t; fetch c; declare d cursor for select 1")?;
    // So many later pins move the first into a hash table.
    let joins = String::from_iter((0..70).map(|n| format!(" cross join other as o{n}")));
    let pins_many = client(
        &pair,
        "postgres",
        &format!(
            "set join_collapse_limit = 1; set enable_material = off; set jit = off; begin; declare c cursor for select from t{joins}; fetch c"
        ),
    )?;
    let event = if major >= 19 { "BufferCleanup" } else { "BufferPin" };
    let mut target = write(&["begin; insert into t values (1); rollback", VACUUM], event)?;
    assert_named(&pair, &mut target, &[pins.pid, pins_many.pid], true).context("a pin")?;
    drop((pins, pins_many, pins_another));
    pair.catch_up()?;

    // A shared catalog's lock is never on the fast path, and an advisory lock conflicts with nothing.
    let locks_shared = open("begin; select from pg_database")?;
    let _advisory = open("begin; select pg_advisory_xact_lock(1)")?;
    pair.queue(|| pair.primary.sql("update t set n = 2"))?;
    let at_risk = [elsewhere.pid, locks_another.pid, locks_shared.pid];
    assert_named(&pair, &mut target_of(&pair.standby)?, &at_risk, false).context("a pause")
}

#[test]
fn only_the_sessions_in_the_way_are_named() -> Result<()> {
    on_each_version(conflicts)
}

#[test]
fn a_parallel_query_is_named_once() -> Result<()> {
    on_each_version(|major| {
        let pair = pair(major, &[("max_standby_streaming_delay", "-1")])?;
        pair.primary.sql("create table t as select 1")?;
        pair.catch_up()?;
        let setting = if major >= 16 { "debug_parallel_query" } else { "force_parallel_mode" };
        let query = format!("set {setting} = on; select pg_sleep(600) from t");
        let mut psql = busy_client(&pair, &query, "PgSleep")?;
        let leader =
            pair.standby.sql("select leader_pid from pg_stat_activity where wait_event = 'PgSleep'")?;
        pair.primary.sql("drop table t")?;
        pair.wait_for_event("relation")?;
        assert_named(&pair, &mut target_of(&pair.standby)?, &[leader.parse()?], true)?;
        pair.standby.stop(Shutdown::Immediate)?;
        Ok(psql.wait().map(drop)?)
    })
}

fn logins_of(target: &Target) -> Option<Logins> {
    target.memory().unwrap().logins(&target.root, target.server.major)
}

fn await_logins(target: &Target, logins: Logins) -> Result<()> {
    wait_for(&format!("{logins:?}"), 60, || Ok(logins_of(target) == Some(logins)))
}

/// The server is called full exactly when it refuses a role that has no reserved connection.
fn connections_run_out(pair: &Pair, target: &Target) -> Result<()> {
    let login =
        || pair.standby.client("psql").args(["-XU", "reader", "-d", "postgres", "-c", "select"]).output();
    let room = "select current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int";
    let mut sessions = Vec::new();
    for _ in 0..pair.standby.sql(room)?.parse()? {
        await_logins(target, Logins::Open)?;
        let mut session = pair.standby.session()?;
        session.sql("select")?;
        sessions.push(session);
    }
    assert_eq!(logins_of(target), Some(Logins::Full));
    assert!(String::from_utf8(login()?.stderr)?.contains("slots are reserved"));
    sessions.pop();
    await_logins(target, Logins::Open)?;
    wait_for("a login", 60, || Ok(login()?.status.success()))
}

fn logins(major: u32) -> Result<()> {
    let pair = primary(major)?;
    pair.primary.sql("create role reader login")?;
    pair.primary.sql("create table t (n int)")?;
    let overflow = || {
        let mut session = pair.primary.session()?;
        session.sql(&format!("begin; {} select", "savepoint s; insert into t values (1);".repeat(100)))?;
        anyhow::Ok(session)
    };
    let mut writer = overflow()?;
    pair.base_backup(&[])?;
    pair.standby.spawn()?;
    pair.standby.startup_pid()?;
    let mut target = target_of(&pair.standby)?;
    await_logins(&target, Logins::SnapshotPending)?;
    assert!(pair.standby.sql("select").is_err());
    writer.sql("commit; checkpoint")?;
    await_logins(&target, Logins::Open)?;
    wait_for("a login", 60, || Ok(pair.standby.sql("select").is_ok()))?;

    let writer = overflow()?;
    pair.primary.sql("checkpoint")?;
    pair.catch_up()?;
    assert_eq!(logins_of(&target), Some(Logins::Open));
    drop(writer);
    assert_eq!(target.setup().pinned_timeline, Some(false));
    sample_until(&mut target, "the times of the last message", |sample| {
        let asked = pair.standby.sql(
            "select (extract(epoch from last_msg_send_time) * 1e6)::bigint * 1000,
                    (extract(epoch from last_msg_receipt_time) * 1e6)::bigint * 1000 from pg_stat_wal_receiver",
        )?;
        Ok(sample.primary.and_then(|it| Some(format!("{}|{}", it.sent_at?.0, it.received_at.0)))
            == Some(asked))
    })?;

    connections_run_out(&pair, &target)?;

    // A smart shutdown waits for this session.
    let mut reader = pair.standby.session()?;
    reader.sql("select")?;
    kill_process(Pid::from_raw(pair.standby.postmaster_pid()?.try_into()?).context("no pid")?, Signal::TERM)?;
    await_logins(&target, Logins::Closing)?;
    pair.standby.stop(Shutdown::Fast)?;
    assert_eq!(logins_of(&target), None);

    pair.standby.configure(&[("hot_standby", "off"), ("recovery_target_timeline", "current")])?;
    pair.standby.spawn()?;
    pair.standby.startup_pid()?;
    let target = target_of(&pair.standby)?;
    assert_eq!(target.setup().pinned_timeline, Some(true));
    await_logins(&target, Logins::Off)
}

#[test]
fn logins_are_followed_from_the_start_to_a_shutdown() -> Result<()> {
    on_each_version(logins)
}
