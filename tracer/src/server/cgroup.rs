//! Finds the limits that a process's cgroups, v1 or v2, put on its reads.

use std::path::Path;

use super::mounts::Mount;
use super::root::Root;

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

/// All limits on the process whose `/proc/PID/cgroup` is `membership`. `None` if no view shows its cgroup.
pub fn limits(membership: &str, views: &[View<'_>]) -> Option<Vec<Limit>> {
    let (version_1, path) = io_cgroup(membership)?;
    let mut limits = None;
    for (mounts, root) in views {
        let hierarchies = mounts.iter().filter(|mount| match mount.filesystem.as_str() {
            "cgroup" => version_1 && mount.options.iter().any(|option| option == "blkio"),
            filesystem => !version_1 && filesystem == "cgroup2",
        });
        for mount in hierarchies {
            let Some(folder) = mount.shows(path).filter(|folder| root.handle(folder).is_ok()) else {
                continue;
            };
            let limits: &mut Vec<_> = limits.get_or_insert_default();
            let read = |folder: &Path, name| root.text(folder.join(name)).unwrap_or_default();
            if version_1 {
                // Here a limit does not pass down to the cgroups below.
                let iops = read(&folder, "blkio.throttle.read_iops_device");
                limits.extend(parse_throttle(&iops, &read(&folder, "blkio.throttle.read_bps_device")));
            } else {
                for folder in folder.ancestors().take_while(|folder| folder.starts_with(&mount.point)) {
                    limits.extend(parse_io_max(&read(folder, "io.max")));
                }
            }
        }
    }
    limits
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
