//! What a line of either tool says, and the small parsers that both formats share.

use std::borrow::Cow;

use crate::{Clock, Operation, Pid, Source, Syscall};

/// The start of a line: who, when, and what kind of line it is.
pub(super) struct Head<'a> {
    pub source: Source,
    pub pid: Option<Pid>,
    pub clock: Clock,
    /// In nanoseconds. Under `strace -r`, since the line before.
    pub time: u64,
    pub nanos: Option<u64>,
    pub body: Body<'a>,
}

/// The rest of a line. A call's beginning and its resumption, put together, read like a whole call.
pub(super) enum Body<'a> {
    Whole(&'a [u8]),
    Begun(&'a [u8]),
    Resumed {
        name: &'a [u8],
        rest: &'a [u8],
    },
    Exited,
    /// A signal, or a call that never returned.
    Remark,
}

/// A finished call, as the log gives it. Its texts are still escaped.
pub(super) struct Entry<'a> {
    pub syscall: Syscall,
    pub action: Action<'a>,
    /// What it returned, or the negated `errno`.
    pub result: i64,
    pub nanos: Option<u64>,
}

/// What a call has to do with files.
pub(super) enum Action<'a> {
    /// `data` starts with the bytes shown of a read's buffer.
    Io {
        operation: Operation,
        descriptor: Descriptor<'a>,
        offset: u64,
        data: &'a [u8],
    },
    /// The path asked for and the one that the kernel resolved it to. Either may be empty.
    Open {
        path: &'a [u8],
        resolved: &'a [u8],
    },
    /// An `open` for reading that shows no path.
    OpenNameless,
    Close(u32),
    Duplicate(u32),
    Other,
}

/// A file descriptor, with its path or an empty one.
#[derive(Clone, Copy)]
pub(super) struct Descriptor<'a> {
    pub number: u32,
    pub path: &'a [u8],
}

impl<'a> Descriptor<'a> {
    /// Reads `8` or `8</path>`.
    pub(super) fn parse(text: &'a [u8]) -> Option<Self> {
        let (number, rest) = integer(text)?;
        let path = rest.strip_prefix(b"<").and_then(|rest| Some(&rest[..memchr::memrchr(b'>', rest)?]));
        Some(Self { number: number.try_into().ok()?, path: path.unwrap_or_default() })
    }
}

/// Splits `name(rest`.
pub(super) fn syscall(text: &[u8]) -> Option<(&str, Syscall, &[u8])> {
    let (name, rest) = span(text, |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    let rest = rest.strip_prefix(b"(").filter(|_| !name.is_empty())?;
    let name = str::from_utf8(name).ok()?;
    let syscall = match name {
        "pread64" => Syscall::PREAD64,
        "pwrite64" => Syscall::PWRITE64,
        "fadvise64" => Syscall::FADVISE64,
        _ => Syscall::named(name),
    };
    Some((name, syscall, rest))
}

/// Whether `advice` is `POSIX_FADV_WILLNEED`, by name or number. `None` if it is no advice at all.
pub(super) fn will_need(advice: &[u8]) -> Option<bool> {
    match integer(advice) {
        Some((number, _)) => Some(number == 3),
        None => advice.first()?.is_ascii_uppercase().then(|| advice.ends_with(b"WILLNEED")),
    }
}

/// Reads ` = 8192` or ` = -1 ENOENT`, and gives what follows the `= ` too.
pub(super) fn result(text: &[u8]) -> Option<(i64, &[u8])> {
    /// The highest `errno`, for a failure that the log does not name.
    const UNNAMED: i32 = 4095;
    let text = text.trim_ascii_start().strip_prefix(b"= ")?;
    let Some(failure) = text.strip_prefix(b"-1 ").or_else(|| text.strip_prefix(b"? ")) else {
        let magnitude = integer(text.strip_prefix(b"-").unwrap_or(text))?.0.min(i64::MAX as u64) as i64;
        return Some((if text[0] == b'-' { -magnitude } else { magnitude }, text));
    };
    let name = span(failure, |byte| byte.is_ascii_alphanumeric() || byte == b'_').0;
    let named = |errno: &i32| syscalls::Errno::new(*errno).name().map(str::as_bytes) == Some(name);
    Some((-i64::from((1..600).find(named).unwrap_or(UNNAMED)), text))
}

/// Splits `text` after its first bytes that are `wanted`.
pub(super) fn span(text: &[u8], wanted: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !wanted(*byte)).unwrap_or(text.len()))
}

/// Reads a decimal or `0x` number, and gives what follows it.
pub(super) fn integer(text: &[u8]) -> Option<(u64, &[u8])> {
    match text.strip_prefix(b"0x") {
        Some(text) => digits(text, 16, 16),
        None => digits(text, 10, 20),
    }
}

/// Reads at least one and at most `most` digits.
fn digits(text: &[u8], radix: u32, most: usize) -> Option<(u64, &[u8])> {
    let (mut value, mut length) = (0u64, 0);
    for digit in text.iter().take(most).map_while(|byte| char::from(*byte).to_digit(radix)) {
        value = value.checked_mul(radix.into())?.checked_add(digit.into())?;
        length += 1;
    }
    (length > 0).then(|| (value, &text[length..]))
}

/// Reads a number such as `1.250` of a `unit` of so many nanoseconds. perf follows the locale's decimal mark.
pub(super) fn duration(text: &[u8], unit: u64) -> Option<(u64, &[u8])> {
    let (whole, rest) = digits(text, 10, 20)?;
    let whole = whole.checked_mul(unit)?;
    let [b'.' | b',', fraction @ ..] = rest else { return Some((whole, rest)) };
    let (part, rest) = digits(fraction, 10, 9)?;
    let scale = 10u64.pow((fraction.len() - rest.len()) as u32);
    Some((whole.checked_add(part * unit / scale)?, rest))
}

/// The bytes that strace's escapes stand for, up to the closing quote.
pub(super) fn unescaped(mut text: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let (byte, rest) = match text {
            [] | [b'"', ..] => return None,
            [b'\\', b'x', rest @ ..] => digits(rest, 16, 2)?,
            [b'\\', b'0'..=b'7', ..] => digits(&text[1..], 8, 3)?,
            [b'\\', letter, rest @ ..] => {
                let control = b"tnvfr".iter().position(|known| known == letter);
                (control.map_or(u64::from(*letter), |index| 9 + index as u64), rest)
            }
            [byte, rest @ ..] => (u64::from(*byte), rest),
        };
        text = rest;
        Some(byte as u8)
    })
}

/// A path of the log as text.
pub(super) fn path(escaped: &[u8]) -> Cow<'_, str> {
    match (memchr::memchr(b'\\', escaped), str::from_utf8(escaped)) {
        (None, Ok(path)) => path.into(),
        (None, Err(_)) => String::from_utf8_lossy(escaped),
        _ => String::from_utf8_lossy(&unescaped(escaped).collect::<Vec<_>>()).into_owned().into(),
    }
}
