//! Gives access to the traced server's files, and to what it has yet to write to them.

use std::fs::File;
use std::io;
use std::sync::Arc;

use evidence::Server;

use super::Target;
use super::buffers::Buffers;
use super::root::Root;

pub(crate) use super::files::{CONTROL_BYTES, Control, field};

/// The traced server's files.
pub(crate) struct DataDirectory {
    root: Arc<Root>,
    pub server: Server,
    /// `None` if its memory cannot be read.
    pub buffers: Option<Buffers>,
}

impl DataDirectory {
    pub(super) fn new(root: Arc<Root>, server: Server, buffers: Option<Buffers>) -> Self {
        Self { root, server, buffers }
    }

    /// Opens a regular file for reading. It may wait for the disk.
    pub(crate) fn open(&self, path: &str) -> io::Result<File> {
        self.root.file(path)
    }
}

impl Target {
    pub(crate) fn data_directory(&self) -> DataDirectory {
        let recovery = self.recovery.map(|address| (address, self.identity.inner_pid));
        let buffers = self.memory().and_then(|it| Buffers::of(&self.process, it, &self.server, recovery));
        DataDirectory::new(self.root.clone(), self.server.clone(), buffers)
    }
}
