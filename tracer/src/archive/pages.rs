//! Reads single pages of WAL from a `pg_wal` or an archive.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use evidence::WalPage;
use pg::wal::{Identity, Segments};

use super::{Content, Files, fill, open_regular};

/// A folder of segments.
pub(crate) struct Pages {
    path: PathBuf,
    files: Files,
    pub identity: Identity,
    open: Option<Segment>,
}

struct Segment {
    name: String,
    file: File,
    /// If it is packed: what comes out, and how much of that has been read.
    unpacked: Option<(Content, u64)>,
}

impl Pages {
    pub(crate) fn open(path: &Path) -> anyhow::Result<Self> {
        let inner = path.join("pg_wal");
        let folder = if inner.is_dir() { &inner } else { path };
        let files =
            Files::under(folder).with_context(|| format!("cannot use --wal-dir {}", path.display()))?;
        Ok(Self { path: folder.to_owned(), identity: files.identity, files, open: None })
    }

    fn segment(&self, name: String) -> io::Result<Segment> {
        // A running server may have made it since the folder was listed.
        let file = open_regular(self.files.path(&name).unwrap_or(&self.path.join(&name)))?;
        let content = Content::unpack(file.try_clone()?)?;
        Ok(Segment { name, file, unpacked: content.packed.then_some((content, 0)) })
    }
}

impl Segments for Pages {
    fn read(&mut self, page: WalPage, buffer: &mut [u8]) -> io::Result<usize> {
        let name = page.file_name(&self.identity.sizes());
        let offset = page.lsn.0 % u64::from(self.identity.wal_segment_bytes);
        let reaches = |open: &Segment| open.unpacked.as_ref().is_none_or(|(_, position)| *position <= offset);
        let segment = match self.open.take().filter(|open| open.name == name && reaches(open)) {
            Some(open) => open,
            None => self.segment(name)?,
        };
        self.open.insert(segment).read(offset, buffer).inspect_err(|_| self.open = None)
    }
}

impl Segment {
    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let Some((content, position)) = &mut self.unpacked else { return self.file.read_at(buffer, offset) };
        let (read, error) = match io::copy(&mut content.take(offset - *position), &mut io::sink()) {
            Ok(_) => fill(content, buffer),
            Err(error) => (0, Some(error)),
        };
        *position = offset + read as u64;
        // A short read tells the caller that the segment is cut.
        error.filter(|it| it.kind() != ErrorKind::UnexpectedEof).map_or(Ok(read), Err)
    }
}
