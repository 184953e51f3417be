//! Finds names in `pg_filenode.map`, `pg_database`, `pg_class` and `pg_namespace`.
//!
//! A catalog is read from start to end, and only the rows that are asked for are kept.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};

use super::heap::{self, Row};
use super::versions::{Standing, Transactions, Versions};
use super::{Files, checksum, half_word, word};
use crate::model::{Relation, RelationName, Server};
use crate::pg::catalog::Layout;
use crate::server::{CONTROL_BYTES, Control};

pub const PG_CLASS: u32 = 1259;
pub const PG_DATABASE: u32 = 1262;
pub const PG_NAMESPACE: u32 = 2615;
pub const TOAST_SCHEMA: u32 = 99;
pub const MAP_MAGIC: u32 = 0x59_2717;

/// The offsets that are the same in every version.
pub const RELNAMESPACE: usize = 68;
pub const RELFILENODE: usize = 88;
pub const RELTABLESPACE: usize = 92;
pub const ENCODING: usize = 72;

const SQL_ASCII: u32 = 0;
pub const UTF8: u32 = 6;

/// The folder of the shared catalogs.
pub const SHARED: Relation = Relation { tablespace: Relation::GLOBAL_TABLESPACE, database: 0, filenumber: 0 };

/// The size of one read.
const CHUNK_BYTES: usize = 256 << 10;
/// Bounds the time that one catalog takes.
const MOST_CATALOG_BYTES: u64 = 4 << 30;
/// Bounds the databases among which one is chosen to name the shared catalogs.
const MOST_CANDIDATES: usize = 16;

#[derive(PartialEq)]
struct Database {
    name: Vec<u8>,
    encoding: u32,
    tablespace: u32,
}

impl Database {
    /// Every server encoding agrees with ASCII. Only the server can convert the rest.
    fn text(&self, name: &[u8]) -> Option<String> {
        (name.is_ascii() || matches!(self.encoding, SQL_ASCII | UTF8))
            .then(|| String::from_utf8_lossy(name).into_owned())
    }
}

/// How a row of `pg_class` is looked for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    File(Relation),
    Oid(u32),
    /// The row of `pg_namespace`, for its file.
    Schemas,
}

#[derive(PartialEq)]
struct Class {
    name: Vec<u8>,
    schema: u32,
    /// Only under [`Key::Schemas`]: a table's name does not depend on its file.
    file: Option<Relation>,
}

impl Class {
    /// A TOAST table and its index have the oid of the table that they serve in their names.
    fn owner(&self) -> Option<u32> {
        let name = str::from_utf8(&self.name).ok().filter(|_| self.schema == TOAST_SCHEMA)?;
        name.strip_prefix("pg_toast_")?.trim_end_matches("_index").parse().ok()
    }
}

/// The catalogs of one server.
pub struct Catalogs<'a, F> {
    files: &'a mut F,
    server: &'a Server,
    layout: Layout,
    checksums: bool,
    transactions: Transactions,
}

impl<'a, F: Files> Catalogs<'a, F> {
    pub fn open(files: &'a mut F, server: &'a Server) -> Result<Self> {
        let Some(layout) = server.major.and_then(Layout::of) else {
            bail!("this release does not know the catalogs of this version of PostgreSQL");
        };
        let (path, mut control) = ("global/pg_control", [0; CONTROL_BYTES]);
        files.read(path, 0, &mut control).context(path)?;
        ensure!(Control::parse(&control).is_some(), "{path} is damaged");
        let checksums = word(&control, layout.data_checksum_version) == Some(1);
        Ok(Self {
            files,
            server,
            layout,
            checksums,
            transactions: Transactions::new(server.sizes.block_bytes),
        })
    }

    /// The names that the files decide, of relations in one database. Database 0 holds the shared catalogs.
    pub fn names(&mut self, database: u32, wanted: &[Relation]) -> Result<Vec<RelationName>> {
        let mut mapped = self.map(SHARED)?;
        let Some((oid, home)) = self.database(file_of(PG_DATABASE, &mapped)?, database)? else {
            return Ok(Vec::new());
        };
        let folder = Relation { tablespace: home.tablespace, database: oid, filenumber: 0 };
        mapped.extend(self.map(folder)?);
        let pg_class = file_of(PG_CLASS, &mapped)?;

        let key =
            |relation: &Relation| mapped.get(relation).map_or(Key::File(*relation), |oid| Key::Oid(*oid));
        let mut classes = self.classes(pg_class, wanted.iter().map(key).chain([Key::Schemas]).collect())?;
        let owners = classes.values().filter_map(Class::owner).map(Key::Oid);
        let owners = owners.filter(|owner| !classes.contains_key(owner)).collect();
        classes.extend(self.classes(pg_class, owners)?);

        let Some(pg_namespace) = classes.get(&Key::Schemas).and_then(|class| class.file) else {
            return Ok(Vec::new());
        };
        let needed: BTreeSet<u32> = classes.values().map(|class| class.schema).collect();
        let schema = |row: &Row<'_>| Some(vec![(row.oid().filter(|oid| needed.contains(oid))?, row.name()?)]);
        let schemas = decided(self.scan(pg_namespace, schema)?);

        let qualified =
            |class: &Class| Some((home.text(schemas.get(&class.schema)?)?, home.text(&class.name)?));
        let name = |relation: &Relation| {
            let class = classes.get(&key(relation))?;
            let (schema, name) = qualified(class)?;
            // Without its owner, it may belong to the copy that a rewrite makes, and be about to be renamed.
            let owner = match class.owner() {
                Some(owner) => Some(qualified(classes.get(&Key::Oid(owner))?)?),
                None => None,
            };
            Some(RelationName {
                relation: *relation,
                database: (database != 0).then(|| String::from_utf8_lossy(&home.name).into_owned()),
                schema,
                name,
                parent: None,
                owner: owner.map(|(schema, name)| format!("{schema}.{name}")),
            })
        };
        Ok(wanted.iter().filter_map(name).collect())
    }

