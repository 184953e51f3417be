//! Puts lines together into calls, each with its process and its time.

use foldhash::{HashMap, HashSet};

use super::entry::{Action, Body, Entry, Head, integer};
use super::input::{LONGEST_LINE, Line};
use super::{perf, strace};
use crate::{Clock, Pid, SECOND, Source, Syscall, Time};

/// The processes that are remembered as alive or in a call.
const MOST_PROCESSES: usize = 1 << 16;
/// The memory that the beginnings of unfinished calls take.
const MOST_UNFINISHED_BYTES: usize = 16 << 20;
const DAY: u64 = 86_400 * SECOND;

/// What a line amounts to.
pub(super) enum Event<'a> {
    Call(Logged<'a>),
    /// The end of a call whose beginning the log lacks.
    Orphan(Option<Pid>),
    /// perf dropped so many events.
    Lost(u64),
    Unreadable,
    Nothing,
}

/// A call in its place in the log.
pub(super) struct Logged<'a> {
    pub source: Source,
    pub clock: Clock,
    /// `None` in a log of one process that does not name it.
    pub pid: Option<Pid>,
    pub start: Time,
    pub entry: Entry<'a>,
}

/// The state that is carried from line to line.
#[derive(Default)]
pub(super) struct Parser {
    /// The part of a line that came before one of strace's own messages.
    interrupted: Vec<u8>,
    /// That part and the rest.
    mended: Vec<u8>,
    calls: Calls,
}

impl Parser {
    pub(super) fn parse<'a>(&'a mut self, line: Line<'a>) -> Event<'a> {
        // Markdown's fences, and the stacks (without their `>`) and dumps of `strace -k` and `-e read=`.
        const DECORATIONS: [&[u8]; 5] = [b"```", b"~~~", b"/", b"| ", b"* "];
        let mut text = line.text;
        if let Some((before, attached)) = attachment(text) {
            if self.calls.processes.alive.len() < MOST_PROCESSES {
                self.calls.processes.alive.extend(attached);
            }
            if self.interrupted.is_empty() && before.contains(&b'(') {
                self.interrupted.extend_from_slice(before);
            }
            return Event::Nothing;
        }
        if text.is_empty()
            || text.starts_with(b"strace: ")
            || DECORATIONS.iter().any(|it| text.starts_with(it))
        {
            return Event::Nothing;
        }
        if !self.interrupted.is_empty() {
            self.mended = std::mem::take(&mut self.interrupted);
            self.mended.extend_from_slice(text);
            text = &self.mended;
        }
        if let Some(events) = perf::lost(text) {
            return Event::Lost(events);
        }
        let head = perf::head(text).or_else(|| strace::head(text)).filter(|_| text.len() < LONGEST_LINE);
        head.and_then(|head| self.calls.add(head, line.ended)).unwrap_or(Event::Unreadable)
    }
}

/// Finds `strace: Process 123 attached` or `detached` at the end of a line, and gives what precedes it and
/// the process, if it was attached.
fn attachment(text: &[u8]) -> Option<(&[u8], Option<Pid>)> {
    const PROCESS: &[u8] = b"Process ";
    if !text.ends_with(b"tached") && !text.ends_with(b" threads") {
        return None;
    }
    let at = memchr::memmem::rfind(text, PROCESS)?;
    let (pid, rest) = integer(&text[at + PROCESS.len()..])?;
    let before = text[..at].strip_suffix(b"strace: ").or((at == 0).then_some(&[]))?;
    let before = before.strip_suffix(b"/usr/bin/").unwrap_or(before);
    Some((before, rest.starts_with(b" attached").then_some(Pid(pid.try_into().ok()?))))
}

#[derive(Default)]
struct Calls {
    processes: Processes,
    timeline: Timeline,
    unfinished: HashMap<Option<Pid>, (Time, Vec<u8>)>,
    unfinished_bytes: usize,
    joined: Vec<u8>,
    /// Whether the last call had a duration.
    timed: bool,
}

