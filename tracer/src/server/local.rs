//! Says how to reach the traced server on its own Unix socket, and in its files.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::Target;
pub use super::files::{CONTROL_BYTES, Control, field};
use super::root::Root;
use crate::model::{Pid, Server};

/// What is known of the traced server's socket and owner.
#[derive(Clone)]
pub struct Local {
    /// Opens the socket with `O_PATH`, inside the server's root. It is called on a thread that may block.
    pub open_socket: Arc<dyn Fn() -> io::Result<OwnedFd> + Send + Sync>,
    /// The socket's path as the server sees it, such as `/tmp/.s.PGSQL.5432`. One that starts with `@` is abstract.
    pub socket_path: Option<String>,
    pub port: Option<u16>,
    pub postmaster: Pid,
    /// The user and group that own the data directory, in the tracer's user namespace.
    pub uid: u32,
    pub gid: u32,
    /// That user's name, as the server knows it.
    pub owner: Option<String>,
    pub system_identifier: Option<u64>,
}

/// The traced server's files.
pub struct DataDirectory {
    root: Arc<Root>,
    pub server: Server,
}

impl DataDirectory {
    /// Opens a regular file for reading. It may wait for the disk.
    pub fn open(&self, path: &str) -> io::Result<File> {
        self.root.file(path)
    }
}

impl Target {
    pub fn data_directory(&self) -> DataDirectory {
        DataDirectory { root: self.root.clone(), server: self.server.clone() }
    }

    /// How to reach the server on its own socket.
    pub fn local(&self) -> Local {
        let Server { socket_directory, port, owner, system_identifier, .. } = self.server.clone();
        let socket_path =
            socket_directory.zip(port).map(|(folder, port)| format!("{folder}/.s.PGSQL.{port}"));
        let (root, path) = (self.root.clone(), socket_path.clone());
        Local {
            open_socket: Arc::new(move || match &path {
                Some(path) => root.handle(path),
                None => root.file("postmaster.pid").and(Err(io::Error::other("postmaster.pid names none"))),
            }),
            socket_path,
            port,
            postmaster: self.postmaster.pid,
            uid: self.root.owner.0,
            gid: self.root.owner.1,
            owner,
            system_identifier,
        }
    }
}
