//! Compares the names in real standbys' files and shared buffers with those that the servers give.

use std::fs;
use std::os::unix::fs::FileExt;

use evidence::{Fact, Pid};
use xtask::process::wait_for;
use xtask::versions::{ALL, each, one};

use super::*;
use crate::names::Lookup;
use crate::server::Target;

/// A lookup, and the latest that it has said.
struct Reading {
    lookup: Lookup,
    names: BTreeMap<Relation, String>,
    reason: Option<String>,
}

impl Reading {
    fn of(pair: &Pair, wanted: impl IntoIterator<Item = Relation>) -> Result<Self> {
        let directory = Target::open(Pid(pair.standby.startup_pid()?))?.data_directory();
        // Otherwise the WAL would stand in for them.
        let buffers = directory.buffers.as_ref().expect("the shared buffers were not found");
        assert!(buffers.dirty_pages(|_| false, |_, _, _| true).is_some() && buffers.version().is_some());
        assert!(buffers.dirty_outcomes().is_some());
        let mut reading = Self { lookup: Lookup::start(directory), names: BTreeMap::new(), reason: None };
        wanted.into_iter().for_each(|relation| reading.lookup.want(relation));
        reading.until("a reading", |it| !it.lookup.busy())?;
        Ok(reading)
    }

    fn until(&mut self, what: &str, done: impl Fn(&Self) -> bool) -> Result<()> {
        let waited = wait_for(what, 60, || {
            for fact in self.lookup.poll() {
                match fact {
                    Fact::Name(name) => self.names.extend([spelled(name)]),
                    Fact::Missing { reason, .. } => self.reason = reason,
                    other => panic!("{other:?}"),
                }
            }
            Ok(done(self))
        });
        waited.map_err(|error| error.context(format!("{:?} {:?}", self.reason, self.names.first_key_value())))
    }
}

#[test]
fn every_relation_has_its_name_before_and_after_the_standby_writes_its_catalogs() -> Result<()> {
    for major in each(ALL) {
        let pair = start(major, &[])?;
        pair.clone_standby(&[("shared_buffers", "64MB")])?;
        change_names(&pair.primary)?;
        pair.catch_up()?;
        let expected = all_names(&pair.primary)?;
        for case in ["in buffers", "in files"] {
            let reading = Reading::of(&pair, expected.keys().copied())?;
            assert_same(&reading.names, &expected, &format!("{case}, on {major}, {:?}", reading.reason));
            assert_eq!(reading.reason, None);
            pair.primary.sql("checkpoint")?;
            pair.catch_up()?;
            pair.standby.sql("checkpoint")?;
        }

        let wide = relation(&pair.primary, "other", "wide")?;
        let pasted = pair.primary.script_in("other", &[&judge::explain::names_query(&[wide])])?;
        assert_eq!(pasted, format!("other|{}|\"schéma\".wide", wide.filenumber));

        // Only the checksum can tell that this name is not the server's.
        let path = pair.standby.data().join(pair.primary.sql("select pg_relation_filepath('pg_class')")?);
        let table = relation(&pair.primary, "postgres", "orders")?;
        let row_start = [&table.filenumber.to_le_bytes()[..], b"orders\0"].concat();
        let at = memchr::memmem::find(&fs::read(&path)?, &row_start);
        fs::File::options().write(true).open(path)?.write_all_at(b"b", at.unwrap() as u64 + 4)?;
        assert_eq!(Reading::of(&pair, [table])?.names, BTreeMap::new(), "on {major}");
    }
    Ok(())
}

#[test]
fn names_follow_replay_with_and_without_hot_standby() -> Result<()> {
    for (major, hot_standby) in [(one(17), "on"), (one(15), "off")] {
        let pair = start(major, &[])?;
        pair.base_backup(&[])?;
        pair.standby.configure(&[("hot_standby", hot_standby)])?;
        pair.standby.spawn()?;
        pair.primary.wait_until("count(*) = 1 from pg_stat_replication where replay_lsn is not null")?;
        let old = relation(&pair.primary, "postgres", "orders")?;
        let mut session = pair.primary.session()?;
        session.sql("begin; create schema new; create table new.late ()")?;
        let late =
            numbered(&session.sql(&format!("select {NUMBERS} from pg_class where relname = 'late'"))?)?;
        let mut reading = Reading::of(&pair, [old, late])?;
        assert_eq!(reading.names, [(old, "postgres:public.orders".into())].into());
        assert!(reading.reason.as_ref().is_some_and(|it| it.contains("commit")), "{:?}", reading.reason);

        session.sql("commit")?;
        reading.until("the new table", |it| it.names.contains_key(&late) && it.reason.is_none())?;
        assert_eq!(reading.names[&late], "postgres:new.late");
        pair.primary.sql(SWAP)?;
        reading.until("the new name", |it| it.names[&old] == "postgres:public.orders_old")?;
    }
    Ok(())
}
