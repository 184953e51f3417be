//! The names of relations, and that looking them up holds nothing up.

use anyhow::Result;
use serde_json::Value;
use xtask::cluster::Pair;
use xtask::process::wait_for;
use xtask::versions;

use crate::hosts::fixture::{self, CAPABILITIES, only, reason, relation, trace_under};
use crate::support::{Trace, Traced, advice, postgres, program};

const OURS: &str = "application_name=fadvise-trace";

/// Has a standby with few buffers read a new table, `t`. It writes no `pg_xact` during a test, so only SQL can
/// name the table's schema, which is new too.
fn replay_a_new_table(pair: &Pair) -> Result<()> {
    pair.primary.script(&["drop schema public", "create schema public"])?;
    fixture::create(&pair.primary, "")?;
    fixture::delete(&pair.primary)?;
    pair.catch_up().map(drop)
}

fn doctor(pair: &Pair) -> Result<Traced> {
    Traced::of(program().args(["doctor", "-D"]).arg(pair.standby.data()))
}

/// Here any query waits seconds for catalog pages, and its snapshot holds up the pruning that comes next.
#[test]
fn a_starved_standby_is_never_asked_and_its_top_table_is_named_at_once() -> Result<()> {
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
        // The files cannot name a new schema, so there is a reason to use SQL. The table does not fit the buffers.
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
        let said = doctor(&pair)?.stdout;
        let log = pair.standby.log();
        pair.standby.limit_read_iops(None)?;

        assert!(!log.contains("recovery conflict") && !log.contains(OURS), "on {major}: {log}");
        let top = &summary["relations"][0];
        assert_eq!([&top["name"], &top["database"]], ["public.pgbench_accounts", "postgres"], "on {major}");
        assert_eq!(relation(&summary, &pair, "new.late")?["name"], Value::Null);
        assert!(reason(&summary, "names").contains("a query could block replay"), "{}", summary["missing"]);
        assert!(said.contains("a query could block replay"), "{said}");
    }
    Ok(())
}

#[test]
fn what_the_files_lack_comes_from_sql_or_from_the_printed_query() -> Result<()> {
    let pair = postgres(versions::one(18))?.settings(&[("autovacuum", "off")]).start()?;
    pair.clone_standby(&[("log_statement", "all"), ("shared_buffers", "1MB")])?;
    let refused = format!("--dsn={} user=nobody_at_all", pair.standby.dsn());
    let [named, without, refused] =
        [&[][..], &["--no-sql"], &[&refused]].map(|arguments| Trace::json(&pair, arguments));
    replay_a_new_table(&pair)?;
    let asked = || ["nobody_at_all", "pg_filenode_relation"].iter().all(|it| pair.standby.log().contains(it));
    wait_for("both logins", 60, || Ok(asked()))?;
    let [named, without, refused] = [named, without, refused].map(|it| anyhow::Ok(it?.settle()?.summary()));
    let named = named?;
    assert_eq!((&relation(&named, &pair, "t")?["name"], reason(&named, "names")), (&"public.t".into(), ""));
    for (summary, cause) in [(without?, "--no-sql was given"), (refused?, "nobody_at_all")] {
        assert_eq!(relation(&summary, &pair, "t")?["name"], Value::Null);
        assert_eq!(summary["fadvise"], named["fadvise"]);
        assert!(reason(&summary, "names").contains(cause), "{}", summary["missing"]);
        let query = advice(&summary, "names")[0]["commands"][0].as_str().unwrap();
        assert!(pair.standby.sql(query)?.lines().any(|row| row.ends_with("|t")));
    }
    Ok(())
}

#[test]
fn peer_authentication_needs_setuid() -> Result<()> {
    let pair = postgres(versions::USUAL)?.settings(&[("autovacuum", "off")]).start()?;
    pair.base_backup(&[])?;
    std::fs::write(pair.standby.data().join("pg_hba.conf"), "local all all peer\n")?;
    pair.standby.configure(&[("log_statement", "all"), ("shared_buffers", "1MB")])?;
    pair.standby.start()?;
    pair.catch_up()?;
    let without = trace_under(&only(CAPABILITIES), &pair)?;
    let with = trace_under(&only(&format!("{CAPABILITIES},+setuid")), &pair)?;
    replay_a_new_table(&pair)?;
    wait_for("both logins", 60, || {
        Ok(pair.standby.log().contains("Peer authentication failed")
            && pair.standby.log().contains("pg_filenode_relation"))
    })?;
    assert_eq!(relation(&with.settle()?.summary(), &pair, "t")?["name"], "public.t");
    let summary = without.settle()?.summary();
    assert_eq!(relation(&summary, &pair, "t")?["name"], Value::Null);
    assert!(reason(&summary, "names").contains("CAP_SETUID"), "{}", summary["missing"]);
    Ok(())
}
