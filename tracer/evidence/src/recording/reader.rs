//! Joins chunks into traces that begin and end, and says what is missing from them.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::io::Read;
use std::ops::ControlFlow::{self, Break, Continue};

use anyhow::ensure;

use super::column::Tally;
use super::compress::Decompressor;
use super::decode::{Chunk, Decoded};
use super::header::{Header, SIGNATURE};
use super::scan::{Scanner, Stored};
use crate::{EndReason, Evidence, Fact, Gap, Observation, Relation, RelationName, SECOND, Start, Time};

/// How long before `from` the stream resumes, so that the analysis knows what is in flight by then.
const LEAD: u64 = 5 * SECOND;

/// Bounds the notes on a trace's holes. The calls lost in further ones are still counted.
const HOLES_LISTED: u64 = 5;

/// Passes on all that is intact in a recording, until `each` breaks.
///
/// With `from`, the stream leaves out what lies well before that time, but for the start of the trace and the
/// facts in force. If all lies before it, the stream has only the last moment of the last trace.
pub fn read(
    input: impl Read,
    from: Option<Time>,
    each: &mut impl FnMut(&Observation) -> ControlFlow<()>,
) -> anyhow::Result<()> {
    let mut reader = Reader::new(from, each)?;
    if reader.feed(input, &mut |_| {})?.is_continue() {
        reader.finish()?;
    }
    Ok(())
}

/// Reads one file after another as one stream.
pub struct Reader<F> {
    decompressor: Decompressor,
    stream: Stream<F>,
    /// The latest chunk that was skipped, while none has been passed on.
    skipped: Option<Stored>,
}

struct Stream<F> {
    each: F,
    from: Time,
    trace: Option<Trace>,
    /// Whether any trace has been passed on.
    started: bool,
    /// The bytes since the latest chunk that could not be read.
    unreadable: u64,
    /// Why the file is not whole, if that is known.
    fault: Option<String>,
}

#[derive(Default)]
struct Trace {
    /// Its first intact chunk.
    first: Header,
    /// Its latest, whether skipped or passed on.
    latest: Header,
    /// Whether unreadable bytes came before the first.
    after_damage: bool,
    /// Whether its start has been passed on.
    started: bool,
    /// Whether some chunk was not passed on, so that the names in the contexts may be news.
    partial: bool,
    /// Whether the latest chunk broke off.
    broken: bool,
    /// The calls up to the end of the latest chunk, if that was passed on whole.
    tally: Option<Tally>,
    /// Those met in skipped chunks.
    names: BTreeMap<Relation, RelationName>,
    holes: u64,
    /// Held back until it is known whether damage follows.
    end: Option<Fact>,
}

impl<F: FnMut(&Observation) -> ControlFlow<()>> Reader<F> {
    pub fn new(from: Option<Time>, each: F) -> anyhow::Result<Self> {
        let stream = Stream {
            each,
            from: from.unwrap_or_default(),
            trace: None,
            started: false,
            unreadable: 0,
            fault: None,
        };
        Ok(Self { decompressor: Decompressor::new()?, stream, skipped: None })
    }

    /// Reads one file, and tells `progress` how many of its bytes are done.
    pub fn feed(
        &mut self,
        input: impl Read,
        progress: &mut dyn FnMut(u64),
    ) -> anyhow::Result<ControlFlow<()>> {
        let mut scanner = Scanner::new(input);
        loop {
            let stored = scanner.next_chunk()?;
            self.stream.unreadable += std::mem::take(&mut scanner.unreadable);
            self.stream.fault = scanner.fault.take().or(self.stream.fault.take());
            progress(scanner.position);
            let Some(stored) = stored else { return Ok(Continue(())) };
            if self.take(stored).is_break() {
                return Ok(Break(()));
            }
        }
    }

    /// Reads the next chunk.
    pub fn take(&mut self, stored: Stored) -> ControlFlow<()> {
        let early = stored.header.last.plus(LEAD) < self.stream.from && !self.stream.started;
        if early { self.skip(stored) } else { self.play(&stored) }
    }

    /// Passes on the end of a trace, if that has come, without waiting to see whether damage follows.
    pub fn flush(&mut self) {
        if self.stream.trace.as_ref().is_some_and(|it| it.end.is_some()) {
            _ = self.stream.end_trace();
        }
    }

    pub fn finish(mut self) -> anyhow::Result<()> {
        if let Some(stored) = self.skipped.take().filter(|_| !self.stream.started) {
            // It is its own predecessor: there is no hole before it.
            if let Some(trace) = &mut self.stream.trace {
                trace.latest.sequence = stored.header.sequence.wrapping_sub(1);
            }
            if self.play(&stored).is_break() {
                return Ok(());
            }
        }
        ensure!(
            self.stream.started,
            "the recording holds nothing that can be read: {}",
            self.stream.fault.as_deref().unwrap_or("its trace never began, or it is damaged throughout")
        );
        _ = self.stream.end_trace();
        Ok(())
    }

    fn skip(&mut self, stored: Stored) -> ControlFlow<()> {
        let trace = self.stream.enter(&stored.header)?;
        trace.latest = stored.header;
        trace.partial = true;
        if stored.header.has(Header::NAMES)
            && let Some(chunk) =
                self.decompressor.unpack(&stored.header, &stored.payload).and_then(Chunk::new)
        {
            for fact in chunk.facts() {
                if let Fact::Name(name) = fact {
                    trace.names.insert(name.relation, name);
                }
            }
        }
        self.skipped = Some(stored);
        Continue(())
    }

