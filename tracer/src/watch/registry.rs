//! Holds what the metrics say of each server, across its restarts and changes of role, and when the loop last turned.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use evidence::Server;
use evidence::quote::printable;
use fadvise_trace_common::SLOTS;
use report::{Diagnosis, Figures, ServerRole};

use super::lacks::Lacking;
use super::tally::{Latencies, Tally};
use crate::recorder::Health;

/// Bounds the series: twice the servers that the probes can follow. The standby gone longest makes room.
pub(super) const MOST_STANDBYS: usize = SLOTS;
/// Bounds a label, which every series repeats.
pub(super) const LABEL_BYTES: usize = 200;
/// How long the counters of a standby that is gone are kept, for its return.
pub(super) const KEPT_FOR: Duration = Duration::from_hours(1);
/// Older figures are not shown as the present: their trace waits for a disk.
pub(super) const FRESH_FOR: Duration = Duration::from_secs(30);
/// The loop turns at least once a second. After this long without, it is not healthy.
pub(super) const MOST_SILENCE: Duration = Duration::from_secs(10);

/// A server's label as metrics and messages show it. A long one keeps its start, and a checksum of the whole.
pub(super) fn label(full: &str) -> String {
    let label = printable(full);
    if label.len() <= LABEL_BYTES {
        return label.into_owned();
    }
    let checksum = format!("~{:08x}", crc_fast::crc32_iscsi(full.as_bytes()));
    label[..label.floor_char_boundary(LABEL_BYTES - checksum.len())].to_owned() + &checksum
}

#[derive(Clone)]
pub(super) struct Latest {
    pub figures: Figures,
    pub diagnosis: Arc<Diagnosis>,
}

/// A server in any role. It is named after its label in the metrics.
#[derive(Clone)]
pub(super) struct Standby {
    pub tally: Tally,
    /// The latest interval, while it holds.
    pub latest: Option<Latest>,
    /// While it runs and is traced.
    pub role: Option<ServerRole>,
    /// As of the latest interval of its present trace.
    pub lacking: Option<Lacking>,
    /// Of its present trace, if that is recorded.
    pub recording: Option<Health>,
    /// The number of the trace that follows it.
    pub trace: Option<u64>,
    /// Whether that trace waits for the server to start. Then it does not count as attached.
    is_down: bool,
    /// When it was last attached, measured or detached.
    pub changed: Instant,
}

impl Standby {
    /// `None` if its trace has ended, or has yet to begin, and did not see it go down.
    pub(super) fn is_up(&self) -> Option<bool> {
        if self.is_down { Some(false) } else { self.role.map(|_| true) }
    }
}

/// What the metrics say at one moment.
pub(super) struct Snapshot {
    pub at: Instant,
    /// By label.
    pub standbys: BTreeMap<String, Standby>,
    /// How many servers should be traced, and cannot be.
    pub untraced: usize,
}

#[derive(Default)]
struct State {
    standbys: BTreeMap<String, Standby>,
    traces: u64,
    beat: Option<Instant>,
    /// Each [`Untraced`] holds a clone.
    untraced: Arc<()>,
}

/// Its lock is never held across anything that waits.
#[derive(Clone, Default)]
pub(super) struct Registry(Arc<Mutex<State>>);

impl Registry {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn beat(&self, now: Instant) {
        self.lock().beat = Some(now);
    }

    pub(super) fn is_healthy(&self, now: Instant) -> bool {
        self.lock().beat.is_some_and(|beat| now - beat < MOST_SILENCE)
    }

    /// Counts a standby as attached until the entry is dropped. Its counters go on from where they were.
    pub(super) fn enter(
        &self,
        label: &str,
        crash_recovery: bool,
        recording: Option<Health>,
        now: Instant,
    ) -> Result<Entry> {
        let State { standbys, traces, .. } = &mut *self.lock();
        if standbys.len() == MOST_STANDBYS && !standbys.contains_key(label) {
            let gone = standbys.iter().filter(|(_, standby)| standby.trace.is_none());
            let oldest = gone.min_by_key(|(_, standby)| standby.changed).map(|(label, _)| label.clone());
            standbys.remove(&oldest.context("too many servers run here: follow some with -D")?);
        }
        *traces += 1;
        let tally = standbys.remove(label).map(|standby| standby.tally).unwrap_or_default();
        standbys.insert(
            label.to_owned(),
            Standby {
                tally,
                latest: None,
                role: None,
                lacking: None,
                recording,
                trace: Some(*traces),
                is_down: false,
                changed: now,
            },
        );
        let role = if crash_recovery { ServerRole::Recovering } else { ServerRole::Standby };
        Ok(Entry { label: label.to_owned(), registry: self.clone(), trace: *traces, role })
    }

