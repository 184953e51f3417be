//! Finds the names of relations in the catalogs' pages, which takes no lock and no snapshot.
//!
//! All of this is pure, and sees the server through [`Files`]. The files alone may be minutes old, so `recent` adds
//! what they lack: from the server's memory, or else from the WAL, which `log` reads.

mod checksum;
mod encoding;
mod heap;
mod image;
mod log;
mod recent;
mod redo;
#[cfg(any(test, fuzzing))]
pub(crate) mod sample;
mod scan;
mod search;
#[cfg(test)]
mod tests;
mod versions;

use std::io;

use crate::server::field;

pub(crate) use recent::{Recent, Watched};
pub(crate) use scan::Catalogs;

/// A data directory.
pub(crate) trait Files {
    /// Fills as much of `buffer` as the file has from `offset` on, and returns how much that is.
    fn read(&mut self, path: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// What the server has changed in memory and not yet written. `None` if that cannot be seen.
    fn unwritten(&mut self, _: &Watched) -> Option<Recent> {
        None
    }
}

/// The number at an offset.
fn word(bytes: &[u8], at: usize) -> Option<u32> {
    field(bytes, at).map(u32::from_le_bytes)
}

fn half_word(bytes: &[u8], at: usize) -> Option<u16> {
    field(bytes, at).map(u16::from_le_bytes)
}
