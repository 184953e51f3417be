//! The fuzz targets, and what they share: the cutting of an input, and the files that seeds are made of.

mod archive;
mod catalogs;
mod logs;
mod messages;
mod program;
mod recording;
mod report;
mod wal;

use std::io::Read;
use std::path::{Path, PathBuf};

pub use program::{prepare, run};

/// Stands between the parts of an input. Unlike a length, it stays right when the fuzzer inserts bytes.
const PART: &[u8] = b"\n=part=\n";

const TARGETS: [Target; 6] =
    [archive::TARGET, wal::TARGET, recording::TARGET, logs::TARGET, catalogs::TARGET, messages::TARGET];

struct Target {
    name: &'static str,
    /// `None` if the input is too short to mean anything.
    run: fn(&[u8]) -> Option<()>,
    seeds: fn() -> Vec<Vec<u8>>,
}

fn split<'a>(input: &'a [u8], separator: &'static [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(input, separator).chain([input.len()]);
    ends.map(move |end| &input[std::mem::replace(&mut start, end + separator.len())..end])
}

fn data(name: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

/// The content of each file in a folder of the tests' data, unpacked.
fn files(folder: &str) -> Vec<Vec<u8>> {
    let unpacked = |path| {
        let (stored, mut content) = (std::fs::read(path).unwrap(), Vec::new());
        evidence::logs::decompressed(&stored[..]).unwrap().read_to_end(&mut content).unwrap();
        content
    };
    let paths = data(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_file()).map(unpacked).collect()
}

#[test]
fn every_target_runs_its_seeds() {
    for Target { name, run, seeds } in TARGETS {
        let finished = seeds().iter().filter_map(|seed| run(seed)).count();
        assert!(finished > 0, "no seed of {name} reaches the end of its target");
    }
}
