//! Passes one server's results on to the metrics and the journal, and says for how long that server is awaited.

use std::time::{Duration, Instant};

use anyhow::Result;
use evidence::{ControlState, Ending, Evidence, Server};
use judge::Listener;
use report::{Event, Interval, Kind, Note, Report, Verdict};

use super::journal::Journal;
use super::lacks::Lacks;
use super::registry::{self, Entry, KEPT_FOR, Registry};
use super::tally::Latencies;
use crate::live::{self, Audience, Mode};
use crate::names::Lookup;
use crate::recorder::Health;

/// After a failure, the probes stay attached for the next start. Kubernetes waits for up to 5 minutes.
const RETRY_WITHIN: Duration = Duration::from_mins(6);
/// The same after a shutdown, which may be the first half of a restart.
const RESTART_WITHIN: Duration = Duration::from_secs(5);

pub(super) struct Reporter {
    entry: Entry,
    /// Those of the current interval, so that a call takes no lock.
    latencies: Latencies,
    lacks: Lacks,
    /// With whether it was good in the last interval.
    recording: Option<(Health, bool)>,
    journal: Journal,
    registry: Registry,
    /// Whether the user has named this server, so that it is awaited for ever.
    is_chosen: bool,
    is_down: bool,
    /// As of its last trace.
    role: Option<&'static str>,
    /// When and how that ended.
    exit: Option<(Instant, Option<Ending>)>,
}

impl Reporter {
    pub(super) fn new(
        server: &Server,
        recording: Option<Health>,
        (registry, journal): (Registry, Journal),
        is_chosen: bool,
    ) -> Result<Self> {
        let label = registry::label(server.label.as_deref().unwrap_or_default());
        let entry = registry.enter(&label, server.crash_recovery, recording.clone(), Instant::now())?;
        entry.set_down(server.pid.is_none());
        let (latencies, lacks, recording) =
            (Latencies::default(), Lacks::default(), recording.map(|it| (it, true)));
        Ok(Self {
            entry,
            latencies,
            lacks,
            recording,
            journal,
            registry,
            is_chosen,
            is_down: false,
            role: None,
            exit: None,
        })
    }
}

impl Listener for Reporter {
    fn interval(&mut self, interval: &Interval) {
        let (figures, label, now) = (&interval.figures, &self.entry.label, Instant::now());
        let lacking = self.lacks.lacking(figures.verdict != Verdict::Off);
        self.entry.add((figures, &interval.diagnosis), &std::mem::take(&mut self.latencies), lacking, now);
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
        if self.is_down && !live::matters_while_down(event) {
            return;
        }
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
    fn begin(&mut self, server: &Server, opening: &Report, mode: Mode) {
        // A server in a container shows its label only while it runs.
        let health = self.recording.as_ref().map(|(health, _)| health.clone());
        let label = registry::label(server.label.as_deref().unwrap_or_default());
        if label != self.entry.label
            && let Ok(entry) = self.registry.enter(&label, server.crash_recovery, health, Instant::now())
        {
            std::mem::replace(&mut self.entry, entry).remove();
        }
        self.entry.open(&opening.figures, server);
        self.is_down = false;
        let role = match () {
            () if server.primary => "a primary",
            () if server.crash_recovery => "in crash recovery",
            () => "a standby",
        };
        if let Some(earlier) = self.role.replace(role).filter(|earlier| *earlier != role) {
            self.journal.say(format!("{label} was {earlier}, and is now {role}"));
        }
        let process = if server.primary { "primary, postmaster" } else { "startup process" };
        let details = [
            server.version.as_ref().map(|version| format!("PostgreSQL {version}")),
            server.pid.map(|pid| format!("{process} {pid}")),
            server.crash_recovery.then(|| "crash recovery".to_owned()),
            mode.describe(server).map(|when| format!("probes: {when}")),
        ];
        self.journal
            .say(format!("tracing {label} ({})", Vec::from_iter(details.into_iter().flatten()).join(", ")));
        self.journal.say_once(format!("{label}: names: {}", Lookup::SOURCE));
    }

    fn down(&mut self, _: &Server, control: &ControlState) {
        self.entry.set_down(true);
        if !std::mem::replace(&mut self.is_down, true) {
            self.journal.say(live::waiting_for(&self.entry.label, control));
        }
    }

    fn exited(&mut self, ending: Option<Ending>) {
        self.exit = Some((Instant::now(), ending));
    }

    fn lasts(&self) -> bool {
        true
    }

    fn keeps_waiting(&self, is_there: bool) -> bool {
        let is_recent = self.exit.is_some_and(|(at, _)| at.elapsed() < KEPT_FOR);
        self.entry.is_current() && (self.is_chosen || is_there && is_recent)
    }

    fn expects_a_start(&self) -> bool {
        let within = |ending| if ending == Some(Ending::ShutDown) { RESTART_WITHIN } else { RETRY_WITHIN };
        self.exit.is_some_and(|(at, ending)| at.elapsed() < within(ending))
    }
}
