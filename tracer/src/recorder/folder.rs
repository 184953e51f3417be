//! Keeps the newest recordings of `watch` in a folder, within a size.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, ensure};
use evidence::recording::header::{Header, WATCH_SIGNATURE};
use evidence::{SECOND, Server, Time};

use super::file::stem;
use super::file::{append, sync};
use super::inventory::Inventory;
use super::writer::{Failure, Recorder, Sink};

/// Less would not hold a few chunks of a busy replay.
const MIN_KEEP_BYTES: u64 = 1_000_000;

/// A file takes this part of the budget, which bounds how much history one removal costs.
const FILES: u64 = 16;

/// Bounds a file in a large budget, so that one is easy to pass on.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// How long writing rests after a failure.
const RETRY_AFTER: u64 = 10 * SECOND;

/// A folder and its budget, which all its recorders share.
#[derive(Clone)]
pub(crate) struct Folder(Arc<Shared>);

struct Shared {
    path: PathBuf,
    keep_bytes: u64,
    inventory: Mutex<Inventory>,
    lost: OnceLock<String>,
}

impl Folder {
    /// Creates the folder if need be, and brings the recordings of earlier runs within `keep_bytes`.
    pub(crate) fn open(path: &Path, keep_bytes: u64) -> anyhow::Result<Self> {
        ensure!(keep_bytes >= MIN_KEEP_BYTES, "{keep_bytes} bytes cannot hold a recording: keep 1MB or more");
        let cannot = || format!("cannot record to the folder {}", path.display());
        let mut inventory = Inventory::open(path).with_context(cannot)?;
        inventory.shrink_to(keep_bytes).with_context(cannot)?;
        let (path, inventory) = (path.to_owned(), Mutex::new(inventory));
        Ok(Self(Arc::new(Shared { path, keep_bytes, inventory, lost: OnceLock::new() })))
    }

    /// Records one server. Its files appear as they are needed.
    pub(crate) fn recorder(&self, server: &Server) -> anyhow::Result<Recorder> {
        let stem = stem(server.label.as_deref().unwrap_or_default());
        Recorder::to(Rolling { folder: Arc::clone(&self.0), stem, current: None, failed: None })
    }

    /// Why only a new start of the program can bring the folder back, if that is so.
    pub(crate) fn lost(&self) -> Option<&str> {
        self.0.lost.get().map(String::as_str)
    }
}

impl Shared {
    /// Creates the folder again if it was removed.
    fn inventory(&self) -> io::Result<MutexGuard<'_, Inventory>> {
        let mut inventory = self.inventory.lock().unwrap_or_else(PoisonError::into_inner);
        if inventory.is_removed() {
            let mounted = inventory.mounted;
            *inventory = Inventory::open(&self.path).inspect_err(|_| {
                if mounted {
                    _ = self.lost.set(format!(
                        "the folder {} was removed, and only what mounted it here can create it again: start \
                         watch anew, as its systemd unit and Kubernetes do by themselves",
                        self.path.display()
                    ));
                }
            })?;
        }
        Ok(inventory)
    }
}

/// One server's succession of files.
struct Rolling {
    folder: Arc<Shared>,
    stem: String,
    current: Option<Current>,
    /// When the latest attempt failed, and why.
    failed: Option<(Time, String)>,
}

struct Current {
    file: File,
    /// The folder that holds it.
    folder: Arc<File>,
    /// In that folder's inventory.
    key: u64,
    /// Whether its name has been made durable.
    linked: bool,
}

impl Rolling {
    fn write(&mut self, at: Time, chunk: &[u8]) -> io::Result<()> {
        let folder = Arc::clone(&self.folder);
        let (bytes, mut removed) = (chunk.len() as u64, false);
        if let Some(current) = &self.current {
            let metadata = current.file.metadata()?;
            removed = metadata.nlink() == 0;
            if !removed && metadata.len() + bytes > (folder.keep_bytes / FILES).min(MAX_FILE_BYTES) {
                self.sync()?;
                self.current = None;
            }
        }
        let room = folder.keep_bytes.checked_sub(bytes + WATCH_SIGNATURE.len() as u64);
        let room = room.ok_or_else(|| io::Error::other("this load needs a larger --keep"))?;

        // The lock is held until the bytes are written, so that the inventory never lags behind the folder.
        let mut inventory = folder.inventory()?;
        self.current.take_if(|current| !Arc::ptr_eq(&current.folder, &inventory.handle));
        if let Some(current) = self.current.take_if(|_| removed) {
            inventory.strike(current.key);
        }
        inventory.shrink_to(room)?;
        inventory.make_room(bytes)?;
        let kept = self.current.take().and_then(|current| Some((inventory.strike(current.key)?, current)));
        let ((name, size), mut current) = if let Some(kept) = kept {
            kept
        } else {
            let (name, file) = inventory.create(&self.stem, at)?;
            let current = Current { file, folder: Arc::clone(&inventory.handle), key: 0, linked: false };
            ((name, WATCH_SIGNATURE.len() as u64), current)
        };
        if let Err(error) = append(&mut current.file, chunk) {
            // A long outage must not litter the folder with files that hold nothing.
            let is_empty = size == WATCH_SIGNATURE.len() as u64;
            if !is_empty || inventory.remove(&name).is_err() {
                inventory.enter(name, size + bytes);
            }
            return Err(error);
        }
        current.key = inventory.enter(name, size + bytes);
        self.current = Some(current);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let Some(current) = &mut self.current else { return Ok(()) };
        sync(&current.file)?;
        if !std::mem::replace(&mut current.linked, true) {
            // Not every file system can sync a folder.
            _ = current.folder.sync_all();
        }
        Ok(())
    }
}

impl Sink for Rolling {
    fn append(&mut self, header: &Header, chunk: &[u8], sync: bool) -> Result<(), Failure> {
        if self.failed.as_ref().is_none_or(|(at, _)| header.last >= at.plus(RETRY_AFTER)) {
            let result =
                self.write(header.first, chunk).and_then(|()| if sync { self.sync() } else { Ok(()) });
            self.failed = result.err().map(|error| {
                self.current = None;
                let path = self.folder.path.display();
                (header.last, format!("cannot record to {path}: {error}; recording resumes when it can"))
            });
        }
        self.failed.as_ref().map_or(Ok(()), |(_, why)| Err(Failure::Passing(why.clone())))
    }
}
