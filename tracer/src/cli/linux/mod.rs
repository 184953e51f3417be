//! The commands that look at a running server, which only Linux can do.

pub(super) mod doctor;
pub(super) mod options;
pub(super) mod trace;
pub(super) mod watch;
