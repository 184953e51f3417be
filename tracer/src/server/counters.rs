//! Rereads the kernel's counters through files that stay open.

use std::fs::File;
use std::os::unix::fs::FileExt;

use evidence::{CpuTimes, DeviceCounters, SECOND};
use procfs_core::FromRead;
use procfs_core::process::Schedstat;

use super::process::{Process, Stat, nanos_of_ticks};

/// The kernel counts a block device's traffic in these, whatever its real sector size.
const SECTOR_BYTES: u64 = 512;

/// Passes the present text of a short file in `/proc` or `/sys` to `parse`.
pub(super) fn reread<T>(file: &File, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut bytes = [0; 4096];
    let length = file.read_at(&mut bytes, 0).ok()?;
    parse(&String::from_utf8_lossy(&bytes[..length]))
}

pub(super) fn reread_as<T: FromRead>(file: &File) -> Option<T> {
    reread(file, |text| T::from_read(text.as_bytes()).ok())
}

/// The CPU time of one process.
pub(super) struct Cpu {
    stat: Option<File>,
    schedstat: Option<File>,
}

impl Cpu {
    pub(super) fn of(process: &Process) -> Self {
        Self { stat: process.file("stat").ok(), schedstat: process.file("schedstat").ok() }
    }

    pub(super) fn stat(&self) -> Option<Stat> {
        reread(self.stat.as_ref()?, Stat::parse)
    }

    pub(super) fn times(&self) -> Option<CpuTimes> {
        Some(self.times_with(&self.stat()?))
    }

    pub(super) fn times_with(&self, stat: &Stat) -> CpuTimes {
        let (user, kernel) = (nanos_of_ticks(stat.user), nanos_of_ticks(stat.kernel));
        // A kernel that does not count them shows no time slices.
        let exact = self.schedstat.as_ref().and_then(reread_as::<Schedstat>).filter(|it| it.pcount > 0);
        let (running, waiting) = exact.map(|it| (it.sum_exec_runtime, it.run_delay)).unzip();
        CpuTimes { user, kernel, running: running.unwrap_or(user.saturating_add(kernel)), waiting }
    }
}

pub(super) fn parse_device(device: &str, text: &str) -> Option<DeviceCounters> {
    let mut numbers = text.split_ascii_whitespace().map(|word| word.parse::<u64>().ok());
    let (reads, sectors, millis) = (numbers.next()??, numbers.nth(1)??, numbers.next()??);
    Some(DeviceCounters {
        device: device.to_owned(),
        reads,
        bytes: sectors.checked_mul(SECTOR_BYTES)?,
        read_nanos: millis.checked_mul(SECOND / 1000),
        limited: None,
    })
}
