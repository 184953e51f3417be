//! The one live loop: drains the ring, and feeds a worker for each server that is being traced.

mod descriptors;
mod feed;
mod gate;
mod log;
mod losses;
mod modeller;
mod observer;
mod opening;
mod probing;
mod restores;
mod sampler;
mod sequence;
mod signals;
mod ticks;
mod translate;
mod unprobed;
mod worker;

use std::future::poll_fn;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result};
use evidence::EndReason;
use fadvise_trace_common::SLOTS;
use report::Report;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;

use self::feed::Sources;
use self::observer::Observer;
use self::opening::{Opening, Trace};
use self::probing::Probing;
use self::sampler::Sampler;
use self::ticks::Ticks;
use self::worker::Worker;
use crate::names::Lookup;
use crate::probe::{Probes, clock};
use crate::recorder::Recorder;
use crate::server::Target;
use crate::sql::{Login, PrimaryEnd};

pub(crate) use self::probing::Mode;
pub(crate) use self::signals::Signals;
pub(crate) use self::worker::Audience;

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

/// Gives a trace's report once it has ended and its recording is safe.
pub(crate) type Outcome = oneshot::Receiver<Report>;

/// One set of probes, and the servers that it follows.
pub(crate) struct Tracer {
    probes: Probes,
    mode: Mode,
    ring: Option<AsyncFd<OwnedFd>>,
    openings: Vec<Opening>,
    traces: Vec<Trace>,
    ticks: Ticks,
    interval: Duration,
    /// The primary, if the user has named it.
    login: Option<Login>,
}

impl Tracer {
    pub(crate) fn new(probes: Probes, mode: Mode, interval: Duration, login: Option<Login>) -> Result<Self> {
        let ring = probes.ring().map(readable).transpose().context(NO_RESOURCES)?;
        let (openings, traces, ticks) = (Vec::new(), Vec::new(), Ticks::new(interval));
        Ok(Self { probes, mode, ring, openings, traces, ticks, interval, login })
    }

    /// Begins to trace a server. It ends when the startup process exits, or with [`Self::finish`].
    ///
    /// It touches no file: the server's own thread has the probes follow it, and then tells the audience.
    pub(crate) fn attach(
        &mut self,
        target: Target,
        recorder: Option<Recorder>,
        audience: impl Audience,
    ) -> Result<Outcome> {
        let probes = &self.probes;
        let (startup, receiver) = (probes.slot().map(Arc::new).zip(probes.slot().map(Arc::new)))
            .with_context(|| format!("one tracer follows at most {} servers: start another", SLOTS / 2))?;
        let exit = readable(target.pidfd()).context(NO_RESOURCES)?;
        let (sampler, ticks) = Sampler::start(target, self.mode, self.ticks.pace()).context(NO_RESOURCES)?;
        let old_receiver_generation = receiver.generation();
        let sources =
            Sources { startup: startup.clone(), receiver: receiver.clone(), old_receiver_generation, ticks };
        let probing = Probing::new(self.mode, startup, receiver, probes.switch.clone())?;
        let (opening, handover) = Opening::new(sources, exit);
        let (login, runtime) = (self.login.clone(), Handle::current());
        let (blind_to_disk, interval) = (probes.blind_to_disk.clone(), self.interval.as_nanos() as u64);
        let (done, outcome) = oneshot::channel();
        let work = move || {
            let target = sampler.target();
            let primary = login.map(|login| PrimaryEnd::start(&runtime, &login, target.server()));
            let lookup = Lookup::start(target.data_directory());
            drop(target);
            let observer = Observer::new(sampler, probing, blind_to_disk);
            let (began, messages) = (clock::now(), handover.started());
            let worker = Worker::open(observer, interval, recorder, (lookup, primary), audience);
            worker.run(&messages.recv().ok()?, began).map(|report| drop(done.send(report)))
        };
        std::thread::Builder::new().name("follow".to_owned()).spawn(work).context(NO_RESOURCES)?;
        self.openings.push(opening);
        self.probes.rest();
        Ok(outcome)
    }

    /// Whether some server's thread has yet to begin its trace.
    pub(crate) fn is_attaching(&self) -> bool {
        !self.openings.is_empty()
    }

    /// Waits for the next thing to do, and does it. Nothing is lost if the wait is cancelled.
    pub(crate) async fn turn(&mut self) {
        let exited = poll_fn(|context| {
            let exited = self.traces.iter().position(|trace| trace.exit.poll_read_ready(context).is_ready());
            exited.map_or(Poll::Pending, Poll::Ready)
        });
        let started = poll_fn(|context| {
            let started = self.openings.iter_mut().position(|opening| opening.has_started(context));
            started.map_or(Poll::Pending, Poll::Ready)
        });
        tokio::select! {
            biased;
            index = exited => self.end(index, EndReason::TargetExit),
            index = started => {
                if self.traces.is_empty() {
                    self.ticks.reset();
                }
                self.traces.push(self.openings.remove(index).into_trace());
            }
            () = self.ticks.tick() => self.tick(),
            Some(mut ready) = async { self.ring.as_ref()?.readable().await.ok() } => {
                ready.clear_ready();
                self.drain();
            }
        }
    }

    /// Ends every trace, and unloads the probes.
    pub(crate) fn finish(mut self, reason: EndReason) {
        self.traces.extend(self.openings.drain(..).map(Opening::into_trace));
        while !self.traces.is_empty() {
            self.end(0, reason);
        }
    }

    fn tick(&mut self) {
        self.drain();
        self.traces.iter().for_each(|trace| trace.feed.tick());
        self.probes.rest();
    }

    fn end(&mut self, index: usize, reason: EndReason) {
        self.drain();
        self.traces.remove(index).feed.end(reason);
    }

    fn drain(&mut self) {
        self.traces.iter_mut().for_each(|trace| trace.feed.before_drain());
        self.probes.drain(|row, path| {
            let Some(first) = row.first() else { return };
            if let Some(trace) = self.traces.iter_mut().find(|trace| trace.feed.slots.contains(&first.slot)) {
                trace.feed.push(row, path);
            } else if let Some(feed) = self.openings.iter_mut().find_map(|opening| opening.feed_for(first)) {
                feed.push(row, path);
            }
        });
        self.traces.iter_mut().for_each(|trace| trace.feed.after_drain());
        // A command's words come before its end, so they are all here by the tick that follows it.
        self.probes.hear(|message| self.traces.iter().for_each(|trace| trace.feed.pass_on(message)));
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
