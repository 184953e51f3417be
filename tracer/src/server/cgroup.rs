//! Finds the limits that a process's cgroups, v1 or v2, put on its reads.

use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::mounts::Mount;
use super::root::Root;
use crate::model::Pid;

/// Bounds the cgroups of one level that are searched for a process.
const MOST_SEARCHED: usize = 4096;

/// Where the last search ended. Those of one server all end there, so it is tried first.
static FOUND: Mutex<Option<PathBuf>> = Mutex::new(None);

/// The mounts and the files of a process, through which cgroups may be visible.
pub type View<'a> = (&'a [Mount], &'a Root);

/// One line of a cgroup's limits.
#[derive(Debug, PartialEq, Eq)]
pub struct Limit {
    /// `major:minor`.
    pub device: String,
    pub iops: Option<u64>,
    pub bytes: Option<u64>,
}

/// The limits on the process whose `/proc/PID/cgroup` is `membership`, and whether those are all.
pub fn limits(pid: Pid, membership: &str, views: &[View<'_>]) -> (Vec<Limit>, bool) {
    let mut limits = Vec::new();
    // Without a hierarchy that controls I/O, nothing limits it.
    let Some((version_1, path)) = io_cgroup(membership) else { return (limits, true) };
    for (mounts, root) in views {
        let hierarchies = mounts.iter().filter(|mount| match mount.filesystem.as_str() {
            "cgroup" => version_1 && mount.options.iter().any(|option| option == "blkio"),
            filesystem => !version_1 && filesystem == "cgroup2",
        });
        for mount in hierarchies {
            let Some(folder) = locate(pid, path, mount, root) else { continue };
            let read = |folder: &Path, name| root.text(folder.join(name)).unwrap_or_default();
            if version_1 {
                // Here a limit does not pass down to the cgroups below.
                let iops = read(&folder, "blkio.throttle.read_iops_device");
                return (parse_throttle(&iops, &read(&folder, "blkio.throttle.read_bps_device")), true);
            }
            for folder in folder.ancestors().take_while(|folder| folder.starts_with(&mount.point)) {
                limits.extend(parse_io_max(&read(folder, "io.max")));
            }
            // Only the top of the hierarchy lacks this file. A container's mount begins further down.
            if root.handle(mount.point.join("cgroup.events")).is_err() {
                return (limits, true);
            }
        }
    }
    (limits, false)
}

/// The folder in which a mount shows the cgroup at `path`.
///
/// The kernel gives both `path` and the mount's root from the top of our own cgroup namespace. Where the root
/// climbs higher than the path, the names on the way back down are not given, so those levels are searched.
fn locate(pid: Pid, path: &Path, mount: &Mount, root: &Root) -> Option<PathBuf> {
    let ((climbed, rest), (mount_climbed, mount_rest)) = (climb(path), climb(&mount.root));
    if mount_climbed == 0 {
        return mount.shows(path).filter(|folder| root.handle(folder).is_ok());
    }
    let pid = pid.to_string();
    let holds = |folder: &PathBuf| {
        root.text(folder.join("cgroup.procs")).is_ok_and(|pids| pids.lines().any(|line| line == pid))
    };
    if mount_climbed <= climbed || mount_rest.components().next().is_some() {
        return mount.shows(path).filter(holds);
    }
    let found = || FOUND.lock().unwrap_or_else(PoisonError::into_inner);
    let last = found().clone();
    last.filter(|folder| folder.starts_with(&mount.point)).filter(holds).or_else(|| {
        let mut level = vec![mount.point.clone()];
        for _ in climbed..mount_climbed {
            level = level.iter().flat_map(|folder| root.folders(folder)).take(MOST_SEARCHED).collect();
        }
        let folder = level.into_iter().map(|folder| folder.join(&rest)).find(holds)?;
        Some(found().insert(folder).clone())
    })
}

/// How many levels a path such as `/../../a` climbs, and the way down from there.
fn climb(path: &Path) -> (usize, PathBuf) {
    let up = path.components().filter(|part| *part == Component::ParentDir).count();
    (up, path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

/// Whether v1 controls I/O, and the cgroup in the hierarchy that does.
pub fn io_cgroup(membership: &str) -> Option<(bool, &Path)> {
    let lines = || membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let version_1 = lines().find(|(controllers, _)| controllers.split(',').any(|name| name == "blkio"));
    let (controllers, path) =
        version_1.or_else(|| lines().find(|(controllers, _)| controllers.is_empty()))?;
    Some((!controllers.is_empty(), Path::new(path)))
}

pub fn parse_throttle(iops: &str, bytes: &str) -> Vec<Limit> {
    let pair =
        |line: &str| line.split_once(' ').map(|(device, value)| (device.to_owned(), value.parse().ok()));
    let iops = iops.lines().filter_map(pair).map(|(device, iops)| Limit { device, iops, bytes: None });
    iops.chain(bytes.lines().filter_map(pair).map(|(device, bytes)| Limit { device, iops: None, bytes }))
        .collect()
}

pub fn parse_io_max(text: &str) -> impl Iterator<Item = Limit> {
    text.lines().filter_map(|line| {
        let (device, values) = line.split_once(' ')?;
        let value = |key| values.split(' ').find_map(|word| word.strip_prefix(key)?.parse().ok());
        Some(Limit { device: device.to_owned(), iops: value("riops="), bytes: value("rbps=") })
    })
}
