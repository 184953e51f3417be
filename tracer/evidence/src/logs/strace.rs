//! The syntax of one line of strace.

use super::entry::{self, Action, Body, Descriptor, Entry, Head, duration, integer, span};
use crate::{Clock, Operation, Pid, SECOND, Source, Syscall};

/// A number of seconds from here up is a date: no pid is as high, and no wait under `-r` as long.
const EPOCH_SECONDS: u64 = 100_000_000;

/// Reads what `-f`, `-t`, `-r`, `-n` and `-i` put before a call.
pub(super) fn head(line: &[u8]) -> Option<Head<'_>> {
    let (pid, rest) = pid(line).map_or((None, line), |(pid, rest)| (Some(pid), rest.trim_ascii_start()));
    let (clock, time, mut rest) = time(rest).unwrap_or((Clock::None, 0, rest));
    loop {
        rest = rest.trim_ascii_start();
        let close = match rest {
            // What stands before strace's pid is not strace's.
            [b'[', b'p', b'i', b'd', ..] => return None,
            [b'[', ..] => b']',
            [b'(', b'+', ..] => b')',
            _ => break,
        };
        rest = &rest[memchr::memchr(close, rest)? + 1..];
    }
    Some(Head { source: Source::Strace, pid, clock, time, nanos: None, body: body(rest)? })
}

fn pid(line: &[u8]) -> Option<(Pid, &[u8])> {
    let bracketed = line.strip_prefix(b"[pid");
    let (pid, mut rest) = integer(bracketed.unwrap_or(line).trim_ascii_start())?;
    if rest.starts_with(b"<") {
        rest = &rest[memchr::memchr(b'>', rest)? + 1..];
    }
    let rest = if bracketed.is_some() { rest.strip_prefix(b"]")? } else { rest };
    (pid < EPOCH_SECONDS && rest.first()?.is_ascii_whitespace()).then_some((Pid(pid as u32), rest))
}

fn time(text: &[u8]) -> Option<(Clock, u64, &[u8])> {
    let (first, rest) = duration(text, SECOND)?;
    let Some(rest) = rest.strip_prefix(b":") else {
        return Some((
            if first >= EPOCH_SECONDS * SECOND { Clock::Utc } else { Clock::Relative },
            first,
            rest,
        ));
    };
    let (minutes, rest) = duration(rest, SECOND)?;
    let (seconds, rest) = duration(rest.strip_prefix(b":")?, SECOND)?;
    (first < 24 * SECOND && minutes < 60 * SECOND && seconds < 61 * SECOND)
        .then(|| (Clock::TimeOfDay, first * 3600 + minutes * 60 + seconds, rest))
}

fn body(text: &[u8]) -> Option<Body<'_>> {
    const UNRETURNED: [&[u8]; 3] = [b"<detached ...>", b"= ?", b"= ? <unavailable>"];
    Some(if text.starts_with(b"+++ ") {
        Body::Exited
    } else if text.starts_with(b"--- ") || UNRETURNED.iter().any(|end| text.ends_with(end)) {
        Body::Remark
    } else if let Some(resumed) = text.strip_prefix(b"<... ") {
        let (name, rest) = span(resumed, |byte| byte != b' ');
        Body::Resumed { name, rest: rest.strip_prefix(b" resumed>")? }
    } else if let Some(begun) = text.strip_suffix(b"<unfinished ...>") {
        Body::Begun(begun)
    } else {
        Body::Whole(text)
    })
}

