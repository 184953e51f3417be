//! Follows the WAL on its way: what waits in each queue, and where the time of replay goes.

pub(crate) mod archive;
pub(crate) mod backlog;
mod clocks;
pub(crate) mod device;
pub(crate) mod devices;
pub(crate) mod exits;
mod others;
pub(crate) mod outlook;
pub(crate) mod overdue;
mod pace;
pub(crate) mod pressure;
mod processes;
pub(crate) mod progress;
pub(crate) mod restore_time;
mod retention;
mod senders;
mod series;
pub(crate) mod speed;
pub(crate) mod stopwatch;
pub(crate) mod stream;
mod takers;
pub(crate) mod tracker;
pub(crate) mod upstream;

pub(crate) use self::tracker::Tracker;
