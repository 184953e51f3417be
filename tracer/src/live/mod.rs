//! The one live loop: drains the ring, and feeds a worker for each server that is being traced.

mod absence;
mod archiver;
mod auto;
mod deaths;
mod descriptors;
mod feed;
mod log;
mod losses;
mod observer;
mod prediction;
mod primary;
mod probing;
mod restores;
mod sampler;
mod sequence;
mod signals;
mod stream;
mod surroundings;
mod ticks;
mod translate;
mod unprobed;
mod worker;

use std::future::poll_fn;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::{Context as Waking, Poll};
use std::time::Duration;

use anyhow::{Context, Result};
use evidence::EndReason;
use fadvise_trace_common::SLOTS;
use report::Report;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::{mpsc, oneshot};

use self::feed::Feed;
use self::probing::Probing;
use self::ticks::Ticks;
use self::worker::{Attached, Supplies, Worker};
use crate::probe::Probes;
use crate::recorder::Recorder;
use crate::server::Subject;
use crate::sql::Login;

pub(crate) use self::probing::Mode;
pub(crate) use self::signals::Signals;
pub(crate) use self::stream::{Audience, matters_while_down, waiting_for};

const NO_RESOURCES: &str =
    "out of memory, threads or open files. Raise this process's limits. The kernel said";

/// Runs `work` to its end on this thread. Work that is still blocked then, such as a hung login, is left behind.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime: Runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().context(NO_RESOURCES)?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// Gives the report on a server once it is followed no more, and its recording is safe.
pub(crate) type Outcome = oneshot::Receiver<Result<Report>>;

/// One set of probes, and the servers that it follows.
pub(crate) struct Tracer {
    probes: Probes,
    mode: Mode,
    rings: Vec<AsyncFd<OwnedFd>>,
    servers: Vec<Followed>,
    ticks: Ticks,
    interval: Duration,
    /// The primary, if the user has named it.
    login: Option<Login>,
}

/// This thread's side of a worker.
struct Followed {
    feed: Feed,
    begun: mpsc::UnboundedReceiver<Option<Attached>>,
    has_begun: bool,
    /// Of the startup process that is attached.
    exit: Option<AsyncFd<OwnedFd>>,
}

enum Change {
    Exited,
    Began(Option<Attached>),
    WorkerEnded,
}

impl Followed {
    fn change(&mut self, waking: &mut Waking<'_>) -> Poll<Change> {
        if self.exit.as_ref().is_some_and(|exit| exit.poll_read_ready(waking).is_ready()) {
            return Poll::Ready(Change::Exited);
        }
        self.begun.poll_recv(waking).map(|begun| begun.map_or(Change::WorkerEnded, Change::Began))
    }
}

impl Tracer {
    pub(crate) fn new(probes: Probes, mode: Mode, interval: Duration, login: Option<Login>) -> Result<Self> {
        let rings = probes.rings().map(readable).collect::<Result<_, _>>().context(NO_RESOURCES)?;
        Ok(Self { probes, mode, rings, servers: Vec::new(), ticks: Ticks::new(interval), interval, login })
    }

    /// Begins to follow a server, for as long as the audience wants or until [`Self::finish`].
    ///
    /// It touches no file: the server's own thread has the probes follow it, and then tells the audience.
    pub(crate) fn follow(
        &mut self,
        subject: Subject,
        recorder: Option<Recorder>,
        audience: impl Audience,
    ) -> Result<Outcome> {
        let probes = &self.probes;
        let (startup, receiver) = (probes.slot().map(Arc::new).zip(probes.slot().map(Arc::new)))
            .with_context(|| format!("one tracer follows at most {} servers: start another", SLOTS / 2))?;
        let (feed, messages) = Feed::new(startup.clone(), receiver.clone());
        let mut probing = Probing::new(self.mode, startup, receiver, probes);
        if self.mode == Mode::Always && !subject.server.primary {
            probing.insist()?;
        }
        let ((tell, begun), (done, outcome)) = (mpsc::unbounded_channel(), oneshot::channel());
        let supplies = Supplies {
            messages,
            begun: tell,
            tick_rate: self.ticks.tick_rate(),
            interval: self.interval.as_nanos() as u64,
            login: self.login.clone().map(|login| (login, Handle::current())),
        };
        let work = move || drop(done.send(Worker::run(subject, (probing, supplies), recorder, audience)));
        std::thread::Builder::new().name("follow".to_owned()).spawn(work).context(NO_RESOURCES)?;
        self.servers.push(Followed { feed, begun, has_begun: false, exit: None });
        self.probes.rest();
        Ok(outcome)
    }

