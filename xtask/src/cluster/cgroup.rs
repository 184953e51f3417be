//! A cgroup, v1 or v2, that counts and caps a server's reads from one disk, and can limit its other resources.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::fs::{major, minor};

use crate::process::Run;

const MOUNT: &str = "/sys/fs/cgroup";

/// Stands for no cap: cgroup v1 counts reads only while there is some limit.
const UNLIMITED: u32 = 10_000_000;

/// Reads that a server submitted to its disk, by the kernel's own accounting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reads {
    pub count: u64,
    pub bytes: u64,
}

/// A limit besides that on reads.
#[derive(Clone, Copy, Debug)]
pub enum Quota {
    /// Bytes a second. 0 lifts it.
    Writes(u64),
    /// Of one core.
    CpuPercent(u32),
    MemoryBytes(u64),
    Frozen(bool),
}

#[derive(Clone, Copy)]
enum Version {
    V1,
    V2,
}

pub(super) struct Cgroup {
    pub folder: PathBuf,
    version: Version,
    /// As `major:minor`.
    disk: String,
}

impl Cgroup {
    /// Makes a cgroup with the name of `root`, for the disk that holds it.
    pub(super) fn create(root: &Path) -> Result<Self> {
        let disk = disk_of(root).with_context(|| format!("{} is not on a block device", root.display()))?;
        let (version, parent) = parent(Path::new(MOUNT), &fs::read_to_string("/proc/self/cgroup")?)?;
        let folder = parent.join(root.file_name().context("a pair's folder has a name")?);
        fs::create_dir(&folder).with_context(|| format!("cannot make the cgroup {}", folder.display()))?;
        let cgroup = Self { folder, version, disk };
        cgroup.limit_read_iops(None).inspect_err(|_| drop(fs::remove_dir(&cgroup.folder)))?;
        Ok(cgroup)
    }

    pub(super) fn limit_read_iops(&self, iops: Option<u32>) -> Result<()> {
        let (file, line) = self.limit(iops);
        fs::write(&file, &line).with_context(|| format!("cannot write `{line}` to {}", file.display()))
    }

    pub(super) fn reads(&self) -> Result<Reads> {
        let read = |file: &str, key: &str| {
            anyhow::Ok(counter(&fs::read_to_string(self.folder.join(file))?, &self.disk, key))
        };
        Ok(match self.version {
            Version::V1 => Reads {
                count: read("blkio.throttle.io_serviced", " Read ")?,
                bytes: read("blkio.throttle.io_service_bytes", " Read ")?,
            },
            Version::V2 => Reads { count: read("io.stat", " rios=")?, bytes: read("io.stat", " rbytes=")? },
        })
    }

    /// Sets a limit, and returns the folder of the cgroup that has it. In v1 that may be a new one.
    pub(super) fn impose(&self, quota: Quota) -> Result<PathBuf> {
        let (controller, file, value) = self.setting(quota);
        let mut folder = self.folder.clone();
        match (self.version, controller) {
            (_, "io") | (Version::V2, "freezer") => {}
            (Version::V1, _) => {
                folder = self.sibling(controller)?;
                fs::create_dir_all(&folder)?;
            }
            (Version::V2, _) => {
                fs::write(folder.with_file_name("cgroup.subtree_control"), format!("+{controller}"))?;
            }
        }
        fs::write(folder.join(file), &value).with_context(|| format!("cannot write `{value}` to {file}"))?;
        Ok(folder)
    }

    fn setting(&self, quota: Quota) -> (&'static str, &'static str, String) {
        let disk = &self.disk;
        match (self.version, quota) {
            (Version::V1, Quota::Writes(bytes)) => {
                ("io", "blkio.throttle.write_bps_device", format!("{disk} {bytes}"))
            }
            (Version::V2, Quota::Writes(0)) => ("io", "io.max", format!("{disk} wbps=max")),
            (Version::V2, Quota::Writes(bytes)) => ("io", "io.max", format!("{disk} wbps={bytes}")),
            (Version::V1, Quota::CpuPercent(percent)) => ("cpu", "cpu.cfs_quota_us", format!("{percent}000")),
            (Version::V2, Quota::CpuPercent(percent)) => ("cpu", "cpu.max", format!("{percent}000")),
            (Version::V1, Quota::MemoryBytes(bytes)) => {
                ("memory", "memory.limit_in_bytes", bytes.to_string())
            }
            (Version::V1, Quota::Frozen(frozen)) => {
                ("freezer", "freezer.state", if frozen { "FROZEN" } else { "THAWED" }.to_owned())
            }
            (Version::V2, Quota::Frozen(frozen)) => {
                ("freezer", "cgroup.freeze", u8::from(frozen).to_string())
            }
            (Version::V2, Quota::MemoryBytes(bytes)) => ("memory", "memory.max", bytes.to_string()),
        }
    }

