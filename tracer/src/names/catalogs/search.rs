//! Finds names in `pg_database`, `pg_class` and `pg_namespace`, and partitions in `pg_inherits` and `pg_index`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use evidence::{Relation, RelationName};

use super::heap::Row;
use super::versions::Versions;
use super::{Catalogs, Files, encoding, word};

pub(super) const PG_CLASS: u32 = 1259;
pub(super) const PG_DATABASE: u32 = 1262;
pub(super) const PG_NAMESPACE: u32 = 2615;
pub(super) const PG_INDEX: u32 = 2610;
pub(super) const PG_INHERITS: u32 = 2611;
/// The catalogs that are read.
pub(super) const READ: [u32; 5] = [PG_CLASS, PG_DATABASE, PG_NAMESPACE, PG_INDEX, PG_INHERITS];
pub(super) const TOAST_SCHEMA: u32 = 99;

/// The offsets that are the same in every version.
pub(super) const RELNAMESPACE: usize = 68;
pub(super) const RELFILENODE: usize = 88;
pub(super) const RELTABLESPACE: usize = 92;
pub(super) const ENCODING: usize = 72;

/// The folder of the shared catalogs.
pub(super) const SHARED: Relation =
    Relation { tablespace: Relation::GLOBAL_TABLESPACE, database: 0, filenumber: 0 };

/// Bounds the databases among which one is chosen to name the shared catalogs.
const MOST_CANDIDATES: usize = 16;

#[derive(PartialEq)]
struct Database {
    name: Vec<u8>,
    encoding: u32,
    tablespace: u32,
}

/// How a row of `pg_class` is looked for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    File(Relation),
    Oid(u32),
    /// The row of a catalog, for its file.
    Catalog(u32),
}

#[derive(PartialEq)]
struct Class {
    oid: u32,
    name: Vec<u8>,
    schema: u32,
    /// Whether it is a partitioned table, and no partition itself.
    is_top: bool,
    /// Only under [`Key::Catalog`]: a table's name does not depend on its file.
    file: Option<Relation>,
}

impl Class {
    /// A TOAST table and its index have the oid of the table that they serve in their names.
    fn owner(&self) -> Option<u32> {
        let name = str::from_utf8(&self.name).ok().filter(|_| self.schema == TOAST_SCHEMA)?;
        name.strip_prefix("pg_toast_")?.trim_end_matches("_index").parse().ok()
    }

    /// The table or the index that it belongs to, which may be itself.
    fn table(&self) -> u32 {
        self.owner().unwrap_or(self.oid)
    }
}

