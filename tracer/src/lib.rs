//! Finds out why a PostgreSQL standby lags, and whether `recovery_prefetch` is to blame.
//!
//! This is the inside of the `fadvise-trace` program. It offers no API: anything here may change in any release.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only `report` and `assess` are built"))]

mod archive;
mod cli;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(target_os = "linux")]
mod live;
mod logs;
#[cfg(target_os = "linux")]
mod names;
mod nodes;
mod output;
mod playback;
#[cfg(target_os = "linux")]
mod probe;
mod recorder;
#[cfg(target_os = "linux")]
mod server;
#[cfg(target_os = "linux")]
mod sql;
#[cfg(target_os = "linux")]
mod watch;

#[doc(hidden)]
pub use cli::run;
