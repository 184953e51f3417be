//! Reads one process's folder in `/proc`, through a handle that a reused pid cannot redirect.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use evidence::{Pid, SECOND, Syscall};
use procfs_core::FromRead;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use rustix::process::PidfdFlags;

use super::Identity;

/// Bounds what is read of one file. The largest, `mountinfo` on a Kubernetes node, has a few megabytes.
const FILE_BYTES: u64 = 16 << 20;

pub(crate) struct Process {
    pub pid: Pid,
    folder: OwnedFd,
}

impl Process {
    pub(crate) fn open(pid: Pid) -> io::Result<Self> {
        Self::at(&format!("/proc/{pid}"), pid)
    }

    /// The tracer itself.
    pub(crate) fn own() -> io::Result<Self> {
        Self::at("/proc/self", Pid(std::process::id()))
    }

    fn at(path: &str, pid: Pid) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self { pid, folder: rustix::fs::open(path, flags, Mode::empty())? })
    }

    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { pid: self.pid, folder: self.folder.try_clone()? })
    }

    pub(crate) fn file(&self, name: &str) -> io::Result<File> {
        Ok(rustix::fs::openat(&self.folder, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    /// An `O_PATH` handle of the folder that `root` or `cwd` leads to.
    pub(crate) fn folder(&self, name: &str) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.folder, name, flags, Mode::empty())?)
    }

    pub(crate) fn bytes(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(1024);
        self.file(name)?.take(FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn text(&self, name: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(name)?).into_owned())
    }

    pub(crate) fn link(&self, name: &str) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(rustix::fs::readlinkat(&self.folder, name, Vec::new())?.into_bytes()).into())
    }

    /// Where `cwd` or `exe` leads, as the process itself would name it, also in a chroot.
    pub(crate) fn inner_link(&self, name: &str) -> io::Result<PathBuf> {
        let (path, root) = (self.link(name)?, self.link("root")?);
        Ok(Path::new("/").join(path.strip_prefix(root).unwrap_or(&path)))
    }

    /// The device and inode of what a link such as `cwd` or `ns/mnt` leads to.
    pub(crate) fn inode(&self, name: &str) -> io::Result<(u64, u64)> {
        let stat = rustix::fs::statat(&self.folder, name, AtFlags::empty())?;
        Ok((stat.st_dev, stat.st_ino))
    }

    /// Whether `name` leads somewhere else for this process than for the tracer.
    pub(crate) fn differs_in(&self, name: &str) -> bool {
        let ours = Self::own().and_then(|own| own.inode(name));
        matches!((self.inode(name), ours), (Ok(theirs), Ok(ours)) if theirs != ours)
    }

    pub(crate) fn stat(&self) -> io::Result<Stat> {
        Stat::parse(&self.text("stat")?).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    pub(crate) fn parent(&self) -> io::Result<Self> {
        Self::open(self.stat()?.parent)
    }

    /// The newest first, unless pids have wrapped around.
    pub(crate) fn children(&self) -> impl DoubleEndedIterator<Item = Self> {
        all().rev().filter(|process| process.stat().is_ok_and(|stat| stat.parent == self.pid))
    }

    /// The oldest child with such a command line.
    pub(super) fn titled(&self, is_it: impl Fn(&str) -> bool) -> Option<Self> {
        let is_it = |child: &Self| child.text("cmdline").is_ok_and(|cmdline| is_it(&cmdline));
        // Not every kernel lists a process's children.
        let Ok(pids) = self.text(&format!("task/{}/children", self.pid)) else {
            return self.children().rfind(is_it);
        };
        pids.split_whitespace().filter_map(|pid| Self::open(Pid(pid.parse().ok()?)).ok()).find(is_it)
    }

    /// The numbers on one line of `status`.
    pub(crate) fn status(&self, key: &str) -> io::Result<Vec<u32>> {
        let status = self.text("status")?;
        let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        Ok(line.unwrap_or("").split_whitespace().filter_map(|number| number.parse().ok()).collect())
    }

    pub(crate) fn identity(&self) -> io::Result<Identity> {
        let (namespace_device, namespace_inode) = self.inode("ns/pid")?;
        let inner_pid = self.status("NSpid")?.pop().unwrap_or(self.pid.0);
        Ok(Identity { pid: self.pid, inner_pid, namespace_device, namespace_inode })
    }

    /// Each open descriptor, with its path.
    pub(crate) fn descriptors(&self) -> io::Result<Vec<(i32, PathBuf)>> {
        self.first_descriptors(usize::MAX)
    }

    /// The same for the lowest few. It touches none of the files, so no file system can hold it up.
    pub(super) fn first_descriptors(&self, most: usize) -> io::Result<Vec<(i32, PathBuf)>> {
        let mut open = Vec::new();
        for entry in Dir::new(self.file("fd")?)?.take(most) {
            let Ok(number) = entry?.file_name().to_string_lossy().parse() else { continue };
            match self.link(&format!("fd/{number}")) {
                Ok(path) => open.push((number, path)),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
                Err(_) => {}
            }
        }
        Ok(open)
    }

    /// One line of a descriptor's `fdinfo`, such as `flags`, which is octal.
    pub(super) fn descriptor_info(&self, descriptor: i32, key: &str, radix: u32) -> Option<u64> {
        let info = self.text(&format!("fdinfo/{descriptor}")).ok()?;
        let value = info.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
        u64::from_str_radix(value.trim(), radix).ok()
    }

    pub(super) fn pidfd(&self) -> io::Result<OwnedFd> {
        Ok(rustix::process::pidfd_open(raw(self.pid).ok_or(io::ErrorKind::NotFound)?, PidfdFlags::empty())?)
    }
}

