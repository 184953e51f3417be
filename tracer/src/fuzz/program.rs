//! What the libFuzzer program in `tracer/fuzz` calls.
//!
//! `FUZZ_TARGET` names the target. If `FUZZ_CORPUS` names a folder, the target's seeds are written there first.

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use rustix::process::{Resource, Rlimit, setrlimit};

use super::{TARGETS, Target};

/// Bounds the heap, libFuzzer's included, so that an allocation sized by a wild length aborts even if it is
/// never touched. `-malloc_limit_mb` works only with a sanitizer.
const HEAP_BYTES: u64 = 512 << 20;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let wanted = env::var("FUZZ_TARGET").unwrap_or_default();
    let target = TARGETS.iter().find(|target| target.name == wanted);
    target.unwrap_or_else(|| panic!("set FUZZ_TARGET to one of {:?}", TARGETS.map(|target| target.name)))
});

pub fn prepare() {
    setrlimit(Resource::Data, Rlimit { current: Some(HEAP_BYTES), maximum: Some(HEAP_BYTES) }).unwrap();
    if let Some(corpus) = env::var_os("FUZZ_CORPUS") {
        for (number, seed) in (TARGET.seeds)().iter().enumerate() {
            fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

pub fn run(input: &[u8]) {
    (TARGET.run)(input);
}
