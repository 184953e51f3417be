//! The names of relations, and that looking them up holds nothing up.

use anyhow::Result;
use xtask::cluster::Pair;
use xtask::process::wait_for;
use xtask::versions;

use crate::hosts::fixture::{self, items, reason, relation};
use crate::support::{Trace, Traced, copy_of_program, postgres, program, unpacked};

const OURS: &str = "application_name=fadvise-trace";

fn doctor(pair: &Pair) -> Result<Traced> {
    Traced::of(program().args(["doctor", "-D"]).arg(pair.standby.data()))
}

/// Here any query waits seconds for catalog pages, and its snapshot holds up the pruning that comes next.
#[test]
fn a_starved_standby_sees_no_login_and_its_tables_are_named_at_once() -> Result<()> {
    const UPDATE: &str = "update pgbench_accounts set abalance = abalance + 1 where aid % 20 = 0";
    for major in versions::each(versions::PREFETCHING) {
        let pair = postgres(major)?.settings(&[("autovacuum", "off")]).start()?;
        pair.pgbench(&["-i", "-q", "-s", "3"])?;
        pair.clone_standby(&[
            ("log_recovery_conflict_waits", "on"),
            ("log_connections", "on"),
            ("deadlock_timeout", "100ms"),
            ("shared_buffers", "16MB"),
        ])?;
        // The files alone cannot name a new schema. The table does not fit the buffers.
        pair.primary.sql("create schema new")?;
        pair.primary
            .sql("create table new.late with (fillfactor = 10) as select generate_series(1, 60000) id")?;
        // Hint bits that are set now, before a checkpoint, do not reach the standby.
        pair.primary.sql("select from new.late limit 1")?;
        pair.queue(|| {
            pair.primary.script(&["checkpoint", "delete from new.late where id < 500"])?;
            pair.primary.script(&[UPDATE, "checkpoint", UPDATE, "checkpoint", UPDATE])
        })?;
        let mut session = pair.standby.session()?;
        // So that resuming reads nothing from disk.
        session.sql("select pg_wal_replay_pause()")?;
        pair.standby.evict()?;
        pair.standby.limit_read_iops(Some(800))?;
        let trace = Trace::json(&pair, &["--duration=3s"])?;
        session.sql("select pg_wal_replay_resume()")?;
        let summary = trace.wait()?.summary();
        doctor(&pair)?;
        let log = pair.standby.log();
        pair.standby.limit_read_iops(None)?;

        assert!(!log.contains("recovery conflict") && !log.contains(OURS), "on {major}: {log}");
        let top = &summary["relations"][0];
        assert_eq!([&top["name"], &top["database"]], ["public.pgbench_accounts", "postgres"], "on {major}");
        assert_eq!(relation(&summary, &pair, "new.late")?["name"], "new.late");
    }
    Ok(())
}

#[test]
fn a_dsn_that_reaches_a_standby_sends_no_query_and_a_new_table_is_named() -> Result<()> {
    let pair = postgres(versions::one(18))?.settings(&[("autovacuum", "off")]).start()?;
    pair.clone_standby(&[("log_statement", "all"), ("log_connections", "on"), ("shared_buffers", "1MB")])?;
    let trace = Trace::json(&pair, &[&format!("--dsn={}", pair.standby.dsn())])?;
    pair.primary.script(&["drop schema public", "create schema public"])?;
    fixture::create(&pair.primary, "")?;
    fixture::replay(&pair)?;
    wait_for("the login", 60, || Ok(pair.standby.log().contains(OURS)))?;
    let traced = trace.settle()?;
    let (summary, log) = (traced.summary(), pair.standby.log());
    assert_eq!(
        (&relation(&summary, &pair, "t")?["name"], reason(&summary, "names")),
        (&"public.t".into(), "")
    );
    assert_eq!(traced.stderr.matches("is a standby").count(), 1, "{}", traced.stderr);
    assert!(log.matches(OURS).count() == 1 && !log.contains("SET TRANSACTION"), "{log}");
    Ok(())
}

#[test]
fn a_table_that_has_given_its_name_away_is_not_called_by_it() -> Result<()> {
    let pair = fixture::pair(versions::one(17), &[])?;
    let recording = pair.root().join("recording");
    let trace = Trace::json(&pair, &[&format!("--record={}", recording.display())])?;
    fixture::replay(&pair)?;
    // A chunk may be half written.
    let facts = || unpacked(&std::fs::read(&recording)?);
    wait_for("the first name", 60, || Ok(facts().is_ok_and(|it| it.contains(r#""name":"t""#))))?;
    pair.primary
        .sql("create table t_new (); alter table t rename to t_old; alter table t_new rename to t")?;
    pair.catch_up()?;
    assert_eq!(relation(&trace.settle()?.summary(), &pair, "t_old")?["name"], "public.t_old");

    let (copy, path) = (copy_of_program(&pair)?, fixture::path_of(&pair, "t_old")?);
    let mut as_owner = pair.command(copy.to_str().unwrap());
    let assessed = Traced::of(as_owner.args(["assess", "--format=json", "-D"]).arg(pair.standby.data()))?;
    let assessed: serde_json::Value = serde_json::from_str(&assessed.stdout)?;
    let old = items(&assessed["relations"]).find(|it| it["path"] == *path);
    assert_eq!(old.map(|it| &it["name"]), Some(&"public.t_old".into()), "{assessed}");
    Ok(())
}
