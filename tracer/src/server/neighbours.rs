//! Names any of the host's processes, and finds the one at the other end of a pipe.

use std::path::Path;

use evidence::{Neighbour, Pid};

use super::process::{self, Process};
use super::sessions::title;
use super::title::Role;

/// Bounds how far up a process's ancestors are followed.
const GENERATIONS: usize = 16;
/// Bounds the descriptors that one search goes through: in all, of one process, and of one of the postmaster's
/// children. There may be thousands of those, and the logger's pipe has a low number.
const MOST_DESCRIPTORS: (usize, usize, usize) = (100_000, 4096, 16);

fn is_in_server(process: &Process, postmaster: Pid) -> bool {
    let line = std::iter::successors(process.try_clone().ok(), |process| process.parent().ok());
    line.take(GENERATIONS).any(|process| process.pid == postmaster)
}

/// A command line may hold a password, so only a title that PostgreSQL has set is kept.
pub(super) fn describe(process: &Process, postmaster: Pid) -> Option<Neighbour> {
    let stat = process.stat().ok()?;
    let title =
        (stat.parent == postmaster).then(|| title(process)).flatten().filter(|it| Role::of(it).is_some());
    Some(Neighbour {
        pid: process.pid,
        name: title.map_or(stat.comm, |title| title.trim().chars().take(200).collect()),
        state: stat.state,
        in_server: is_in_server(process, postmaster),
    })
}

/// A process that has a pipe open for reading. Of several it is one that is stopped, or else the youngest: a shell or
/// a postmaster keeps the end that it has handed to its child.
pub(super) fn reader_of(pipe: &Path, writer: Pid, postmaster: Pid) -> Option<Neighbour> {
    let mut left = MOST_DESCRIPTORS.0;
    let readers = process::all().filter(|process| process.pid != writer).filter_map(|process| {
        let stat = process.stat().ok()?;
        let most = if stat.parent == postmaster { MOST_DESCRIPTORS.2 } else { MOST_DESCRIPTORS.1 };
        let open = process.first_descriptors(most.min(left)).ok()?;
        left -= open.len();
        let mut ends = open.iter().filter(|(_, link)| link == pipe);
        let flags = |descriptor| process.descriptor_info(descriptor, "flags", 8);
        let reads = ends.any(|(it, _)| flags(*it).is_some_and(|flags| flags & libc::O_WRONLY as u64 == 0));
        reads.then_some((matches!(stat.state, 'T' | 't'), stat.began, process.pid))
    });
    describe(&Process::open(readers.max()?.2).ok()?, postmaster)
}
