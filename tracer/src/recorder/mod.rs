//! Writes recordings to a file or a folder without ever waiting for the disk, and finds them again.

#[cfg(target_os = "linux")]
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
#[cfg(target_os = "linux")]
mod writer;

#[cfg(target_os = "linux")]
pub(crate) use self::folder::Folder;
pub(crate) use self::series::{Series, list};
#[cfg(target_os = "linux")]
pub(crate) use self::size::parse_size;
#[cfg(target_os = "linux")]
pub(crate) use self::writer::{Health, Recorder};