impl Calls {
    fn add<'a>(&'a mut self, head: Head<'a>, ended: bool) -> Option<Event<'a>> {
        let Head { source, clock, .. } = head;
        if let Body::Whole(text) | Body::Begun(text) = head.body {
            // Prose can look like a call. Only a call has a time, a pid or a system call's name.
            let bare = clock == Clock::None && head.pid.is_none();
            super::entry::syscall(text).filter(|(_, syscall, _)| !bare || *syscall != Syscall::UNKNOWN)?;
        } else if clock == Clock::None && head.pid.is_none() && matches!(head.body, Body::Remark) {
            return Some(Event::Nothing);
        }
        let mut start = self.timeline.place(&head);
        let pid = self.processes.identify(head.pid);
        let text = match head.body {
            Body::Whole(text) => text,
            Body::Begun(text) => {
                self.begin(pid, start, text);
                return Some(Event::Nothing);
            }
            Body::Resumed { name, rest } => {
                let Some(begun) = self.take(pid).filter(|(_, text)| text.starts_with(name)) else {
                    return Some(Event::Orphan(pid));
                };
                (start, self.joined) = begun;
                self.joined.extend_from_slice(rest);
                &self.joined
            }
            Body::Exited => {
                self.take(pid);
                if let Some(pid) = head.pid {
                    self.processes.alive.remove(&pid);
                }
                return Some(Event::Nothing);
            }
            Body::Remark => return Some(Event::Nothing),
        };
        let mut entry = if source == Source::Strace { strace::entry(text)? } else { perf::entry(text)? };
        entry.nanos = entry.nanos.or(head.nanos);
        // A last line can be cut off within its result or its duration, and still read like a call.
        let part_of_a_block = matches!(entry.action, Action::Io { .. }) && entry.result.max(0) % 1024 != 0;
        if !ended && (part_of_a_block || (self.timed && entry.nanos.is_none())) {
            return None;
        }
        self.timed = entry.nanos.is_some();
        Some(Event::Call(Logged { source, clock, pid, start, entry }))
    }

    fn begin(&mut self, pid: Option<Pid>, start: Time, text: &[u8]) {
        self.take(pid);
        if self.unfinished.len() >= MOST_PROCESSES || self.unfinished_bytes >= MOST_UNFINISHED_BYTES {
            self.unfinished.clear();
            self.unfinished_bytes = 0;
        }
        self.unfinished_bytes += text.len();
        self.unfinished.insert(pid, (start, text.to_vec()));
    }

    fn take(&mut self, pid: Option<Pid>) -> Option<(Time, Vec<u8>)> {
        self.unfinished.remove(&pid).inspect(|(_, text)| self.unfinished_bytes -= text.len())
    }
}

/// Knows whose a line is. On standard error, strace names the process only while it traces several.
#[derive(Default)]
struct Processes {
    alive: HashSet<Pid>,
    /// The last process that was alive alone.
    sole: Option<Pid>,
    /// Whether lines have gone to a process without a name.
    nameless: bool,
    /// The name that this process turned out to have: the first that strace did not announce.
    alias: Option<Pid>,
}

impl Processes {
    fn identify(&mut self, pid: Option<Pid>) -> Option<Pid> {
        let Some(pid) = pid else {
            if self.alive.len() == 1 && !self.nameless {
                self.sole = self.alive.iter().next().copied();
            }
            self.nameless = self.sole.is_none();
            return self.sole;
        };
        if self.nameless && self.alias.is_none() && !self.alive.is_empty() && !self.alive.contains(&pid) {
            self.alias = Some(pid);
        }
        Some(pid).filter(|_| self.alias != Some(pid))
    }
}

/// Turns strace's times into ones that never go back.
#[derive(Default)]
struct Timeline {
    last: u64,
    shift: u64,
}

impl Timeline {
    fn place(&mut self, head: &Head) -> Time {
        match (head.source, head.clock) {
            (_, Clock::None) | (Source::PerfTrace, _) => return Time(head.time),
            (_, Clock::Relative) => self.last = self.last.saturating_add(head.time),
            (_, clock) => {
                let back = self.last.saturating_sub(head.time.saturating_add(self.shift));
                // Midnight has passed, or the clock was set back, as at the end of summer time.
                let step = if clock == Clock::TimeOfDay && back > DAY / 2 { DAY } else { back };
                self.shift = self.shift.saturating_add(if back > SECOND { step } else { 0 });
                self.last = self.last.max(head.time.saturating_add(self.shift));
            }
        }
        Time(self.last)
    }
}
