//! Carries one server's events from the thread that drains the ring to the thread that follows the server.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};

use fadvise_trace_common::Event;

use super::sequence::{Place, Sequence};
use crate::model::{EndReason, File};
use crate::probe::{Follow, Progress, clock};

/// The events in one message. Its buffer stays small enough for the allocator to reuse.
const BATCH: usize = 2048;
/// Bounds the bytes that wait for a slow worker. Beyond it, events are lost as if the ring were full.
const QUEUE_BYTES: usize = 7 << 20;

/// What an open made a descriptor stand for.
#[derive(Clone, Copy)]
pub enum Opened {
    File(File),
    /// A configuration file: the process is reloading its settings.
    Configuration,
    Unknown,
}

#[derive(Default)]
pub struct Batch {
    pub events: Vec<Event>,
    /// One for each successful open among the events.
    pub opened: Vec<Opened>,
}

/// The state of the startup process once the events before it are in.
#[derive(Clone, Copy)]
pub struct Mark {
    pub stamp: u64,
    pub progress: Option<Progress>,
    /// How far its events have come. The worker has not had all of them if the last batch was dropped.
    pub place: Place,
}

pub enum Message {
    Batch(Batch),
    Tick(Mark),
    End(Mark, EndReason),
}

impl Message {
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + if let Self::Batch(batch) = self { batch.events.capacity() * size_of::<Event>() } else { 0 }
    }
}

/// The receiving end.
pub struct Messages {
    receiver: Receiver<Message>,
    queued_bytes: Arc<AtomicUsize>,
}

impl Messages {
    /// `None` if the feed is gone.
    pub fn next(&self) -> Option<Message> {
        self.receiver.recv().ok().inspect(|message| _ = self.queued_bytes.fetch_sub(message.bytes(), Relaxed))
    }
}

/// The sending end. It never waits.
pub struct Feed {
    startup: Arc<Follow>,
    pub slots: [u8; 2],
    sender: Sender<Message>,
    queued_bytes: Arc<AtomicUsize>,
    batch: Batch,
    sequence: Sequence,
    /// [`Follow::refused`] before the ring was last drained.
    refused: u64,
}

impl Feed {
    /// `startup` must have been started. `receiver` is the index of the walreceiver's slot.
    pub fn new(startup: Arc<Follow>, receiver: u8) -> (Self, Messages) {
        let (slots, sequence) = ([startup.index(), receiver], Sequence::new(startup.generation()));
        let ((sender, receiver), queued_bytes) = (channel(), Arc::<AtomicUsize>::default());
        let messages = Messages { receiver, queued_bytes: queued_bytes.clone() };
        (
            Self { startup, slots, sender, queued_bytes, batch: Batch::default(), sequence, refused: 0 },
            messages,
        )
    }

    pub fn before_drain(&mut self) {
        self.refused = self.startup.refused();
    }

    /// Takes a row of events from the ring.
    #[inline]
    pub fn push(&mut self, row: &[Event], path: Option<&str>) {
        let of_startup = row.first().is_some_and(|event| event.slot == self.slots[0]);
        let new = if of_startup { self.sequence.sent(row) } else { row };
        self.add(new, path);
    }

    /// Takes the events that the startup process has not sent, and hands all over.
    pub fn after_drain(&mut self) {
        let staged = self.sequence.left_behind(self.startup.staged(), self.refused);
        self.add(&staged, None);
        self.flush();
    }

    #[inline]
    fn add(&mut self, events: &[Event], path: Option<&str>) {
        if self.batch.events.len() + events.len() > BATCH {
            self.flush();
        }
        if self.batch.events.is_empty() && !events.is_empty() {
            self.batch.events.reserve_exact(BATCH);
        }
        let opened = events.iter().filter(|event| event.opened()).map(|_| match path {
            None | Some("") => Opened::Unknown,
            Some(path) if path.ends_with(".conf") => Opened::Configuration,
            Some(path) => File::at(path, |_| None).map_or(Opened::Unknown, Opened::File),
        });
        self.batch.opened.extend(opened);
        self.batch.events.extend_from_slice(events);
    }

    /// A batch for which there is no room leaves a gap in the serials.
    fn flush(&mut self) {
        let mut batch = std::mem::take(&mut self.batch);
        if !batch.events.is_empty() && self.has_room() {
            batch.events.shrink_to_fit();
            self.send(Message::Batch(batch));
        }
    }

    fn has_room(&self) -> bool {
        self.queued_bytes.load(Relaxed) < QUEUE_BYTES
    }

    /// Only a worker that has died does not listen, and its end is seen elsewhere.
    fn send(&self, message: Message) {
        self.queued_bytes.fetch_add(message.bytes(), Relaxed);
        let _ = self.sender.send(message);
    }

    fn mark(&self) -> Mark {
        Mark { progress: self.startup.progress(), stamp: clock::now(), place: self.sequence.place }
    }

    /// A worker that is too far behind for a tick does without it.
    pub fn tick(&self) {
        if self.has_room() {
            self.send(Message::Tick(self.mark()));
        }
    }

    /// Stops following the process.
    pub fn end(self, reason: EndReason) {
        self.send(Message::End(self.mark(), reason));
        self.startup.stop();
    }
}
