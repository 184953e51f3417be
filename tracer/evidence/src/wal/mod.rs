//! Turns the WAL that the startup process reads into observations.
//!
//! [`Follower`] decides what to decode, `look_back` where to begin, and `records` what each record shows.

mod follower;
mod look_back;
mod records;
#[cfg(any(test, feature = "samples"))]
pub mod samples;
#[cfg(test)]
mod tests;

pub use self::follower::Follower;
