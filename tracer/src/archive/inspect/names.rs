//! Asks a server for the names of relations.

use std::collections::BTreeSet;

use anyhow::Result;
use evidence::{Relation, RelationName};
use tokio_postgres::SimpleQueryRow;

use crate::sql::{Connection, value};

/// Logs in to each database in turn, one at a time, and out for good. Says why some could not be asked.
pub(super) fn ask(
    connection: &mut Connection,
    relations: &[Relation],
) -> (Vec<RelationName>, Option<String>) {
    let mut names = Vec::new();
    if relations.is_empty() {
        return (names, None);
    }
    let others = names_here(connection, relations).and_then(|found| {
        names = found;
        other_databases(connection, relations)
    });
    let mut trouble = others.as_ref().err().map(ToString::to_string);
    for (oid, database) in others.into_iter().flatten() {
        let wanted = Vec::from_iter(relations.iter().copied().filter(|it| it.database == oid));
        let entered = connection.change_database(&database).map_err(Into::into);
        match entered.and_then(|()| names_here(connection, &wanted)) {
            Ok(found) => names.extend(found),
            Err(error) => trouble = Some(error.to_string()),
        }
    }
    connection.close();
    (names, trouble)
}

/// The oid and the name of each other database that has some of the relations, and takes logins.
fn other_databases(connection: &Connection, relations: &[Relation]) -> Result<Vec<(u32, String)>> {
    let oids = BTreeSet::from_iter(relations.iter().map(|it| format!("'{}'", it.database)));
    let rows = connection.select(&format!(
        "SELECT oid, encode(namesend(datname), 'hex') FROM pg_database WHERE oid IN ({}) \
         AND datallowconn AND datconnlimit <> -2 AND datname <> current_database()",
        Vec::from_iter(oids).join(", ")
    ))?;
    rows.iter().map(|row| Ok((value(Some(row), 0)?, text(row, 1)?))).collect()
}

/// The names of those relations that are visible, and either shared or in the session's database. It locks none
/// of them.
fn names_here(connection: &Connection, relations: &[Relation]) -> Result<Vec<RelationName>> {
    let utf8 = |text| {
        format!(
            "encode(CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN textsend({text}) \
             ELSE convert_to({text}, 'UTF8') END, 'hex')"
        )
    };
    let qualified = |oid| {
        format!(
            "(SELECT {} FROM pg_class o JOIN pg_namespace s ON s.oid = o.relnamespace WHERE o.oid = {oid})",
            utf8("s.nspname || '.' || o.relname")
        )
    };
    let files = relations.iter().map(|it| format!("({}, {}, {})", it.tablespace, it.database, it.filenumber));
    let sql = format!(
        "SELECT spc, db, filenode, encode(namesend(datname), 'hex'), {}, {}, {}, {} \
         FROM (VALUES {}) f(spc, db, filenode) \
         JOIN pg_database d ON datname = current_database() AND db::oid IN (0, d.oid), \
         LATERAL (SELECT oid, relname, relnamespace FROM pg_class \
         WHERE oid = pg_filenode_relation(spc, filenode) LIMIT 1) c, \
         LATERAL (SELECT nspname, CASE nspname WHEN 'pg_toast' \
         THEN substring(c.relname::text, '^pg_toast_([0-9]+)')::oid END AS owner \
         FROM pg_namespace WHERE oid = relnamespace LIMIT 1) n",
        utf8("nspname::text"),
        utf8("relname::text"),
        qualified("n.owner"),
        qualified(
            "(SELECT pg_partition_root(coalesce(n.owner, \
             (SELECT indrelid FROM pg_index WHERE indexrelid = c.oid), c.oid)))"
        ),
        Vec::from_iter(files).join(", "),
    );
    let read = |row: &SimpleQueryRow| {
        let number = |column| value(Some(row), column);
        let optional = |column| row.try_get(column)?.map(|_| text(row, column)).transpose();
        let relation = Relation { tablespace: number(0)?, database: number(1)?, filenumber: number(2)? };
        Ok(RelationName {
            relation,
            database: (relation.database != 0).then_some(text(row, 3)?),
            schema: text(row, 4)?,
            name: text(row, 5)?,
            owner: optional(6)?,
            parent: optional(7)?,
        })
    };
    connection.select(&sql)?.iter().map(read).collect()
}

/// Names travel as hex digits, because they need not be valid in any encoding.
fn text(row: &SimpleQueryRow, column: usize) -> Result<String> {
    Ok(String::from_utf8_lossy(&hex::decode(value::<String>(Some(row), column)?)?).into_owned())
}

#[cfg(all(test, feature = "live-tests"))]
#[test]
fn every_relation_gets_its_name_whatever_the_sessions_defaults() -> Result<()> {
    use crate::names::tests::{all_names, assert_same, change_names, spelled, start};
    for major in xtask::versions::each(xtask::versions::SOME) {
        let pair = start(major, &[])?;
        change_names(&pair.primary)?;
        let expected = all_names(&pair.primary)?;
        pair.primary.script(&[
            "create function never(oid, oid) returns bool language sql as 'select false'",
            "create operator public.= (function = never, leftarg = oid, rightarg = oid)",
            "alter role postgres set search_path = public, pg_catalog",
        ])?;
        let mut locker = pair.primary.session()?;
        locker.sql("begin; lock table orders")?;
        let wanted = Vec::from_iter(expected.keys().copied());
        let (names, trouble) = ask(&mut Connection::open(&pair.primary.dsn())?, &wanted);
        assert_same(&names.into_iter().map(spelled).collect(), &expected, &format!("on {major} {trouble:?}"));
    }
    Ok(())
}
