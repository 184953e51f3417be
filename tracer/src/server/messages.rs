//! Gives what it takes to make sense of the server's messages: their translations, and the secrets to keep out.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Target;
use super::root::Root;

/// Bounds the size of a catalog. PostgreSQL's largest has about 1.5 MiB.
const CATALOG_BYTES: u64 = 4 << 20;
/// Bounds the catalogs read. PostgreSQL has about 20.
const MOST_CATALOGS: usize = 40;

/// The server's message catalogs.
pub(crate) struct Catalogs {
    root: Arc<Root>,
    folders: Vec<PathBuf>,
    name: String,
}

impl Target {
    /// `primary_conninfo`, which may hold a password. `None` if the process's memory cannot be read.
    pub(crate) fn conninfo(&self) -> Option<String> {
        self.memory()?.text("PrimaryConnInfo")
    }

    /// The postmaster's pid in its own namespace, and the address of the walreceiver's.
    pub(crate) fn family(&self) -> Option<(u32, u64)> {
        Some((self.postmaster.identity().ok()?.inner_pid, self.memory()?.walreceiver_address()?))
    }

    /// They lie beside the programs, or with the distribution's own.
    pub(crate) fn catalogs(&self) -> Catalogs {
        let beside = self.server.program_directory.as_ref().map(|bin| Path::new(bin).join("../share/locale"));
        Catalogs {
            root: self.root.clone(),
            folders: beside.into_iter().chain(["/usr/share/locale".into()]).collect(),
            name: format!("LC_MESSAGES/postgres-{}.mo", self.server.major.unwrap_or(0)),
        }
    }
}

impl Catalogs {
    /// The content of each. It may wait for the disk.
    pub(crate) fn read(&self) -> impl Iterator<Item = Vec<u8>> {
        let languages = self.folders.iter().flat_map(|folder| self.root.folders(folder));
        let files = languages.filter_map(|language| self.root.file(language.join(&self.name)).ok());
        files.take(MOST_CATALOGS).filter_map(|file| {
            let mut bytes = Vec::new();
            file.take(CATALOG_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
        })
    }
}
