//! Records observations without ever waiting for the disk: a thread of its own compresses, writes and syncs.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use evidence::Observation;
use evidence::recording::column::Columns;
use evidence::recording::compress::Compressor;
use evidence::recording::encode::{Encoder, Sealed, Urgency};
use evidence::recording::header::Header;

use super::file::SingleFile;

/// Bounds the memory that a stalled disk ties up. Beyond it, chunks are dropped.
const QUEUE_BYTES: usize = 16 << 20;

/// Beyond this, chunks are compressed before they are queued. A burst can come faster than the thread compresses,
/// as when a commit names millions of subtransactions, and must not pass for a slow disk.
const PLAIN_BYTES: usize = QUEUE_BYTES / 8;

/// Bounds how long a stalled disk delays the end of a trace.
const PATIENCE: Duration = Duration::from_secs(30);

/// A disk that takes this long over what is queued counts as stalled.
pub(super) const STALL: Duration = Duration::from_secs(10);

/// Where chunks go.
pub(super) trait Sink: Send + 'static {
    /// Stores a whole chunk, and with `sync` makes all so far durable.
    fn append(&mut self, header: &Header, chunk: &[u8], sync: bool) -> Result<(), Failure>;
}

impl Sink for io::Stdout {
    fn append(&mut self, _: &Header, chunk: &[u8], _: bool) -> Result<(), Failure> {
        self.write_all(chunk).and_then(|()| self.flush()).map_err(|_| std::process::exit(0))
    }
}

/// Why a chunk was not stored, in words for the user.
pub(super) enum Failure {
    /// Later chunks may fare better.
    Passing(String),
    /// The recording has ended.
    Final(String),
}

/// Tells any thread how a recording fares.
#[derive(Clone, Default)]
pub(crate) struct Health(Arc<Progress>);

#[derive(Default)]
struct Progress {
    queued_bytes: AtomicUsize,
    /// Never locked across a write.
    storing: Mutex<Storing>,
}

#[derive(Default)]
struct Storing {
    /// When the thread took up the chunks that it is busy with.
    since: Option<Instant>,
    /// Why the latest chunk was not stored.
    failure: Option<String>,
}

impl Health {
    /// Whether what is observed reaches the disk, and in time.
    pub(crate) fn is_good(&self, now: Instant) -> bool {
        let failed = self.storing().failure.is_some();
        !failed && !self.is_stalled(now) && !self.is_full()
    }

    fn is_stalled(&self, now: Instant) -> bool {
        self.storing().since.is_some_and(|since| now - since >= STALL)
    }

    fn is_full(&self) -> bool {
        self.0.queued_bytes.load(Relaxed) > QUEUE_BYTES
    }

    fn storing(&self) -> MutexGuard<'_, Storing> {
        self.0.storing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Warns, unless the chunk before failed in the same way.
    fn fail(&self, failure: String, warn: &Sender<String>) {
        if self.storing().failure.replace(failure.clone()).as_ref() != Some(&failure) {
            _ = warn.send(failure);
        }
    }
}

/// How far the disk has fallen behind.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Delay {
    Stalled,
    Dropping,
}

/// Writes one recording.
pub(crate) struct Recorder {
    encoder: Encoder,
    queue: Queue,
    /// Closed when the thread has ended.
    warnings: Receiver<String>,
    /// The worst that was told since the disk last kept up.
    told: Option<Delay>,
}

enum Body {
    Plain(Box<Columns<Vec<u8>>>),
    Packed(Vec<u8>),
}

struct Queued {
    header: Header,
    urgency: Urgency,
    body: io::Result<Body>,
    /// The memory that it takes.
    bytes: usize,
}

struct Queue {
    chunks: Sender<Queued>,
    health: Health,
    /// Whether a chunk was dropped since that was last asked.
    dropped: bool,
}

impl Queue {
    fn send(&mut self, Sealed { header, mut columns, urgency }: Sealed) {
        if self.health.is_full() && urgency != Urgency::Edge {
            self.dropped = true;
            return;
        }
        let (bytes, body) = if self.health.0.queued_bytes.load(Relaxed) > PLAIN_BYTES {
            let chunk = Compressor::new().and_then(|mut it| it.pack(header, columns));
            // The copy has no spare room.
            (chunk.as_ref().map_or(0, Vec::len), chunk.map(|chunk| Body::Packed(chunk[..].to_vec())))
        } else {
            (columns.all().iter().map(|column| column.capacity()).sum(), Ok(Body::Plain(Box::new(columns))))
        };
        let bytes = bytes + size_of::<Queued>();
        self.health.0.queued_bytes.fetch_add(bytes, Relaxed);
        if self.chunks.send(Queued { header, urgency, body, bytes }).is_err() {
            // The thread has ended, and has said why.
            self.health.0.queued_bytes.store(0, Relaxed);
        }
    }
}

