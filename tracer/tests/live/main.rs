//! The built program, with real probes, against real servers. `cargo xtask test` runs these as root, one at a time.

mod doctor;

mod faults;

mod hosts;

mod names;
mod postmortem;
mod probes;

mod scenarios;

mod support;

mod triage;

mod usage;

mod watch;
