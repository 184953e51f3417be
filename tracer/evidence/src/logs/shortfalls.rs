//! Says what a log lacks, and what would complete it.

use std::collections::BTreeSet;

use super::descriptors::Descriptors;
use super::survey::Startup;
use crate::{Evidence, Fact, Observation, Pid};

/// The tally of what could not be used.
#[derive(Default)]
pub(super) struct Shortfalls {
    pid: Option<Pid>,
    rivalled: bool,
    pub others: BTreeSet<Option<Pid>>,
    pub other_calls: u64,
    /// The lines that came before any sign of the startup process, if they were too many to keep.
    pub passed_lines: u64,
    /// How many lines could not be read, and the number of the first.
    pub unreadable: Option<(u64, u64)>,
    /// The events that perf lost.
    pub lost: u64,
    /// Why the log could not be read to its end.
    pub broken: Option<String>,
    /// Whether a call was on a descriptor whose file is not known.
    unknown: bool,
    /// Whether there is a listing.
    pub listed: bool,
}

impl Shortfalls {
    pub(super) fn new(startup: &Startup) -> Self {
        Self { pid: startup.start.server.pid, rivalled: startup.rivalled, ..Self::default() }
    }

    /// What is known before the first call.
    pub(super) fn at_start(&self, has_wal: bool) -> impl Iterator<Item = Observation> {
        const WAL: &str = "a log does not hold the WAL's records; add --wal-dir with the server's pg_wal or \
            archive, to tell which prefetches a full-page image made needless";
        const DISK_READS: &str =
            "a log does not show which calls read from disk; `sudo fadvise-trace --pid PID` measures that";
        const SETTINGS: &str =
            "a log does not show the server's settings; `sudo fadvise-trace --pid PID` reads them";
        const RIVAL: &str = "another process reads WAL too; to report on that one, keep only its lines";
        let passed = || format!("the first {} lines show no replay, and were left out", self.passed_lines);
        facts([
            (Evidence::Wal, (!has_wal).then(|| WAL.into())),
            (Evidence::DiskReads, Some(DISK_READS.into())),
            (Evidence::Settings, Some(SETTINGS.into())),
            (Evidence::Input, self.rivalled.then(|| RIVAL.into())),
            (Evidence::Input, (self.passed_lines > 0).then(passed)),
        ])
    }

    /// What to say of a call on an unknown descriptor: nothing after the first.
    pub(super) fn at_unknown_descriptor(&mut self) -> impl Iterator<Item = Observation> {
        let remedy = match self.listed {
            true => "--fds does not prove them either, so capture with strace -y",
            false => "add --fds with the output of `ls -l /proc/PID/fd`, or capture with strace -y",
        };
        let first = !std::mem::replace(&mut self.unknown, true);
        let reason = first.then(|| format!("the log does not name the files of some calls; {remedy}"));
        facts([(Evidence::Descriptors, reason)])
    }

    /// What only the whole log shows.
    pub(super) fn at_end(&self, descriptors: &Descriptors, reads: bool) -> impl Iterator<Item = Observation> {
        const FILTERED: &str = "the log shows no read, so it may have been filtered, and no prefetch can be \
            shown to be used or unused; capture without -e or grep";
        const UNCONFIRMED: &str =
            "only --fds names the WAL segment, so positions in the WAL may be off by whole segments";
        let others = || {
            format!(
                "{} was taken as the startup process, and {} of {} left out",
                self.pid.map_or("the process without a pid".into(), |pid| format!("process {pid}")),
                counted(self.other_calls, "call", "calls"),
                counted(self.others.len() as u64, "other process", "other processes"),
            )
        };
        let unreadable = |(lines, first)| {
            format!(
                "{} could not be read, the first at line {first}; capture with -o FILE, and leave the file \
                 as it is",
                counted(lines, "line", "lines")
            )
        };
        let lost = || {
            let events = counted(self.lost, "event", "events");
            format!("perf lost {events}; give it a larger buffer with -m 64M")
        };
        let broken = |error| format!("the rest of the log could not be read: {error}");
        let doubtful = |number| {
            format!(
                "descriptor {number} changed during the log, so --fds may name the wrong file for its early \
                 calls; capture with strace -y"
            )
        };
        facts([
            (Evidence::Input, (self.other_calls > 0).then(others)),
            (Evidence::Input, self.unreadable.map(unreadable)),
            (Evidence::Input, (self.lost > 0).then(lost)),
            (Evidence::Input, self.broken.as_ref().map(broken)),
            (Evidence::Input, (!reads).then(|| FILTERED.into())),
            (Evidence::Descriptors, descriptors.seeds.doubtful().next().map(doubtful)),
            (Evidence::Descriptors, descriptors.seeds.unconfirmed_wal().map(|_| UNCONFIRMED.into())),
            (Evidence::Names, descriptors.tablespaces.shortfall()),
        ])
    }
}

fn facts<const N: usize>(reasons: [(Evidence, Option<String>); N]) -> impl Iterator<Item = Observation> {
    let given = reasons.into_iter().filter(|(_, reason)| reason.is_some());
    given.map(|(evidence, reason)| Fact::Missing { evidence, reason }.into())
}

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
