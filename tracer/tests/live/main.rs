//! The built program, with real probes, against real servers. `cargo xtask test` runs these as root.

mod advice;
mod assess;
mod causes;
mod cluster;
mod deaths;
mod doctor;
mod faults;
mod hosts;
mod names;
mod pitfalls;
mod postmortem;
mod prediction;
mod probes;
mod probing;
#[path = "../recorded/program.rs"]
mod program;
mod scenarios;
#[path = "../recorded/states.rs"]
mod states;
mod support;
mod triage;
mod usage;
mod watch;
