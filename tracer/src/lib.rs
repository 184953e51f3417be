//! Finds out why a PostgreSQL standby lags, and whether `recovery_prefetch` is to blame.
//!
//! This is the inside of the `fadvise-trace` program. It offers no API: anything here may change in any release.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only `report` and `assess` are built"))]

mod analysis;
mod archive;
mod archiver;
mod cli;
mod explain;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod jobs;
#[cfg(target_os = "linux")]
mod live;
mod logs;
#[cfg(target_os = "linux")]
mod messages;
mod model;
#[cfg(target_os = "linux")]
mod names;
mod output;
mod pg;
mod predict;
#[cfg(target_os = "linux")]
mod probe;
mod quote;
mod recording;
mod render;
mod report;
#[cfg(target_os = "linux")]
mod server;
#[cfg(target_os = "linux")]
mod sql;
mod units;
mod wal;
#[cfg(target_os = "linux")]
mod watch;

#[doc(hidden)]
pub use cli::run;

/// The settings of every property test: the same cases on each run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(0x5EED), failure_persistence: None, ..Config::default() }
}
