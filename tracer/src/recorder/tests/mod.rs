//! What the tests of recordings share: streams to write, and ways to write and read them in memory.

mod damage;
mod disk;
mod folder;
#[cfg(feature = "live-tests")]
mod mounted;
mod round_trip;

use std::ops::ControlFlow;

use evidence::recording::compress::Compressor;
use evidence::recording::encode::{Encoder, Sealed};
use evidence::recording::header::{Header, SIGNATURE};
use evidence::*;

const T0: u64 = 1_792_470_744 * SECOND;

/// The moment this many milliseconds after [`T0`].
fn at(millis: u64) -> Time {
    Time(T0 + millis * 1_000_000)
}

fn server(label: &str) -> Server {
    Server { label: Some(label.into()), major: Some(18), ..Server::default() }
}

fn start(label: &str, at: Time) -> Observation {
    Fact::Start(Start { at, clock: Clock::Utc, source: Source::Ebpf, timed: true, server: server(label) })
        .into()
}

fn settings(at: Time, concurrency: u32) -> Observation {
    let settings = Settings { maintenance_io_concurrency: Some(concurrency), ..Settings::default() };
    Fact::Settings { at, settings }.into()
}

fn relation(filenumber: u32) -> Relation {
    Relation { tablespace: Relation::DEFAULT_TABLESPACE, database: 5, filenumber }
}

fn name(filenumber: u32) -> Observation {
    let (schema, name) = ("public".into(), format!("table\n\"{filenumber}"));
    Fact::Name(RelationName {
        relation: relation(filenumber),
        database: None,
        schema,
        name,
        owner: None,
        parent: None,
    })
    .into()
}

fn tick(at: Time) -> Observation {
    Fact::Tick(Tick { at, ..Tick::default() }).into()
}

fn prefetch(start: Time, nanos: u64, block: BlockId) -> Observation {
    Observation::Call(Call {
        start,
        nanos,
        syscall: Syscall::FADVISE64,
        operation: Operation::Prefetch,
        object: Object::Block(block),
        result: 0,
        disk_bytes: Some(8192),
        splits: 0,
        wait_event: WaitEvent(0),
    })
}

/// A trace with a tick every 250 ms and, between two ticks, `calls` random prefetches with their references.
fn trace(label: &str, seconds: std::ops::Range<u64>, calls: u64) -> Vec<Observation> {
    let began = at(seconds.start * 1000);
    let mut stream = vec![start(label, began), settings(began, 10), name(1), name(2)];
    let (mut noise, mut lsn) = (T0, 1 << 32);
    stream.push(Fact::WalStart { lsn: Lsn(lsn) }.into());
    for quarter in seconds.start * 4..seconds.end * 4 {
        for call in 0..calls {
            noise = noise.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            lsn += 72;
            let block = BlockId { number: (noise >> 40) as u32, relation: relation(1), fork: Fork::MAIN };
            stream.push(Observation::Reference(Reference {
                record: Lsn(lsn),
                last_page: Lsn(lsn & !8191),
                kind: RecordKind { rmgr: 10, info: 0x20 },
                block,
                flags: ReferenceFlags(0),
            }));
            stream.push(prefetch(at(quarter * 250).plus(call * 10_000), noise >> 20 & 4095, block));
        }
        stream.push(tick(at(quarter * 250 + 250)));
    }
    stream.push(Fact::End { at: at(seconds.end * 1000), reason: EndReason::Signal }.into());
    stream
}

/// One chunk, with the observations that went into it.
struct Piece {
    header: Header,
    bytes: Vec<u8>,
    holds: Vec<Observation>,
}

fn sealed(stream: &[Observation]) -> Vec<(Sealed, Vec<Observation>)> {
    let (mut encoder, mut chunks, mut holds) = (Encoder::default(), Vec::new(), Vec::new());
    for observation in stream {
        holds.push(observation.clone());
        encoder.push(observation, &mut |sealed| chunks.push((sealed, std::mem::take(&mut holds))));
    }
    chunks
}

fn pack(sealed: Vec<(Sealed, Vec<Observation>)>) -> Vec<Piece> {
    let mut compressor = Compressor::new().unwrap();
    let piece = |(Sealed { header, columns, .. }, holds)| Piece {
        header,
        bytes: compressor.pack(header, columns).unwrap(),
        holds,
    };
    sealed.into_iter().map(piece).collect()
}

fn pieces(stream: &[Observation]) -> Vec<Piece> {
    pack(sealed(stream))
}

fn file<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> Vec<u8> {
    SIGNATURE.iter().chain(pieces.into_iter().flat_map(|piece| &piece.bytes)).copied().collect()
}

fn keep(stream: &mut Vec<Observation>) -> impl FnMut(&Observation) -> ControlFlow<()> {
    |observation| {
        stream.push(observation.clone());
        ControlFlow::Continue(())
    }
}

fn read(bytes: &[u8], from: Option<Time>) -> anyhow::Result<Vec<Observation>> {
    let mut stream = Vec::new();
    recording::read(bytes, from, &mut keep(&mut stream))?;
    Ok(stream)
}

fn facts(stream: &[Observation]) -> impl Iterator<Item = &Fact> {
    stream.iter().filter_map(|observation| match observation {
        Observation::Fact(fact) => Some(&**fact),
        _ => None,
    })
}

/// The observations that a reader never makes up or repeats.
fn events<'a>(stream: impl IntoIterator<Item = &'a Observation>) -> Vec<&'a Observation> {
    let repeatable = |observation: &Observation| match observation {
        Observation::Fact(fact) => !matches!(**fact, Fact::Tick(_)),
        _ => false,
    };
    stream.into_iter().filter(|observation| !repeatable(observation)).collect()
}

/// The reader's last word on what is missing.
fn note(stream: &[Observation]) -> Option<&str> {
    let notes = facts(stream).filter_map(|fact| match fact {
        Fact::Missing { evidence: Evidence::Input, reason } => reason.as_deref(),
        _ => None,
    });
    notes.last()
}

/// Checks that a stream is traces that each begin and end, and counts them.
fn count_traces(stream: &[Observation]) -> usize {
    let is_end = |observation: &Observation| matches!(observation, Observation::Fact(fact) if matches!(**fact, Fact::End { .. }));
    let check = |trace: &&[Observation]| {
        assert!(matches!(facts(&trace[..1]).next(), Some(Fact::Start(_))), "{:?}", trace[0]);
        assert!(!facts(&trace[1..]).any(|fact| matches!(fact, Fact::Start(_))));
        assert!(trace.last().is_some_and(is_end));
    };
    stream.split_inclusive(is_end).inspect(check).count()
}
