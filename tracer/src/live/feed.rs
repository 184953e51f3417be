//! Carries one server's events from the thread that drains the ring to the thread that follows the server.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use evidence::{EndReason, File, Sample};
use fadvise_trace_common::{Event, speaker};

use super::deaths::Reaped;
use super::log::LogWrite;
use super::losses::ReceiverLosses;
use super::sequence::{Place, Sequence};
use crate::probe::{ProcessSlot, Progress, clock};

/// The events in one message. Its buffer stays small enough for the allocator to reuse.
const BATCH: usize = 2048;
/// Bounds the bytes that wait for a slow worker. Beyond it, events are lost as if the ring were full.
const QUEUE_BYTES: usize = 7 << 20;
/// The last words of a startup process have this much room beyond that.
const RESERVE_BYTES: usize = 512 << 10;

/// What an open was for.
#[derive(Clone, Copy)]
pub(super) enum Opened {
    File(File),
    /// A configuration file: the process is reloading its settings.
    Configuration,
    /// The file in which `restore_command` has left a segment.
    Restored,
    Unknown,
}

#[derive(Default)]
pub(super) struct Batch {
    pub events: Vec<Event>,
    /// One for each of the events that is [`Event::opened`].
    pub opened: Vec<Opened>,
}

/// The state of the startup process once the events before it are in.
#[derive(Clone, Copy, Default)]
pub(super) struct TickMark {
    pub stamp: u64,
    /// That of the process's events. `None` while no process is attached.
    pub generation: Option<u16>,
    pub progress: Option<Progress>,
    /// How far its events have come. The worker has not had all of them if the last batch was dropped.
    pub place: Place,
    /// How many of the walreceiver's events have been lost so far.
    pub receiver_lost: u64,
}

impl TickMark {
    pub(super) fn at(stamp: u64) -> Self {
        Self { stamp, ..Self::default() }
    }
}

pub(super) enum Message {
    Batch(Batch),
    LogWrite(LogWrite),
    Reaped(Reaped),
    Tick(TickMark),
    End(TickMark, EndReason),
}

impl Message {
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Batch(batch) => batch.events.capacity() * size_of::<Event>(),
                Self::LogWrite(words) => words.bytes.len(),
                // Its sample waits beside it.
                _ => 2 * size_of::<Sample>(),
            }
    }
}

/// The receiving end.
pub(super) struct Messages {
    receiver: Receiver<Message>,
    queued_bytes: Arc<AtomicUsize>,
}

impl Messages {
    /// `None` if none comes in time, or the feed is gone.
    pub(super) fn next(&self, patience: Duration) -> Option<Message> {
        self.receiver
            .recv_timeout(patience)
            .ok()
            .inspect(|message| _ = self.queued_bytes.fetch_sub(message.bytes(), Relaxed))
    }
}

/// The sending end. It never waits.
pub(super) struct Feed {
    startup: Arc<ProcessSlot>,
    receiver: Arc<ProcessSlot>,
    /// The generation of the attached process, and where to ask for a sample of it.
    attached: Option<(u16, Sender<u64>)>,
    pub slots: [u8; 2],
    sender: Sender<Message>,
    queued_bytes: Arc<AtomicUsize>,
    batch: Batch,
    sequence: Sequence,
    losses: ReceiverLosses,
    /// [`ProcessSlot::refused`] of the startup process before the ring was last drained.
    refused: u64,
    /// The same of the walreceiver, with its generation.
    receiver_refused: Option<(u16, u64)>,
}

impl Feed {
    pub(super) fn new(startup: Arc<ProcessSlot>, receiver: Arc<ProcessSlot>) -> (Self, Messages) {
        let ((sender, taken), queued_bytes) = (channel(), Arc::<AtomicUsize>::default());
        let messages = Messages { receiver: taken, queued_bytes: queued_bytes.clone() };
        let feed = Self {
            slots: [startup.index(), receiver.index()],
            sender,
            queued_bytes,
            batch: Batch::default(),
            sequence: Sequence::new(startup.generation()),
            losses: ReceiverLosses::new(receiver.generation()),
            refused: 0,
            receiver_refused: None,
            attached: None,
            startup,
            receiver,
        };
        (feed, messages)
    }

    pub(super) fn attach(&mut self, generation: u16, ticks: Sender<u64>) {
        (self.attached, self.losses.lost) = (Some((generation, ticks)), 0);
    }

    /// The worker may give the slot to a new startup process at any time.
    #[inline]
    fn renew(&mut self, generation: u16) {
        if generation != self.sequence.generation && generation == self.startup.generation() {
            (self.sequence, self.refused) = (Sequence::new(generation), 0);
        }
    }

    pub(super) fn before_drain(&mut self) {
        self.renew(self.startup.generation());
        self.refused = self.startup.refused();
        let receiver = &self.receiver;
        // The worker may give the slot to a new walreceiver at any time.
        let read = (receiver.generation(), receiver.refused());
        self.receiver_refused = Some(read).filter(|(generation, _)| *generation == receiver.generation());
    }

    /// Takes a row of events from the ring.
    #[inline]
    pub(super) fn push(&mut self, row: &[Event], path: Option<&str>) {
        let of_startup = row.first().is_some_and(|event| event.slot == self.slots[0]);
        let new = if of_startup {
            self.renew(row[0].generation);
            self.sequence.sent(row)
        } else {
            self.losses.sent(row, self.receiver.generation());
            row
        };
        self.add(new, path);
    }

    /// Takes the events that the startup process has not sent, and hands all over.
    pub(super) fn after_drain(&mut self) {
        let staged = self.sequence.left_behind(self.startup.staged(), self.refused);
        self.add(&staged, None);
        if let Some((generation, refused)) = self.receiver_refused {
            self.losses.reach(generation, refused, self.receiver.generation());
        }
        self.flush();
    }

    /// Takes a message from the probes, if it is this server's. It gives way to the events, unless it may tell why
    /// replay ends.
    pub(super) fn pass_on(&self, message: &fadvise_trace_common::Message) {
        let is_ours = message.slot == self.slots[1]
            || message.slot == self.slots[0] && message.server == self.startup.server();
        let can_wait = [speaker::WALRECEIVER, speaker::COMMAND].contains(&message.speaker);
        let room = if can_wait { QUEUE_BYTES / 2 } else { QUEUE_BYTES + RESERVE_BYTES };
        if is_ours && self.queued_bytes.load(Relaxed) < room {
            self.send(
                Reaped::of(message).map_or_else(|| Message::LogWrite(LogWrite::of(message)), Message::Reaped),
            );
        }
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
            Some("pg_wal/RECOVERYXLOG") => Opened::Restored,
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
        } else {
            self.losses.lost +=
                batch.events.iter().filter(|event| event.slot == self.slots[1]).count() as u64;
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

    /// Also asks for the sample that goes with it.
    fn mark(&self) -> TickMark {
        let (progress, stamp) = (self.startup.progress(), clock::now());
        let Some((generation, ticks)) = &self.attached else { return TickMark::at(stamp) };
        let _ = ticks.send(stamp);
        let (place, receiver_lost) = (self.sequence.place, self.losses.lost);
        TickMark { stamp, generation: Some(*generation), progress, place, receiver_lost }
    }

    /// A worker that is too far behind for a tick does without it.
    pub(super) fn tick(&self) {
        if self.has_room() {
            self.send(Message::Tick(self.mark()));
        }
    }

    /// Stops following the process.
    pub(super) fn end(&mut self, reason: EndReason) {
        let mark = self.mark();
        self.attached = None;
        self.startup.stop();
        self.send(Message::End(mark, reason));
    }
}
