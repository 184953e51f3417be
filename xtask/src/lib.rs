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
