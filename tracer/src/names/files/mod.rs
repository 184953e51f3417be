//! Reads the names of relations from the catalog files, which takes no lock and no snapshot.
//!
//! `catalogs` and all below it are pure, and see the files through [`Files`]. `disk` and `reader` do the I/O.

mod catalogs;
mod checksum;
mod disk;
mod heap;
mod reader;
#[cfg(any(test, fuzzing))]
pub mod sample;
#[cfg(test)]
mod tests;
mod versions;

use std::io;

pub use catalogs::Catalogs;
pub use disk::Folder;
pub use reader::{Answer, Reader, check};

use crate::server::field;

/// A data directory.
pub trait Files {
    /// Fills as much of `buffer` as the file has from `offset` on, and returns how much that is.
    fn read(&mut self, path: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
}

/// The number at an offset.
fn word(bytes: &[u8], at: usize) -> Option<u32> {
    field(bytes, at).map(u32::from_le_bytes)
}

fn half_word(bytes: &[u8], at: usize) -> Option<u16> {
    field(bytes, at).map(u16::from_le_bytes)
}
