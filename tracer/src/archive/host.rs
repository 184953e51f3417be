//! What only the build for Linux can do: log in, read catalogs, and ask the kernel about a disk.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use evidence::Server;

use super::unpack::open_regular;
use crate::server::{CONTROL_BYTES, Control};

pub(super) use super::inspect::open as inspect;
pub(super) use crate::names::names_in;

/// What `pg_control` says.
pub(super) fn control(data: &Path) -> Option<Server> {
    let mut bytes = [0; CONTROL_BYTES];
    open_regular(&data.join("global/pg_control")).ok()?.read_exact(&mut bytes).ok()?;
    let Control { system_identifier, catalog_version, sizes, .. } = Control::parse(&bytes)?;
    let (system_identifier, catalog_version) = (Some(system_identifier), Some(catalog_version));
    Some(Server { system_identifier, catalog_version, sizes, ..Server::default() })
}

/// That of a disk, of a partition's disk, or of a file system without one.
pub(super) fn readahead(data: &Path) -> Option<(u32, String)> {
    let device = data.join("base").metadata().ok()?.dev();
    let number = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    let folders = [format!("class/bdi/{number}"), format!("dev/block/{number}/../bdi")];
    folders.map(|folder| format!("/sys/{folder}/read_ahead_kb")).into_iter().find_map(|path| {
        Some((fs::read_to_string(&path).ok()?.trim().parse::<u32>().ok()?.checked_mul(1024)?, path))
    })
}

/// Whether the kernel caches the files in a folder in pieces larger than a page.
pub(super) fn has_large_folios(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|it| crate::server::has_large_folios(it.f_type as u32))
}