/// Reads `name(arguments) = result <duration>`.
pub(super) fn entry(text: &[u8]) -> Option<Entry<'_>> {
    let (name, syscall, rest) = entry::syscall(text)?;
    let (arguments, rest) = arguments(rest)?;
    let (result, returned) = entry::result(rest)?;
    let (returned, nanos) = without_duration(returned);
    let descriptor = || Descriptor::parse(arguments[0]);
    let io = |operation, offset: &[u8], data| {
        Some(Action::Io { operation, descriptor: descriptor()?, offset: integer(offset)?.0, data })
    };
    let open = |path| {
        let resolved = Descriptor::parse(returned).map_or(&[][..], |descriptor| descriptor.path);
        Action::Open { path: quoted(path).strip_suffix(b"\"").unwrap_or_default(), resolved }
    };
    let action = match (Operation::of(syscall), name) {
        (Operation::Prefetch, _) if !entry::will_need(arguments[3])? => Action::Other,
        (operation @ Operation::Prefetch, _) | (operation, "sync_file_range") => {
            io(operation, arguments[1], &[])?
        }
        (operation @ Operation::Sync, _) => io(operation, b"0", &[])?,
        (operation, _) if syscall == Syscall::PREAD64 => io(operation, arguments[3], quoted(arguments[1]))?,
        (operation @ (Operation::Read | Operation::Write), _) => io(operation, arguments[3], &[])?,
        (_, "open" | "creat") => open(arguments[0]),
        (_, "openat" | "openat2") => open(arguments[1]),
        (_, "close") => descriptor().map_or(Action::Other, |closed| Action::Close(closed.number)),
        (_, "dup" | "dup2" | "dup3") => {
            descriptor().map_or(Action::Other, |old| Action::Duplicate(old.number))
        }
        _ => Action::Other,
    };
    Some(Entry { syscall, action, result, nanos })
}

/// What follows a string's opening quote.
fn quoted(argument: &[u8]) -> &[u8] {
    argument.strip_prefix(b"\"").unwrap_or_default()
}

/// Someone's remark may follow the duration.
fn without_duration(text: &[u8]) -> (&[u8], Option<u64>) {
    let split = |at: usize| {
        let (nanos, rest) = duration(&text[at + 1..], SECOND)?;
        rest.starts_with(b">").then_some((&text[..at], Some(nanos)))
    };
    memchr::memrchr_iter(b'<', text).find_map(split).unwrap_or((text, None))
}

/// The first four arguments, and what follows the closing parenthesis.
fn arguments(text: &[u8]) -> Option<([&[u8]; 4], &[u8])> {
    let mut arguments: [&[u8]; 4] = [&[]; 4];
    let (mut count, mut start, mut at, mut depth) = (0, 0, 0, 0usize);
    loop {
        match *text.get(at)? {
            b'"' => at += string_length(&text[at..])?,
            b'<' if opens_path(text, at) => at += path_length(&text[at..])?,
            b'(' | b'[' | b'{' => depth += 1,
            byte @ (b',' | b')') if depth == 0 => {
                if let Some(argument) = arguments.get_mut(count) {
                    *argument = unnamed(text[start..at].trim_ascii());
                }
                if byte == b')' {
                    return Some((arguments, &text[at + 1..]));
                }
                (count, start) = (count + 1, at + 1);
            }
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
}

/// An argument without the `name=` that `-N` puts before it.
fn unnamed(argument: &[u8]) -> &[u8] {
    span(argument, |byte| byte.is_ascii_lowercase() || byte == b'_').1.strip_prefix(b"=").unwrap_or(argument)
}

/// The distance from a string's opening quote to its closing one.
fn string_length(text: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'"', text)
        .skip(1)
        .find(|at| text[..*at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0)
}

/// Tells the `<` of `-y` from those of a shift such as `1<<CAP_KILL` and of a remark.
fn opens_path(text: &[u8], at: usize) -> bool {
    let word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'/' | b'\\');
    text[..at].last().is_some_and(word) && text.get(at + 1).is_some_and(|byte| word(byte) || *byte == b'[')
}

/// The distance from the `<` of `-y` to its `>`. Under `-yy`, a socket holds a `->` and a device a `<>`.
fn path_length(text: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'>', text).find(|at| {
        let arrow = text[at - 1] == b'-' && text[1] != b'/';
        !arrow && matches!(text.get(at + 1), Some(b',' | b')' | b']' | b'}' | b' ' | b'('))
    })
}
