//! Finds WAL where people keep it, and reads it record by record.
//!
//! `walk` searches paths, and `cluster` sorts what it finds. `folder` and `fetched` each give a row of segments,
//! which `segments` cuts into records; `inspect` gets records from a server instead. `seek` turns `--from` and
//! `--to` into positions. Packed segments are unpacked on threads of their own.
//!
//! `probe` asks a restore command for names, `restore` runs it in a `family`, and `spools` keeps it harmless.

mod ahead;
mod cluster;
mod family;
mod fetched;
mod folder;
mod head;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod host;
#[cfg(target_os = "linux")]
mod inspect;
mod name;
mod pages;
mod probe;
mod restore;
mod seek;
mod segments;
pub(crate) mod settings;
mod spools;
#[cfg(test)]
mod tests;
mod unpack;
mod walk;

use evidence::archive::{Gap, Unread};
use std::io::Read;
use std::ops::Range;

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use evidence::{Lsn, Relation, RelationName};
use pg::timeline::Lineage;
use pg::wal::Record;

pub(crate) use self::cluster::Cluster;
pub(crate) use self::folder::Files;
pub(crate) use self::head::fill;
#[cfg(any(test, fuzzing))]
pub(crate) use self::inspect::Parser;
pub(crate) use self::name::Name;
pub(crate) use self::pages::Pages;
pub(crate) use self::seek::{Between, Bound};
pub(crate) use self::unpack::{Content, open_regular};

/// Bounds a configuration file or a history file.
const MOST_TEXT_BYTES: u64 = 4 << 20;

/// Takes records and gaps, in the order of the WAL.
pub(crate) trait Sink {
    fn record(&mut self, record: &Record);

    fn gap(&mut self, _: Gap) {}

    /// Whether it will not have enough before the end, so that reading ahead pays from the start.
    fn takes_all(&self) -> bool {
        false
    }

    /// Asked every so often. A few more records may come after it turns true.
    fn has_enough(&self) -> bool {
        false
    }
}

/// The WAL of one cluster.
pub(crate) trait Wal: Send {
    /// Gives the records that lie wholly in `range`.
    fn read(&mut self, range: Range<Lsn>, sink: &mut dyn Sink) -> Result<()>;

    /// What is known to be left out, or may be, besides gaps.
    fn unread(&self) -> &[Unread] {
        &[]
    }

    /// The names that it knows, and why it lacks some.
    fn names(&mut self, _: &[Relation]) -> (Vec<RelationName>, Option<String>) {
        Default::default()
    }
}

fn text(file: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    decoded.take(MOST_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MOST_TEXT_BYTES, "it is over {} MiB", MOST_TEXT_BYTES >> 20);
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Reads the history file of a timeline.
pub(crate) fn read_history(timeline: u32, file: impl Read) -> Result<Lineage> {
    Lineage::parse(timeline, &text(file)?).map_err(anyhow::Error::msg)
}
