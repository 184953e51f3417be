//! Writes recordings to a file or a folder without ever waiting for the disk, and finds them again.

mod file;
#[cfg(target_os = "linux")]
mod folder;
#[cfg(target_os = "linux")]
mod inventory;
mod series;
#[cfg(target_os = "linux")]
mod size;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use self::file::{SingleFile, create_folder, stem};
#[cfg(target_os = "linux")]
pub(crate) use self::folder::Folder;
pub(crate) use self::series::{Series, among, list, open, single};
#[cfg(target_os = "linux")]
pub(crate) use self::size::parse_size;
#[cfg(target_os = "linux")]
pub(crate) use self::writer::{Health, Recorder};
