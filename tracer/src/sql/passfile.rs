//! Finds a password in a file of `.pgpass`'s format.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Result, ensure};

/// Bounds the memory that a password file, a key or a bundle of certificates takes.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// What a line must match.
pub(super) struct Key<'a> {
    /// Any of these.
    pub hosts: &'a [&'a str],
    pub port: u16,
    pub database: &'a str,
    pub user: &'a str,
}

/// The password on the first line that matches.
pub(super) fn find(file: &[u8], key: &Key) -> Option<Vec<u8>> {
    let port = key.port.to_string();
    let lines = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).split(|byte| *byte == b'\n');
    let password = lines.filter(|line| !line.starts_with(b"#")).find_map(|mut line| {
        while let Some(shorter) = line.strip_suffix(b"\r") {
            line = shorter;
        }
        for wanted in [key.hosts, &[&port], &[key.database], &[key.user]] {
            let (value, rest) = field(line);
            if !line.starts_with(b"*:") && !wanted.iter().any(|wanted| wanted.as_bytes() == value) {
                return None;
            }
            line = rest?;
        }
        Some(field(line).0)
    });
    password.filter(|password| !password.is_empty())
}

/// The first field without its backslashes, and what follows its colon.
fn field(line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let mut value = Vec::new();
    let mut bytes = line.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b':' => return (value, Some(bytes.as_slice())),
            b'\\' => value.push(*bytes.next().unwrap_or(byte)),
            _ => value.push(*byte),
        }
    }
    (value, None)
}

/// Reads a small regular file, if there is one and `accept` agrees with its metadata.
pub(super) fn read(
    path: &Path,
    accept: impl FnOnce(&std::fs::Metadata) -> Result<()>,
) -> Result<Option<Vec<u8>>> {
    // Opening a FIFO or a device can block or act, so look first. The flags cover a swap in between.
    match path.metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        metadata => ensure!(metadata?.is_file(), "it is not a regular file"),
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    ensure!(metadata.size() <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    accept(&metadata)?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}
