//! Reads the logs that strace and `perf trace` make of a startup process.
//!
//! `input` cuts a file into lines, and `prefix` takes off what other tools have put before them. `strace` and
//! `perf` know their syntax, and `parser` joins them into calls.
//! From a log's beginning, `survey` picks the startup process and `check` checks the WAL and the listing.
//! `stream` then turns every line into observations.

mod check;
mod descriptors;
mod entry;
mod header;
mod input;
pub mod listing;
mod parser;
mod perf;
mod prefix;
mod shortfalls;
mod strace;
mod stream;
mod succession;
mod survey;
mod tablespaces;
mod wal_dir;

pub use self::wal_dir::WalDir;
use std::cell::Cell;
use std::io::BufRead;
use std::ops::{ControlFlow, Range};

use anyhow::bail;
use input::{LONGEST_LINE, Line, Lines};
use prefix::Prefix;
use survey::{Startup, Survey};

use crate::{Observation, Server};

pub use input::decompressed;

/// The memory that the beginning of a log takes while the startup process is sought in it.
const BEGINNING_BYTES: usize = 16 << 20;
/// The remedy for a log that is of no use.
const CAPTURE: &str = "capture a log with `sudo strace -ttt -T -y -p PID -o startup.log`, where PID is the \
    startup process, while it replays WAL";

/// What completes a log.
pub struct Extras {
    /// Of `ls -l /proc/PID/fd`.
    pub listing: listing::Listing,
    pub wal: Option<WalDir>,
}

/// Gives `each` the observations of a log's startup process, as one trace. An error comes before any of them.
pub fn read(
    input: impl BufRead,
    Extras { listing, wal }: Extras,
    each: &mut impl FnMut(&Observation) -> ControlFlow<()>,
) -> anyhow::Result<()> {
    let mut lines = Lines::new(input)?;
    let (beginning, mut startup) = Beginning::find(&mut lines)?;
    complete(&mut startup.start.server, &listing, wal.as_ref())?;
    let mut stream = check::dry_run(&beginning, &startup, listing, wal)?;
    stream.trace.shortfalls.passed_lines = beginning.passed_lines;

    let wanted = Cell::new(true);
    let emit = &mut |observation: Observation| wanted.set(wanted.get() && each(&observation).is_continue());
    stream.trace.begin(emit);
    for line in beginning.lines().take_while(|_| wanted.get()) {
        stream.add(line, emit);
    }
    let mut broken = beginning.broken;
    while wanted.get() && broken.is_none() {
        match lines.next() {
            Ok(Some(line)) => _ = stream.add(Line { text: beginning.prefix.strip(line.text), ..line }, emit),
            Ok(None) => break,
            Err(error) => broken = Some(error),
        }
    }
    stream.trace.shortfalls.broken = broken.map(|error| error.to_string());
    stream.trace.end(emit);
    Ok(())
}

/// Adds what the listing and the WAL say of the server.
fn complete(server: &mut Server, listing: &listing::Listing, wal: Option<&WalDir>) -> anyhow::Result<()> {
    if server.data_directory.is_none() {
        server.data_directory = listing.values().find_map(|path| survey::data_directory(path));
    }
    let Some(wal) = wal else { return Ok(()) };
    if let Some((ours, theirs)) = server.major.zip(wal.identity.major).filter(|(ours, theirs)| ours != theirs)
    {
        bail!(
            "the log is of PostgreSQL {ours}, but --wal-dir holds WAL of PostgreSQL {theirs}; name this \
             server's pg_wal or archive"
        );
    }
    server.major = server.major.or(wal.identity.major);
    server.system_identifier = Some(wal.identity.system_identifier);
    server.sizes = wal.sizes();
    Ok(())
}

/// The first lines in which the startup process can be told.
#[derive(Default)]
struct Beginning {
    text: Vec<u8>,
    /// Each line's place in `text`, its number, and whether it has an ending.
    lines: Vec<(Range<usize>, u64, bool)>,
    /// What stood before each line.
    prefix: Prefix,
    /// The lines before these, which showed other processes or an idle one.
    passed_lines: u64,
    /// Whether the input goes on.
    more: bool,
    /// The error that ended the input.
    broken: Option<std::io::Error>,
}

impl Beginning {
    fn find(lines: &mut Lines) -> anyhow::Result<(Self, Startup)> {
        let mut passed_lines = 0;
        loop {
            let mut beginning = Self { passed_lines, ..Self::default() };
            beginning.more = beginning.fill(lines);
            beginning.strip_prefix()?;
            let mut survey = Survey::default();
            beginning.lines().for_each(|line| survey.add(line));
            match (survey.startup(), &beginning.broken, beginning.lines.last()) {
                (Some(startup), ..) => return Ok((beginning, startup)),
                (None, Some(error), _) => bail!("the log cannot be read: {error}"),
                (None, None, Some((_, last, _))) if beginning.more && survey.has_calls() => {
                    passed_lines = *last;
                }
                _ if lines.binary && !survey.has_calls() => {
                    bail!("this is a binary file, not text from strace or perf trace; {CAPTURE}")
                }
                _ => return survey.refuse(),
            }
        }
    }

    /// Says whether the input goes on.
    fn fill(&mut self, lines: &mut Lines) -> bool {
        let mut bytes = 0;
        while bytes + size_of_val(&self.lines[..]) < BEGINNING_BYTES {
            let Ok(Some(line)) = lines.next().map_err(|error| self.broken = Some(error)) else {
                return false;
            };
            self.lines.push((self.text.len()..self.text.len() + line.text.len(), line.number, line.ended));
            self.text.extend_from_slice(line.text);
            // Endless space or NUL bytes leave no text, and must end this too.
            bytes += if line.ended { line.text.len() } else { LONGEST_LINE };
        }
        true
    }

    fn strip_prefix(&mut self) -> anyhow::Result<()> {
        self.prefix = Prefix::learn(self.lines.iter().map(|(place, ..)| &self.text[place.clone()]))?;
        for (place, ..) in &mut self.lines {
            place.start = place.end - self.prefix.strip(&self.text[place.clone()]).len();
        }
        Ok(())
    }

    fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        self.lines.iter().map(|(place, number, ended)| Line {
            number: *number,
            text: &self.text[place.clone()],
            ended: *ended,
        })
    }
}
