//! Reads a running server's files gently, and tells later whether they have changed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Weak;
use std::time::{Duration, SystemTime};

use super::Files;
use crate::server::DataDirectory;

/// So much is read at full speed, which covers the catalogs of most databases.
const PROMPT_BYTES: u64 = 8 << 20;
/// Bounds what the rest takes from a disk that replay needs.
const BYTES_PER_SECOND: f64 = (32 << 20) as f64;
/// How often to read what the server keeps writing.
const TRIES: usize = 4;
/// A file's time is coarse: a second write this soon after the first may not move it.
const SAME_TIME: Duration = Duration::from_secs(1);

/// A file's inode, size and time. `None` if it cannot be opened.
type Stamp = Option<(u64, u64, SystemTime)>;

fn stamp(file: Option<&File>) -> Stamp {
    let metadata = file?.metadata().ok()?;
    Some((metadata.ino(), metadata.len(), metadata.modified().ok()?))
}

/// What one reading rested on.
#[derive(Default)]
pub struct Sources {
    stamps: BTreeMap<String, Stamp>,
    /// Whether the stamps could miss a change, or a read failed.
    doubtful: bool,
    pub bytes: u64,
}

impl Sources {
    /// Reads no file's content.
    pub fn have_changed(&self, directory: &DataDirectory) -> bool {
        self.doubtful
            || self.stamps.iter().any(|(path, then)| stamp(directory.open(path).ok().as_ref()) != *then)
    }
}

/// One reading. It holds no file open between reads, so a dropped one gives its space back.
pub struct Disk<'a> {
    directory: &'a DataDirectory,
    /// Reads fail once this is gone.
    owner: Weak<()>,
    pub sources: Sources,
}

impl<'a> Disk<'a> {
    pub fn new(directory: &'a DataDirectory, owner: Weak<()>) -> Self {
        Self { directory, owner, sources: Sources::default() }
    }
}

impl Files for Disk<'_> {
    fn read(&mut self, path: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.owner.upgrade().ok_or(io::ErrorKind::Interrupted)?;
        let file = self.directory.open(path);
        // The control file changes at each restartpoint, and no name with it.
        if !self.sources.stamps.contains_key(path) && !path.ends_with("pg_control") {
            let stamp = stamp(file.as_ref().ok());
            self.sources.doubtful |=
                stamp.is_some_and(|(.., time)| time.elapsed().is_ok_and(|age| age < SAME_TIME));
            self.sources.stamps.insert(path.to_owned(), stamp);
        }
        let length = file.and_then(|file| read_steadily(&file, offset, buffer));
        self.sources.doubtful |= length.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::NotFound);
        let length = length?;
        self.sources.bytes += length as u64;
        if self.sources.bytes > PROMPT_BYTES {
            std::thread::sleep(Duration::from_secs_f64(length as f64 / BYTES_PER_SECOND));
        }
        Ok(length)
    }
}

/// A data directory that is read with the user's own rights, by a command that waits for it.
pub struct Folder<'a>(pub &'a Path);

impl Files for Folder<'_> {
    fn read(&mut self, path: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(self.0.join(path))?;
        read_steadily(&file, offset, buffer)
    }
}

/// A read that meets a write can give half of each page, so it counts only when the next gives the same.
fn read_steadily(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let mut length = fill(file, offset, buffer)?;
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
