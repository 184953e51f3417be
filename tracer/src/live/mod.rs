//! The one live loop: drains the ring, and feeds a worker for each server that is being traced.

mod descriptors;
mod feed;
mod observer;
mod sequence;
mod signals;
mod translate;
mod worker;

use std::future::poll_fn;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result};
use fadvise_trace_common::SLOTS;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use self::feed::Feed;
use self::observer::Observer;
pub use self::signals::Signals;
pub use self::worker::Audience;
use self::worker::Worker;
use crate::model::EndReason;
use crate::names::{Calm, Login, Lookup, Sql};
use crate::probe::Probes;
use crate::recording::Recorder;
use crate::report::Report;
use crate::server::Target;

/// The longest time between two ticks. Shorter shows changes sooner, and costs more on an idle standby.
const LONGEST_TICK: Duration = Duration::from_millis(250);

const NO_RESOURCES: &str =
    "out of memory, threads or open files. Raise this process's limits. The kernel said";

/// Runs `work` to its end on this thread. Work that is still blocked then, such as a hung login, is left behind.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime: Runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().context(NO_RESOURCES)?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// Gives a trace's report once it has ended and its recording is safe.
pub type Outcome = oneshot::Receiver<Report>;

struct Trace {
    feed: Feed,
    exit: AsyncFd<OwnedFd>,
}

/// One set of probes, and the servers that it follows.
pub struct Tracer {
    probes: Probes,
    ring: AsyncFd<OwnedFd>,
    traces: Vec<Trace>,
    ticks: Interval,
    interval: Duration,
    /// `None` keeps away from SQL.
    login: Option<Login>,
}

impl Tracer {
    pub fn new(probes: Probes, interval: Duration, login: Option<Login>) -> Result<Self> {
        let period = interval.div_f64((interval.div_duration_f64(LONGEST_TICK)).ceil());
        let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let ring = readable(probes.as_fd()).context(NO_RESOURCES)?;
        Ok(Self { probes, ring, traces: Vec::new(), ticks, interval, login })
    }

    /// Begins to trace a server. It ends when the startup process exits, or with [`Self::finish`].
    pub fn attach(
        &mut self,
        target: Target,
        recorder: Option<Recorder>,
        audience: impl Audience,
    ) -> Result<Outcome> {
        self.probes.wake()?;
        let probes = &self.probes;
        let (startup, receiver) = (probes.slot().map(Arc::new).zip(probes.slot()))
            .with_context(|| format!("one tracer follows at most {} servers: start another", SLOTS / 2))?;
        let exit = readable(target.pidfd()).context(NO_RESOURCES)?;
        let calm = Calm::new(target.server());
        let sql = |login| Sql::start(&Handle::current(), login, target.local(), calm.permit.clone());
        let lookup = Lookup::start(target.data_directory(), self.login.as_ref().map(sql));
        let receiver_slot = receiver.index();
        let observer = Observer::new(target, startup.clone(), receiver, probes.blind_to_disk.clone());
        let (feed, messages) = Feed::new(startup, receiver_slot);
        if self.traces.is_empty() {
            self.ticks.reset();
        }
        let worker =
            Worker::open(observer, self.interval.as_nanos() as u64, recorder, lookup, calm, audience);
        let (done, outcome) = oneshot::channel();
        let work = move || worker.run(&messages).map(|report| drop(done.send(report)));
        std::thread::Builder::new().name("follow".to_owned()).spawn(work).context(NO_RESOURCES)?;
        self.traces.push(Trace { feed, exit });
        Ok(outcome)
    }

    /// Waits for the next thing to do, and does it. Nothing is lost if the wait is cancelled.
    pub async fn turn(&mut self) {
        let exited = poll_fn(|context| {
            let exited = self.traces.iter().position(|trace| trace.exit.poll_read_ready(context).is_ready());
            exited.map_or(Poll::Pending, Poll::Ready)
        });
        tokio::select! {
            biased;
            index = exited => self.end(index, EndReason::TargetExit),
            _ = self.ticks.tick() => {
                self.drain();
                self.traces.iter().for_each(|trace| trace.feed.tick());
                self.probes.rest();
            }
            Ok(mut ready) = self.ring.readable() => {
                ready.clear_ready();
                self.drain();
            }
        }
    }

    /// Ends every trace, and unloads the probes.
    pub fn finish(mut self, reason: EndReason) {
        while !self.traces.is_empty() {
            self.end(0, reason);
        }
    }

    fn end(&mut self, index: usize, reason: EndReason) {
        self.drain();
        self.traces.remove(index).feed.end(reason);
    }

    fn drain(&mut self) {
        self.traces.iter_mut().for_each(|trace| trace.feed.before_drain());
        self.probes.drain(|row, path| {
            let owns = |trace: &&mut Trace| row.first().is_some_and(|it| trace.feed.slots.contains(&it.slot));
            if let Some(trace) = self.traces.iter_mut().find(owns) {
                trace.feed.push(row, path);
            }
        });
        self.traces.iter_mut().for_each(|trace| trace.feed.after_drain());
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
