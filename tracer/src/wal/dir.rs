//! Reads WAL segments from a `pg_wal` or an archive.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use flate2::read::MultiGzDecoder;

use super::{Identity, Segments, identify};
use crate::model::{File, Sizes, WalPage};

const SUFFIXES: [&str; 5] = ["", ".gz", ".partial", ".gz.partial", ".partial.gz"];
const NAME_LENGTH: usize = 24;
/// Archivers such as Barman and pgBackRest keep segments in folders named by this much of their names.
const FOLDER_LENGTH: usize = 16;
/// The segments that are opened in search of one with a header.
const MOST_TRIED: usize = 1000;

/// A folder of segments.
pub struct WalDir {
    path: PathBuf,
    pub identity: Identity,
    open: Option<Segment>,
}

struct Segment {
    name: String,
    content: Content,
}

enum Content {
    Plain(fs::File),
    Packed { unpacked: Box<MultiGzDecoder<fs::File>>, position: u64 },
}

impl WalDir {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let inner = path.join("pg_wal");
        let folder = if inner.is_dir() { &inner } else { path };
        let identity =
            identity(folder).with_context(|| format!("cannot use --wal-dir {}", path.display()))?;
        Ok(Self { path: folder.to_owned(), identity, open: None })
    }

    pub fn sizes(&self) -> Sizes {
        let Identity { wal_segment_bytes, wal_page_bytes, .. } = self.identity;
        Sizes { wal_segment_bytes, wal_page_bytes, ..Sizes::default() }
    }

    fn find(&self, name: &str) -> io::Result<PathBuf> {
        let beside = SUFFIXES.iter().map(|suffix| self.path.join(format!("{name}{suffix}")));
        let below = std::iter::once(self.path.join(&name[..FOLDER_LENGTH]))
            .flat_map(entries)
            .filter(|path| segment_name(path) == Some(name));
        beside.chain(below).find(|path| path.exists()).ok_or(ErrorKind::NotFound.into())
    }
}

impl Segments for WalDir {
    fn read(&mut self, page: WalPage, buffer: &mut [u8]) -> io::Result<usize> {
        let name = page.file_name(&self.sizes());
        let offset = page.lsn.0 % u64::from(self.identity.wal_segment_bytes);
        let segment = match self.open.take().filter(|open| open.name == name && open.content.reaches(offset))
        {
            Some(open) => open,
            None => Segment { content: Content::open(&self.find(&name)?)?, name },
        };
        self.open.insert(segment).content.read(offset, buffer).inspect_err(|_| self.open = None)
    }
}

impl Content {
    fn open(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let file = fs::File::open(path)?;
        let mut magic = [0; 2];
        if file.read_at(&mut magic, 0)? < magic.len() || &magic != b"\x1f\x8b" {
            return Ok(Self::Plain(file));
        }
        Ok(Self::Packed { unpacked: Box::new(MultiGzDecoder::new(file)), position: 0 })
    }

    fn reaches(&self, offset: u64) -> bool {
        !matches!(self, Self::Packed { position, .. } if *position > offset)
    }

    fn read(&mut self, offset: u64, mut buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.read_at(buffer, offset),
            Self::Packed { unpacked, position } => {
                let wanted = buffer.len();
                let copied = io::copy(&mut unpacked.take(offset - *position), &mut io::sink())
                    .and_then(|_| io::copy(&mut unpacked.take(wanted as u64), &mut buffer));
                let read = wanted - buffer.len();
                *position = offset + read as u64;
                match copied {
                    // A short read tells the caller that the segment is cut.
                    Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
                    _ => Ok(read),
                }
            }
        }
    }
}

fn identity(folder: &Path) -> anyhow::Result<Identity> {
    fs::read_dir(folder)?;
    let group = |path: &Path| path.file_name().is_some_and(|name| name.len() == FOLDER_LENGTH);
    let below = entries(folder.to_owned()).filter(|path| group(path)).flat_map(entries);
    let segments = entries(folder.to_owned()).chain(below).filter(|path| segment_name(path).is_some());
    let mut failure = None;
    for path in segments.take(MOST_TRIED) {
        let mut header = [0; 40];
        let read = Content::open(&path).and_then(|mut content| content.read(0, &mut header));
        failure = match read.map(|length| identify(&header[..length])) {
            Ok(Some(identity)) => return Ok(identity),
            Ok(None) => Some(
                "its segments do not start like WAL; unpack or decrypt them, unless they are gzip".into(),
            ),
            Err(error) => Some(format!("its segments cannot be read: {error}; use readable copies")),
        };
    }
    bail!(failure.unwrap_or_else(|| {
        "it holds no WAL segments, with names such as 000000010000000000000001; name the server's pg_wal or \
         its archive"
            .into()
    }))
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map_while(Result::ok).map(|entry| entry.path())
}

/// The segment that a file is named after. A backup's history file is named after one too, and is none.
fn segment_name(path: &Path) -> Option<&str> {
    let (name, suffix) = path.file_name()?.to_str()?.split_at_checked(NAME_LENGTH)?;
    (matches!(File::at(name, |_| None)?, File::Wal { .. }) && !suffix.contains(".backup")).then_some(name)
}
