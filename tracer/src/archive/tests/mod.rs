//! What the tests of archives share: synthetic WAL in a folder, and a sink that keeps what is read.

mod damage;
mod fetching;
mod layouts;
mod seeking;
mod timelines;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use evidence::archive::{Gap, Lack};
use evidence::wal::samples::{BOUNDARY, Entry, Writer};
use evidence::{Lsn, RecordKind, SECOND, Time};
use pg::wal::Record;
use tempfile::TempDir;

use super::name::Segment;
use super::{Bound, Cluster, Sink};

const SEGMENT: u64 = 1 << 20;
/// Two segments before the low half of the LSN wraps.
const START: u64 = BOUNDARY - 2 * SEGMENT;
/// Where PostgreSQL's timestamps start.
const EPOCH: Time = Time(946_684_800 * SECOND);

/// Adds records up to `end`, with a commit after every fourth. A commit's second is the number of its record.
fn write_until(mut writer: Writer, end: u64) -> Writer {
    while writer.position < end {
        let number = writer.records.len() as u32;
        writer = writer.with(&vec![Entry::change(number, 9000); 4]);
        let micros = writer.records.len() as u64 * 1_000_000;
        writer.with_main_data(RecordKind { rmgr: 1, info: 0 }, &micros.to_ne_bytes());
    }
    writer
}

/// It ends in the middle of the last segment.
fn wal(segments: u64) -> Writer {
    write_until(Writer::new(START, 8192), START + segments * SEGMENT - SEGMENT / 2)
}

/// The name of the segment with this number, of which the first is 0.
fn name(timeline: u32, number: u64) -> String {
    Segment::at(timeline, Lsn(START + number * SEGMENT), SEGMENT as u32).to_string()
}

fn bytes(writer: &Writer, timeline: u32, number: u64) -> Vec<u8> {
    writer.files.segments[&(timeline, START + number * SEGMENT)].clone()
}

/// The same segment, as a cluster with another system identifier would have it.
fn foreign(mut segment: Vec<u8>) -> Vec<u8> {
    segment[24..32].copy_from_slice(&77u64.to_ne_bytes());
    segment
}

fn put(folder: &Path, name: &str, content: impl AsRef<[u8]>) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn archive(writer: &Writer) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (&(timeline, start), content) in &writer.files.segments {
        put(folder.path(), &name(timeline, (start - START) / SEGMENT), content);
    }
    folder
}

/// A restore command. A search asks for hundreds of missing files, and this starts no program for those.
fn copying(folder: &Path) -> String {
    format!("cd {} && test -f %f && cp %f \"%p\"", folder.display())
}

fn clusters(paths: &[&Path]) -> Vec<anyhow::Result<Cluster>> {
    Cluster::in_paths(&Vec::from_iter(paths.iter().map(PathBuf::from)), None).collect()
}

fn cluster(path: &Path) -> Cluster {
    let mut all = clusters(&[path]);
    assert_eq!(all.len(), 1);
    all.remove(0).unwrap()
}

fn lacks(cluster: &Cluster) -> Vec<Lack> {
    cluster.wal.unread().iter().map(|it| it.lack).collect()
}

fn failure(path: &Path) -> String {
    format!("{:#}", clusters(&[path]).remove(0).err().expect("it should fail"))
}

#[derive(Default)]
struct Seen {
    starts: Vec<u64>,
    gaps: Vec<Gap>,
}

impl Sink for Seen {
    fn record(&mut self, record: &Record) {
        self.starts.push(record.start.0);
    }

    fn gap(&mut self, gap: Gap) {
        if !self.gaps.last_mut().is_some_and(|last| last.absorb(&gap)) {
            self.gaps.push(gap);
        }
    }
}

impl Seen {
    fn of(cluster: &mut Cluster) -> Self {
        Self::within(cluster.span.clone(), cluster)
    }

    fn within(range: Range<Lsn>, cluster: &mut Cluster) -> Self {
        let mut seen = Self::default();
        cluster.wal.read(range, &mut seen).unwrap();
        seen
    }

    #[track_caller]
    fn is_all_of(&self, writer: &Writer) {
        assert_eq!(self.gaps, []);
        assert_eq!(self.starts, Vec::from_iter(writer.records.iter().map(|record| record.0)));
    }

    /// The word of each gap's cause, and the numbers of its first segment and its last.
    fn causes(&self) -> Vec<(&'static str, u64, u64)> {
        let number = |lsn: u64| (lsn - START) / SEGMENT;
        self.gaps
            .iter()
            .map(|it| (it.cause.word(), number(it.range.start.0), number(it.range.end.0 - 1)))
            .collect()
    }
}
