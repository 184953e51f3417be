//! PostgreSQL's formats: its WAL, its files, its wait events and messages, and what differs between its versions.
//!
//! It knows nothing of tracing, and touches no file, clock or kernel.
#![cfg_attr(
    not(test),
    deny(clippy::disallowed_methods, clippy::disallowed_types, clippy::print_stdout, clippy::print_stderr)
)]

pub mod catalog;
pub mod command_line;
pub mod conf;
pub mod control;
mod file;
mod ids;
pub mod outflow;
pub mod phrases;
mod sizes;
#[cfg(test)]
mod tests;
pub mod timeline;
pub mod title;
mod versions;
pub mod wait_event;
pub mod wal;

pub use self::file::{File, Object};
pub use self::ids::*;
pub use self::sizes::Sizes;
pub use self::versions::*;
