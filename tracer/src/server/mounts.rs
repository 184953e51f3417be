//! Reads a process's `mountinfo`.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use evidence::Pid;

use super::process::Process;
use super::root::Root;

/// The mounts and the files that one process sees.
pub(super) type View = (Vec<Mount>, Arc<Root>);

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

    /// The writable layer of an overlay, in the namespace of whoever mounted it.
    pub(super) fn upper_layer(&self) -> Option<&str> {
        self.options.iter().find_map(|option| option.strip_prefix("upperdir="))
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

/// The process's own view comes first. A container sees only part of the mounts and cgroups, and the tracer or init
/// may see the rest.
pub(super) fn views(process: &Process, root: &Arc<Root>) -> Vec<View> {
    let place = |process: &Process| process.inode("ns/mnt").ok().zip(process.inode("root").ok());
    let (mut seen, mut views) = (vec![place(process)], vec![(of(process), root.clone())]);
    for other in [Process::own(), Process::open(Pid(1))].into_iter().flatten() {
        if !seen.contains(&place(&other)) {
            seen.push(place(&other));
            views.extend(Root::of(&other).map(|root| (of(&other), Arc::new(root))));
        }
    }
    views
}

/// The mount that a handle was opened through.
pub(super) fn holding<'a>(mounts: &'a [Mount], handle: &OwnedFd) -> Option<&'a Mount> {
    let id = Process::own().ok()?.descriptor_info(handle.as_raw_fd(), "mnt_id", 10)?;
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
