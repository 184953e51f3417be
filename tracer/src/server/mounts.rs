//! Reads a process's `mountinfo`.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use super::process::Process;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Mount {
    pub id: u64,
    /// `major:minor`.
    pub device: String,
    /// The folder of the file system that is mounted.
    pub root: PathBuf,
    /// Where, as the process sees it.
    pub point: PathBuf,
    pub filesystem: String,
    pub source: String,
    /// The file system's own.
    pub options: Vec<String>,
}

impl Mount {
    pub(super) fn parse(line: &str) -> Option<Self> {
        let (mount, filesystem) = line.split_once(" - ")?;
        let (mut mount, mut filesystem) = (mount.split(' '), filesystem.split(' '));
        Some(Self {
            id: mount.next()?.parse().ok()?,
            device: mount.nth(1)?.to_owned(),
            root: unescape(mount.next()?).into(),
            point: unescape(mount.next()?).into(),
            filesystem: unescape(filesystem.next()?),
            source: unescape(filesystem.next()?),
            options: filesystem.next()?.split(',').map(unescape).collect(),
        })
    }

    /// Where this mount shows a path that starts at the top of its file system.
    pub(super) fn shows(&self, path: &Path) -> Option<PathBuf> {
        let rest = path.strip_prefix(&self.root).ok().filter(|rest| !rest.starts_with(".."))?;
        Some(self.point.join(rest))
    }
}

pub(super) fn of(process: &Process) -> Vec<Mount> {
    process.text("mountinfo").unwrap_or_default().lines().filter_map(Mount::parse).collect()
}

/// The mount that a handle was opened through.
pub(super) fn holding<'a>(mounts: &'a [Mount], handle: &OwnedFd) -> Option<&'a Mount> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd())).ok()?;
    let id: u64 = info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim().parse().ok()?;
    mounts.iter().find(|mount| mount.id == id)
}

/// The kernel writes a separator within a field as a backslash and three octal digits.
fn unescape(field: &str) -> String {
    let mut parts = field.split('\\');
    let mut text = parts.next().unwrap_or("").to_owned();
    for part in parts {
        let code =
            part.split_at_checked(3).and_then(|(code, rest)| Some((u8::from_str_radix(code, 8).ok()?, rest)));
        let (letter, rest) = code.unwrap_or((b'\\', part));
        text.push(letter.into());
        text.push_str(rest);
    }
    text
}
