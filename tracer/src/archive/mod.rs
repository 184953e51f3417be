//! Finds WAL where people keep it, and reads it record by record.
//!
//! `walk` searches paths, and `cluster` sorts what it finds. `folder` and `fetched` each give a row of segments,
//! which `segments` cuts into records; `inspect` gets records from a server instead. `seek` turns `--from` and
//! `--to` into positions. Packed segments are unpacked on threads of their own.
//!
//! `probe` asks a restore command for names, `restore` runs it in a `family`, and `spools` keeps it harmless.

mod cluster;
mod family;
mod fetched;
mod folder;
mod gap;
mod head;
mod history;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod host;
#[cfg(target_os = "linux")]
mod inspect;
mod name;
mod probe;
mod restore;
mod seek;
mod segments;
pub mod settings;
mod spools;
#[cfg(test)]
mod tests;
mod unpack;
mod unread;
mod walk;

use std::io::Read;
use std::ops::Range;

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

pub use self::cluster::{Cluster, Kind};
pub use self::folder::Files;
pub use self::gap::Gap;
pub use self::head::fill;
pub use self::history::Lineage;
#[cfg(any(test, fuzzing))]
pub use self::inspect::Parser;
pub use self::name::Name;
pub use self::seek::{Between, Bound};
pub use self::unpack::{Content, open_regular};
pub use self::unread::{Lack, Unread};
use crate::model::{Lsn, Relation, RelationName};
use crate::wal::Record;

/// Bounds a configuration file or a history file.
const MOST_TEXT_BYTES: u64 = 4 << 20;

/// Takes records and gaps, in the order of the WAL.
pub trait Sink {
    fn record(&mut self, record: &Record);

    fn gap(&mut self, _: Gap) {}

    /// Asked every so often. A few more records may come after it turns true.
    fn has_enough(&self) -> bool {
        false
    }
}

/// The WAL of one cluster.
pub trait Wal: Send {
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