pub(super) fn raw(pid: Pid) -> Option<rustix::process::Pid> {
    rustix::process::Pid::from_raw(pid.0.try_into().ok()?)
}

pub(crate) fn has_exited(pidfd: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

/// Every pid, with the inode of its folder. A later process with the same pid has another inode.
pub(super) fn pids() -> Vec<(Pid, u64)> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((Pid(entry.file_name().to_str()?.parse().ok()?), entry.ino()))).collect()
}

pub(super) fn all() -> impl DoubleEndedIterator<Item = Process> {
    pids().into_iter().filter_map(|(pid, _)| Process::open(pid).ok())
}

/// The fields of `/proc/PID/stat` that matter here. Times are in clock ticks.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Stat {
    pub comm: String,
    /// Such as `D`, for a sleep that waits for a disk.
    pub state: char,
    pub parent: Pid,
    pub user: u64,
    pub kernel: u64,
    /// What the children that it has waited for took, in either mode.
    pub children: u64,
    /// Since the boot.
    pub began: u64,
    /// The CPU that it last ran on, if it has only one thread.
    pub processor: Option<usize>,
}

impl Stat {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let stat = procfs_core::process::Stat::from_read(text.as_bytes()).ok()?;
        Some(Self {
            state: stat.state,
            parent: Pid(stat.ppid as u32),
            user: stat.utime,
            kernel: stat.stime,
            children: stat.cutime.saturating_add(stat.cstime) as u64,
            began: stat.starttime,
            processor: stat.processor.filter(|_| stat.num_threads == 1).map(|number| number as usize),
            comm: stat.comm,
        })
    }
}

pub(super) fn nanos_of_ticks(ticks: u64) -> u64 {
    ticks.saturating_mul(SECOND / rustix::param::clock_ticks_per_second())
}

/// Names what [`parse_syscall`] gives.
pub(super) fn syscall_of((number, _): (u16, [u64; 4])) -> Option<Syscall> {
    Some(Syscall::named(syscalls::Sysno::new(number.into())?.name()))
}

/// Reads `/proc/PID/syscall`, which has no arguments while the process runs or is outside a call.
pub(super) fn parse_syscall(text: &str) -> Option<(u16, [u64; 4])> {
    let mut words = text.split_ascii_whitespace();
    let number = words.next()?.parse().ok()?;
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    Some((number, [argument()?, argument()?, argument()?, argument()?]))
}
