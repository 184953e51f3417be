//! Keeps watch: traces standbys as they come and go, records them, and serves their metrics.
//!
//! The thread of [`run`] drains the ring. Whatever can wait has a thread of its own: `discovery` finds and opens
//! servers, `http` answers clients, and `journal` writes to standard error.

mod discovery;
mod exposition;
mod http;
mod journal;
mod lacks;
mod registry;
mod tally;
#[cfg(test)]
mod tests;

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use evidence::{EndReason, Evidence, Pid};
use judge::Listener;
use report::{Event, Interval, Kind, Note, Report, Verdict};
use tokio::task::JoinSet;

use self::journal::Journal;
use self::lacks::Lacks;
use self::registry::{Entry, Registry};
use self::tally::Latencies;
use crate::live::{Audience, Mode, Signals, Tracer};
use crate::probe::Probes;
use crate::recorder::{Folder, Health, Recorder};
use crate::server::{self, Target};
use crate::sql::Login;

/// How often the metrics are brought up to date.
const INTERVAL: Duration = Duration::from_secs(1);
/// Bounds the wait for the traces to end. A recorder gives up on its disk sooner, and says so.
const PATIENCE: Duration = Duration::from_secs(40);
/// A terminal and `sudo` may each pass on the same Ctrl-C. Only a signal later than this is a second one.
const SAME_SIGNAL: Duration = Duration::from_secs(1);

/// What to watch, and where the results go.
pub(crate) struct Plan {
    /// `None` follows every recovering server.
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
    let mut offers = discovery::start(plan.data_directory, journal.clone(), registry.clone())?;
    let mut watch = Watch {
        tracer: Tracer::new(plan.probes, plan.mode, INTERVAL, plan.login)?,
        folder: plan.folder,
        journal: journal.clone(),
        registry,
        followed: Vec::new(),
        traces: JoinSet::new(),
    };
    let mut lost = None;
    while lost.is_none() {
        watch.registry.beat(Instant::now());
        tokio::select! {
            biased;
            () = signals.next() => break,
            Some(_) = watch.traces.join_next() => watch.forget_exited(),
            Some((target, answer)) = offers.recv() => drop(answer.send(watch.attach(target))),
            () = watch.tracer.turn() => {}
        }
        lost = watch.folder.as_ref().and_then(Folder::lost).map(str::to_owned);
    }
    watch.tracer.finish(EndReason::Signal);
    let ended = tokio::select! {
        ended = tokio::time::timeout(PATIENCE, watch.traces.join_all()) => ended.is_ok(),
        () = signals.again_after(SAME_SIGNAL) => false,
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
    followed: Vec<Followed>,
    /// Each ends when a trace has, and its recording is safe.
    traces: JoinSet<()>,
}

/// A startup process that is being traced.
struct Followed {
    label: String,
    pid: Pid,
    pidfd: OwnedFd,
}

impl Watch {
    fn attach(&mut self, target: Target) -> Result<()> {
        let (server, pid) = (target.server(), target.identity().pid);
        let label = registry::label(server.label.as_deref().unwrap_or_default());
        self.forget_exited();
        if let Some(other) = self.followed.iter().find(|other| other.label == label) {
            bail!(
                "processes {} and {pid} are both called {label}, and their figures would mix. Give their \
                 containers different host names",
                other.pid
            );
        }
        let pidfd = target.pidfd().try_clone_to_owned().context("cannot keep a handle of the process")?;
        let recorder = self.folder.as_ref().map(|folder| folder.recorder(server)).transpose()?;
        let recording = recorder.as_ref().map(Recorder::health);
        let reporter = Reporter {
            entry: self.registry.enter(&label, server.crash_recovery, recording.clone(), Instant::now())?,
            latencies: Latencies::default(),
            lacks: Lacks::default(),
            recording: recording.map(|health| (health, true)),
            journal: self.journal.clone(),
        };
        let outcome = self.tracer.attach(target, recorder, reporter)?;
        let (journal, name) = (self.journal.clone(), label.clone());
        self.traces.spawn(async move {
            let why = match outcome.await.map(|report| report.end_reason) {
                Ok(EndReason::TargetExit) => "its startup process exited",
                Ok(_) => "watch is ending",
                Err(_) => "the trace failed",
            };
            journal.say(format!("detached from {name}: {why}"));
        });
        self.followed.push(Followed { label, pid, pidfd });
        Ok(())
    }

    fn forget_exited(&mut self) {
        self.followed.retain(|process| !server::has_exited(&process.pidfd));
    }
}

/// Passes one trace's results on to the metrics and the journal.
struct Reporter {
    entry: Entry,
    /// Those of the current interval, so that a call takes no lock.
    latencies: Latencies,
    lacks: Lacks,
    /// With whether it was good in the last interval.
    recording: Option<(Health, bool)>,
    journal: Journal,
}

impl Listener for Reporter {
    fn interval(&mut self, interval: &Interval) {
        let (figures, label, now) = (&interval.figures, &self.entry.label, Instant::now());
        let lacking = self.lacks.lacking(figures.verdict != Verdict::Off);
        self.entry.add(
            (figures, interval.diagnosis.cause),
            &std::mem::take(&mut self.latencies),
            lacking,
            now,
        );
        self.lacks.news(label, now).into_iter().for_each(|line| self.journal.say(line));
        // The recorder itself says what goes wrong.
        if let Some((health, good)) = &mut self.recording
            && !std::mem::replace(good, health.is_good(now))
            && *good
        {
            self.journal.say(format!("{label}: the recording has resumed"));
        }
    }

    fn missing(&mut self, evidence: Evidence, reason: Option<&str>) {
        self.lacks.set(evidence, reason);
    }

    fn event(&mut self, event: &Event) {
        let note = Note::of(event);
        let time = note.time.as_deref().unwrap_or_default();
        self.journal.say(format!("{time} {}: {}", self.entry.label, note.text));
    }

    #[inline]
    fn latency(&mut self, kind: Kind, nanos: u64) {
        self.latencies[kind as usize].record(nanos);
    }
}

impl Audience for Reporter {
    fn begin(&mut self, opening: &Report, mode: Mode, names: Option<&str>) {
        let (label, server) = (&self.entry.label, &opening.server);
        self.entry.open(&opening.figures);
        let details = [
            server.version.as_ref().map(|version| format!("PostgreSQL {version}")),
            server.pid.map(|pid| format!("startup process {pid}")),
            server.crash_recovery.then(|| "crash recovery".to_owned()),
            mode.describe().map(|when| format!("probes: {when}")),
        ];
        self.journal
            .say(format!("tracing {label} ({})", Vec::from_iter(details.into_iter().flatten()).join(", ")));
        if let Some(names) = names {
            self.journal.say_once(format!("{label}: names: {names}"));
        }
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.to_owned()).spawn(work).map(drop).context("cannot start a thread")
}
