//! Turns a chunk's columns back into observations.

use std::ops::ControlFlow;

use super::column::{Columns, Tally, take, take_step};
use super::encode::Previous;
use super::shape::Shape;
use super::xacts;
use crate::{Fact, Object, Observation, Start, Time};

/// One intact chunk.
pub struct Chunk<'a> {
    columns: Columns<&'a [u8]>,
    /// For each shape, the latest observation of it.
    latest: Vec<Observation>,
    /// The trace's calls before this chunk.
    pub before: Tally,
    /// The same after it.
    pub after: Tally,
}

/// How the decoding of a chunk ended, if its consumer did not stop it.
pub enum Decoded {
    Whole,
    /// With this `Fact::End`, which has not been passed on.
    Ended(Box<Fact>),
    Malformed,
}

impl<'a> Chunk<'a> {
    pub fn new(mut columns: Columns<&'a [u8]>) -> Option<Self> {
        let before = Tally::take(&mut columns.tallies)?;
        let after = before.plus(Tally::take(&mut columns.tallies)?);
        let (shapes, _) = columns.shapes.as_chunks();
        let latest = shapes.iter().map(|bytes| Shape::from_bytes(bytes).blank()).collect::<Option<_>>()?;
        Some(Self { columns, latest, before, after })
    }

    /// How the chunk's trace began.
    pub fn start(&self) -> Option<Start> {
        match facts(self.columns.context).next()? {
            Fact::Start(start) if start.server.sizes.plausible() => Some(start),
            _ => None,
        }
    }

    /// The other facts in force before the chunk.
    pub fn context(&self) -> impl Iterator<Item = Fact> + use<'a> {
        facts(self.columns.context).filter(|fact| !matches!(fact, Fact::Start(_) | Fact::End { .. }))
    }

    /// The facts among its observations.
    pub fn facts(&self) -> impl Iterator<Item = Fact> + use<'a> {
        facts(self.columns.facts)
    }

    /// Passes on the observations, in order.
    pub fn decode(self, each: &mut impl FnMut(&Observation) -> ControlFlow<()>) -> ControlFlow<(), Decoded> {
        let Self { mut columns, mut latest, .. } = self;
        let mut lines = lines(columns.facts);
        let mut previous = Previous { on_last_page: take_run(&mut columns), ..Previous::default() };
        let mut cursor = xacts::Cursor::default();
        let mut next_xact = cursor.take(&mut columns.xacts);
        for place in 0.. {
            while let Some((before, xact)) = next_xact
                && before == place
            {
                each(&Observation::Xact(xact))?;
                next_xact = cursor.take(&mut columns.xacts);
            }
            if columns.order.is_empty() {
                break;
            }
            let Some(number) = take(&mut columns.order) else {
                return ControlFlow::Continue(Decoded::Malformed);
            };
            if number == 0 {
                match lines.next().map(serde_json::from_slice) {
                    None | Some(Ok(Fact::Start(_))) => return ControlFlow::Continue(Decoded::Malformed),
                    Some(Ok(end @ Fact::End { .. })) => {
                        return ControlFlow::Continue(Decoded::Ended(end.into()));
                    }
                    Some(Ok(fact)) => each(&fact.into())?,
                    // A fact from a later release.
                    Some(Err(_)) => {}
                }
                continue;
            }
            let shape = latest.get_mut(number as usize - 1);
            match shape.and_then(|observation| advance(observation, &mut columns, &mut previous)) {
                Some(observation) => each(observation)?,
                None => return ControlFlow::Continue(Decoded::Malformed),
            }
        }
        ControlFlow::Continue(Decoded::Whole)
    }
}

fn lines(column: &[u8]) -> impl Iterator<Item = &[u8]> {
    column.split_inclusive(|byte| *byte == b'\n')
}

/// Those that this release knows.
fn facts(column: &[u8]) -> impl Iterator<Item = Fact> {
    lines(column).filter_map(|line| serde_json::from_slice(line).ok())
}

/// Turns the latest observation of a shape into the next.
#[inline(always)]
fn advance<'a>(
    observation: &'a mut Observation,
    columns: &mut Columns<&[u8]>,
    previous: &mut Previous,
) -> Option<&'a Observation> {
    match observation {
        Observation::Call(call) => {
            (call.start, call.nanos) = take_times(columns, &mut previous.call_end)?;
            let places = &mut columns.places;
            match &mut call.object {
                Object::Block(block) => block.number = take_step(places, block.number.into())? as u32,
                Object::Wal(page) => page.lsn.0 = take_step(places, page.lsn.0)?,
                Object::Unknown { offset } => *offset = take_step(places, *offset)?,
                Object::Other => {}
            }
        }
        Observation::ReceiverCall(call) => {
            (call.start, call.nanos) = take_times(columns, &mut previous.receiver_end)?;
        }
        Observation::Reference(reference) => {
            reference.block.number = take_step(&mut columns.blocks, reference.block.number.into())? as u32;
            previous.record = take_step(&mut columns.records, previous.record)?;
            if previous.on_last_page == 0 {
                previous.last_page = take_step(&mut columns.last_pages, previous.last_page)?;
                previous.on_last_page = take_run(columns);
            } else {
                previous.on_last_page -= 1;
            }
            (reference.record.0, reference.last_page.0) = (previous.record, previous.last_page);
        }
        Observation::Xact(_) | Observation::Fact(_) => return None,
    }
    Some(observation)
}

#[inline(always)]
fn take_times(columns: &mut Columns<&[u8]>, previous_end: &mut u64) -> Option<(Time, u64)> {
    let start = previous_end.wrapping_add(columns.pauses.take()?);
    let nanos = columns.durations.take()?;
    *previous_end = start.wrapping_add(nanos);
    Some((Time(start), nanos))
}

/// How many references come before the last page changes, if it does again.
#[inline(always)]
fn take_run(columns: &mut Columns<&[u8]>) -> u64 {
    take(&mut columns.last_pages).unwrap_or(u64::MAX)
}
