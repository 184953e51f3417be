//! The targets in `tracer/src/fuzz`, as one libFuzzer program. They exist only under `--cfg fuzzing`.

#![no_main]

use fadvise_trace::fuzz;

libfuzzer_sys::fuzz_target!(init: fuzz::prepare(), |input: &[u8]| fuzz::run(input));
