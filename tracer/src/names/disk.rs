//! Reads a server's files, gently if it is being traced.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Weak;
use std::time::Duration;

use super::catalogs::{Files, Recent, Watched};
use crate::server::DataDirectory;

/// So much is read at full speed, which covers the catalogs of most databases.
const PROMPT_BYTES: u64 = 8 << 20;
/// Bounds what the rest takes from a disk that replay needs.
const BYTES_PER_SECOND: f64 = (32 << 20) as f64;
/// How often to read what the server keeps writing.
const TRIES: usize = 4;
/// Bounds the WAL that one reading takes, where the server's memory cannot be read.
const MOST_WAL_BYTES: u64 = 256 << 20;
/// So many bytes of memory count as one of a file.
const MEMORY_PER_BYTE: u64 = 16;

/// One reading. It holds no file open between reads, so a dropped one gives its space back.
pub(super) struct Disk<'a> {
    directory: &'a DataDirectory,
    /// Reads fail once this is gone.
    owner: Weak<()>,
    file_bytes: u64,
    memory_bytes: u64,
}

impl<'a> Disk<'a> {
    pub(super) fn new(directory: &'a DataDirectory, owner: Weak<()>) -> Self {
        Self { directory, owner, file_bytes: 0, memory_bytes: 0 }
    }

    /// What the reading has taken, in bytes of files.
    pub(super) fn cost(&self) -> u64 {
        self.file_bytes + self.memory_bytes / MEMORY_PER_BYTE
    }
}

impl Files for Disk<'_> {
    fn read(&mut self, path: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.owner.upgrade().ok_or(io::ErrorKind::Interrupted)?;
        if is_wal(path) && self.file_bytes > MOST_WAL_BYTES {
            return Err(io::Error::other(
                "the server's memory cannot be read, and there is too much WAL to read",
            ));
        }
        let length = read_steadily(&self.directory.open(path)?, path, offset, buffer)?;
        self.file_bytes += length as u64;
        if self.file_bytes > PROMPT_BYTES {
            std::thread::sleep(Duration::from_secs_f64(length as f64 / BYTES_PER_SECOND));
        }
        Ok(length)
    }

    fn unwritten(&mut self, watched: &Watched) -> Option<Recent> {
        let (buffers, mut recent) = (self.directory.buffers.as_ref()?, Recent::default());
        self.memory_bytes += buffers.dirty_pages(
            |relation| watched.contains(relation),
            |relation, block, page| {
                recent.replace(relation, block, page);
                !recent.is_too_large()
            },
        )?;
        recent.outcomes = buffers.dirty_outcomes()?;
        Some(recent)
    }
}

/// A data directory that is read with the user's own rights, by a command that waits for it.
pub(super) struct Folder<'a>(pub &'a Path);

impl Files for Folder<'_> {
    fn read(&mut self, path: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(self.0.join(path))?;
        read_steadily(&file, path, offset, buffer)
    }
}

fn is_wal(path: &str) -> bool {
    path.starts_with("pg_wal/")
}

/// A read that meets a write can give half of each page, so it counts only when the next gives the same.
fn read_steadily(file: &File, path: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let mut length = fill(file, offset, buffer)?;
    // Its records have checksums, and it never rests.
    if is_wal(path) {
        return Ok(length);
    }
    for _ in 0..TRIES {
        let before = buffer[..length].to_vec();
        length = fill(file, offset, buffer)?;
        if buffer[..length] == before {
            return Ok(length);
        }
    }
    Err(io::Error::other("it changes faster than it can be read"))
}

fn fill(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let mut length = 0;
    while length < buffer.len() {
        match file.read_at(&mut buffer[length..], offset + length as u64)? {
            0 => break,
            more => length += more,
        }
    }
    Ok(length)
}
