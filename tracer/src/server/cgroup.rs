//! Finds a process's cgroups, v1 or v2, and the limits that they put on its disks.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use evidence::{Load, Pid};

use super::mounts::{Mount, View};
use super::root::Root;

/// Bounds the cgroups of one level that are searched for a process.
const MOST_SEARCHED: usize = 4096;

/// Where the last search in each mount ended. Those of one server all end there, so it is tried first.
static FOUND: Mutex<BTreeMap<PathBuf, PathBuf>> = Mutex::new(BTreeMap::new());

/// One cgroup's folder.
#[derive(Clone)]
pub(super) struct Cgroup {
    folder: PathBuf,
    root: Arc<Root>,
    version_1: bool,
}

impl Cgroup {
    pub(super) fn open(&self, name: &str) -> Option<File> {
        self.root.file(self.folder.join(name)).ok()
    }

    /// Empty if it has no such file.
    pub(super) fn text(&self, name: &str) -> String {
        self.root.text(self.folder.join(name)).unwrap_or_default()
    }

    /// What it has read from the disk with this `major:minor`. In v2, that includes the cgroups below it.
    pub(super) fn reads(&self, disk: &str) -> Load {
        let count = |file, key| parse_io_counter(&self.text(file), disk, key);
        match self.version_1 {
            true => Load {
                reads: count("blkio.throttle.io_serviced", " Read "),
                bytes: count("blkio.throttle.io_service_bytes", " Read "),
            },
            false => Load { reads: count("io.stat", " rios="), bytes: count("io.stat", " rbytes=") },
        }
    }

    /// The processes in it and below it.
    pub(super) fn members(&self) -> HashSet<Pid> {
        let (mut unseen, mut members) = (vec![self.folder.clone()], HashSet::new());
        for _ in 0..MOST_SEARCHED {
            let Some(folder) = unseen.pop() else { break };
            let pids = self.root.text(folder.join("cgroup.procs")).unwrap_or_default();
            members.extend(pids.lines().filter_map(|pid| pid.parse().ok().map(Pid)));
            unseen.extend(self.root.folders(&folder));
        }
        members
    }
}

/// One line of a cgroup's limits.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Limit {
    /// `major:minor`.
    pub device: String,
    pub iops: Option<u64>,
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Read,
    Write,
}

/// A process's cgroup for one controller, and those above it, as far as they can be seen.
#[derive(Default)]
pub(super) struct Lineage {
    pub version_1: bool,
    /// Its own comes first.
    pub cgroups: Vec<Cgroup>,
    /// Whether no other can limit it.
    pub whole: bool,
}

impl Lineage {
    /// `membership` is the process's `/proc/PID/cgroup`, and `controller` a name in cgroup v1, or empty for v2.
    pub(super) fn of(pid: Pid, membership: &str, controller: &str, views: &[View]) -> Self {
        // Without a hierarchy that has the controller, nothing limits it.
        let Some((version_1, path)) = cgroup_for(controller, membership) else {
            return Self { whole: true, ..Self::default() };
        };
        let mut lineage = Self { version_1, ..Self::default() };
        for (mounts, root) in views {
            let hierarchies = mounts.iter().filter(|mount| match mount.filesystem.as_str() {
                "cgroup" => version_1 && mount.options.iter().any(|option| option == controller),
                filesystem => !version_1 && filesystem == "cgroup2",
            });
            for mount in hierarchies {
                let Some(folder) = locate(pid, path, mount, root) else { continue };
                let within = folder.ancestors().take_while(|folder| folder.starts_with(&mount.point));
                lineage.cgroups.extend(within.map(|it| Cgroup {
                    folder: it.to_owned(),
                    root: root.clone(),
                    version_1,
                }));
                // Only the top of the hierarchy lacks this file. A container's mount begins further down.
                if version_1 || root.handle(mount.point.join("cgroup.events")).is_err() {
                    return Self { whole: true, ..lineage };
                }
            }
        }
        lineage
    }

    /// The limits on disks, each with the cgroup that has it, if the controller is `blkio`.
    pub(super) fn limits(&self, direction: Direction) -> Vec<(Limit, &Cgroup)> {
        let verb = ["read", "write"][direction as usize];
        let of = |cgroup: &Cgroup| {
            let throttle = |unit| cgroup.text(&format!("blkio.throttle.{verb}_{unit}_device"));
            match self.version_1 {
                true => parse_throttle(&throttle("iops"), &throttle("bps")),
                false => parse_io_max(&cgroup.text("io.max"), direction),
            }
        };
        // In v1 a limit does not pass down to the cgroups below.
        let binding = self.cgroups.iter().take(if self.version_1 { 1 } else { usize::MAX });
        binding.flat_map(|cgroup| of(cgroup).into_iter().map(move |limit| (limit, cgroup))).collect()
    }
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
    let last = found().get(&mount.point).cloned();
    last.filter(holds).or_else(|| {
        let mut level = vec![mount.point.clone()];
        for _ in climbed..mount_climbed {
            level = level.iter().flat_map(|folder| root.folders(folder)).take(MOST_SEARCHED).collect();
        }
        let folder = level.into_iter().map(|folder| folder.join(&rest)).find(holds)?;
        found().insert(mount.point.clone(), folder.clone());
        Some(folder)
    })
}

/// How many levels a path such as `/../../a` climbs, and the way down from there.
fn climb(path: &Path) -> (usize, PathBuf) {
    let up = path.components().filter(|part| *part == Component::ParentDir).count();
    (up, path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

/// Whether v1 has a controller, and the cgroup in the hierarchy that does.
pub(super) fn cgroup_for<'a>(controller: &str, membership: &'a str) -> Option<(bool, &'a Path)> {
    let lines = || membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let version_1 = lines().find(|(controllers, _)| controllers.split(',').any(|name| name == controller));
    let (controllers, path) =
        version_1.or_else(|| lines().find(|(controllers, _)| controllers.is_empty()))?;
    Some((!controllers.is_empty(), Path::new(path)))
}

pub(super) fn parse_throttle(iops: &str, bytes: &str) -> Vec<Limit> {
    let pair =
        |line: &str| line.split_once(' ').map(|(device, value)| (device.to_owned(), value.parse().ok()));
    let iops = iops.lines().filter_map(pair).map(|(device, iops)| Limit { device, iops, bytes: None });
    iops.chain(bytes.lines().filter_map(pair).map(|(device, bytes)| Limit { device, iops: None, bytes }))
        .collect()
}

/// The number after `key` on one of the disk's lines. A disk that was never read has no line.
pub(super) fn parse_io_counter(text: &str, disk: &str, key: &str) -> u64 {
    let mut lines = text.lines().filter(|line| line.split(' ').next() == Some(disk));
    lines.find_map(|line| line.split_once(key)?.1.split(' ').next()?.parse().ok()).unwrap_or(0)
}

pub(super) fn parse_io_max(text: &str, direction: Direction) -> Vec<Limit> {
    let [iops, bytes] = [["riops=", "rbps="], ["wiops=", "wbps="]][direction as usize];
    let limit = |line: &str| {
        let (device, values) = line.split_once(' ')?;
        let value = |key| values.split(' ').find_map(|word| word.strip_prefix(key)?.parse().ok());
        Some(Limit { device: device.to_owned(), iops: value(iops), bytes: value(bytes) })
    };
    text.lines().filter_map(limit).collect()
}
