//! Rereads the kernel's counters through files that stay open.

use std::fs::File;
use std::os::unix::fs::FileExt;

use evidence::{CpuTimes, DeviceCounters, SECOND};

use super::process::{Process, Stat};

/// The kernel counts a block device's traffic in these, whatever its real sector size.
const SECTOR_BYTES: u64 = 512;

/// Passes the present text of a short file in `/proc` or `/sys` to `parse`.
pub(super) fn reread<T>(file: &File, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut bytes = [0; 4096];
    let length = file.read_at(&mut bytes, 0).ok()?;
    parse(&String::from_utf8_lossy(&bytes[..length]))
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

    pub(super) fn times(&self) -> Option<CpuTimes> {
        let stat = reread(self.stat.as_ref()?, Stat::parse)?;
        let tick = SECOND / rustix::param::clock_ticks_per_second();
        let (user, kernel) = (stat.user.saturating_mul(tick), stat.kernel.saturating_mul(tick));
        let (running, waiting) =
            self.schedstat.as_ref().and_then(|file| reread(file, parse_schedstat)).unzip();
        Some(CpuTimes { user, kernel, running: running.unwrap_or(user.saturating_add(kernel)), waiting })
    }
}

/// The bytes that a task has asked of storage, from its `io`.
pub(super) fn parse_read_bytes(text: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix("read_bytes: ")?.parse().ok())
}

/// The nanoseconds running and waiting for a CPU. A kernel that does not count them shows no time slices.
pub(super) fn parse_schedstat(text: &str) -> Option<(u64, u64)> {
    let [running, waiting, slices] = numbers(text)?;
    (slices > 0).then_some((running, waiting))
}

pub(super) fn parse_device(device: &str, text: &str) -> Option<DeviceCounters> {
    let [reads, _merged, sectors, millis] = numbers(text)?;
    Some(DeviceCounters {
        device: device.to_owned(),
        reads,
        bytes: sectors.checked_mul(SECTOR_BYTES)?,
        read_nanos: millis.checked_mul(SECOND / 1000),
    })
}

fn numbers<const N: usize>(text: &str) -> Option<[u64; N]> {
    let numbers = text.split_ascii_whitespace().take(N).map(|word| word.parse().ok());
    numbers.collect::<Option<Vec<_>>>()?.try_into().ok()
}
