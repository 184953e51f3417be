//! Follows the WAL on its way: what waits in each queue, and where the time of replay goes.

pub(crate) mod archive;
pub(crate) mod backlog;
pub(crate) mod device;
pub(crate) mod devices;
pub(crate) mod overdue;
mod pace;
pub(crate) mod pressure;
pub(crate) mod progress;
pub(crate) mod restore_time;
pub(crate) mod speed;
pub(crate) mod stopwatch;
pub(crate) mod stream;
pub(crate) mod tracker;
pub(crate) mod upstream;

pub(crate) use self::tracker::Tracker;

/// Work that has waited for this many seconds is a lag, and no burst. It is a little less than four ticks.
pub(crate) const LASTING: f64 = 0.9;
