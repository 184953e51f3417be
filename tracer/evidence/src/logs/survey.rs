//! Finds the startup process in the beginning of a log, by what each process does.

use std::collections::BTreeMap;

use anyhow::bail;

use super::CAPTURE;
use super::entry::{self, Action};
use super::header::Shown;
use super::input::Line;
use super::parser::{Event, Logged, Parser};
use crate::{File, Operation, Pid, Server, Sizes, Start};

/// So many reads of relations, and none that could be of WAL, are a query and not replay.
const READS_OF_A_QUERY: u64 = 10_000;

/// What the lines seen so far hold.
#[derive(Default)]
pub(super) struct Survey {
    parser: Parser,
    processes: BTreeMap<Option<Pid>, Process>,
    /// The best explanation of a log without calls.
    remark: Remark,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Remark {
    #[default]
    Empty,
    OtherText,
    Listing,
    Attached,
    Altered,
    Refused,
    Summary,
}

/// How sure it is that a process is the startup process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    /// It prefetches, or reads files that the log does not name.
    Possible,
    ReadsWal,
    /// It reads WAL, and touches relations.
    Replays,
}

struct Process {
    start: Start,
    calls: u64,
    /// The files that it has opened.
    files: BTreeMap<u32, File>,
    reads_wal: bool,
    writes_wal: bool,
    /// It has a client or a primary to listen to.
    receives: bool,
    prefetches: bool,
    writes_blocks: bool,
    reads: u64,
    unnamed_reads: u64,
    relation_reads: u64,
    /// The segment size that a WAL page's header and its file's name agree on.
    segment_bytes: Option<u32>,
}

/// The startup process of a log.
pub(super) struct Startup {
    pub start: Start,
    /// Whether the log shows any of its reads.
    pub reads: bool,
    /// Whether another process replays WAL too.
    pub rivalled: bool,
}

impl Survey {
    pub(super) fn add(&mut self, line: Line) {
        match self.parser.parse(line) {
            Event::Call(call) => {
                self.processes.entry(call.pid).or_insert_with(|| Process::new(&call)).add(&call);
            }
            Event::Unreadable if self.processes.is_empty() && is_like_a_call(line.text) => {
                self.remark = self.remark.max(Remark::Altered);
            }
            _ if self.processes.is_empty() => self.remark = self.remark.max(remark(line.text)),
            _ => {}
        }
    }

    pub(super) fn has_calls(&self) -> bool {
        !self.processes.is_empty()
    }

    /// The process that is most like a startup process. A mere possibility counts only if it is the only one.
    pub(super) fn startup(&self) -> Option<Startup> {
        let best = self.processes.values().filter_map(Process::likeness).max()?;
        let candidates = || self.processes.values().filter(|process| process.likeness() == Some(best));
        let rivalled = candidates().count() > 1;
        let process = candidates().max_by_key(|process| process.calls)?;
        let mut start = process.start.clone();
        let sizes = &mut start.server.sizes;
        sizes.wal_segment_bytes = process.segment_bytes.unwrap_or(sizes.wal_segment_bytes);
        (!rivalled || best > Likeness::Possible).then_some(Startup {
            start,
            reads: process.reads > 0,
            rivalled,
        })
    }

    /// Says why there is no startup process.
    pub(super) fn refuse<T>(&self) -> anyhow::Result<T> {
        const STALLED: &str = "A startup process that is idle, paused or blocked does no replay to show: \
            `sudo fadvise-trace --pid PID` tells what it waits for. Otherwise,";
        match (self.processes.len(), self.remark) {
            (0, Remark::Empty) => {
                bail!("the log is empty; strace writes to standard error unless it has -o, so {CAPTURE}")
            }
            (0, Remark::OtherText) => {
                bail!(
                    "this is not a recording, and it has no calls as strace or perf trace print them; \
                     {CAPTURE}"
                )
            }
            (0, Remark::Listing) => {
                bail!("this is a listing of descriptors, which goes after --fds, beside a log; {CAPTURE}")
            }
            (0, Remark::Attached) => {
                bail!("the log is empty: no call finished while it was taken. {STALLED} {CAPTURE}")
            }
            (0, Remark::Altered) => bail!(
                "its calls are in a form that cannot be read, as within JSON or CSV; take out their text, or \
                 {CAPTURE}"
            ),
            (0, Remark::Refused) => bail!("the log has no calls, because strace could not attach; {CAPTURE}"),
            (0, Remark::Summary) => bail!(
                "this is a summary from `strace -c` or `perf trace -s`, which lacks the calls themselves; \
                 {CAPTURE}"
            ),
            (1, _) => bail!(
                "the process in this log does not replay WAL, as a startup process does. {STALLED} {CAPTURE}"
            ),
            (count, _) => bail!(
                "none of the {count} processes in this log can be seen to replay WAL, as a startup process \
                 does. {STALLED} {CAPTURE}"
            ),
        }
    }
}

fn is_like_a_call(text: &[u8]) -> bool {
    ["pread64(", "fadvise64("].iter().any(|name| memchr::memmem::find(text, name.as_bytes()).is_some())
}

