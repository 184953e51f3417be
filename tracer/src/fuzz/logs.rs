//! Reports on a log. An input is a byte of flags, the log, and perhaps a listing for `--fds` as a second part.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;

use evidence::logs::decompressed;
use rustix::fs::{MemfdFlags, memfd_create};

use super::report::{Flags, Reporter};
use super::{PART, Target, data, files, split};
use crate::logs::{Options, read};

pub(super) const TARGET: Target = Target { name: "logs", run, seeds };

/// Bounds a seed, since short inputs run faster.
const SEED_BYTES: usize = 6000;

fn run(input: &[u8]) -> Option<()> {
    let (flags, mut parts) = (Flags(*input.first()?), split(&input[1..], PART));
    let log = decompressed(parts.next()?).ok()?;
    let listing = parts.next().map(|listing| {
        let mut file = File::from(memfd_create("listing", MemfdFlags::CLOEXEC).unwrap());
        file.write_all(listing).unwrap();
        file
    });
    let options = Options {
        wal_dir: flags.has(Flags::WAL_DIR).then(|| data("logs/archive")),
        fds: listing.as_ref().map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()).into()),
    };
    let mut reporter = Reporter::new(flags);
    read(log, &options, &mut |observation| reporter.observe(observation)).ok()?;
    reporter.render()
}

fn seeds() -> Vec<Vec<u8>> {
    let listing = fs::read(data("logs/fds-after.txt")).unwrap();
    let variants =
        |log: &[u8]| [[&[0], log].concat(), [&[Flags::HTML | Flags::WAL_DIR], log, PART, &listing].concat()];
    files("logs").iter().flat_map(|log| log.chunks(SEED_BYTES).take(3)).flat_map(variants).collect()
}
