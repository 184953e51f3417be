//! Finds what another tool has put before every line of a log, and takes it off.
//!
//! The tool does not matter. A prefix is so many words and then so many marks: `04:32 db1 strace[7]:` is four
//! words and a colon. It is the shortest after which most lines read as calls, unless that would take a line
//! number for a pid, or split a date.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;

use super::entry::{Body, Head, span};
use super::{perf, strace};
use crate::{Source, Syscall};

/// The calls from which a prefix is learnt.
const SAMPLE: usize = 1000;
/// These bound the work on a line that holds no call.
const MOST_BYTES: usize = 1024;
const MOST_WORDS: usize = 32;
const MOST_MARKS: usize = 8;
/// Dates and times, with `9` for a digit and `a` for a letter. A prefix never ends within one.
const INSEPARABLE: [&str; 13] = [
    "99:99:99 ",
    "99:99:99.",
    "99:99:99,",
    "99+99:99 ",
    "99-99:99 ",
    "9-99-99 99:99:99",
    "9/99/99 99:99:99",
    "9/9999 99:99:99",
    "9.9999 99:99:99",
    "a 99 99:99:99",
    "a. 99 99:99:99",
    "a  9 99:99:99",
    "a 9 99:99:99",
];

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Prefix {
    words: usize,
    marks: usize,
    /// How deep the calls are quoted, at most.
    quotes: usize,
}

impl Prefix {
    /// Refuses lines whose prefixes name several sources: their calls could not be told apart.
    pub(super) fn learn<'a>(lines: impl Iterator<Item = &'a [u8]> + Clone) -> anyhow::Result<Self> {
        let mut least_words = 0;
        let mut prefix = loop {
            let mut votes = BTreeMap::<Self, Vec<&[u8]>>::new();
            let shortest = |line| Some((Self::shortest(line, least_words)?, line));
            for (prefix, line) in lines.clone().filter_map(shortest).take(SAMPLE) {
                votes.entry(prefix).or_default().push(prefix.strip(line));
            }
            match votes.into_iter().rev().max_by_key(|(_, calls)| calls.len()) {
                Some((prefix, calls)) if numbered(&calls) => least_words = prefix.words + 1,
                winner => break winner.map(|(prefix, _)| prefix).unwrap_or_default(),
            }
        };
        let quoted = lines.clone().take(SAMPLE).filter_map(|line| Some((line, prefix.after(line)?)));
        let depths = quoted.filter(|(_, rest)| is_call(rest)).map(|(line, rest)| quotes(line, rest));
        prefix.quotes = depths.max().unwrap_or(0);
        let split = lines.filter(|_| prefix.words > 0).map(|line| (line, prefix.strip(line)));
        let mut prefixes = split
            .filter(|(line, rest)| rest.len() < line.len() && is_call(rest))
            .map(|(line, rest)| line[..line.len() - rest.len()].trim_ascii());
        if let Some(first) = prefixes.next()
            && let Some(other) = prefixes.find(|other| !names(other).eq(names(first)))
        {
            let [first, other] =
                [first, other].map(|text| String::from_utf8_lossy(&text[..text.len().min(200)]));
            bail!(
                "this is several logs in one: some lines begin like `{first}`, and some like `{other}`; keep \
                 the lines of one, with grep"
            );
        }
        Ok(prefix)
    }

    /// A line that lacks the prefix stays as it is. Of a frame of `strace -k`, nothing is left.
    pub(super) fn strip(self, line: &[u8]) -> &[u8] {
        let rest = self.after(line).unwrap_or(line);
        if self.is_frame(rest, quotes(line, rest)) { &[] } else { rest }
    }

    /// strace puts a `>` before a frame. It gives a place with its address, or else the unwinder's complaint, which
    /// only that `>` tells from a remark in a mail.
    fn is_frame(self, text: &[u8], quotes: usize) -> bool {
        let has = |part: &str| memchr::memmem::find(text, part.as_bytes()).is_some();
        let wordy = |byte: &u8| byte.is_ascii_alphabetic() || b" _'-/".contains(byte);
        quotes > 0 && has(" [0x") && !has(" = ") && !text.ends_with(b">")
            || quotes > self.quotes && text.iter().all(wordy)
    }

    fn after(self, mut text: &[u8]) -> Option<&[u8]> {
        for _ in 0..self.words {
            text = after_word(text)?;
        }
        if self.words > 0 && self.marks == 0 && !text.first().is_none_or(|byte| blank(*byte)) {
            return None;
        }
        for _ in 0..self.marks {
            let (mark, rest) = span(text, blank).1.split_first()?;
            text = (!mark.is_ascii_alphanumeric()).then_some(rest)?;
        }
        Some(span(text, blank).1)
    }

    fn shortest(line: &[u8], least_words: usize) -> Option<Self> {
        memchr::memmem::find(line, b" = ")?;
        // After a quotation mark, the call is a string in some other format, and has that format's escapes.
        let start = &line[..memchr::memchr(b'"', line).unwrap_or(line.len()).min(MOST_BYTES)];
        let start = &start[..memchr::memrchr(b'(', start)?];
        let cuts = |words| {
            let cut = move |prefix: Self| Some((prefix, start.len() - prefix.after(start)?.len()));
            (0..=MOST_MARKS).filter_map(move |marks| cut(Self { words, marks, quotes: 0 }))
        };
        let mut cuts = (least_words..=MOST_WORDS).flat_map(cuts);
        Some(
            cuts.find(|(_, cut)| {
                is_call(&line[*cut..]) && !splits_time(line, *cut) && !splits_date(line, *cut)
            })?
            .0,
        )
    }
}

