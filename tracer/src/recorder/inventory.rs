//! Holds a folder of recordings open, and knows which of its files `watch` wrote.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use evidence::Time;
use evidence::recording::header::WATCH_SIGNATURE;
use rustix::fs::{AtFlags, OFlags, StatxAttributes, StatxFlags};

use super::file::{append, create_folder, create_private, shortage, stem};
use super::series::open_regular;

const EXTENSION: &str = ".fadvise";

pub(super) struct Inventory {
    /// Locked, so that no other process spends the same budget. Files are named relative to it.
    pub handle: Arc<File>,
    /// Whether the folder was mounted where it is, as systemd and container runtimes do.
    pub mounted: bool,
    /// The names and sizes of the files, by the turn in which each was last written.
    files: BTreeMap<u64, (String, u64)>,
    bytes: u64,
    turn: u64,
}

impl Inventory {
    /// Creates the folder if need be, and enters the recordings of earlier runs.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let handle = Arc::new(create_folder(path)?);
        // A file system without locks is still good to record to.
        if let Err(TryLockError::WouldBlock) = handle.try_lock() {
            return Err(io::Error::other(
                "another `fadvise-trace watch` records there: give each its own folder",
            ));
        }
        let mounted = rustix::fs::statx(&handle, "", AtFlags::EMPTY_PATH, StatxFlags::empty())
            .is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));

        let mut inventory = Self { handle, mounted, files: BTreeMap::new(), bytes: 0, turn: 0 };
        let mut earlier = Vec::new();
        for entry in path.read_dir()? {
            if let Ok(name) = entry?.file_name().into_string()
                && let Some(metadata) = inventory.own_file(&name)
            {
                earlier.push((metadata.modified()?, name, metadata.len()));
            }
        }
        earlier.sort();
        for (_, name, bytes) in earlier {
            inventory.enter(name, bytes);
        }
        Ok(inventory)
    }

    pub(super) fn is_removed(&self) -> bool {
        self.handle.metadata().is_ok_and(|folder| folder.nlink() == 0)
    }

    /// Enters a file as the newest, and gives its key.
    pub(super) fn enter(&mut self, name: String, bytes: u64) -> u64 {
        self.turn += 1;
        self.bytes += bytes;
        self.files.insert(self.turn, (name, bytes));
        self.turn
    }

    pub(super) fn strike(&mut self, key: u64) -> Option<(String, u64)> {
        self.files.remove(&key).inspect(|(_, bytes)| self.bytes -= bytes)
    }

    /// Removes the oldest files until at most `bytes` are left.
    pub(super) fn shrink_to(&mut self, bytes: u64) -> io::Result<()> {
        while self.bytes > bytes
            && let Some((&key, (name, _))) = self.files.first_key_value()
        {
            if self.own_file(name).is_some() {
                self.remove(name)?;
            }
            self.strike(key);
        }
        Ok(())
    }

    /// Removes the oldest files until the disk has room for `bytes`. If even all would not do, they are kept.
    pub(super) fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        self.bytes.checked_sub(shortage(&self.handle, bytes)).map_or(Ok(()), |left| self.shrink_to(left))
    }

    pub(super) fn remove(&self, name: &str) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.handle, name, AtFlags::empty())?)
    }

    /// Describes a file only if both its name and its content say that `watch` wrote it.
    fn own_file(&self, name: &str) -> Option<std::fs::Metadata> {
        if !is_own_name(name) {
            return None;
        }
        let mut file = open_regular(&self.handle, name.as_ref(), OFlags::NOFOLLOW).ok()?;
        let mut signature = [0; WATCH_SIGNATURE.len()];
        file.read_exact(&mut signature).ok()?;
        file.metadata().ok().filter(|_| signature == WATCH_SIGNATURE)
    }

    /// Creates a file that holds the signature.
    pub(super) fn create(&self, stem: &str, at: Time) -> io::Result<(String, File)> {
        let at = jiff::Timestamp::from_nanosecond(at.0.into()).unwrap_or_default().strftime("%Y%m%dT%H%M%SZ");
        for number in 0..1000 {
            let name = format!("{stem}-{at}-{number:03}{EXTENSION}");
            let mut file = match create_private(&self.handle, name.as_ref()) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                other => other?,
            };
            append(&mut file, WATCH_SIGNATURE).inspect_err(|_| _ = self.remove(&name))?;
            return Ok((name, file));
        }
        Err(ErrorKind::AlreadyExists.into())
    }
}

/// Whether a name is like `main-20261020T043224Z-000.fadvise`.
fn is_own_name(name: &str) -> bool {
    name.strip_suffix(EXTENSION).and_then(|name| name.split_once('-')).is_some_and(|(front, rest)| {
        front == stem(front)
            && rest.replace(|digit: char| digit.is_ascii_digit(), "0") == "00000000T000000Z-000"
    })
}
