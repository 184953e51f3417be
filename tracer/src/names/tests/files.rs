//! Compares the names in real servers' files with those that the servers give.

use std::os::unix::fs::FileExt;

use super::*;
use crate::model::Fact;
use crate::server::Target;

/// A lookup without SQL, and the latest that it has said.
struct Reading {
    lookup: Lookup,
    names: BTreeMap<Relation, String>,
    reason: Option<String>,
}

impl Reading {
    fn of(pair: &Pair) -> Result<Self> {
        let directory = Target::open(Pid(pair.standby.startup_pid()?))?.data_directory();
        Ok(Self { lookup: Lookup::start(directory, None), names: BTreeMap::new(), reason: None })
    }

    fn until(&mut self, what: &str, done: impl Fn(&Self) -> bool) -> Result<()> {
        let waited = wait_for(what, PATIENCE, || {
            for fact in self.lookup.poll() {
                match fact {
                    Fact::Name(name) => drop(self.names.insert(name.relation, spelled(&name))),
                    Fact::Missing { reason, .. } => self.reason = reason,
                    other => panic!("{other:?}"),
                }
            }
            Ok(done(self))
        });
        waited.map_err(|error| error.context(format!("{:?}", self.reason)))
    }

    fn read(&mut self, wanted: impl IntoIterator<Item = Relation>) -> Result<()> {
        wanted.into_iter().for_each(|relation| self.lookup.want(relation));
        self.until("a reading", |it| it.lookup.unnamed.values().all(|search| *search == Search::Lacking))
    }
}

/// Has the standby write all that the primary has done.
fn restartpoint(pair: &Pair) -> Result<()> {
    pair.primary.sql("checkpoint")?;
    pair.catch_up()?;
    pair.standby.sql("checkpoint").map(drop)
}

#[test]
fn the_files_name_every_relation_as_the_server_does() -> Result<()> {
    for major in xtask::versions::each(xtask::versions::ALL) {
        let options = Options::new(xtask::tools::postgres(major)?).initdb(&["--data-checksums"]);
        let pair =
            options.settings(&[("allow_in_place_tablespaces", "on"), ("autovacuum", "off")]).start()?;
        pair.clone_standby(&[("log_connections", "on")])?;
        // All this reaches the standby through WAL, so most of its rows have no hint bits.
        pair.primary.script(&[
            "create tablespace fast location ''",
            "create database other tablespace fast",
            "create table t (n int, body text)",
        ])?;
        pair.primary.script_in(
            "other",
            &[
                "create schema s",
                "create table s.wide (n int primary key, body text) tablespace pg_default",
                "create table t (body text)",
                "vacuum full pg_class, pg_database, pg_namespace, s.wide",
                "alter table t rename to renamed",
                "alter table renamed alter body type varchar(9999)",
                "alter schema s rename to \"schéma\"",
                "begin; alter table renamed rename to never; rollback",
                "begin; savepoint a; alter table renamed rename to undone; rollback to a; savepoint b; \
                 create table nested (); release b; commit",
                "begin; select from pg_class where relname = 'nested' for update; commit",
            ],
        )?;
        restartpoint(&pair)?;
        let expected = all_names(&pair.standby, &["postgres", "other"])?;
        for known in
            ["postgres:public.t", "other:public.renamed", "_index of schéma.wide", ":pg_catalog.pg_database"]
        {
            assert!(expected.values().any(|name| name.ends_with(known)), "{known}");
        }
        let (mut reading, before) = (Reading::of(&pair)?, visits(&pair.standby));
        reading.read(expected.keys().copied())?;
        assert_eq!((&reading.names, &reading.reason), (&expected, &None), "on {major}");
        assert_eq!(visits(&pair.standby), before);

        // Only the checksum can tell that this name is not the server's.
        let path = pair.standby.data().join(pair.standby.sql("select pg_relation_filepath('pg_class')")?);
        let table = relation(&pair.standby, "postgres", "t")?;
        let row_start = [&table.filenumber.to_le_bytes()[..], b"t\0"].concat();
        let at = memchr::memmem::find(&fs::read(&path)?, &row_start);
        fs::File::options().write(true).open(path)?.write_all_at(b"u", at.unwrap() as u64 + 4)?;
        let mut reading = Reading::of(&pair)?;
        reading.read([table])?;
        assert_eq!(reading.names, BTreeMap::new(), "on {major}");
    }
    Ok(())
}

#[test]
fn names_are_added_and_corrected_when_the_standby_writes_its_catalogs() -> Result<()> {
    let pair = start(xtask::versions::one(17), &[])?;
    pair.clone_standby(&[])?;
    pair.primary.sql("create table late ()")?;
    pair.catch_up()?;
    let (old, late) =
        (relation(&pair.primary, "postgres", "t")?, relation(&pair.primary, "postgres", "late")?);
    let mut reading = Reading::of(&pair)?;
    reading.read([old, late])?;
    assert_eq!(reading.names, [(old, "postgres:public.t".into())].into());
    let reason = reading.reason.clone().unwrap_or_default();
    assert!(reason.contains("restartpoint") && reason.contains("--no-sql"), "{reason}");

    pair.primary.sql("alter table t rename to renamed")?;
    restartpoint(&pair)?;
    let expected = [(old, "postgres:public.renamed".into()), (late, "postgres:public.late".into())].into();
    reading.until("both names", |it| it.names == expected && it.reason.is_none())
}