    /// The file of the shared catalog of databases.
    pub fn pg_database(&mut self) -> Result<Relation> {
        file_of(PG_DATABASE, &self.map(SHARED)?)
    }

    /// The oid of each catalog in a folder whose file `pg_class` does not give.
    fn map(&mut self, folder: Relation) -> Result<BTreeMap<Relation, u32>> {
        let path = self.server.path_of(folder);
        let path = format!("{}pg_filenode.map", path.trim_end_matches(|c| c != '/'));
        let crc_at = 8 + 8 * self.layout.map_slots;
        let mut bytes = vec![0; crc_at + 4];
        self.files.read(&path, 0, &mut bytes).with_context(|| path.clone())?;
        let crc = crc_fast::crc32_iscsi(&bytes[..crc_at]);
        ensure!(word(&bytes, 0) == Some(MAP_MAGIC) && word(&bytes, crc_at) == Some(crc), "{path} is damaged");
        let pairs = bytes[8..crc_at].chunks(8).take(word(&bytes, 4).unwrap_or(0) as usize);
        Ok(pairs
            .filter_map(|pair| Some((Relation { filenumber: word(pair, 4)?, ..folder }, word(pair, 0)?)))
            .collect())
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
            let keys = keys.chain((oid == PG_NAMESPACE).then_some(Key::Schemas));
            let class = |key| {
                let file = (key == Key::Schemas).then_some(file);
                Some((key, Class { name: row.name()?, schema: word(row.data, RELNAMESPACE)?, file }))
            };
            keys.filter(|key| wanted.contains(key)).map(class).collect()
        })?;
        let said = |(key, all): (Key, Versions<Class>)| match key {
            Key::File(_) => Some((key, all.agreed()?)),
            Key::Oid(_) | Key::Schemas => Some((key, all.decided()?)),
        };
        Ok(found.into_iter().filter_map(said).collect())
    }

    /// Reads a catalog. `pick` says under which keys a version is wanted, and what it says.
    fn scan<K: Ord, T: PartialEq>(
        &mut self,
        catalog: Relation,
        mut pick: impl FnMut(&Row<'_>) -> Option<Vec<(K, T)>>,
    ) -> Result<BTreeMap<K, Versions<T>>> {
        let (first, sizes) = (self.server.path_of(catalog), self.server.sizes);
        let block_bytes = sizes.block_bytes as usize;
        let (mut found, mut chunk) = (BTreeMap::<K, Versions<T>>::new(), vec![0; CHUNK_BYTES]);
        let mut block = 0;
        loop {
            let bytes = |blocks: u32| u64::from(blocks) * u64::from(sizes.block_bytes);
            ensure!(bytes(block) < MOST_CATALOG_BYTES, "{first} is over {} GiB", MOST_CATALOG_BYTES >> 30);
            let (segment, within) = (block / sizes.segment_blocks, block % sizes.segment_blocks);
            let path = if segment == 0 { first.clone() } else { format!("{first}.{segment}") };
            let room = bytes(sizes.segment_blocks - within).min(CHUNK_BYTES as u64) as usize;
            let length = match self.files.read(&path, bytes(within), &mut chunk[..room]) {
                Err(error) if error.kind() == ErrorKind::NotFound && segment > 0 => 0,
                read => read.context(path)?,
            };
            for page in chunk[..length].chunks_exact(block_bytes) {
                let intact = !self.checksums
                    || half_word(page, checksum::STORED_AT) == Some(checksum::of(page, block));
                block += 1;
                // To pass a page over costs names, but gives no wrong one: see `Versions`.
                for row in heap::rows(page).filter(|_| intact).unwrap_or_default() {
                    let Some(picked) = pick(&row).filter(|picked| !picked.is_empty()) else { continue };
                    let Some(standing) = Standing::of(&row, &mut self.transactions, self.files) else {
                        continue;
                    };
                    for (key, value) in picked {
                        match found.get_mut(&key) {
                            Some(versions) => versions.add(&value, standing),
                            None => drop(found.insert(key, Versions::new(value, standing))),
                        }
                    }
                }
            }
            if length < room {
                return Ok(found);
            }
        }
    }
}

fn decided<K: Ord, T: PartialEq>(found: BTreeMap<K, Versions<T>>) -> BTreeMap<K, T> {
    found.into_iter().filter_map(|(key, all)| Some((key, all.decided()?))).collect()
}

fn file_of(catalog: u32, mapped: &BTreeMap<Relation, u32>) -> Result<Relation> {
    let found = mapped.iter().find(|(_, oid)| **oid == catalog);
    found.map(|(file, _)| *file).with_context(|| format!("pg_filenode.map lacks catalog {catalog}"))
}
