//! Says what the descriptor of a call stands for, from its link alone: a `stat` could wait for the file system.

use std::path::{Path, PathBuf};

use evidence::{FileKind, OpenFile, Syscall};

use super::process::Process;

/// The calls that can wait, and whose first argument is a descriptor.
const ON_A_DESCRIPTOR: &str = "accept accept4 close connect copy_file_range fadvise64 fallocate fchmod fchown fcntl \
    fdatasync flock fstat fstatfs fsync ftruncate getdents64 ioctl lseek pread64 preadv preadv2 pwrite64 pwritev \
    pwritev2 read readahead readv recvfrom recvmsg sendfile sendmsg sendto sync_file_range syncfs write writev";

/// The file, with its link in `/proc`.
pub(super) fn of(
    process: &Process,
    call: Syscall,
    argument: u64,
    wchan: Option<&str>,
) -> Option<(OpenFile, PathBuf)> {
    ON_A_DESCRIPTOR.split(' ').find(|name| *name == call.name())?;
    let descriptor = argument as i32;
    let link = process.link(&format!("fd/{descriptor}")).ok()?;
    let kind = kind(&link.to_string_lossy(), wchan.unwrap_or(""));
    let within = process.link("cwd").ok().and_then(|data| link.strip_prefix(data).ok());
    let path = within.map_or(&*link, |path| if path == Path::new("") { Path::new(".") } else { path });
    let path = link.is_absolute().then(|| path.to_string_lossy().chars().take(200).collect());
    Some((OpenFile { descriptor, kind, path, reader: None }, link))
}

/// A pipe with a name shows only by where the kernel waits.
pub(super) fn kind(link: &str, wchan: &str) -> FileKind {
    let begins = |starts: &[&str]| starts.iter().any(|start| link.starts_with(start));
    match () {
        () if begins(&["socket:"]) => FileKind::Socket,
        () if begins(&["pipe:"]) || wchan.contains("pipe_") => FileKind::Pipe,
        () if begins(&["/dev/pts/", "/dev/tty", "/dev/console"]) => FileKind::Terminal,
        () if begins(&["/dev/shm/"]) || begins(&["/"]) && !begins(&["/dev/"]) => FileKind::Regular,
        () => FileKind::Other,
    }
}
