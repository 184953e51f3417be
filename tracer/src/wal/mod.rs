//! Decodes the block references of the WAL that the startup process reads.
//!
//! [`Follower`] decides what to decode, `look_back` where to begin, `reader` fetches pages, `decoder` cuts
//! them into records, and `page` and `record` know the two formats. Only `dir` opens files, and nothing
//! reads a clock.
//!
//! [`Scanner`] gives whole records instead, from WAL in memory. `event` reads their main data.

mod checksum;
mod decoder;
mod dir;
mod event;
mod fault;
mod follower;
pub mod kinds;
mod look_back;
mod names;
mod page;
mod reader;
mod record;
mod scan;
mod teller;
#[cfg(test)]
pub mod tests;

pub use dir::WalDir;
#[cfg(target_os = "linux")]
pub use event::mark_cleared;
pub use follower::Follower;
pub use names::record_name;
pub use page::{Header, Identity, identify, major_of};
pub use reader::Segments;
pub use {
    event::Event,
    record::Block,
    scan::{Record, Scanner, Stop, Why},
};