    fn play(&mut self, Stored { header, payload }: &Stored) -> ControlFlow<()> {
        let chunk = self.decompressor.unpack(header, payload).and_then(Chunk::new);
        let Some((start, chunk)) = chunk.and_then(|chunk| Some((chunk.start()?, chunk))) else {
            self.stream.unreadable += (Header::BYTES + payload.len()) as u64;
            return Continue(());
        };
        self.stream.enter(header)?;
        let Stream { each, trace: Some(trace), started, from, .. } = &mut self.stream else {
            return Continue(());
        };
        let resumes = !trace.started;
        let hole = trace.broken || !(header.follows(&trace.latest) || *header == trace.first);
        if resumes {
            (trace.started, *started) = (true, true);
            trace.begin(start, *from, each)?;
        }
        if hole && header.first >= *from {
            let since = if trace.broken { trace.latest.first } else { trace.latest.last };
            trace.note(format!("what happened from {} to {}", moment(since), moment(header.first)), each)?;
        }
        if hole && (header.first >= *from || !resumes) {
            let (seen, due) = (trace.tally.unwrap_or(chunk.before), chunk.before);
            let events = due.calls.saturating_sub(seen.calls);
            let prefetches = due.prefetches.saturating_sub(seen.prefetches).min(events);
            each(&Fact::Gap(Gap { at: header.first, events, prefetches }).into())?;
        }
        trace.partial |= hole;
        if trace.partial {
            for mut fact in chunk.context().filter(|fact| hole || resumes || matches!(fact, Fact::Name(_))) {
                if let Fact::Settings { at, .. } | Fact::Probes { at, .. } = &mut fact {
                    *at = trace.first.first.max(*at);
                }
                each(&fact.into())?;
            }
        }
        (trace.latest, trace.tally, trace.broken) = (*header, Some(chunk.after), false);
        match chunk.decode(each)? {
            Decoded::Whole => {}
            Decoded::Ended(end) => trace.end = Some(*end),
            Decoded::Malformed => (trace.tally, trace.broken) = (None, true),
        }
        Continue(())
    }
}

impl<F: FnMut(&Observation) -> ControlFlow<()>> Stream<F> {
    /// Gives the trace that a chunk belongs to, after ending the one before.
    fn enter(&mut self, header: &Header) -> ControlFlow<(), &mut Trace> {
        let continues = |trace: &Trace| {
            let ahead = header.sequence.wrapping_sub(trace.latest.sequence) as i32 > 0;
            trace.latest.trace == header.trace && (ahead && trace.end.is_none() || !trace.started)
        };
        let after_damage = self.damaged() && (self.trace.is_none() || !header.has(Header::BEGINS));
        if !self.trace.as_ref().is_some_and(continues) {
            self.end_trace()?;
        }
        self.unreadable = 0;
        Continue(self.trace.get_or_insert_with(|| Trace {
            first: *header,
            latest: *header,
            after_damage,
            partial: !header.has(Header::BEGINS),
            ..Trace::default()
        }))
    }

    /// Whether more was unreadable than a signature, whose loss costs nothing.
    fn damaged(&self) -> bool {
        self.unreadable > SIGNATURE.len() as u64
    }

    fn end_trace(&mut self) -> ControlFlow<()> {
        let Some(trace) = self.trace.take().filter(|trace| trace.started) else { return Continue(()) };
        let at = trace.latest.last;
        let fault = self.fault.take();
        if trace.end.is_none() {
            let cause = fault
                .as_deref()
                .unwrap_or("it was cut short, goes on in another file, or is still being written");
            (self.each)(&lack(&format!("anything after {} ({cause})", moment(at))))?;
        } else if let Some(fault) = fault {
            let reason = Some(format!("the recording is not as it was written: {fault}"));
            (self.each)(&Fact::Missing { evidence: Evidence::Input, reason }.into())?;
        } else if self.damaged() {
            (self.each)(&lack(&format!("{} unreadable bytes after {}", self.unreadable, moment(at))))?;
        }
        (self.each)(&trace.end.unwrap_or(Fact::End { at, reason: EndReason::EndOfInput }).into())
    }
}

impl Trace {
    fn begin(
        &mut self,
        mut start: Start,
        from: Time,
        each: &mut impl FnMut(&Observation) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let began = std::mem::replace(&mut start.at, self.first.first);
        let at = start.at;
        each(&Fact::Start(start).into())?;
        if self.after_damage && at >= from {
            if began < at {
                self.note(format!("what happened from {} to {}", moment(began), moment(at)), each)?;
            } else {
                self.note(format!("the unreadable bytes up to {}", moment(at)), each)?;
            }
        }
        std::mem::take(&mut self.names).into_values().try_for_each(|name| each(&Fact::Name(name).into()))
    }

    fn note(
        &mut self,
        hole: String,
        each: &mut impl FnMut(&Observation) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        self.holes += 1;
        match self.holes.cmp(&HOLES_LISTED) {
            Ordering::Less => each(&lack(&hole)),
            Ordering::Equal => each(&lack(&format!("{hole}, and any later holes are not listed"))),
            Ordering::Greater => Continue(()),
        }
    }
}

fn lack(what: &str) -> Observation {
    Fact::Missing { evidence: Evidence::Input, reason: Some(format!("the recording lacks {what}")) }.into()
}

fn moment(time: Time) -> String {
    format!("{:.3}", jiff::Timestamp::from_nanosecond(time.0.into()).unwrap_or_default())
}
