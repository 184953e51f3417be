//! Decides what became of each prefetch call, what it cost, and whether prefetch does harm.

pub mod classify;
pub mod readahead;
pub mod relations;
pub mod rereads;
mod runs;
#[cfg(any(test, feature = "samples"))]
pub mod samples;
pub mod unprobed;
pub mod verdict;
