//! The commands that look at a running server, which only Linux can do.

pub mod doctor;
pub mod options;
pub mod trace;
pub mod watch;