    pub(super) fn has_trace(&self) -> bool {
        self.lock().standbys.values().any(|standby| standby.trace.is_some())
    }

    pub(super) fn untraced(&self) -> Untraced {
        Untraced { _count: Arc::clone(&self.lock().untraced) }
    }

    /// Leaves out what is out of date.
    pub(super) fn snapshot(&self, now: Instant) -> Snapshot {
        let State { standbys, untraced, .. } = &mut *self.lock();
        standbys.retain(|_, standby| {
            standby.latest.take_if(|_| now - standby.changed > FRESH_FOR);
            standby.trace.is_some() || now - standby.changed <= KEPT_FOR
        });
        let mut standbys = standbys.clone();
        for it in standbys.values_mut().filter(|it| it.is_down) {
            (it.trace, it.lacking, it.role) = (None, None, None);
        }
        Snapshot { at: now, standbys, untraced: Arc::strong_count(untraced) - 1 }
    }
}

/// Counts a server as untraced until it is dropped.
pub(super) struct Untraced {
    _count: Arc<()>,
}

/// One trace's place in the registry. After a restart, it may outlast the start of the next trace.
pub(super) struct Entry {
    pub label: String,
    registry: Registry,
    trace: u64,
    role: ServerRole,
}

impl Entry {
    /// Whether no later trace has taken its label.
    pub(super) fn is_current(&self) -> bool {
        self.registry.lock().standbys.get(&self.label).is_some_and(|it| it.trace == Some(self.trace))
    }

    /// Takes its series off the page at once.
    pub(super) fn remove(self) {
        self.registry.lock().standbys.retain(|_, standby| standby.trace != Some(self.trace));
    }

    pub(super) fn set_down(&self, is_down: bool) {
        self.update(|standby| {
            if standby.trace == Some(self.trace)
                && std::mem::replace(&mut standby.is_down, is_down) != is_down
            {
                standby.latest = None;
            }
        });
    }

    pub(super) fn open(&mut self, opening: &Figures, server: &Server) {
        self.role = match server {
            Server { primary: true, .. } => ServerRole::Primary,
            Server { crash_recovery: true, .. } => ServerRole::Recovering,
            _ => ServerRole::Standby,
        };
        self.set_down(false);
        self.update(|standby| {
            standby.tally.open(opening, self.role);
            if standby.trace == Some(self.trace) && standby.role.replace(self.role) != Some(self.role) {
                standby.latest = None;
            }
        });
    }

    pub(super) fn add(
        &self,
        (figures, diagnosis): (&Figures, &Diagnosis),
        latencies: &Latencies,
        lacking: Lacking,
        now: Instant,
    ) {
        // A primary that recovers from a crash has no walreceiver to miss, and nor has one that is being promoted.
        let walreceiver =
            figures.walreceiver.filter(|_| self.role == ServerRole::Standby && !figures.replay.promoting);
        self.update(|standby| {
            standby.tally.add(figures, latencies, self.role);
            if standby.trace == Some(self.trace) {
                let figures = Figures { walreceiver, ..figures.clone() };
                (standby.latest, standby.changed) =
                    (Some(Latest { figures, diagnosis: diagnosis.clone().into() }), now);
                (standby.lacking, standby.role) = (Some(lacking), Some(self.role));
            }
        });
    }

    fn update(&self, change: impl FnOnce(&mut Standby)) {
        self.registry.lock().standbys.get_mut(&self.label).map(change);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.update(|standby| {
            if standby.trace == Some(self.trace) {
                (standby.trace, standby.latest, standby.changed) = (None, None, Instant::now());
                (standby.lacking, standby.recording, standby.role) = (None, None, None);
            }
        });
    }
}
