//! What the tests of names share: a server with every kind of relation, and the names that it gives itself.

mod buffers;
mod wal;

use std::collections::BTreeMap;

use anyhow::Result;
use evidence::{Relation, RelationName};
use xtask::cluster::{Options, Pair, Server, Settings};

pub(crate) const DATABASES: [&str; 3] = ["postgres", "other", "latin"];
/// Has two tables change places.
const SWAP: &str = "alter table orders rename to orders_old; alter table orders_new rename to orders";

/// A primary with `orders` and `orders_new`, which writes no page unless it is told to.
pub(crate) fn start(major: u32, settings: Settings) -> Result<Pair> {
    let options = Options::new(xtask::tools::postgres(major)?).initdb(&["--data-checksums"]);
    let quiet = [("allow_in_place_tablespaces", "on"), ("autovacuum", "off"), ("bgwriter_lru_maxpages", "0")];
    let pair = options.settings(&quiet).settings(settings).start()?;
    pair.primary.script(&[
        "create table orders (n int primary key, body text)",
        "create table orders_new (like orders including all)",
        "create database other",
        "create database latin template template0 encoding 'LATIN1' locale 'C'",
    ])?;
    Ok(pair)
}

/// Changes names in every way, and makes no checkpoint.
pub(crate) fn change_names(primary: &Server) -> Result<()> {
    primary.script(&[
        SWAP,
        "create tablespace fast location ''",
        "create schema attic",
        "alter table orders_old set schema attic",
    ])?;
    primary.script_in("latin", &["create table U&\"caff\\00E8\" ()"])?;
    primary.script_in(
        "other",
        &[
            "create schema s",
            "create table s.wide (n int primary key, body text) tablespace fast",
            "create table t (body text)",
            "vacuum full pg_class, pg_database, pg_namespace, pg_inherits, pg_index, s.wide",
            "alter table t rename to renamed",
            "alter table renamed alter body type varchar(9999)",
            "alter schema s rename to \"schéma\"",
            "begin; alter table renamed rename to never; rollback",
            "begin; savepoint a; alter table renamed rename to undone; rollback to a; savepoint b; \
             create table nested (); release b; commit",
            "begin; select from pg_class where relname = 'nested' for update; commit",
            "create table \"x'; --<b>\" (); create table heir () inherits (nested)",
            "create table events (n int primary key, body text) partition by range (n)",
            "create table low partition of events for values from (0) to (9) partition by hash (n)",
            "create table leaf partition of low for values with (modulus 1, remainder 0); create index on leaf (body)",
            "create table gone partition of events default; alter table events detach partition gone",
            "do $$ begin for n in 1..60 loop execute format('create table m%s (body text); \
             alter table m%1$s rename to n%1$s; truncate n%1$s', n); commit; end loop; end $$",
            "drop table n7; alter table events rename to history",
            "vacuum pg_class",
            "alter table n8 rename to n7",
        ],
    )?;
    Ok(())
}

/// An SQL expression for the numbers of a row of `pg_class`.
pub(crate) const NUMBERS: &str = "(select concat_ws(' ', coalesce(nullif(reltablespace, 0), dattablespace), \
    case when relisshared then 0 else d.oid end, pg_relation_filenode(pg_class.oid)) \
    from pg_database d where datname = current_database())";

pub(crate) fn numbered(numbers: &str) -> Result<Relation> {
    let numbers = numbers.split(' ').map(str::parse).collect::<Result<Vec<_>, _>>()?;
    Ok(Relation { tablespace: numbers[0], database: numbers[1], filenumber: numbers[2] })
}

pub(crate) fn relation(server: &Server, database: &str, name: &str) -> Result<Relation> {
    numbered(
        &server
            .script_in(database, &[&format!("select {NUMBERS} from pg_class where relname like '{name}'")])?,
    )
}

/// As `database:schema.name`, then `of schema.table` for TOAST, and `in schema.table` for a partition.
pub(crate) fn spelled(
    RelationName { relation, database, schema, name, owner, parent }: RelationName,
) -> (Relation, String) {
    let [owner, parent] = [("of", owner), ("in", parent)]
        .map(|(word, it)| it.map(|it| format!(" {word} {it}")).unwrap_or_default());
    (relation, format!("{}:{schema}.{name}{owner}{parent}", database.unwrap_or_default()))
}

/// Every relation with a file, as the server names it after [`change_names`].
pub(crate) fn all_names(server: &Server) -> Result<BTreeMap<Relation, String>> {
    let sql = format!(
        "select {NUMBERS}, concat(case when not relisshared then current_database() end, ':', nspname, '.', relname, \
         ' of ' || owner::regclass, ' in ' || pg_partition_root(coalesce(owner, heap))) \
         from pg_class join pg_namespace n on n.oid = relnamespace, \
         lateral (select coalesce((select indrelid from pg_index where indexrelid = pg_class.oid), pg_class.oid) heap) h, \
         lateral (select (select o.oid from pg_class o where o.reltoastrelid = heap) as owner) o \
         where pg_relation_filenode(pg_class.oid) > 0"
    );
    let mut names = BTreeMap::new();
    for database in DATABASES {
        let rows =
            server.script_in(database, &["set search_path = ''; set client_encoding = 'UTF8'", &sql])?;
        for (numbers, name) in rows.lines().filter_map(|row| row.split_once('|')) {
            names.insert(
                numbered(numbers)?,
                name.replace(" of pg_", " of pg_catalog.pg_").replace("\"schéma\"", "schéma"),
            );
        }
    }
    for known in [
        "postgres:attic.orders_old",
        "latin:public.caffè",
        "other:public.heir",
        "other:public.gone",
        "other:public.leaf_body_idx in public.history",
        "_index of public.leaf in public.history",
        "_index of schéma.wide",
        ":pg_catalog.pg_database",
    ] {
        assert!(names.values().any(|name| name.ends_with(known)), "{known}");
    }
    Ok(names)
}

#[track_caller]
pub(crate) fn assert_same(
    found: &BTreeMap<Relation, String>,
    expected: &BTreeMap<Relation, String>,
    case: &str,
) {
    let wrong = expected.iter().filter(|(it, name)| found.get(it) != Some(name));
    let wrong = Vec::from_iter(wrong.map(|(it, name)| (name, found.get(it))));
    assert!(
        wrong.is_empty(),
        "{case}: {} are wrong, such as {:?}",
        wrong.len(),
        &wrong[..wrong.len().min(9)]
    );
}
