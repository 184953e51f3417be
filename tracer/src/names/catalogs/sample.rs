//! Builds a data directory in memory, for the tests and the fuzzer.

use std::collections::BTreeMap;
use std::io::{self, Read};

use evidence::{Relation, Server, Sizes};
use pg::catalog::Layout;

use super::encoding::UTF8;
use super::scan::MAP_MAGIC;
use super::search::{
    ENCODING, PG_CLASS, PG_DATABASE, PG_INDEX, PG_INHERITS, PG_NAMESPACE, RELFILENODE, RELNAMESPACE,
    TOAST_SCHEMA,
};
use super::{Files, Recent, Watched, checksum};

/// The one database, and its table `public.t`.
pub(crate) const TABLE: Relation =
    Relation { tablespace: Relation::DEFAULT_TABLESPACE, database: 5, filenumber: 20_000 };
pub(crate) const TABLE_OID: u32 = 16_384;
pub(crate) const PUBLIC: u32 = 2200;

#[derive(Clone)]
pub(crate) struct Directory {
    pub server: Server,
    pub files: BTreeMap<String, Vec<u8>>,
}

impl Files for Directory {
    fn read(&mut self, path: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let file = self.files.get(path).ok_or(io::ErrorKind::NotFound)?;
        file.get(offset as usize..).unwrap_or_default().read(buffer)
    }

    fn unwritten(&mut self, _: &Watched) -> Option<Recent> {
        Some(Recent::default())
    }
}

/// A version of a catalog's row. It starts out frozen.
#[derive(Clone)]
pub(crate) struct Version(Vec<u8>);

impl Version {
    pub(crate) fn new(oid: u32, name: impl AsRef<[u8]>) -> Self {
        Self(vec![0; 24 + 232]).put(22, &[24]).made(2, 0, 0x0B00).with(0, oid).put(28, name.as_ref())
    }

    pub(crate) fn class(oid: u32, name: impl AsRef<[u8]>, schema: u32, file: u32) -> Self {
        Self::new(oid, name).with(RELNAMESPACE, schema).with(RELFILENODE, file)
    }

    pub(crate) fn with(self, column: usize, value: u32) -> Self {
        self.put(24 + column, &value.to_le_bytes())
    }

    pub(crate) fn made(self, xmin: u32, xmax: u32, infomask: u16) -> Self {
        self.put(0, &xmin.to_le_bytes()).put(4, &xmax.to_le_bytes()).put(20, &infomask.to_le_bytes())
    }

    fn put(mut self, at: usize, bytes: &[u8]) -> Self {
        put(&mut self.0, at, bytes);
        self
    }
}

fn put(into: &mut [u8], at: usize, bytes: &[u8]) {
    into[at..at + bytes.len()].copy_from_slice(bytes);
}

impl Directory {
    /// `pg_class` holds `classes`, each on a page of its own, after the rows of four catalogs.
    pub(crate) fn new(major: u32, sizes: Sizes, classes: &[Version]) -> Self {
        let layout = Layout::of(major).unwrap();
        let server = Server { major: Some(major), sizes, ..Server::default() };
        let mut directory = Self { server, files: BTreeMap::new() };
        directory.write_control(false);
        for (folder, oid) in [("global", PG_DATABASE), ("base/5", PG_CLASS)] {
            let mut map = [MAP_MAGIC, 1, oid, oid].map(u32::to_le_bytes).concat();
            map.resize(8 + 8 * layout.map_slots, 0);
            map.extend(crc_fast::crc32_iscsi(&map).to_le_bytes());
            directory.files.insert(format!("{folder}/pg_filenode.map"), map);
        }
        let database =
            Version::new(5, "app").with(ENCODING, UTF8).with(layout.dattablespace, TABLE.tablespace);
        directory.write("global/1262", &[database]);
        let schemas = [(11, "pg_catalog"), (TOAST_SCHEMA, "pg_toast"), (PUBLIC, "public")];
        directory.write("base/5/2615", &schemas.map(|(oid, name)| Version::new(oid, name)));
        directory.files.insert("base/5/2611".into(), Vec::new());
        let catalogs = [
            Version::class(PG_NAMESPACE, "pg_namespace", 11, PG_NAMESPACE),
            Version::class(PG_INHERITS, "pg_inherits", 11, PG_INHERITS),
            Version::class(PG_INDEX, "pg_index", 11, PG_INDEX),
            Version::class(PG_DATABASE, "pg_database", 11, 0),
        ];
        directory.write("base/5/1259", &[&catalogs, classes].concat());
        directory
    }

    /// With a TOAST table and its index, whose files follow that of the table.
    pub(crate) fn with_toast(major: u32, sizes: Sizes, table: Version) -> Self {
        let toast =
            |step, name| Version::class(TABLE_OID + step, name, TOAST_SCHEMA, TABLE.filenumber + step);
        Self::new(major, sizes, &[toast(1, "pg_toast_16384"), toast(2, "pg_toast_16384_index"), table])
    }

    /// Replaces `pg_control`. Only its CRC and whether there are checksums matter to names.
    pub(crate) fn write_control(&mut self, checksums: bool) {
        let mut control = vec![0; crate::server::CONTROL_BYTES];
        put(&mut control, 208, &1_234_567f64.to_le_bytes());
        put(&mut control, 216, &[8192, 131_072, 8192, 16 << 20].map(u32::to_le_bytes).concat());
        control[self.server.major.and_then(Layout::of).unwrap().data_checksum_version] = checksums.into();
        let crc = crc_fast::crc32_iscsi(&control[..288]);
        put(&mut control, 288, &crc.to_le_bytes());
        self.files.insert("global/pg_control".into(), control);
    }

    /// Replaces a catalog.
    pub(crate) fn write(&mut self, first: &str, versions: &[Version]) {
        let Sizes { block_bytes, segment_blocks, .. } = self.server.sizes;
        self.files.remove(first);
        for (block, Version(row)) in (0..).zip(versions) {
            let (mut page, start) = (vec![0; block_bytes as usize], block_bytes - row.len() as u32);
            let header = [28, start, block_bytes, block_bytes | 4].map(|field| (field as u16).to_le_bytes());
            put(&mut page, 12, &header.concat());
            put(&mut page, 24, &(start | 1 << 15 | (row.len() as u32) << 17).to_le_bytes());
            put(&mut page, start as usize, row);
            let sum = checksum::of(&page, block);
            put(&mut page, checksum::STORED_AT, &sum.to_le_bytes());
            let path = match block / segment_blocks {
                0 => first.to_owned(),
                segment => format!("{first}.{segment}"),
            };
            self.files.entry(path).or_default().extend(page);
        }
    }
}
