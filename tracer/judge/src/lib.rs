//! Turns observations into findings, and those into sentences. It does not know where they came from.
//!
//! `prefetch` classes the calls and gives the verdict, `jobs` finds the primary's jobs, `blame` charges each its cost,
//! and `path` follows the WAL on its way. `analyzer` feeds those, and sums them up as `signs`. From the signs alone, `diagnosis` finds where
//! a standby is in trouble, and `causes` has a file for each trouble with a name. `explain` writes the report's
//! sentences, and `predict` works from WAL alone.
#![cfg_attr(
    not(test),
    deny(clippy::disallowed_methods, clippy::disallowed_types, clippy::print_stdout, clippy::print_stderr)
)]

mod analyzer;
mod blame;
mod causes;
pub mod check;
pub mod cluster;
mod diagnosis;
pub mod explain;
pub mod findings;
pub mod jobs;
mod known;
pub mod likeness;
mod path;
pub mod predict;
pub mod prefetch;
mod range;
mod recent;
mod signs;
mod spans;
mod totals;
mod vocabulary;
mod words;

pub use self::analyzer::{Analyzer, Listener};
pub use self::diagnosis::incidents;
pub use self::range::Options;
pub use self::signs::REAL_BACKLOG;
