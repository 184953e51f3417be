//! The commands that look at a running server, which only Linux can do.

pub(super) mod check;
pub(super) mod doctor;
pub(super) mod options;
mod session;
pub(super) mod stream;
pub(super) mod trace;
pub(super) mod watch;
