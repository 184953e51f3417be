//! Finds the file system, the disk, the readahead size and the limits behind each tablespace.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use evidence::{DeviceCounters, Relation, Storage};

use super::cgroup::{Cgroup, Direction, Limit, Lineage};
use super::counters::{parse_device, reread};
use super::mounts::{self, Mount, View};
use super::process::Process;
use super::quotas::Quotas;
use super::root::{Root, filesystem_magic};

/// The file systems whose reads are charged to the task that asks, or that have no disk, by `statfs` magic.
const CHARGED: [(u32, &str); 7] = [
    (0xEF53, "ext4"),
    (0x5846_5342, "xfs"),
    (0x9123_683E, "btrfs"),
    (0xF2F5_2010, "f2fs"),
    (0x0102_1994, "tmpfs"),
    (0x8584_58F6, "ramfs"),
    (0x6969, "nfs"),
];
/// Bounds the depth of devices stacked on one another.
const STACKED_DEVICES: usize = 8;

/// The server's storage at one moment.
#[derive(Default)]
pub(super) struct Survey {
    pub volumes: Vec<Volume>,
    /// Whether the server's cgroup could be found, with all above it that can limit it.
    pub sees_cgroup: bool,
    pub quotas: Quotas,
    /// The `major:minor` of each file system, and of the disks under it.
    pub devices: Vec<String>,
    disks: Vec<Disk>,
}

/// Where the counters of one block device are.
struct Disk {
    name: String,
    stat: File,
    /// The cgroup with the tightest limit on reads, and the `major:minor` for which it has that.
    limited: Option<(Cgroup, String)>,
}

pub(super) struct Volume {
    pub storage: Storage,
    /// Whether reads from it show in a task's `read_bytes`.
    pub charged: bool,
}

impl Survey {
    pub(super) fn take(process: &Process, root: &Arc<Root>) -> Self {
        let views = mounts::views(process, root);
        let membership = process.text("cgroup");
        let [disks, cpu, memory] = ["blkio", "cpu", "memory"].map(|controller| {
            Lineage::of(process.pid, membership.as_deref().unwrap_or(""), controller, &views)
        });
        let limits = [Direction::Read, Direction::Write].map(|direction| disks.limits(direction));
        // A kernel may have no cgroups.
        let sees_cgroup =
            disks.whole && membership.err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound);
        let mut survey = Self { sees_cgroup, quotas: Quotas::of(&cpu, &memory), ..Self::default() };
        let data = root.handle(".").map(|folder| (Relation::DEFAULT_TABLESPACE, folder));
        let device = |folder: &OwnedFd| rustix::fs::fstat(folder).ok().map(|stat| stat.st_dev);
        let apart = |wal: &OwnedFd| data.as_ref().is_ok_and(|(_, data)| device(data) != device(wal));
        let wal = root.handle("pg_wal").ok().filter(apart).map(|folder| (Storage::WAL, folder));
        for (tablespace, folder) in data.into_iter().chain(root.tablespaces()).chain(wal) {
            survey.add(tablespace, folder, &views, &limits);
        }
        survey
    }

    fn add(&mut self, tablespace: u32, folder: OwnedFd, views: &[View], limits: &[Vec<(Limit, &Cgroup)>; 2]) {
        let mount_of =
            |folder: &OwnedFd| views.iter().find_map(|(mounts, _)| mounts::holding(mounts, folder));
        let top = mount_of(&folder);
        let folder = top.and_then(|mount| upper_layer(mount, &folder, views)).unwrap_or(folder);
        let mount = mount_of(&folder);
        let (found, release) = (filesystem_magic(&folder).ok(), release());
        let charged = CHARGED.iter().find(|(magic, _)| found == Some(*magic));
        let charged = charged.filter(|(_, name)| *name != "nfs" || charges_nfs(&release));

        let number = rustix::fs::fstat(&folder).map_or(0, |stat| stat.st_dev);
        let number = format!("{}:{}", rustix::fs::major(number), rustix::fs::minor(number));
        let btrfs = mount.filter(|mount| mount.filesystem == "btrfs").and_then(|mount| btrfs(&mount.source));
        let (bdi, device) = btrfs.unzip();
        let disk = whole_disk(&device.unwrap_or_else(|| Path::new("/sys/dev/block").join(&number)));
        let bdi = bdi.or_else(|| Some(disk.as_ref()?.join("bdi")));
        let bdi = bdi.unwrap_or_else(|| Path::new("/sys/class/bdi").join(&number));
        let kibibytes = line(&bdi.join("read_ahead_kb")).and_then(|size| size.parse::<u32>().ok());

        let stack = numbers_under(disk.clone());
        self.devices.extend(stack.iter().cloned().chain(mount.map(|mount| mount.device.clone())));
        let limits = |direction: Direction| {
            limits[direction as usize].iter().filter(|(limit, _)| stack.contains(&limit.device))
        };
        let device = disk.as_ref().and_then(|disk| Some(disk.file_name()?.to_str()?.to_owned()));
        if let Some((disk, name)) = disk.zip(device.clone())
            && self.disks.iter().all(|known| known.name != name)
            && let Ok(stat) = File::open(disk.join("stat"))
        {
            let for_blocks = |it: &Limit| it.iops.into_iter().chain(it.bytes.map(|it| it / 8192)).min();
            let limits = limits(Direction::Read).filter_map(|it| Some((for_blocks(&it.0)?, it)));
            let tightest = limits.min_by_key(|it| it.0);
            let limited = tightest.map(|(_, (limit, cgroup))| ((*cgroup).clone(), limit.device.clone()));
            self.disks.push(Disk { name, stat, limited });
        }
        let storage = Storage {
            tablespace,
            filesystem: top
                .map(|mount| mount.filesystem.as_str())
                .or(charged.map(|(_, name)| *name))
                .map(str::to_owned),
            device,
            large_folios: found.is_some_and(has_large_folios),
            readahead_bytes: kibibytes.and_then(|size| size.checked_mul(1024)),
            read_iops_limit: limits(Direction::Read).filter_map(|it| it.0.iops).min(),
            read_bytes_limit: limits(Direction::Read).filter_map(|it| it.0.bytes).min(),
            write_iops_limit: limits(Direction::Write).filter_map(|it| it.0.iops).min(),
            write_bytes_limit: limits(Direction::Write).filter_map(|it| it.0.bytes).min(),
        };
        self.volumes.push(Volume { storage, charged: charged.is_some() });
    }

    pub(super) fn counters(&self) -> Vec<DeviceCounters> {
        let read = |disk: &Disk| {
            let limited = disk.limited.as_ref().map(|(cgroup, number)| cgroup.reads(number));
            Some(DeviceCounters { limited, ..reread(&disk.stat, |text| parse_device(&disk.name, text))? })
        };
        self.disks.iter().filter_map(read).collect()
    }
}

