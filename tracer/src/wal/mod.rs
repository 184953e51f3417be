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
#[allow(dead_code, reason = "until `assess` is there")]
mod event;
mod fault;
mod follower;
#[allow(dead_code, reason = "until `assess` is there")]
pub mod kinds;
mod look_back;
mod names;
mod page;
mod reader;
mod record;
#[allow(dead_code, reason = "until `assess` is there")]
mod scan;
#[cfg(test)]
mod tests;

pub use dir::WalDir;
pub use follower::Follower;
pub use names::record_name;
pub use page::{Identity, identify, major_of};
pub use reader::Segments;
#[allow(unused_imports, reason = "until `assess` is there")]
pub use {
    event::Event,
    record::Block,
    scan::{Record, Scanner, Stop, Why},
};
