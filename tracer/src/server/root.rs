//! Opens files that the server's user controls, without leaving the server's root, blocking or touching a device.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, DirEntry, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::process::Process;

/// Bounds what is read of a small file. The largest is `/etc/passwd`.
const SMALL_FILE_BYTES: u64 = 1 << 20;
/// Bounds the entries of `pg_tblspc` that are looked at.
const TABLESPACES: usize = 1024;
/// How often to try a lookup that a rename or a mount elsewhere has disturbed.
const LOOKUPS: usize = 16;
/// proc, sysfs, debugfs, tracefs and securityfs: reading one of their regular files can block or have effects.
const KERNEL_FILESYSTEMS: [u32; 5] = [0x9FA0, 0x6265_6572, 0x6462_6720, 0x7472_6163, 0x7363_6673];
const NO_OPENAT2: &str = "the openat2 system call is refused here. Allow it in the seccomp profile, take \
    RestrictSUIDSGID out of the systemd unit, or use Linux 5.6 or later";

/// The files as one process sees them. A relative path starts at its working directory, which for PostgreSQL
/// is the data directory.
pub(crate) struct Root {
    root: OwnedFd,
    cwd: OwnedFd,
    /// The working directory, as the process names it.
    pub directory: PathBuf,
    /// The user and group that own the working directory.
    pub owner: (u32, u32),
    groups: Vec<u32>,
}

impl Root {
    pub(crate) fn of(process: &Process) -> io::Result<Self> {
        let cwd = process.folder("cwd")?;
        let stat = rustix::fs::fstat(&cwd)?;
        Ok(Self {
            root: process.folder("root")?,
            cwd,
            directory: process.inner_link("cwd")?,
            owner: (stat.st_uid, stat.st_gid),
            groups: [process.status("Gid")?, process.status("Groups")?].concat(),
        })
    }

    /// An `O_PATH` handle, which opens nothing.
    pub(crate) fn handle(&self, path: impl AsRef<Path>) -> io::Result<OwnedFd> {
        let path = path.as_ref();
        // The first way survives a renamed directory; the second follows links out of it.
        let found = match resolve(&self.cwd, path, ResolveFlags::BENEATH) {
            Err(Errno::XDEV) => resolve(&self.root, &self.directory.join(path), ResolveFlags::IN_ROOT),
            found => found,
        };
        found.map_err(|errno| match errno {
            // The lookup of a root fails only if the call itself is refused.
            Errno::NOSYS | Errno::PERM
                if resolve(&self.root, Path::new("/"), ResolveFlags::IN_ROOT).is_err() =>
            {
                io::Error::new(io::ErrorKind::Unsupported, NO_OPENAT2)
            }
            errno => errno.into(),
        })
    }

    /// Opens a regular file that the server could read itself.
    pub(crate) fn file(&self, path: impl AsRef<Path>) -> io::Result<File> {
        let handle = self.handle(path)?;
        let stat = rustix::fs::fstat(&handle)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile
            || KERNEL_FILESYSTEMS.contains(&filesystem_magic(&handle)?)
        {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it is not a regular file"));
        }
        let readable = if self.groups.contains(&stat.st_gid) { Mode::RGRP } else { Mode::ROTH };
        if stat.st_uid != self.owner.0 && !Mode::from_raw_mode(stat.st_mode).contains(readable) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the server itself may not read it"));
        }
        Ok(reopen(&handle, OFlags::empty())?.into())
    }

    /// The beginning of a regular file.
    pub(crate) fn bytes(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file(path)?.take(SMALL_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn text(&self, path: impl AsRef<Path>) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(path)?).into_owned())
    }

    /// What a folder holds, if it can be listed.
    fn entries(&self, path: impl AsRef<Path>) -> impl Iterator<Item = DirEntry> {
        let folder = self.handle(path).and_then(|folder| Ok(Dir::new(reopen(&folder, OFlags::DIRECTORY)?)?));
        folder.into_iter().flatten().map_while(Result::ok)
    }

    /// The folders in a folder, on a file system that lists the type of each entry.
    pub(crate) fn folders(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        self.entries(path).filter(|entry| entry.file_type() == FileType::Directory).filter_map(|entry| {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            (name != "." && name != "..").then(|| path.join(name))
        })
    }

    /// The oid and the folder of each tablespace but the two built in, in the order of their oids.
    pub(crate) fn tablespaces(&self) -> impl Iterator<Item = (u32, OwnedFd)> {
        let entries = self.entries("pg_tblspc").take(TABLESPACES);
        let mut oids: Vec<u32> =
            entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect();
        oids.sort_unstable();
        oids.into_iter().filter_map(|oid| Some((oid, self.handle(format!("pg_tblspc/{oid}")).ok()?)))
    }

    /// On the file system of `path`. One that has no inode left has no room either. Some count none at all.
    pub(super) fn free_bytes(&self, path: &str) -> Option<u64> {
        let disk = rustix::fs::fstatvfs(self.handle(path).ok()?).ok()?;
        let has_inodes = disk.f_files == 0 || disk.f_favail > 0;
        (disk.f_blocks > 0).then(|| disk.f_bavail.saturating_mul(disk.f_frsize) * u64::from(has_inodes))
    }
}

/// The path of a handle, as the links in `/proc/PID/fd` would give it.
pub(super) fn path_of(handle: &OwnedFd) -> io::Result<PathBuf> {
    std::fs::read_link(link_to(handle))
}

pub(super) fn inode_of(handle: &OwnedFd) -> io::Result<(u64, u64)> {
    let stat = rustix::fs::fstat(handle)?;
    Ok((stat.st_dev, stat.st_ino))
}

pub(super) fn filesystem_magic(handle: &OwnedFd) -> io::Result<u32> {
    Ok(rustix::fs::fstatfs(handle)?.f_type as u32)
}

fn link_to(handle: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

fn resolve(start: &OwnedFd, path: &Path, scope: ResolveFlags) -> Result<OwnedFd, Errno> {
    let (flags, scope) = (OFlags::PATH | OFlags::CLOEXEC, scope | ResolveFlags::NO_MAGICLINKS);
    let mut lookups = (0..LOOKUPS).map(|_| rustix::fs::openat2(start, path, flags, Mode::empty(), scope));
    lookups.find(|found| !matches!(found, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
}

/// Opens the very inode that was checked. `O_NONBLOCK` keeps a lease on it from holding us up.
fn reopen(handle: &OwnedFd, flags: OFlags) -> Result<OwnedFd, Errno> {
    let flags = flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    match rustix::fs::open(link_to(handle), flags | OFlags::NOATIME, Mode::empty()) {
        Err(Errno::PERM) => rustix::fs::open(link_to(handle), flags, Mode::empty()),
        opened => opened,
    }
}
