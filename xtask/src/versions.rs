//! Says which PostgreSQL versions a test runs on: one under `cargo xtask test`, and every one with `--full`.

use std::ops::RangeInclusive;

/// Every version that is tested. The first is the last one without prefetch.
pub const ALL: RangeInclusive<u32> = 14..=19;

/// The versions that prefetch during recovery, and whose WAL the tracer decodes.
pub const PREFETCHING: RangeInclusive<u32> = *ALL.start() + 1..=*ALL.end();

/// The version of every test that is not run in full.
pub const USUAL: u32 = 18;

/// The last version, which may not be released yet.
pub const NEWEST: u32 = *ALL.end();

/// For a test that takes too long to run on each version.
pub const SOME: [u32; 3] = [*PREFETCHING.start(), USUAL, NEWEST];

/// `cargo xtask test --full` sets this variable for the tests.
pub const FULL: &str = "FADVISE_TRACE_TEST_FULL";

pub fn is_full() -> bool {
    std::env::var_os(FULL).is_some()
}

/// The version for a test that holds on any. A full run spreads such tests over the versions.
pub fn one(in_full: u32) -> u32 {
    if is_full() { in_full } else { USUAL }
}

/// The versions for a test that must hold on each.
pub fn each(in_full: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut majors = if is_full() { in_full.into_iter().collect() } else { vec![USUAL] };
    majors.dedup();
    majors
}