impl Recorder {
    /// Records to a new file, which only the user who ran sudo can read.
    pub(crate) fn create(path: &Path) -> anyhow::Result<Self> {
        Self::to(SingleFile::create(path)?)
    }

    /// Records to standard output. Once nobody reads that, the program ends.
    pub(crate) fn to_output() -> anyhow::Result<Self> {
        io::stdout().write_all(evidence::recording::header::SIGNATURE)?;
        Self::to(io::stdout())
    }

    pub(super) fn to(sink: impl Sink) -> anyhow::Result<Self> {
        let (chunks, queued) = mpsc::channel();
        let (warn, warnings) = mpsc::channel();
        let queue = Queue { chunks, health: Health::default(), dropped: false };
        let health = queue.health.clone();
        std::thread::Builder::new()
            .name("recorder".into())
            .spawn(move || {
                if let Err(error) = store(sink, queued, &health, &warn) {
                    health.fail(format!("the recording has ended: cannot compress it: {error}"), &warn);
                }
                health.storing().since = None;
            })
            .context("cannot start the thread that writes the recording")?;
        Ok(Self { encoder: Encoder::default(), queue, warnings, told: None })
    }

    /// For a user who will write a bookmark for each incident.
    pub(crate) fn bookmarked(mut self) -> Self {
        self.encoder.bookmarked = true;
        self
    }

    pub(crate) fn health(&self) -> Health {
        self.queue.health.clone()
    }

    #[inline]
    pub(crate) fn write(&mut self, observation: &Observation) {
        self.encoder.push(observation, &mut |sealed| self.queue.send(sealed));
    }

    /// What has gone wrong since the last call. Each trouble is told once for as long as it lasts.
    pub(crate) fn warning(&mut self) -> Option<String> {
        self.warnings.try_recv().ok().or_else(|| self.delay())
    }

    fn delay(&mut self) -> Option<String> {
        let Queue { health, dropped, .. } = &mut self.queue;
        let (delay, outcome) = if std::mem::take(dropped) {
            (Delay::Dropping, "will have holes")
        } else if health.is_stalled(Instant::now()) {
            (Delay::Stalled, "waits in memory for now")
        } else {
            self.told.take_if(|_| health.storing().since.is_none());
            return None;
        };
        (self.told < Some(delay)).then(|| {
            self.told = Some(delay);
            format!("the disk is too slow for the recording, which {outcome}: record to another")
        })
    }

    /// Waits until all is on the disk. Gives the warnings not yet given.
    pub(crate) fn finish(mut self) -> Option<String> {
        self.encoder.flush(&mut |sealed| self.queue.send(sealed));
        let mut told: Vec<_> = std::iter::from_fn(|| self.warning()).collect();
        drop(self.queue);
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.warnings.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(warning) => told.push(warning),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {
                    told.push("the disk does not respond: the recording may lack its end".into());
                    break;
                }
            }
        }
        (!told.is_empty()).then(|| told.join("; "))
    }
}

fn store(
    mut sink: impl Sink,
    queued: Receiver<Queued>,
    health: &Health,
    warn: &Sender<String>,
) -> io::Result<()> {
    let mut compressor = Compressor::new()?;
    while let Ok(first) = queued.recv() {
        health.storing().since = Some(Instant::now());
        // One sync serves all that has piled up behind the last, or a slow disk would never catch up.
        let mut batch = std::iter::once(first).chain(queued.try_iter()).collect::<Vec<_>>().into_iter();
        let is_due = batch.as_slice().iter().any(|it| it.urgency != Urgency::Full);
        while let Some(Queued { header, body, bytes, .. }) = batch.next() {
            let chunk = match body? {
                Body::Plain(columns) => compressor.pack(header, *columns)?,
                Body::Packed(chunk) => chunk,
            };
            health.0.queued_bytes.fetch_sub(bytes, Relaxed);
            match sink.append(&header, &chunk, is_due && batch.len() == 0) {
                Ok(()) => health.storing().failure = None,
                Err(Failure::Passing(warning)) => health.fail(warning, warn),
                Err(Failure::Final(warning)) => {
                    health.fail(warning, warn);
                    return Ok(());
                }
            }
        }
        health.storing().since = None;
    }
    Ok(())
}