fn remark(text: &[u8]) -> Remark {
    let has = |part: &str| memchr::memmem::find(text, part.as_bytes()).is_some();
    match text {
        [] => Remark::Empty,
        _ if has("usecs/call") || has("Summary of events:") => Remark::Summary,
        _ if has("strace: ") && has("ptrace(") => Remark::Refused,
        _ if has("strace: Process ") || has("<detached ...>") || has("... [continued]") => Remark::Attached,
        [b'l', b'r' | b'-', ..] if has(" -> ") => Remark::Listing,
        _ => Remark::OtherText,
    }
}

impl Process {
    fn new(first: &Logged) -> Self {
        let Logged { source, clock, pid, start: at, .. } = *first;
        let server = Server { pid, ..Server::default() };
        Self {
            start: Start { at, clock, source, timed: false, server },
            calls: 0,
            files: BTreeMap::new(),
            reads_wal: false,
            writes_wal: false,
            receives: false,
            prefetches: false,
            writes_blocks: false,
            reads: 0,
            unnamed_reads: 0,
            relation_reads: 0,
            segment_bytes: None,
        }
    }

    fn likeness(&self) -> Option<Likeness> {
        let touches_relations = self.prefetches || self.writes_blocks || self.relation_reads > 0;
        let query = self.relation_reads >= READS_OF_A_QUERY && self.unnamed_reads == 0;
        match (self.reads_wal, touches_relations) {
            _ if self.receives => None,
            (true, true) => Some(Likeness::Replays),
            _ if self.writes_wal => None,
            (true, false) => Some(Likeness::ReadsWal),
            (false, _) => {
                (!query && (self.prefetches || self.unnamed_reads > 0)).then_some(Likeness::Possible)
            }
        }
    }

    fn add(&mut self, call: &Logged) {
        let entry = &call.entry;
        self.calls += 1;
        self.start.timed |= entry.nanos.is_some();
        self.receives |= entry.syscall.name() == "recvfrom";
        match entry.action {
            Action::Open { path, resolved } => {
                let file = self.file(resolved).or_else(|| self.file(path));
                if let Ok(number) = u32::try_from(entry.result) {
                    self.files.remove(&number);
                    self.files.extend(file.map(|file| (number, file)));
                }
            }
            Action::Close(number) => drop(self.files.remove(&number)),
            Action::Io { operation, descriptor, offset, data } => {
                let file = self.file(descriptor.path).or_else(|| self.files.get(&descriptor.number).copied());
                match (operation, file) {
                    (Operation::Prefetch, _) => self.prefetches = true,
                    (Operation::Write, Some(File::Wal { .. })) => self.writes_wal = true,
                    (Operation::Write, None | Some(File::Relation { .. })) => self.writes_blocks = true,
                    (Operation::Read, _) => self.read(file, offset, data),
                    _ => {}
                }
            }
            Action::OpenNameless | Action::Duplicate(_) | Action::Other => {}
        }
    }

    fn read(&mut self, file: Option<File>, offset: u64, data: &[u8]) {
        let shown = Shown::of(data);
        let page = shown.as_ref().and_then(|shown| shown.wal_page(offset));
        self.reads += 1;
        self.reads_wal |= page.is_some() || matches!(file, Some(File::Wal { .. }));
        if let Some(shown) = shown.as_ref().filter(|_| page.is_some() && self.start.server.major.is_none()) {
            self.start.server.major = shown.major();
        }
        match (file, page) {
            (Some(File::Wal { high, low, .. }), Some(page)) => {
                let first =
                    |bytes: &u32| (u64::from(high) << 32).checked_add(u64::from(low) * u64::from(*bytes));
                let fits = |bytes: &u32| low > 0 && first(bytes) == Some(page.lsn.0 - offset);
                self.segment_bytes = self.segment_bytes.max((20..=30).map(|shift| 1 << shift).find(fits));
            }
            (Some(File::Wal { .. }), None) => {
                let Sizes { wal_segment_bytes: bytes, .. } = &mut self.start.server.sizes;
                *bytes = (*bytes).max((offset.min((1 << 30) - 1) as u32 + 1).next_power_of_two());
            }
            (None, None) if shown.is_none() => self.unnamed_reads += 1,
            (None | Some(File::Relation { .. }), None) => self.relation_reads += 1,
            _ => {}
        }
    }

    /// The file at a path, which may also show the data directory.
    fn file(&mut self, escaped: &[u8]) -> Option<File> {
        let path = entry::path(escaped);
        if self.start.server.data_directory.is_none() {
            self.start.server.data_directory = data_directory(&path);
        }
        File::at(&path, |_| Some(0)).filter(|_| !path.is_empty())
    }
}

/// The data directory that holds the relation at `path`. WAL and tablespaces may lie elsewhere.
pub(super) fn data_directory(path: &str) -> Option<String> {
    let File::Relation { relation, .. } = File::at(path, |_| None)? else { return None };
    let (folder, _) = path.rsplit_once(if relation.database == 0 { "/global/" } else { "/base/" })?;
    folder.starts_with('/').then(|| folder.to_owned())
}
