//! Stores a stream of observations without loss, and reads it back. `docs/recording.md` specifies the format.
//!
//! Writing goes `recorder`, `encode`, `compress`, then `file` or `folder`. Reading goes `scan`, `compress`,
//! `decode`, `reader`.

pub mod column;
pub mod compress;
mod context;
mod decode;
mod encode;
mod file;
mod folder;
pub mod header;
mod ledger;
mod reader;
mod recorder;
mod scan;
mod series;
mod shape;
mod shapes;
mod size;

pub use folder::Folder;
pub use reader::read;
pub use recorder::{Health, Recorder};
pub use scan::is_recording;
pub use series::{Series, list};
pub use size::parse_size;

#[cfg(test)]
mod tests;
