//! Names every kind of relation on real servers.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use xtask::process::Run;

use super::*;
use crate::server::Target;

#[test]
fn every_relation_of_a_standby_gets_its_name_in_every_version() -> Result<()> {
    for major in xtask::versions::each(xtask::versions::ALL) {
        let pair = start(major, &[("allow_in_place_tablespaces", "on")])?;
        // The copy has the same file numbers as its template, and other names.
        pair.primary.script_in(
            "template1",
            &["create database other template postgres", "create tablespace fast location ''"],
        )?;
        pair.primary.script_in(
            "other",
            &[
                "alter table t rename to renamed",
                "create schema s",
                "create table s.wide (n int primary key, body text) tablespace fast",
                "vacuum full pg_class, pg_database",
            ],
        )?;
        pair.clone_standby(&[])?;
        let target = Target::open(Pid(pair.standby.startup_pid()?))?;
        let mut watcher = Watcher::new(&login("", &[])?, target.local());
        let expected = all_names(&pair.standby, &["postgres", "other"])?;
        for known in
            ["postgres:public.t", "other:public.renamed", "other:s.wide_pkey", ":pg_catalog.pg_database"]
        {
            assert!(expected.values().any(|name| name == known), "{known}");
        }
        expected.keys().for_each(|relation| watcher.lookup.want(*relation));
        assert!(watcher.lookup.busy());
        for (relation, name) in expected {
            assert_eq!(watcher.name(relation)?, name, "on {major}");
        }
        watcher.until("the end", |watcher| !watcher.lookup.busy())?;

        let (wide, shared) =
            (relation(&pair.standby, "other", "wide")?, relation(&pair.standby, "other", "pg_authid")?);
        let pasted = |database, relation| {
            pair.standby.script_in(database, &[&crate::explain::names_query(&[relation])])
        };
        assert_eq!(pasted("other", wide)?, format!("other|{}|s.wide", wide.filenumber));
        assert_eq!(pasted("other", shared)?, format!("|{}|pg_authid", shared.filenumber));
        let copied = relation(&pair.standby, "other", "renamed")?;
        assert_eq!(pasted("postgres", copied)?, format!("other|{}|", copied.filenumber));
    }
    Ok(())
}

#[test]
fn names_arrive_as_text_whatever_their_encoding_and_the_sessions_defaults() -> Result<()> {
    let pair = start(xtask::versions::one(18), &[])?;
    let server = &pair.primary;
    let (database, table) = ("d'b \"é\\", "x'; drop table t; --\n\u{1b}[2J<b>\"");
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    server.script(&[
        &format!("create database {}", quoted(database)),
        "create database latin template template0 encoding 'LATIN1'",
        "create database bytes template template0 encoding 'SQL_ASCII'",
    ])?;
    server.script_in(database, &[&format!("create table {} ()", quoted(table))])?;
    server.script_in("latin", &["create table caffè ()"])?;
    let raw = OsStr::from_bytes(b"create table raw\xff ()");
    server.client("psql").env("PGCLIENTENCODING", "SQL_ASCII").args(["-X", "bytes", "-c"]).arg(raw).text()?;
    let wanted = [
        (relation(server, database, "x''%")?, format!("{database}:public.{table}")),
        (relation(server, "latin", "caff%")?, "latin:public.caffè".into()),
        (relation(server, "bytes", "raw%")?, "bytes:public.raw\u{fffd}".into()),
        (relation(server, "postgres", "t")?, "postgres:public.t".into()),
    ];
    server.script(&[
        "create function never(oid, oid) returns bool language sql as 'select false'",
        "create operator public.= (function = never, leftarg = oid, rightarg = oid)",
        "alter role postgres set search_path = public, pg_catalog",
        "alter role postgres set default_transaction_isolation = serializable",
    ])?;
    pair.clone_standby(&[])?;
    let mut watcher = Watcher::new(&login("", &[])?, local(&pair, &pair.standby)?);
    for (relation, name) in wanted {
        assert_eq!(watcher.name(relation)?, name);
    }
    Ok(())
}

#[test]
fn a_new_table_is_named_once_it_is_visible_and_a_locked_one_at_once() -> Result<()> {
    let pair = start(xtask::versions::one(17), &[])?;
    let locked = relation(&pair.primary, "postgres", "t")?;
    let mut session = pair.primary.session()?;
    session.sql("begin; lock table t; create table late ()")?;
    let late = numbered(&session.sql(&format!("select {NUMBERS} from pg_class where relname = 'late'"))?)?;
    let mut watcher = Watcher::new(&login("", &[])?, local(&pair, &pair.primary)?);
    watcher.lookup.want(late);
    watcher.lookup.want(Relation { database: u32::MAX, ..late });
    watcher.lookup.want(Relation { filenumber: u32::MAX, ..late });
    assert_eq!(watcher.name(locked)?, "postgres:public.t");
    watcher.until("the first answers", |watcher| !watcher.lookup.busy())?;
    assert_eq!(watcher.names.len(), 1);
    session.sql("commit")?;
    assert_eq!(watcher.name(late)?, "postgres:public.late");
    Ok(())
}

#[test]
fn a_closed_database_costs_only_its_own_names() -> Result<()> {
    let pair = start(xtask::versions::one(16), &[])?;
    let server = &pair.primary;
    server.script_in("template1", &["create database open template postgres"])?;
    let (open, closed) = (relation(server, "open", "t")?, relation(server, "postgres", "t")?);
    server.script_in("open", &["alter database postgres allow_connections false"])?;
    let mut watcher = Watcher::new(&login("", &[])?, local(&pair, server)?);
    watcher.fails(closed, "database \"postgres\": it does not allow connections")?;
    assert_eq!(watcher.name(open)?, "open:public.t");
    server.script_in("open", &["alter database postgres allow_connections true"])?;
    assert_eq!(watcher.name(closed)?, "postgres:public.t");
    watcher.until("the all-clear", |watcher| watcher.reason().is_empty())
}