/// Whether `line` shows a call, after any prefix.
pub(super) fn holds_call(line: &[u8]) -> bool {
    Prefix::shortest(line, 0).is_some()
}

/// A mail's quotes may be of any depth, so they count as space.
fn blank(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == b'>'
}

/// How many `>` stand in `line` before its end, `rest`.
fn quotes(line: &[u8], rest: &[u8]) -> usize {
    memchr::memchr_iter(b'>', &line[..line.len() - rest.len()]).count()
}

/// What follows the first word. A number ends at a hyphen, as in the context lines of `grep -n`.
fn after_word(text: &[u8]) -> Option<&[u8]> {
    let text = &text[text.iter().position(u8::is_ascii_alphanumeric)?..];
    match span(text, |byte| byte.is_ascii_digit()).1 {
        rest @ [b'-', ..] => Some(rest),
        rest => Some(span(rest, |byte| byte.is_ascii_alphanumeric() || b"._-/+[]@,".contains(&byte)).1),
    }
}

/// Whether `text` is a whole call of the kernel's, with nothing foreign before it.
fn is_call(text: &[u8]) -> bool {
    // strace's own brackets hold a pid, a call's number or an address.
    let foreign = text.strip_prefix(b"[").is_some_and(|inside| {
        let rest = span(inside, |byte| byte.is_ascii_hexdigit() || b" ?".contains(&byte)).1;
        !inside.starts_with(b"pid ") && (!rest.starts_with(b"] ") || rest.starts_with(b"] [pid "))
    });
    let entry = match perf::head(text).or_else(|| strace::head(text)) {
        Some(Head { source: Source::Strace, body: Body::Whole(body), .. }) => strace::entry(body),
        Some(Head { body: Body::Whole(body), .. }) => perf::entry(body),
        _ => None,
    };
    !foreign && entry.is_some_and(|entry| entry.syscall != Syscall::UNKNOWN)
}

/// Whether the pids of `calls` are really line numbers. A pid comes many times, and no tab follows it.
fn numbered(calls: &[&[u8]]) -> bool {
    let leading = calls.iter().filter(|text| text[0].is_ascii_digit());
    let pids: BTreeSet<_> = leading.filter_map(|text| strace::head(text)?.pid).collect();
    let tab = span(calls[0], |byte| byte.is_ascii_digit()).1.starts_with(b"\t");
    (tab || pids.len() >= 3) && pids.len() * 4 > calls.len() * 3
}

fn splits_time(line: &[u8], cut: usize) -> bool {
    let shaped = |byte: &u8| match byte {
        b'0'..=b'9' => b'9',
        b'\t' => b' ',
        _ if byte.is_ascii_alphabetic() || !byte.is_ascii() => b'a',
        _ => *byte,
    };
    INSEPARABLE.iter().any(|shape| {
        // `grep -Hn` can make `strace.4711:10:29 ` of a file's name, a line's number and a pid.
        let whole =
            |at: &usize| !shape.starts_with("99:") || !line[..*at].last().is_some_and(u8::is_ascii_digit);
        let mut starts = ((cut + 1).saturating_sub(shape.len())..cut).filter(whole);
        starts.any(|at| line[at..].iter().take(shape.len()).map(shaped).eq(shape.bytes()))
    })
}

/// Whether the number at `cut` ends a date, and is no pid: the offset in `03:17:00 +0100`, or the year in
/// `Tue Dec 29 03:17:00 UTC 2026`.
fn splits_date(line: &[u8], cut: usize) -> bool {
    let (before, number) = (&line[..cut], span(&line[cut..], |byte| byte.is_ascii_digit()).0);
    let is_time = |text: &[u8]| matches!(text, [b'0'..=b'2', _, b':', b'0'..=b'5', _, b':', b'0'..=b'6', _]);
    let Some(time) = before.windows(8).rposition(is_time) else { return false };
    let (day, zone) = (&before[..time], &before[time + 8..]);
    let in_offset = matches!(zone, [.., b'+' | b'-'] | [.., b'+' | b'-', _, _, b':']);
    let mut words = day.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).rev();
    let has_weekday = words.next().is_some_and(|day| day.len() <= 2)
        && words.take(2).filter(|word| word.last().is_some_and(u8::is_ascii_alphabetic)).count() == 2;
    let has_year = zone.trim_ascii_end().rsplit(|byte| *byte == b' ').next().is_some_and(is_year);
    zone.iter().all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase() || b" .,:+-".contains(byte))
        && (in_offset && !number.is_empty() || has_weekday && !has_year && is_year(number))
}

fn is_year(word: &[u8]) -> bool {
    matches!(word, [b'2', b'0', _, _])
}

/// The words of a prefix that name a host, a pod, a program or a file, and not a month or a zone.
fn names(prefix: &[u8]) -> impl Iterator<Item = &[u8]> {
    prefix.split(|byte| blank(*byte) || *byte == b':').filter(|word| match word {
        [b'A'..=b'Z', rest @ ..] if rest.iter().all(u8::is_ascii_alphabetic) => false,
        _ => word.iter().any(u8::is_ascii_lowercase),
    })
}
