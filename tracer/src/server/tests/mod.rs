//! Tests of the parsers, and of the whole module against real servers and file systems.

mod cgroups;
mod ease;
#[cfg(feature = "live-tests")]
mod live;
mod parsers;
