//! Reads the output of `ls -l /proc/PID/fd`.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use anyhow::{bail, ensure};

use super::input::Lines;

/// The size of a listing. A startup process keeps at most `max_files_per_process` files open.
const MOST_BYTES: u64 = 16 << 20;
const REMEDY: &str = "make one with `sudo ls -l /proc/PID/fd > fds.txt`, for the startup process";

/// Each descriptor's path.
pub type Listing = BTreeMap<u32, String>;

pub fn parse(input: impl BufRead) -> anyhow::Result<Listing> {
    let mut bytes = Vec::new();
    input.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MOST_BYTES,
        "it is over {} MiB, too long for a listing; {REMEDY}",
        MOST_BYTES >> 20
    );
    let Ok(mut lines) = Lines::new(&bytes[..]) else { bail!("it is not text; {REMEDY}") };
    let mut listing = Listing::new();
    while let Some(line) = lines.next()? {
        let text = String::from_utf8_lossy(line.text);
        let Some((descriptor, path)) = link(&text) else { continue };
        let earlier = listing.insert(descriptor, path.to_owned());
        ensure!(
            earlier.is_none_or(|earlier| earlier == path),
            "line {} gives descriptor {descriptor} a second path; keep one listing, of the startup process",
            line.number
        );
    }
    ensure!(!listing.is_empty() || !lines.binary, "it is not text; {REMEDY}");
    ensure!(!listing.is_empty(), "it has no line like `8 -> /path`; {REMEDY}");
    Ok(listing)
}

/// Looks only at the words around the arrow, so the locale and the time style do not matter.
fn link(line: &str) -> Option<(u32, &str)> {
    let quote = ['\'', '"'];
    let (before, path) = line.split_once(" -> ")?;
    let descriptor =
        before.trim_end_matches(quote).rsplit([' ', '\t', '/', '\'', '"']).next()?.parse().ok()?;
    let path = path.trim_start().trim_matches(quote);
    (path.starts_with('/') || path.contains(':')).then_some((descriptor, path))
}
