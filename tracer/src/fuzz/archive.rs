//! Reads what `assess` is given. An input is the text of a history file, of a configuration file and of a row of
//! `pg_walinspect`, and then segments, each as a part.

use std::fs;

use evidence::{Sizes, Time};
use pg::wal::Record;

use super::{PART, Target, data, split};
use crate::archive::settings::Settings;
use crate::archive::{Cluster, Parser, Sink};

pub(super) const TARGET: Target = Target { name: "archive", run, seeds };

const SEGMENTS: [&str; 2] = ["000000010000000000000008", "000000010000000000000009"];
const TEXTS: [&str; 3] = [
    "1\t0/9000000\tno recovery target specified\n",
    "shared_buffers = '1.5GB' # it's\nrecovery_prefetch off\n",
    "0/8|0/10|1|99|9|0|Heap/UPDATE|blkref #0: rel 1663/5/1 fork main blk 3 (FPW); hole|flags: 0x02",
];

struct Nowhere;

impl Sink for Nowhere {
    fn record(&mut self, _: &Record) {}
}

fn run(input: &[u8]) -> Option<()> {
    let (folder, mut parts) = (tempfile::tempdir().unwrap(), split(input, PART));
    let _ = crate::archive::read_history(9, parts.next()?);
    // Without slashes and dots, an include stays in the folder.
    let configuration = Vec::from_iter(parts.next()?.iter().copied().filter(|byte| !b"/.".contains(byte)));
    fs::write(folder.path().join("postgresql.conf"), configuration).unwrap();
    Settings::of_data_directory(folder.path(), 18, Sizes::default());
    let row = String::from_utf8_lossy(parts.next()?);
    let mut cells = row.split('|');
    Parser::new(18).record(std::array::from_fn(|_| cells.next().unwrap_or_default()));
    SEGMENTS.iter().zip(parts).for_each(|(name, part)| fs::write(folder.path().join(name), part).unwrap());
    let mut cluster = Cluster::in_paths(&[folder.path().into()], None).next()?.ok()?;
    cluster.seek().find(Time(1 << 60)).ok()?;
    cluster.wal.read(cluster.span.clone(), &mut Nowhere).ok()
}

fn seeds() -> Vec<Vec<u8>> {
    let packed = SEGMENTS.map(|name| fs::read(data(format!("logs/archive/{name}.gz"))).unwrap());
    let plain = super::files("logs/archive").into_iter().map(|segment| segment[..16 << 10].to_vec());
    let seed = |segments: &[Vec<u8>]| {
        Vec::from_iter(TEXTS.iter().map(|it| it.as_bytes()).chain(segments.iter().map(|it| &it[..])))
            .join(PART)
    };
    plain.map(|segment| seed(&[segment])).chain([seed(&packed)]).collect()
}
