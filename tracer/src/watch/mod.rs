//! Keeps watch: traces servers as they come and go, records them, and serves their metrics.
//!
//! The thread of [`run`] drains the ring. Whatever can wait has a thread of its own: `discovery` finds and opens
//! servers, `http` answers clients, and `journal` writes to standard error.

mod check;
mod discovery;
mod exposition;
mod http;
mod journal;
mod lacks;
mod registry;
mod reporter;
mod tally;
#[cfg(test)]
mod tests;

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use evidence::{EndReason, Pid};
use tokio::task::{AbortHandle, JoinSet};

use self::journal::Journal;
use self::registry::Registry;
use self::reporter::Reporter;
use crate::live::{Mode, Signals, Tracer};
use crate::probe::Probes;
use crate::recorder::{Folder, Recorder};
use crate::server::{self, Directory, Subject};
use crate::sql::Login;

/// How often the metrics are brought up to date.
const INTERVAL: Duration = Duration::from_secs(1);
/// Bounds the wait for the traces to end. A recorder gives up on its disk sooner, and says so.
const PATIENCE: Duration = Duration::from_secs(40);

/// What to watch, and where the results go.
pub(crate) struct Plan {
    /// `None` follows every server.
    pub data_directory: Option<PathBuf>,
    pub listener: Option<TcpListener>,
    pub folder: Option<Folder>,
    pub login: Option<Login>,
    pub probes: Probes,
    pub mode: Mode,
}

/// Watches until a signal comes, or until only a new start can bring the recordings back.
pub(crate) async fn run(plan: Plan) -> Result<()> {
    let mut signals = Signals::catch()?;
    let (journal, registry) = (Journal::start()?, Registry::default());
    if let Some(listener) = plan.listener {
        journal.say(format!("listening on http://{}/metrics", listener.local_addr()?));
        http::start(listener, registry.clone())?;
    }
    let is_chosen = plan.data_directory.is_some();
    let mut offers = discovery::start(plan.data_directory, journal.clone(), registry.clone())?;
    let mut watch = Watch {
        tracer: Tracer::new(plan.probes, plan.mode, INTERVAL, plan.login)?,
        folder: plan.folder,
        journal: journal.clone(),
        registry,
        is_chosen,
        followed: Vec::new(),
        traces: JoinSet::new(),
    };
    let mut lost = None;
    while lost.is_none() {
        watch.registry.beat(Instant::now());
        tokio::select! {
            biased;
            () = signals.next() => break,
            Some(_) = watch.traces.join_next() => {}
            Some((subject, answer)) = offers.recv() => drop(answer.send(watch.follow(subject))),
            () = watch.tracer.turn() => {}
        }
        lost = watch.folder.as_ref().and_then(Folder::lost).map(str::to_owned);
    }
    watch.tracer.finish(EndReason::Signal);
    let ended = tokio::select! {
        ended = tokio::time::timeout(PATIENCE, watch.traces.join_all()) => ended.is_ok(),
        () = signals.again() => false,
    };
    journal.settle();
    if let Some(lost) = lost {
        bail!(lost);
    }
    if !ended {
        bail!("stopped while a trace still waited for its disk: its recording may lack its end");
    }
    Ok(())
}

struct Watch {
    tracer: Tracer,
    folder: Option<Folder>,
    journal: Journal,
    registry: Registry,
    /// Whether the user has named the one server.
    is_chosen: bool,
    followed: Vec<Followed>,
    /// Each ends when a worker has, and its recording is safe.
    traces: JoinSet<()>,
}

/// A server that has a worker.
struct Followed {
    label: String,
    /// Where that worker finds each later startup process by itself.
    directory: Option<Directory>,
    /// Its latest startup process or postmaster, with what becomes readable when that role ends.
    process: Option<(Pid, OwnedFd)>,
    trace: AbortHandle,
}

impl Watch {
    fn follow(&mut self, subject: Subject) -> Result<()> {
        let (server, directory) = (&subject.server, subject.directory.clone());
        let label = registry::label(server.label.as_deref().unwrap_or_default());
        let pidfd = subject.running.as_ref().map(|(running, _)| running.pidfd().try_clone_to_owned());
        let process = server.pid.zip(pidfd.transpose().context("cannot keep a handle of the process")?);
        self.followed.retain(|server| !server.trace.is_finished());
        if let Some(same) =
            self.followed.iter_mut().find(|it| directory.is_some() && it.directory == directory)
        {
            if process.is_some() {
                (same.label, same.process) = (label, process);
            }
            return Ok(());
        }
        let namesakes = self.followed.iter().filter(|other| other.label == label);
        let mut running = namesakes.flat_map(|other| &other.process).filter(|it| !server::has_exited(&it.1));
        if let Some(((other, _), pid)) = running.next().zip(server.pid) {
            // A primary is offered again when its walwriter is replaced.
            if *other == pid {
                return Ok(());
            }
            bail!(
                "processes {other} and {pid} are both called {label}, and their figures would mix. Give their \
                 containers different host names"
            );
        }
        let recorder = self.folder.as_ref().map(|folder| folder.recorder(server)).transpose()?;
        let outlets = (self.registry.clone(), self.journal.clone());
        let reporter =
            Reporter::new(server, recorder.as_ref().map(Recorder::health), outlets, self.is_chosen)?;
        let outcome = self.tracer.follow(subject, recorder, reporter)?;
        let (journal, name) = (self.journal.clone(), label.clone());
        let trace = self.traces.spawn(async move {
            let why = match outcome.await.map(|report| report.map(|report| report.end_reason)) {
                Ok(Ok(EndReason::TargetExit)) => "the traced process exited".to_owned(),
                Ok(Ok(EndReason::EndOfInput)) => "it has not come back".to_owned(),
                Ok(Ok(_)) => "watch is ending".to_owned(),
                Ok(Err(error)) => format!("{error:#}"),
                Err(_) => "the trace failed".to_owned(),
            };
            journal.say(format!("detached from {name}: {why}"));
        });
        self.followed.push(Followed { label, directory, process, trace });
        Ok(())
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.to_owned()).spawn(work).map(drop).context("cannot start a thread")
}
