//! Reads a catalog from start to end, with the changes that its file lacks, and keeps the rows that are asked for.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};
use evidence::{Relation, Server};
use pg::catalog::Layout;

use super::heap::Row;
use super::versions::{Standing, Transactions, Versions};
use super::{Files, Recent, Watched, checksum, half_word, log, redo, word};

pub(super) const MAP_MAGIC: u32 = 0x59_2717;
/// The size of one read.
const CHUNK_BYTES: usize = 256 << 10;
/// Bounds the time that one catalog takes.
const MOST_CATALOG_BYTES: u64 = 4 << 30;

/// The catalogs of one server, for one reading.
pub(crate) struct Catalogs<'a, F> {
    files: &'a mut F,
    server: &'a Server,
    pub(super) layout: Layout,
    checksums: bool,
    transactions: Transactions,
    watched: &'a mut Watched,
    recent: Recent,
}

impl<'a, F: Files> Catalogs<'a, F> {
    /// To keep `watched` for the next reading saves it work.
    pub(crate) fn open(files: &'a mut F, server: &'a Server, watched: &'a mut Watched) -> Result<Self> {
        let Some(layout) = server.major.and_then(Layout::of) else {
            bail!("this release does not know the catalogs of this version of PostgreSQL");
        };
        let checksums = word(&log::control(files)?.1, layout.data_checksum_version) == Some(1);
        let (transactions, recent) = (Transactions::new(server.sizes.block_bytes), Recent::default());
        let mut catalogs = Self { files, server, layout, checksums, transactions, watched, recent };
        catalogs.catch_up()?;
        Ok(catalogs)
    }

    /// This comes before the files are read: what is written in between is then in both, and not in neither.
    fn catch_up(&mut self) -> Result<()> {
        self.recent = match self.files.unwritten(self.watched) {
            Some(recent) => recent,
            None => log::read(self.files, self.server.sizes, self.watched)
                .context("their files may be out of date")?,
        };
        self.transactions.start_over(std::mem::take(&mut self.recent.outcomes));
        Ok(())
    }

    /// Makes sure that the changes to these files are known.
    pub(super) fn watch(&mut self, catalogs: impl IntoIterator<Item = Relation>) -> Result<()> {
        let new = Vec::from_iter(catalogs.into_iter().filter(|it| !self.watched.contains(*it)));
        if new.is_empty() {
            return Ok(());
        }
        self.watched.0.extend(new);
        self.catch_up()
    }

    /// The oid of each catalog in a folder whose file `pg_class` does not give.
    pub(super) fn map(&mut self, folder: Relation) -> Result<BTreeMap<Relation, u32>> {
        let path = self.server.path_of(folder);
        let path = format!("{}pg_filenode.map", path.trim_end_matches(|c| c != '/'));
        let crc_at = 8 + 8 * self.layout.map_slots;
        let mut bytes = self.recent.maps.get(&folder).cloned().unwrap_or_default();
        bytes.resize(crc_at + 4, 0);
        if !self.recent.maps.contains_key(&folder) {
            self.files.read(&path, 0, &mut bytes).with_context(|| path.clone())?;
        }
        let crc = crc_fast::crc32_iscsi(&bytes[..crc_at]);
        ensure!(word(&bytes, 0) == Some(MAP_MAGIC) && word(&bytes, crc_at) == Some(crc), "{path} is damaged");
        let pairs = bytes[8..crc_at].chunks(8).take(word(&bytes, 4).unwrap_or(0) as usize);
        Ok(pairs
            .filter_map(|pair| Some((Relation { filenumber: word(pair, 4)?, ..folder }, word(pair, 0)?)))
            .collect())
    }

    /// `pick` says under which keys a version is wanted, and what it says.
    pub(super) fn scan<K: Ord, T: PartialEq>(
        &mut self,
        catalog: Relation,
        mut pick: impl FnMut(&Row<'_>) -> Option<Vec<(K, T)>>,
    ) -> Result<BTreeMap<K, Versions<T>>> {
        self.watch([catalog])?;
        let Self { files, server, checksums, transactions, recent, .. } = self;
        let mut found = BTreeMap::<K, Versions<T>>::new();
        let mut take = |files: &mut F, block, page: &[u8]| {
            let changes = recent.changes.get(&(catalog, block)).map_or(&[][..], |changes| changes);
            for row in redo::rows(page, changes).values().filter_map(|row| Row::parse(row)) {
                let Some(picked) = pick(&row).filter(|picked| !picked.is_empty()) else { continue };
                let Some(standing) = Standing::of(&row, transactions, files) else { continue };
                for (key, value) in picked {
                    match found.get_mut(&key) {
                        Some(versions) => versions.add(&value, standing),
                        None => drop(found.insert(key, Versions::new(value, standing))),
                    }
                }
            }
        };
        let changed =
            |from| recent.changes.range((catalog, from)..=(catalog, u32::MAX)).map(|(key, _)| key.1);
        let (first, sizes) = (server.path_of(catalog), server.sizes);
        let (mut chunk, mut block) = (vec![0; CHUNK_BYTES], 0);
        loop {
            let bytes = |blocks: u32| u64::from(blocks) * u64::from(sizes.block_bytes);
            ensure!(bytes(block) < MOST_CATALOG_BYTES, "{first} is over {} GiB", MOST_CATALOG_BYTES >> 30);
            let (segment, within) = (block / sizes.segment_blocks, block % sizes.segment_blocks);
            let path = if segment == 0 { first.clone() } else { format!("{first}.{segment}") };
            let room = bytes(sizes.segment_blocks - within).min(CHUNK_BYTES as u64) as usize;
            // Replay may have yet to make the file.
            let may_lack = segment > 0 || recent.created.contains(&catalog);
            let length = match files.read(&path, bytes(within), &mut chunk[..room]) {
                Err(error) if error.kind() == ErrorKind::NotFound && may_lack => 0,
                read => read.context(path)?,
            };
            for page in chunk[..length].chunks_exact(sizes.block_bytes as usize) {
                let intact =
                    !*checksums || half_word(page, checksum::STORED_AT) == Some(checksum::of(page, block));
                // To pass a page over costs names, but gives no wrong one: see `Versions`.
                take(files, block, if intact { page } else { &[] });
                block += 1;
            }
            if length < room {
                break;
            }
        }
        changed(block).for_each(|block| take(files, block, &[]));
        Ok(found)
    }
}