    /// The folder of the same name below our own cgroup in another hierarchy of v1.
    fn sibling(&self, controller: &str) -> Result<PathBuf> {
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = own_cgroup(&memberships, controller)
            .with_context(|| format!("no cgroup controls {controller}"))?;
        Ok(Path::new(MOUNT).join(controller).join(own).join(self.folder.file_name().unwrap_or_default()))
    }

    /// What `reaper.sh` needs to lift the caps and remove the cgroups.
    pub(super) fn reaper_arguments(&self) -> Vec<OsString> {
        let ((file, line), (_, writes, no_limit)) = (self.limit(None), self.setting(Quota::Writes(0)));
        let caps = [
            self.folder.clone().into(),
            file.into(),
            line.into(),
            self.folder.join(writes).into(),
            no_limit.into(),
        ];
        caps.into_iter()
            .chain(["cpu", "memory"].into_iter().filter_map(|it| Some(self.sibling(it).ok()?.into())))
            .collect()
    }

    fn limit(&self, iops: Option<u32>) -> (PathBuf, String) {
        let (file, value) = match self.version {
            Version::V1 => ("blkio.throttle.read_iops_device", iops.unwrap_or(UNLIMITED).to_string()),
            Version::V2 => ("io.max", iops.map_or("riops=max".into(), |iops| format!("riops={iops}"))),
        };
        (self.folder.join(file), format!("{} {value}", self.disk))
    }
}

/// The number after `key` on one of the disk's lines. A disk that was never read has no line.
fn counter(text: &str, disk: &str, key: &str) -> u64 {
    let lines = text.lines().filter(|line| line.split(' ').next() == Some(disk));
    lines.filter_map(|line| line.split_once(key)?.1.split(' ').next()?.parse::<u64>().ok()).sum()
}

fn own_cgroup<'a>(memberships: &'a str, controller: &str) -> Option<&'a str> {
    let mut lines = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    lines.find(|(names, _)| names.split(',').any(|name| name == controller)).map(|(_, path)| path)
}

/// The cgroup nearest to our own whose children can have I/O limits.
fn parent(mount: &Path, memberships: &str) -> Result<(Version, PathBuf)> {
    let own = |controller| own_cgroup(memberships, controller);
    if let Some(path) = own("blkio") {
        return Ok((Version::V1, mount.join("blkio").join(path)));
    }
    // In v2 only the root can both hold processes and hand a controller to its children.
    let own = mount.join(own("").context("this process is in no cgroup that controls I/O")?);
    let control = |folder: &Path| folder.join("cgroup.subtree_control");
    let hands_on_io = |folder: &&Path| {
        fs::read_to_string(control(folder))
            .is_ok_and(|names| names.split_whitespace().any(|name| name == "io"))
    };
    if let Some(folder) = own.ancestors().find(hands_on_io) {
        return Ok((Version::V2, folder.to_owned()));
    }
    fs::write(control(mount), "+io").context("cannot enable the io controller of cgroup v2")?;
    Ok((Version::V2, mount.to_owned()))
}

/// The whole disk under a folder: limits do not apply to partitions.
fn disk_of(folder: &Path) -> Result<String> {
    let mut device = fs::metadata(folder)?.dev();
    if major(device) == 0 {
        // Btrfs gives its files an anonymous device.
        let source = Command::new("findmnt").args(["-nvf", "-o", "SOURCE", "-T"]).arg(folder).text()?;
        device = fs::metadata(source)?.rdev();
    }
    let sysfs = PathBuf::from(format!("/sys/dev/block/{}:{}", major(device), minor(device)));
    let file = if sysfs.join("partition").exists() { "../dev" } else { "dev" };
    Ok(fs::read_to_string(sysfs.join(file))?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_are_those_of_the_one_disk() {
        let v1 = "8:16 Read 5\n8:1 Read 7\n8:1 Write 9\nTotal 21\n";
        assert_eq!(counter(v1, "8:1", " Read "), 7);
        let v2 = "8:16 rbytes=1 wbytes=2 rios=3 wios=4\n8:1 rbytes=8192 wbytes=0 rios=2 wios=0\n";
        assert_eq!((counter(v2, "8:1", " rios="), counter(v2, "8:1", " rbytes=")), (2, 8192));
        assert_eq!(counter(v2, "9:0", " rios="), 0);
    }

    #[test]
    fn a_v2_cgroup_goes_under_the_nearest_ancestor_that_hands_on_io() -> Result<()> {
        let mount = tempfile::tempdir()?;
        let (mount, memberships) = (mount.path(), "0::/user/session\n");
        fs::create_dir_all(mount.join("user/session"))?;
        fs::write(mount.join("user/cgroup.subtree_control"), "cpu memory\n")?;
        assert_eq!(parent(mount, memberships)?.1, mount);
        assert_eq!(fs::read_to_string(mount.join("cgroup.subtree_control"))?, "+io");
        fs::write(mount.join("user/cgroup.subtree_control"), "cpu io memory\n")?;
        assert_eq!(parent(mount, memberships)?.1, mount.join("user"));
        Ok(())
    }
}