    /// Whether some server's thread has yet to begin its first trace.
    pub(crate) fn is_attaching(&self) -> bool {
        self.servers.iter().any(|server| !server.has_begun)
    }

    /// Waits for the next thing to do, and does it. Nothing is lost if the wait is cancelled.
    pub(crate) async fn turn(&mut self) {
        let changed = poll_fn(|waking| {
            let mut changes = self.servers.iter_mut().map(|server| server.change(waking)).enumerate();
            let first = changes.find(|(_, change)| change.is_ready());
            first.map_or(Poll::Pending, |(index, change)| change.map(|change| (index, change)))
        });
        let woken = poll_fn(|waking| {
            let is_ready =
                |ring: &AsyncFd<_>| ring.poll_read_ready(waking).map_ok(|mut it| it.clear_ready()).is_ready();
            if self.rings.iter().any(is_ready) { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::select! {
            biased;
            (index, change) = changed => self.heed(index, change),
            () = self.ticks.tick() => self.tick(),
            () = woken => self.drain(),
        }
    }

    /// Ends every trace, and unloads the probes.
    pub(crate) fn finish(mut self, reason: EndReason) {
        self.drain();
        self.servers.iter_mut().for_each(|server| server.feed.end(reason));
    }

    fn heed(&mut self, index: usize, change: Change) {
        match change {
            Change::Exited => {
                self.drain();
                self.servers[index].exit = None;
                self.servers[index].feed.end(EndReason::TargetExit);
            }
            Change::Began(attached) => {
                if self.servers.len() == 1 {
                    self.ticks.reset();
                }
                let server = &mut self.servers[index];
                server.has_begun = true;
                if let Some(Attached { pidfd, generation, ticks }) = attached {
                    server.feed.attach(generation, ticks);
                    server.exit = readable(pidfd.as_fd()).ok();
                    // Its exit would go unnoticed. A worker whose feed is gone gives up, and says so.
                    if server.exit.is_none() {
                        self.servers.remove(index);
                    }
                }
            }
            Change::WorkerEnded => drop(self.servers.remove(index)),
        }
    }

    fn tick(&mut self) {
        self.drain();
        self.servers.iter().for_each(|server| server.feed.tick());
        self.probes.rest();
    }

    fn drain(&mut self) {
        self.servers.iter_mut().for_each(|server| server.feed.before_drain());
        self.probes.drain(|row, path| {
            let Some(first) = row.first() else { return };
            if let Some(server) = self.servers.iter_mut().find(|it| it.feed.slots.contains(&first.slot)) {
                server.feed.push(row, path);
            }
        });
        self.servers.iter_mut().for_each(|server| server.feed.after_drain());
        // A command's words come before its end, so they are all here by the tick that follows it.
        self.probes.hear(|message| self.servers.iter().for_each(|server| server.feed.pass_on(message)));
        self.probes.tidy();
    }
}

/// Something to wait on until `fd` is readable.
#[expect(unsafe_code, reason = "tokio has no safe way to hand a descriptor to epoll")]
fn readable(fd: BorrowedFd<'_>) -> std::io::Result<AsyncFd<OwnedFd>> {
    let fd = fd.try_clone_to_owned()?;
    // SAFETY: an `OwnedFd` stays open, and the same, until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}
