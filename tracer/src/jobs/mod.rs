//! Tells from WAL records which jobs on the primary wrote them, and what each costs the standby.

mod job;

#[allow(unused_imports, reason = "until `assess` is there")]
pub use job::{Cost, Job, Kind};
