//! Gives access to the traced server's files, and to what it has yet to write to them.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::Target;
use super::buffers::Buffers;
pub use super::files::{CONTROL_BYTES, Control, field};
use super::root::Root;
use crate::model::Server;

/// The traced server's files.
pub struct DataDirectory {
    root: Arc<Root>,
    pub server: Server,
    /// `None` if its memory cannot be read.
    pub buffers: Option<Buffers>,
}

impl DataDirectory {
    /// Opens a regular file for reading. It may wait for the disk.
    pub fn open(&self, path: &str) -> io::Result<File> {
        self.root.file(path)
    }
}

impl Target {
    pub fn data_directory(&self) -> DataDirectory {
        DataDirectory { root: self.root.clone(), server: self.server.clone(), buffers: Buffers::of(self) }
    }
}

/// What a test checks of a server in a container.
#[cfg(all(test, feature = "live-tests"))]
pub struct Local {
    pub open_socket: Box<dyn Fn() -> io::Result<std::os::fd::OwnedFd>>,
    pub socket_path: Option<String>,
    pub postmaster: crate::model::Pid,
    pub uid: u32,
}

#[cfg(all(test, feature = "live-tests"))]
impl Target {
    pub fn local(&self) -> Local {
        let place = self.server.socket_directory.as_ref().zip(self.server.port);
        let socket_path = place.map(|(folder, port)| format!("{folder}/.s.PGSQL.{port}"));
        let (root, path) = (self.root.clone(), socket_path.clone().unwrap_or_default());
        let open_socket = Box::new(move || root.handle(&path));
        Local { open_socket, socket_path, postmaster: self.postmaster.pid, uid: self.root.owner.0 }
    }
}
