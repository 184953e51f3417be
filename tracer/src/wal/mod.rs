//! Decodes the block references of the WAL that the startup process reads.
//!
//! [`Follower`] decides what to decode, `look_back` where to begin, `reader` fetches pages, `decoder` cuts
//! them into records, and `page` and `record` know the two formats. Only `dir` opens files, and nothing
//! reads a clock.

mod checksum;
mod decoder;
mod dir;
mod fault;
mod follower;
mod look_back;
mod names;
mod page;
mod reader;
mod record;
#[cfg(test)]
mod tests;

pub use dir::WalDir;
pub use follower::Follower;
pub use names::record_name;
pub use page::{Identity, identify, major_of};
pub use reader::Segments;
