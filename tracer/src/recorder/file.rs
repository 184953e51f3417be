//! Creates the files of recordings safely, as root, and writes the single one of `--record`.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use evidence::recording::header::{Header, SIGNATURE};
use evidence::recording::scan::Stored;
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};

use super::writer::{Failure, Sink};

/// The server may share the disk, and stops if it is full. So recordings leave it this part,
const SPARED_PART: u64 = 20;
/// or this much, if that is less.
const MOST_SPARED_BYTES: u64 = 1_000_000_000;
/// Allows for the blocks that a new file and its name take.
const NEW_FILE_BYTES: u64 = 16 << 10;
/// A file's end stays in the page cache, up to this much, so that appending reads nothing back.
const CACHED_BYTES: u64 = 2 << 20;

/// The free bytes of a file's file system, and how many of them to leave. Some file systems give no size.
fn space(file: &File) -> Option<(u64, u64)> {
    let disk = rustix::fs::fstatvfs(file).ok().filter(|disk| disk.f_blocks > 0)?;
    let spared = (disk.f_blocks.saturating_mul(disk.f_frsize) / SPARED_PART).min(MOST_SPARED_BYTES);
    Some((disk.f_bavail.saturating_mul(disk.f_frsize), spared))
}

/// How much must be freed beside `file` before `bytes` can be appended, to a new file if need be.
pub(super) fn shortage(file: &File, bytes: u64) -> u64 {
    space(file).map_or(0, |(free, spared)| (spared + bytes + NEW_FILE_BYTES).saturating_sub(free))
}

/// Appends, unless that takes the last of the file system's space.
pub(super) fn append(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    if let Some((free, spared)) = space(file)
        && free < spared + bytes.len() as u64
    {
        let spared = evidence::units::bytes(spared as f64);
        return Err(io::Error::other(format!(
            "No space left but the last {spared}, which the server may need: free some, or record to another disk"
        )));
    }
    file.write_all(bytes)
}

/// Makes a file durable, and leaves the page cache to the server.
pub(super) fn sync(file: &File) -> io::Result<()> {
    file.sync_data()?;
    #[cfg(target_os = "linux")]
    if let Some(done) = std::num::NonZeroU64::new(file.metadata()?.len() / CACHED_BYTES * CACHED_BYTES) {
        _ = rustix::fs::fadvise(file, 0, Some(done), rustix::fs::Advice::DontNeed);
    }
    Ok(())
}

/// Creates a private file. It neither replaces anything nor follows a link.
pub(super) fn create_private(folder: impl AsFd, path: &Path) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, path, flags, Mode::RUSR | Mode::WUSR)?);
    give_to_sudo_user(&file);
    Ok(file)
}

/// Opens a folder that we can write to. One that has to be made is private.
pub(crate) fn create_folder(path: &Path) -> io::Result<File> {
    let is_new = !path.exists();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC | if is_new { OFlags::NOFOLLOW } else { OFlags::empty() };
    let folder = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if is_new {
        give_to_sudo_user(&folder);
    }
    if folder.metadata()?.nlink() == 0 {
        return Err(io::Error::other("it was removed, and is still mounted here"));
    }
    rustix::fs::accessat(&folder, ".", Access::WRITE_OK, AtFlags::EACCESS)?;
    Ok(folder)
}

/// Where that cannot be done, as on FAT or without `CAP_CHOWN`, a recording that root owns is better than none.
fn give_to_sudo_user(file: &File) {
    let id = |variable| std::env::var(variable).ok()?.parse().ok();
    if let Some(user) = id("SUDO_UID") {
        _ = std::os::unix::fs::fchown(file, Some(user), id("SUDO_GID"));
    }
}

pub(crate) struct SingleFile {
    file: File,
    path: PathBuf,
    /// Whether its name has been made durable.
    linked: bool,
}

impl SingleFile {
    pub(crate) fn create(path: &Path) -> anyhow::Result<Self> {
        let cannot = |error: io::Error| match error.kind() {
            ErrorKind::AlreadyExists => {
                anyhow!("{} exists, and a recording overwrites nothing: choose another name", path.display())
            }
            _ => anyhow!("cannot record to {}: {error}", path.display()),
        };
        let mut file = create_private(CWD, path).map_err(cannot)?;
        append(&mut file, SIGNATURE).map_err(cannot).inspect_err(|_| _ = std::fs::remove_file(path))?;
        Ok(Self { file, path: path.to_owned(), linked: false })
    }

    /// Stores all of a recording at once.
    pub(crate) fn fill(mut self, chunks: &[Stored]) -> anyhow::Result<()> {
        let whole = |it: &Stored| [&it.header.to_bytes()[..], &it.payload].concat();
        let written =
            chunks.iter().try_for_each(|it| append(&mut self.file, &whole(it))).and_then(|()| self.sync());
        written.map_err(|error| anyhow!("cannot write {}: {error}", self.path.display()))
    }

    fn sync(&mut self) -> io::Result<()> {
        sync(&self.file)?;
        if !std::mem::replace(&mut self.linked, true) {
            // Not every file system can sync a folder.
            _ = File::open(self.path.with_file_name(".")).and_then(|folder| folder.sync_all());
        }
        Ok(())
    }
}

impl Sink for SingleFile {
    fn append(&mut self, _: &Header, chunk: &[u8], sync: bool) -> Result<(), Failure> {
        append(&mut self.file, chunk).and_then(|()| if sync { self.sync() } else { Ok(()) }).map_err(
            |error| {
                let path = self.path.display();
                Failure::Final(format!(
                    "cannot write {path}: {error}; the recording ends here, and the trace goes on"
                ))
            },
        )
    }
}

/// The end of a label, as far as it is harmless in a file's name.
pub(crate) fn stem(label: &str) -> String {
    let safe = label.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    match safe[safe.len().saturating_sub(64)..].trim_matches('_') {
        "" => "standby".into(),
        stem => stem.into(),
    }
}
