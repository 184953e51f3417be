//! Chores, and the throwaway cluster that the demo, the tests and the benchmarks share.

pub mod bench;
pub mod cause;
pub mod cluster;
pub mod demo;
pub mod deploy;
pub mod dist;
pub mod ebpf;
pub mod fuzz;
pub mod oracle;
pub mod process;
pub mod scenario;
pub mod soak;
pub mod test;
pub mod tools;
pub mod versions;
pub mod vm;
pub mod watch;

/// The settings of every property test: the same cases on each run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(0x5EED), failure_persistence: None, ..Config::default() }
}