fn line(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim_end().to_owned())
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The writable layer of an overlay. Its path is in the namespace of whoever mounted it, so a folder counts
/// only if its file system has the size that the overlay reports.
fn upper_layer(mount: &Mount, folder: &OwnedFd, views: &[View]) -> Option<OwnedFd> {
    let path = mount.upper_layer()?;
    let blocks = |folder: &OwnedFd| rustix::fs::fstatfs(folder).ok().map(|stat| stat.f_blocks);
    views.iter().filter_map(|(_, root)| root.handle(path).ok()).find(|upper| blocks(upper) == blocks(folder))
}

/// The folders in `/sys` of a btrfs file system's own readahead, and of the device that it was mounted from.
fn btrfs(source: &str) -> Option<(PathBuf, PathBuf)> {
    let source = fs::canonicalize(source).unwrap_or_else(|_| source.into());
    let name = source.file_name()?;
    let is_source = |device: &PathBuf| {
        device.file_name() == Some(name)
            || line(&device.join("dm/name")).is_some_and(|mapped| *mapped == *name)
    };
    entries("/sys/fs/btrfs")
        .find_map(|folder| Some((folder.join("bdi"), entries(folder.join("devices")).find(is_source)?)))
}

/// The folder in `/sys` of a disk, given its own or one of its partitions'. Limits are on whole disks.
pub(super) fn whole_disk(device: &Path) -> Option<PathBuf> {
    let mut folder = fs::canonicalize(device).ok()?;
    if folder.join("partition").exists() {
        folder.pop();
    }
    Some(folder)
}

/// The `major:minor` of a disk, and of each that it lies on alone.
pub(super) fn numbers_under(disk: Option<PathBuf>) -> Vec<String> {
    let stack = std::iter::successors(disk, |disk| only_slave(disk)).take(STACKED_DEVICES);
    stack.filter_map(|disk| line(&disk.join("dev"))).collect()
}

/// The disk under a device-mapper or RAID device, if there is just one: then its limits bound all reads.
fn only_slave(disk: &Path) -> Option<PathBuf> {
    let mut slaves = entries(disk.join("slaves")).map(|slave| whole_disk(&slave));
    let first = slaves.next()?;
    first.clone().filter(|_| slaves.all(|slave| slave == first))
}

/// The numbers of the kernel's release.
fn release() -> Vec<u32> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    release.split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect()
}

/// Linux 5.18 stopped charging NFS's readahead, and 6.3, 6.2.9 and 6.1.22 do so again. A distribution's older
/// kernel may have taken over the fault without the fix, so it is not trusted.
pub(super) fn charges_nfs(release: &[u32]) -> bool {
    release >= if release.starts_with(&[6, 2]) { &[6, 2, 9] } else { &[6, 1, 22] }
}

/// The kernel shows this nowhere, so it goes by release. Only the estimate of reads without prefetch uses it.
pub(crate) fn has_large_folios(magic: u32) -> bool {
    match CHARGED.iter().find(|(known, _)| *known == magic).map(|(_, name)| *name) {
        Some("xfs") => release()[..] >= [5, 18][..],
        Some("ext4") => release()[..] >= [6, 16][..],
        _ => false,
    }
}