impl<F: Files> Catalogs<'_, F> {
    /// The names that the catalogs decide, of relations in one database. Database 0 holds the shared catalogs.
    pub(crate) fn names(&mut self, database: u32, wanted: &[Relation]) -> Result<Vec<RelationName>> {
        let mut mapped = self.map(SHARED)?;
        let Some((oid, home)) = self.database(file_of(PG_DATABASE, &mapped)?, database)? else {
            return Ok(Vec::new());
        };
        let folder = Relation { tablespace: home.tablespace, database: oid, filenumber: 0 };
        mapped.extend(self.map(folder)?);
        let pg_class = file_of(PG_CLASS, &mapped)?;

        let key =
            |relation: &Relation| mapped.get(relation).map_or(Key::File(*relation), |oid| Key::Oid(*oid));
        let catalogs = [PG_NAMESPACE, PG_INHERITS, PG_INDEX].map(Key::Catalog);
        let mut classes = self.classes(pg_class, wanted.iter().map(key).chain(catalogs).collect())?;
        let files = catalogs.map(|key| classes.remove(&key).and_then(|class| class.file));
        let [Some(pg_namespace), Some(pg_inherits), Some(pg_index)] = files else { return Ok(Vec::new()) };
        self.watch([pg_namespace, pg_inherits, pg_index])?;

        let tops = self.tops(pg_inherits, pg_index, classes.values().map(Class::table).collect())?;
        let others = classes.values().filter_map(Class::owner).chain(tops.values().copied()).map(Key::Oid);
        let others = others.filter(|other| !classes.contains_key(other)).collect();
        classes.extend(self.classes(pg_class, others)?);

        let needed: BTreeSet<u32> = classes.values().map(|class| class.schema).collect();
        let schema = |row: &Row<'_>| Some(vec![(row.oid().filter(|oid| needed.contains(oid))?, row.name()?)]);
        let schemas = decided(self.scan(pg_namespace, schema)?);

        let text = |name: &[u8]| encoding::text(name, home.encoding);
        let qualified = |class: &Class| Some((text(schemas.get(&class.schema)?)?, text(&class.name)?));
        let dotted = |class: &Class| qualified(class).map(|(schema, name)| format!("{schema}.{name}"));
        let name = |relation: &Relation| {
            let class = classes.get(&key(relation))?;
            let (schema, name) = qualified(class)?;
            // Without its owner, it may belong to the copy that a rewrite makes, and be about to be renamed.
            let owner = match class.owner() {
                Some(owner) => Some(dotted(classes.get(&Key::Oid(owner))?)?),
                None => None,
            };
            let top = tops.get(&class.table()).and_then(|top| classes.get(&Key::Oid(*top)));
            Some(RelationName {
                relation: *relation,
                database: (database != 0).then(|| String::from_utf8_lossy(&home.name).into_owned()),
                schema,
                name,
                owner,
                parent: top.filter(|top| top.is_top).and_then(dotted),
            })
        };
        Ok(wanted.iter().filter_map(name).collect())
    }

    /// The file of the shared catalog of databases.
    pub(crate) fn pg_database(&mut self) -> Result<Relation> {
        file_of(PG_DATABASE, &self.map(SHARED)?)
    }

    /// The table that each of these tables descends from in the end, if from any. An index counts as its table.
    fn tops(
        &mut self,
        pg_inherits: Relation,
        pg_index: Relation,
        oids: BTreeSet<u32>,
    ) -> Result<BTreeMap<u32, u32>> {
        // Both catalogs begin with two oids: a child and its parent, or an index and its table.
        let pair = |row: &Row<'_>| Some(vec![(row.oid()?, word(row.data, 4)?)]);
        let parents = decided(self.scan(pg_inherits, pair)?);
        if parents.is_empty() {
            return Ok(parents);
        }
        let tables = decided(self.scan(pg_index, |row| oids.get(&row.oid()?).and_then(|_| pair(row)))?);
        let top = |oid| {
            let parent = parents.get(tables.get(&oid).unwrap_or(&oid));
            let ancestors = std::iter::successors(parent, |child| parents.get(child));
            Some((oid, *ancestors.take(parents.len()).last()?))
        };
        Ok(oids.iter().copied().filter_map(top).collect())
    }

    /// The database with this oid. For 0 any will do, since each `pg_class` lists the shared catalogs.
    fn database(&mut self, pg_database: Relation, wanted: u32) -> Result<Option<(u32, Database)>> {
        let (layout, mut candidates) = (self.layout, BTreeSet::new());
        let found = self.scan(pg_database, |row| {
            let oid = row.oid().filter(|oid| wanted == 0 || *oid == wanted)?;
            if candidates.len() < MOST_CANDIDATES {
                candidates.insert(oid);
            }
            let (encoding, tablespace) = (word(row.data, ENCODING)?, word(row.data, layout.dattablespace)?);
            Some(vec![(*candidates.get(&oid)?, Database { name: row.name()?, encoding, tablespace })])
        })?;
        Ok(decided(found).pop_first())
    }

    fn classes(&mut self, pg_class: Relation, wanted: BTreeSet<Key>) -> Result<BTreeMap<Key, Class>> {
        if wanted.is_empty() {
            return Ok(BTreeMap::new());
        }
        let layout = self.layout;
        let found = self.scan(pg_class, |row| {
            // A temporary table's file numbers are apart from the others. The copy that a rewrite makes has a
            // name of its own, under which its file is never seen.
            if *row.data.get(layout.relpersistence)? == b't' || word(row.data, layout.relrewrite)? != 0 {
                return None;
            }
            let tablespace = Some(word(row.data, RELTABLESPACE)?).filter(|oid| *oid != 0);
            let (oid, tablespace) = (row.oid()?, tablespace.unwrap_or(pg_class.tablespace));
            let file = Relation { tablespace, filenumber: word(row.data, RELFILENODE)?, ..pg_class };
            let keys = [Key::Oid(oid)].into_iter().chain((file.filenumber != 0).then_some(Key::File(file)));
            let keys = keys.chain([Key::Catalog(oid)]);
            // `relkind` and `relispartition`.
            let is_top = row.data[layout.relpersistence + 1] == b'p' && row.data[layout.relrewrite - 1] == 0;
            let class = |key| {
                let (file, schema) =
                    (matches!(key, Key::Catalog(_)).then_some(file), word(row.data, RELNAMESPACE)?);
                Some((key, Class { oid, name: row.name()?, schema, is_top, file }))
            };
            keys.filter(|key| wanted.contains(key)).map(class).collect()
        })?;
        let said = |(key, all): (Key, Versions<Class>)| match key {
            Key::File(_) => Some((key, all.agreed()?)),
            Key::Oid(_) | Key::Catalog(_) => Some((key, all.decided()?)),
        };
        Ok(found.into_iter().filter_map(said).collect())
    }
}

fn decided<K: Ord, T: PartialEq>(found: BTreeMap<K, Versions<T>>) -> BTreeMap<K, T> {
    found.into_iter().filter_map(|(key, all)| Some((key, all.decided()?))).collect()
}

fn file_of(catalog: u32, mapped: &BTreeMap<Relation, u32>) -> Result<Relation> {
    let found = mapped.iter().find(|(_, oid)| **oid == catalog);
    found.map(|(file, _)| *file).with_context(|| format!("pg_filenode.map lacks catalog {catalog}"))
}
