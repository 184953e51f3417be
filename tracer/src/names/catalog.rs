//! The SQL that we run.

use anyhow::{Context, Result};
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use super::session::Session;
use crate::model::{Lsn, Relation, RelationName};

/// Goes before each query, in the same message, so that both are one transaction that ends without our help.
/// Unlike startup options, this passes a pooler, and leaves nothing behind in it.
///
/// The timeouts bound how long we can hold up replay. Names travel as hex digits, because they need not be
/// valid in any encoding, and under `SQL_ASCII` the server does not convert them first.
const GUARD: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY; \
    SET LOCAL statement_timeout = '2s'; SET LOCAL lock_timeout = '200ms'; \
    SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL client_encoding = 'SQL_ASCII';";

/// A row of `pg_database`.
pub struct Database {
    pub oid: u32,
    /// In the encoding of whichever database it was created from.
    pub name: Vec<u8>,
    pub allows_connections: bool,
    /// Whether the session is connected to it.
    pub current: bool,
}

pub async fn system_identifier(session: &Session) -> Result<u64> {
    let rows = select(session, "SELECT system_identifier FROM pg_catalog.pg_control_system()").await?;
    Ok(field(rows.first().context("pg_control_system() gave no row")?, 0)?.parse::<i64>()?.cast_unsigned())
}

/// How far a primary has flushed its WAL, which is what it would send.
pub async fn wal_end(session: &Session) -> Result<Lsn> {
    let rows = select(session, "SELECT pg_catalog.pg_current_wal_flush_lsn()").await?;
    Lsn::parse(field(rows.first().context("the query gave no row")?, 0)?).context("that is no LSN")
}

/// Those of the databases that exist. `oids` must not be empty.
pub async fn databases(session: &Session, oids: &[u32]) -> Result<Vec<Database>> {
    let oids = joined(oids, |oid| format!("'{oid}'"));
    let sql = format!(
        "SELECT oid, pg_catalog.encode(pg_catalog.namesend(datname), 'hex'), \
         datallowconn AND datconnlimit <> -2, datname = pg_catalog.current_database() \
         FROM pg_catalog.pg_database WHERE oid IN ({oids})"
    );
    let read = |row: &SimpleQueryRow| {
        Ok(Database {
            oid: field(row, 0)?.parse()?,
            name: hex::decode(field(row, 1)?)?,
            allows_connections: field(row, 2)? == "t",
            current: field(row, 3)? == "t",
        })
    };
    select(session, &sql).await?.iter().map(read).collect()
}

/// The names of those relations that are visible, and either shared or in the session's database. It locks none
/// of them. `relations` must not be empty.
pub async fn names(session: &Session, relations: &[Relation]) -> Result<Vec<RelationName>> {
    let utf8 = |column| {
        format!(
            "pg_catalog.encode(CASE pg_catalog.getdatabaseencoding() \
             WHEN 'SQL_ASCII' THEN pg_catalog.namesend({column}) \
             ELSE pg_catalog.convert_to({column}, 'UTF8') END, 'hex')"
        )
    };
    let sql = format!(
        "SELECT spc, db, filenode, pg_catalog.encode(pg_catalog.namesend(datname), 'hex'), {}, {}, {} FROM {} \
         JOIN pg_catalog.pg_database d ON datname = pg_catalog.current_database() AND db::oid IN (0, d.oid), \
         LATERAL (SELECT relname, relnamespace FROM pg_catalog.pg_class \
         WHERE oid = pg_catalog.pg_filenode_relation(spc, filenode) LIMIT 1) c, \
         LATERAL (SELECT nspname FROM pg_catalog.pg_namespace WHERE oid = relnamespace LIMIT 1) n \
         LEFT JOIN LATERAL (SELECT relname AS owner, nspname AS owner_schema FROM pg_catalog.pg_class o \
         JOIN pg_catalog.pg_namespace s ON s.oid = o.relnamespace WHERE n.nspname = 'pg_toast' \
         AND o.oid = pg_catalog.substring(c.relname::text, '^pg_toast_([0-9]+)')::oid LIMIT 1) t ON true",
        utf8("nspname"),
        utf8("relname"),
        format_args!("{} || '2e' || {}", utf8("owner_schema"), utf8("owner")),
        values(relations),
    );
    let read = |row: &SimpleQueryRow| {
        let number = |column| anyhow::Ok(field(row, column)?.parse()?);
        let text =
            |column| anyhow::Ok(String::from_utf8_lossy(&hex::decode(field(row, column)?)?).into_owned());
        let relation = Relation { tablespace: number(0)?, database: number(1)?, filenumber: number(2)? };
        let database = (relation.database != 0).then_some(text(3)?);
        let owner = row.try_get(6)?.map(|_| text(6)).transpose()?;
        Ok(RelationName { relation, database, schema: text(4)?, name: text(5)?, owner, parent: None })
    };
    select(session, &sql).await?.iter().map(read).collect()
}

fn values(relations: &[Relation]) -> String {
    let row = |Relation { tablespace, database, filenumber }: &_| {
        format!("({tablespace}, {database}, {filenumber})")
    };
    format!("(VALUES {}) f(spc, db, filenode)", joined(relations, row))
}

fn joined<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    items.iter().map(show).collect::<Vec<_>>().join(", ")
}

pub async fn select(session: &Session, sql: &str) -> Result<Vec<SimpleQueryRow>> {
    let messages =
        session.client()?.simple_query(&format!("{GUARD} {sql}")).await.context("a query failed")?;
    let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
    Ok(messages.into_iter().filter_map(row).collect())
}

fn field(row: &SimpleQueryRow, column: usize) -> Result<&str> {
    row.try_get(column)?.context("the server answered with an unexpected NULL")
}
