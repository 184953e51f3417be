//! Reaches the nodes of a cluster. Each runs `fadvise-trace stream`, here or on its own host, and sends its recording.
//!
//! What comes back is evidence, which is judged here. So nodes of different releases work together for as long as this
//! one reads their recordings.

mod address;
mod link;

pub(crate) use self::address::{Address, Via, all_here, decode_directory};
pub(crate) use self::link::Link;
