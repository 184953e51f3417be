//! Turns observations into findings, and those into sentences. It does not know where they came from.
//!
//! `prefetch` classes the calls and gives the verdict, `workload` finds the primary's jobs, and `path` follows the WAL on
//! its way to replay. `diagnosis` says why a standby lags, and `analyzer` feeds them all. `predict` works from WAL alone.
#![cfg_attr(
    not(test),
    deny(clippy::disallowed_methods, clippy::disallowed_types, clippy::print_stdout, clippy::print_stderr)
)]

mod analyzer;
mod diagnosis;
pub mod explain;
pub mod findings;
mod known;
mod path;
pub mod predict;
pub mod prefetch;
mod range;
mod spans;
mod totals;
pub mod workload;

pub use self::analyzer::{Analyzer, Listener};
pub use self::range::Options;
