//! Asks the kernel which pages are in the page cache, and which are on their way there. It reads none.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

use crate::server::process::Process;
use crate::server::root::Root;

/// No file of a relation reaches this far.
const BEYOND: u64 = 1 << 40;
/// The same on every architecture, from Linux 6.5.
const SYS_CACHESTAT: libc::c_long = 451;
/// Bounds the time of a count of the reads in flight, and the size of one file in it.
const COUNT_FOR: Duration = Duration::from_millis(200);
const MOST_FILE_BYTES: u64 = 4 << 30;

/// To whoever may not write a file, the kernel says that all of it is cached.
pub(super) fn is_truthful(file: &File) -> bool {
    resident_pages(file, BEYOND, 1) == Some(0)
}

/// Whether the page at `offset` needs no further read.
pub(super) fn has_page(file: &File, offset: u64) -> bool {
    placed_pages(file, offset, 1).or_else(|| resident_pages(file, offset, 1)) == Some(1)
}

/// How many of so many pages, from the one at `offset` on, can be read without a wait.
#[expect(unsafe_code, reason = "the kernel answers this only for a mapping")]
fn resident_pages(file: &File, offset: u64, pages: usize) -> Option<u64> {
    let (offset, length) = (offset - offset % page_size() as u64, pages.checked_mul(page_size())?);
    let mut states = vec![0u8; pages];
    // SAFETY: the mapping is new, is never read, and ends here. The kernel writes one byte for each of its pages.
    let status = unsafe {
        let at =
            mmap(std::ptr::null_mut(), length, ProtFlags::empty(), MapFlags::SHARED, file, offset).ok()?;
        let status = libc::mincore(at, length, states.as_mut_ptr());
        munmap(at, length).ok()?;
        status
    };
    (status == 0).then(|| states.iter().map(|it| u64::from(it & 1)).sum())
}

/// The same with those that wait for their read.
#[expect(unsafe_code, reason = "no crate in use wraps cachestat")]
fn placed_pages(file: &File, offset: u64, pages: usize) -> Option<u64> {
    let (range, mut counts) =
        ([offset - offset % page_size() as u64, pages as u64 * page_size() as u64], [0u64; 5]);
    // SAFETY: the arrays have the layouts of `cachestat_range` and `cachestat`.
    let status =
        unsafe { libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), range.as_ptr(), counts.as_mut_ptr(), 0) };
    (status == 0).then_some(counts[0])
}

/// What waits for the disk in the relations that a process has open. That includes prefetches from before the trace.
pub(super) fn bytes_in_flight(process: &Process, root: &Root) -> Option<u64> {
    let (began, open) = (Instant::now(), process.descriptors().ok()?);
    let paths = open.iter().filter_map(|(number, _)| process.inner_link(&format!("fd/{number}")).ok());
    let is_relation = |path: &PathBuf| {
        matches!(
            evidence::File::at(&path.to_string_lossy(), |_| Some(0)),
            Some(evidence::File::Relation { .. })
        )
    };
    let count = |file: File| {
        let length = file.metadata().ok()?.len();
        (length <= MOST_FILE_BYTES && began.elapsed() < COUNT_FOR).then_some(())?;
        let pages = length as usize / page_size();
        if pages == 0 || placed_pages(&file, 0, pages)? == 0 {
            return Some(0);
        }
        let resident = resident_pages(&file, 0, pages).filter(|_| is_truthful(&file))?;
        Some(placed_pages(&file, 0, pages)?.saturating_sub(resident) * page_size() as u64)
    };
    BTreeSet::from_iter(paths.filter(is_relation))
        .iter()
        .filter_map(|path| root.file(path).ok())
        .map(count)
        .sum()
}
