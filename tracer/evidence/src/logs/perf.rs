//! The syntax of one line of `perf trace`.

use super::entry::{self, Action, Body, Descriptor, Entry, Head, duration, integer, span};
use crate::{Clock, Operation, Pid, Source};

const MILLISECOND: u64 = 1_000_000;
const CONTINUED: &[u8] = b"... [continued]: ";

/// Reads the `0.057 ( 0.026 ms): postgres/123` before a call.
pub(super) fn head(line: &[u8]) -> Option<Head<'_>> {
    let (time, rest) = duration(line, MILLISECOND).or_else(|| Some((0, line.strip_prefix(b"?")?)))?;
    let rest = rest.trim_ascii_start().strip_prefix(b"(")?.trim_ascii_start();
    let (nanos, rest) = match duration(rest, MILLISECOND) {
        Some((nanos, rest)) => (Some(nanos), rest.strip_prefix(b" ms")?),
        None => (None, span(rest, |byte| matches!(byte, b'?' | b' ')).1),
    };
    let (pid, rest) = thread(rest.strip_prefix(b"):")?.trim_ascii_start())?;
    let body = if let Some(continued) = rest.strip_prefix(CONTINUED) {
        let (name, rest) = span(continued, |byte| byte != b'(');
        Body::Resumed { name, rest: rest.strip_prefix(b"())")? }
    } else if let Some(begun) = rest.strip_suffix(b"...") {
        Body::Begun(begun)
    } else if rest.starts_with(b"exit") {
        Body::Exited
    } else {
        Body::Whole(rest)
    };
    Some(Head { source: Source::PerfTrace, pid, clock: Clock::Relative, time, nanos, body })
}

/// Reads `comm/tid`, `tid` or nothing.
fn thread(text: &[u8]) -> Option<(Option<Pid>, &[u8])> {
    if text.starts_with(CONTINUED) || entry::syscall(text).is_some() {
        return Some((None, text));
    }
    std::iter::once(0).chain(memchr::memchr_iter(b'/', text).map(|slash| slash + 1)).find_map(|at| {
        let (tid, rest) = integer(&text[at..])?;
        Some((Some(Pid(tid.try_into().ok()?)), rest.strip_prefix(b" ")?.trim_ascii_start()))
    })
}

/// The count in `LOST 12 events!`.
pub(super) fn lost(line: &[u8]) -> Option<u64> {
    let (events, rest) = integer(line.strip_prefix(b"LOST ")?)?;
    rest.starts_with(b" events").then_some(events)
}

/// Reads `name(argument: value, ...) = result`. perf leaves out the arguments that are 0.
pub(super) fn entry(text: &[u8]) -> Option<Entry<'_>> {
    let (name, syscall, rest) = entry::syscall(text)?;
    let (arguments, result) = memchr::memrchr_iter(b'=', rest).find_map(|at| {
        Some((rest[..at].trim_ascii_end().strip_suffix(b")")?, entry::result(&rest[at..])?.0))
    })?;
    let (descriptor, arguments) =
        descriptor(arguments).map_or((None, arguments), |(fd, rest)| (Some(fd), rest));
    let value = |label| value(arguments, label);
    let io = |operation, label| {
        let offset = value(label).map_or(Some(0), |offset| Some(integer(offset)?.0))?;
        Some(Action::Io { operation, descriptor: descriptor?, offset, data: &[] })
    };
    let action = match (Operation::of(syscall), name) {
        (Operation::Prefetch, _) if !value("advice").map_or(Some(false), entry::will_need)? => Action::Other,
        (operation @ (Operation::Prefetch | Operation::Sync), _) => io(operation, "offset")?,
        (operation @ (Operation::Read | Operation::Write), _) => {
            io(operation, if name.contains('v') { "pos_l" } else { "pos" })?
        }
        (_, "open" | "creat" | "openat" | "openat2") => {
            let path = value("filename").filter(|path| !path.starts_with(b"0x")).unwrap_or_default();
            let unquoted = path.strip_prefix(b"\"").and_then(|path| path.strip_suffix(b"\""));
            let writes = value("flags").is_some_and(|flags| flags.windows(2).any(|pair| pair == b"WR"));
            match unquoted.unwrap_or(path) {
                [] if !writes => Action::OpenNameless,
                path => Action::Open { path, resolved: &[] },
            }
        }
        (_, "close") => Action::Close(descriptor.map_or(0, |closed| closed.number)),
        (_, "dup" | "dup2" | "dup3") => Action::Duplicate(descriptor.map_or(0, |old| old.number)),
        _ => Action::Other,
    };
    Some(Entry { syscall, action, result, nanos: None })
}

/// Splits off a first argument that is a descriptor. perf does not escape its path.
fn descriptor(arguments: &[u8]) -> Option<(Descriptor<'_>, &[u8])> {
    let text =
        ["fd: ", "fildes: ", "oldfd: "].iter().find_map(|label| arguments.strip_prefix(label.as_bytes()))?;
    let mut rest = integer(text)?.1;
    if rest.starts_with(b"<") {
        let end = memchr::memchr_iter(b'>', rest).find(|at| ends_value(&rest[at + 1..]))?;
        rest = &rest[end + 1..];
    }
    Some((Descriptor::parse(&text[..text.len() - rest.len()])?, rest))
}

/// Whether `text` is empty or starts with the next argument's label.
fn ends_value(text: &[u8]) -> bool {
    let label = |text| span(text, |byte| byte.is_ascii_lowercase() || byte == b'_').1.starts_with(b": ");
    text.is_empty() || text.strip_prefix(b", ").is_some_and(label)
}

fn value<'a>(arguments: &'a [u8], label: &str) -> Option<&'a [u8]> {
    let mut starts = std::iter::once(0).chain(memchr::memchr_iter(b',', arguments).map(|comma| comma + 2));
    let text =
        starts.find_map(|at| arguments.get(at..)?.strip_prefix(label.as_bytes())?.strip_prefix(b": "))?;
    Some(&text[..memchr::memchr_iter(b',', text).find(|at| ends_value(&text[*at..])).unwrap_or(text.len())])
}
