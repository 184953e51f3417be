//! The recorder's file, and disks that are stalled.

use std::fs;
use std::hash::BuildHasher;
use std::os::unix::fs::symlink;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use super::*;
use crate::recorder::Recorder;
use crate::recorder::writer::{Failure, STALL, Sink};

pub(super) fn write(recorder: &mut Recorder, stream: &[Observation]) {
    stream.iter().for_each(|observation| recorder.write(observation));
}

pub(super) fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_mins(2);
    loop {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn nothing_is_overwritten_and_no_link_is_followed() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("notes"), "mine").unwrap();
    symlink(path("elsewhere"), path("link")).unwrap();
    for name in ["notes", "link"] {
        assert!(Recorder::create(&path(name)).err().unwrap().to_string().contains("choose another name"));
    }
    assert_eq!(fs::read(path("notes")).unwrap(), b"mine");
    assert!(!path("elsewhere").exists());
}

#[test]
fn an_unfinished_recording_lacks_under_two_seconds() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("one");
    let stream = trace("a", 0..10, 3);
    let mut recorder = Recorder::create(&path).unwrap();
    write(&mut recorder, &stream[..stream.len() - 1]);
    let got = wait_for("the eighth second", || {
        read(&fs::read(&path).unwrap(), None).ok().filter(|got| got.contains(&tick(at(8500))))
    });
    assert!(note(&got).unwrap().contains("still being written"));
    assert!(matches!(facts(&got).last(), Some(Fact::End { reason: EndReason::EndOfInput, .. })));
}

/// Takes no chunk until its gate is dropped.
struct Stalled {
    gate: Receiver<()>,
    chunks: Sender<Vec<u8>>,
}

impl Sink for Stalled {
    fn append(&mut self, _: &Header, chunk: &[u8], _: bool) -> Result<(), Failure> {
        _ = self.gate.recv();
        self.chunks.send(chunk.to_vec()).map_err(|error| Failure::Final(error.to_string()))
    }
}

#[test]
fn a_stalled_disk_costs_counted_chunks_and_never_holds_up_the_trace() {
    let ((opener, gate), (chunks, stored)) = (channel(), channel());
    let mut recorder = Recorder::to(Stalled { gate, chunks }).unwrap();
    recorder.write(&start("a", at(0)));
    let (health, noise, mut written) = (recorder.health(), foldhash::quality::FixedState::default(), 0);
    while !recorder.warning().is_some_and(|warning| warning.contains("holes")) {
        let [number, tablespace, database, filenumber] =
            [0, 1, 2, 3].map(|it| noise.hash_one((written, it)) as u32);
        let block =
            BlockId { number, relation: Relation { tablespace, database, filenumber }, ..BlockId::default() };
        recorder.write(&prefetch(at(0).plus(written), 1, block));
        written += 1;
        assert!(written < 2_000_000, "the queue has no bound");
    }
    assert!(!health.is_good(Instant::now()));
    recorder.write(&Fact::End { at: at(1), reason: EndReason::Signal }.into());
    drop(opener);
    assert_eq!(recorder.finish(), None);
    assert!(health.is_good(Instant::now()));

    let got = read(&stored.iter().flatten().collect::<Vec<_>>(), None).unwrap();
    let Some(Fact::Gap(gap)) = facts(&got).find(|fact| matches!(fact, Fact::Gap(_))) else {
        panic!("no gap")
    };
    assert_eq!(events(&got).len() as u64 + gap.events, written);
}

#[test]
fn a_commit_with_millions_of_subtransactions_is_recorded_whole_even_during_one_sync() {
    const CHILDREN: u32 = 3_000_000;
    let ((opener, gate), (chunks, stored)) = (channel(), channel());
    let mut recorder = Recorder::to(Stalled { gate, chunks }).unwrap();
    recorder.write(&start("a", at(0)));
    let owns = |child| Observation::Xact(Xact { lsn: Lsn(64), xid: 9, what: XactEvent::Owns(10 + child) });
    (0..CHILDREN).for_each(|child| recorder.write(&owns(child)));
    drop(opener);
    assert!(recorder.finish().is_none_or(|warning| !warning.contains("holes")));
    let mut next = 0;
    let mut count = |it: &Observation| {
        next += u32::from(*it == owns(next));
        ControlFlow::Continue(())
    };
    recording::read(&Vec::from_iter(stored).concat()[..], None, &mut count).unwrap();
    assert_eq!(next, CHILDREN);
}

#[test]
fn a_stalled_disk_shows_long_before_the_queue_is_full() {
    let ((opener, gate), (chunks, _stored)) = (channel(), channel());
    let mut recorder = Recorder::to(Stalled { gate, chunks }).unwrap();
    let health = recorder.health();
    assert!(health.is_good(Instant::now() + STALL));
    write(&mut recorder, &trace("a", 0..3, 1));
    wait_for("a stall", || (!health.is_good(Instant::now() + STALL)).then_some(()));
    drop(opener);
    wait_for("its end", || health.is_good(Instant::now() + STALL).then_some(()));
}
