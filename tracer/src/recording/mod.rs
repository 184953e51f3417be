//! Stores a stream of observations without loss, and reads it back. `docs/recording.md` specifies the format.
//!
//! Writing goes `recorder`, `encode`, `compress`, then `file` or `folder`. Reading goes `scan`, `compress`,
//! `decode`, `reader`.

pub mod column;
pub mod compress;
mod context;
mod decode;
mod encode;
#[cfg(target_os = "linux")]
mod file;
#[cfg(target_os = "linux")]
mod folder;
pub mod header;
#[cfg(target_os = "linux")]
mod ledger;
mod reader;
#[cfg(target_os = "linux")]
mod recorder;
mod scan;
mod series;
mod shape;
mod shapes;
#[cfg(target_os = "linux")]
mod size;

#[cfg(target_os = "linux")]
pub use folder::Folder;
pub use reader::read;
#[cfg(target_os = "linux")]
pub use recorder::{Health, Recorder};
pub use scan::is_recording;
pub use series::{Series, list};
#[cfg(target_os = "linux")]
pub use size::parse_size;

#[cfg(test)]
mod tests;
mod xacts;
