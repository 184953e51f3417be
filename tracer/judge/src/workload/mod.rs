//! Tells which jobs on the primary wrote the WAL, and what each cost the standby.

pub mod blame;
pub mod jobs;
pub mod likeness;
