//! Finds the recordings in a folder, and reads each standby's as one stream.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::Context;
use evidence::recording::compress::Decompressor;
use evidence::recording::decode::Chunk;
use evidence::recording::header::{Header, WATCH_SIGNATURE};
use evidence::recording::reader::Reader;
use evidence::recording::scan::{Scanner, is_recording};
use evidence::{Observation, Server, Time};
use rustix::fs::{CWD, Mode, OFlags};

/// Bounds how much of some other file is searched for a chunk. It sees past the damage of a busy replay's first.
const SNIFF_BYTES: u64 = 256 << 10;

/// One standby's files in a folder, restarts included.
#[derive(Clone, Debug)]
pub(crate) struct Series {
    /// Its `Server::label`. Untrusted text.
    pub label: String,
    pub first: Time,
    pub last: Time,
    /// The size of its files when they were listed.
    pub bytes: u64,
    /// Whether `watch` wrote all of it, and whether each of its files begins with a primary.
    pub by_watch: bool,
    pub of_primary: bool,
    /// The oldest first, each with the time at which it begins.
    pub files: Vec<(PathBuf, Time)>,
}

/// What the first intact chunk says of a file.
struct Found {
    header: Header,
    path: PathBuf,
    bytes: u64,
    by_watch: bool,
    server: Server,
}

/// The standbys that a folder holds recordings of, by label. Files are recognised by content.
pub(crate) fn list(folder: &Path) -> anyhow::Result<Vec<Series>> {
    let paths = folder.read_dir().and_then(|entries| entries.map(|it| Ok(it?.path())).collect());
    among(paths.with_context(|| format!("cannot list {}", folder.display()))?)
}

/// The same for some files.
pub(crate) fn among(paths: Vec<PathBuf>) -> anyhow::Result<Vec<Series>> {
    let mut decompressor = Decompressor::new()?;
    let mut by_label = BTreeMap::<String, Vec<Found>>::new();
    let mut denied = None;
    for path in paths {
        if !path.is_file() {
            continue;
        }
        match open(&path) {
            Ok(None) => {}
            Ok(Some(file)) => {
                let found = identify(file, &path, &mut decompressor).with_context(|| cannot_read(&path))?;
                if let Some(found) = found {
                    by_label.entry(found.server.label.clone().unwrap_or_default()).or_default().push(found);
                }
            }
            // Someone else's file is no obstacle, unless it may be what was asked for.
            Err(error) if path.extension().is_some_and(|extension| extension == "fadvise") => {
                return Err(error);
            }
            Err(error) => denied = Some(error),
        }
    }
    match denied {
        Some(error) if by_label.is_empty() => Err(error),
        _ => by_label.into_iter().flat_map(by_host).map(|(label, files)| Series::of(label, files)).collect(),
    }
}

/// Servers on different hosts can have one label. Then each gets its host's name before that.
fn by_host((label, files): (String, Vec<Found>)) -> BTreeMap<String, Vec<Found>> {
    let hosts = BTreeSet::from_iter(files.iter().filter_map(|it| it.server.host.clone()));
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for found in files {
        let host = found.server.host.as_ref().filter(|_| hosts.len() > 1);
        all.entry(host.map_or(label.clone(), |host| format!("{host}:{label}"))).or_default().push(found);
    }
    all
}

/// `None` unless the file is a recording as it was written.
pub(crate) fn single(path: &Path) -> anyhow::Result<Option<Series>> {
    Ok(among(vec![path.to_owned()])?.pop())
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {path:?}")
}

/// `None` if `watch` has removed the file meanwhile.
pub(crate) fn open(path: &Path) -> anyhow::Result<Option<File>> {
    match open_regular(CWD, path, OFlags::empty()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).with_context(|| cannot_read(path)),
    }
}

fn identify(mut file: File, path: &Path, decompressor: &mut Decompressor) -> anyhow::Result<Option<Found>> {
    let mut first_bytes = Vec::new();
    (&file).take(SNIFF_BYTES).read_to_end(&mut first_bytes)?;
    if !is_recording(&first_bytes) {
        return Ok(None);
    }
    file.rewind()?;
    let bytes = file.metadata()?.len();
    let mut scanner = Scanner::new(file);
    while let Some(stored) = scanner.next_chunk()? {
        let chunk = decompressor.unpack(&stored.header, &stored.payload).and_then(Chunk::new);
        if let Some(start) = chunk.and_then(|chunk| chunk.start()) {
            let (by_watch, path) = (first_bytes.starts_with(WATCH_SIGNATURE), path.to_owned());
            return Ok(Some(Found { header: stored.header, path, bytes, by_watch, server: start.server }));
        }
    }
    Ok(None)
}

impl Series {
    fn of(label: String, mut files: Vec<Found>) -> anyhow::Result<Self> {
        // The files of one trace stay together, even if another trace of the same server overlaps it.
        let mut beginnings = BTreeMap::new();
        for Found { header, .. } in &files {
            let first = beginnings.entry(header.trace).or_insert(header.first);
            *first = header.first.min(*first);
        }
        files.sort_by_key(|Found { header, bytes, .. }| {
            (beginnings[&header.trace], header.trace, header.first, header.sequence, u64::MAX - bytes)
        });
        // Of a file and its copies, the longest counts.
        files.dedup_by_key(|found| found.header);

        let first = beginnings.into_values().min().unwrap_or_default();
        let mut last = first;
        for found in files.chunk_by(|a, b| a.header.trace == b.header.trace).filter_map(<[_]>::last) {
            let Some(file) = open(&found.path)? else { continue };
            let mut scanner = Scanner::new(file);
            while let Some(stored) = scanner.next_chunk().with_context(|| cannot_read(&found.path))? {
                last = last.max(stored.header.last);
            }
        }
        let bytes = files.iter().map(|found| found.bytes).sum();
        let (by_watch, of_primary) =
            (files.iter().all(|it| it.by_watch), files.iter().all(|it| it.server.primary));
        let files = files.into_iter().map(|found| (found.path, found.header.first)).collect();
        Ok(Self { label, first, last, bytes, by_watch, of_primary, files })
    }

    /// Like [`evidence::recording::read`], across the files. `progress` hears how many of [`Series::bytes`] are done.
    pub(crate) fn read(
        &self,
        from: Option<Time>,
        progress: &mut dyn FnMut(u64),
        each: &mut impl FnMut(&Observation) -> ControlFlow<()>,
    ) -> anyhow::Result<()> {
        let mut reader = Reader::new(from, each)?;
        let mut done = 0;
        for (path, _) in &self.files {
            let Some(file) = open(path)? else { continue };
            let before = done;
            let flow = reader.feed(file, &mut |bytes| {
                done = self.bytes.min(before + bytes);
                progress(done);
            });
            if flow.with_context(|| cannot_read(path))?.is_break() {
                return Ok(());
            }
        }
        reader.finish()
    }
}

/// Opens a regular file to read. It does not wait on a pipe.
pub(super) fn open_regular(folder: impl AsFd, path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, path, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}
