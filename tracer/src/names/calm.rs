//! Decides when the traced server can bear a query.
//!
//! A backend that waits for a starved disk holds its snapshot, no timeout ends that wait, and replay then waits
//! for the backend. A login reads catalogs too.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::model::{Sample, Server, Storage, WaitEvent};
use crate::pg::wait_event;

/// How long the server must have been calm.
pub const SPELL: Duration = Duration::from_secs(2);
/// How long a sample counts for. They come at least four times a second, unless the tracer itself is held up.
const FRESH: Duration = Duration::from_millis(600);
/// Reads may be queued from this share of a limit on.
const NEAR_LIMIT: f64 = 0.5;
/// What a process that waits for WAL has not replayed is the start of a record, or has only just come.
const UNFINISHED_BYTES: u64 = 1 << 20;

/// The error of a login or a query that was not made.
#[derive(Debug)]
pub struct NotCalm;

impl fmt::Display for NotCalm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "a query could block replay, so none is sent until the standby is seen for {} s with no backlog, no \
             hold on replay and no queued reads. Point --dsn at the primary",
            SPELL.as_secs()
        )
    }
}

impl std::error::Error for NotCalm {}

/// Leave to use the traced server. It lapses unless it is renewed.
#[derive(Clone, Default)]
pub struct Permit(Arc<Mutex<Option<Instant>>>);

impl Permit {
    pub fn check(&self) -> Result<(), NotCalm> {
        let until = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        until.is_some_and(|until| Instant::now() < until).then_some(()).ok_or(NotCalm)
    }

    pub(super) fn set(&self, until: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = until;
    }
}

/// Follows the server's state, and keeps a [`Permit`] up to date.
pub struct Calm {
    major: Option<u32>,
    block_bytes: u32,
    storage: BTreeMap<u32, Storage>,
    last: Option<(Instant, Sample)>,
    since: Option<Instant>,
    pub permit: Permit,
}

impl Calm {
    pub fn new(server: &Server) -> Self {
        let (major, block_bytes) = (server.major, server.sizes.block_bytes);
        Self {
            major,
            block_bytes,
            storage: BTreeMap::new(),
            last: None,
            since: None,
            permit: Permit::default(),
        }
    }

    pub fn describe(&mut self, storage: &Storage) {
        self.storage.insert(storage.tablespace, storage.clone());
    }

    /// `wait` is what the startup process was waiting for at that moment.
    pub fn sample(&mut self, at: Instant, sample: Option<&Sample>, wait: WaitEvent) {
        let last = self.last.take().filter(|(then, _)| at.saturating_duration_since(*then) < FRESH);
        let calm = last.zip(sample).is_some_and(|((then, before), now)| {
            self.keeps_up(&before, now, wait) && self.has_spare_reads(&before, now, at - then)
        });
        self.last = sample.map(|sample| (at, sample.clone()));
        self.since = calm.then(|| self.since.unwrap_or(at));
        self.permit.set(self.since.filter(|since| at - *since >= SPELL).map(|_| at + FRESH));
    }

    fn keeps_up(&self, before: &Sample, now: &Sample, wait: WaitEvent) -> bool {
        let (Some(replayed), Some(received), false) = (now.replayed, now.received, now.conflict) else {
            return false;
        };
        let caught_up = before.received.is_some_and(|earlier| replayed >= earlier);
        match wait_event::name(wait, self.major) {
            Some(name) if matches!(name.event, "RecoveryWalStream" | "RecoveryRetrieveRetryInterval") => {
                caught_up || received.since(replayed) < UNFINISHED_BYTES
            }
            Some(name) => caught_up && name.class == "IO",
            None => caught_up && wait == WaitEvent::default(),
        }
    }

    /// A queue behind a limit shows only as a device that works at that limit. This also sees the reads that were
    /// queued before the trace began.
    fn has_spare_reads(&self, before: &Sample, now: &Sample, span: Duration) -> bool {
        self.storage.values().all(|storage| {
            let counters = |sample: &Sample| {
                let own = sample.devices.iter().find(|it| Some(&it.device) == storage.device.as_ref())?;
                Some((own.reads, own.bytes))
            };
            let load = counters(before).zip(counters(now)).map(|(before, now)| {
                let bytes = now.1.saturating_sub(before.1);
                // The limit counts requests before the device merges them.
                (now.0.saturating_sub(before.0).max(bytes / u64::from(self.block_bytes)), bytes)
            });
            let under = |limit: Option<u64>, used: Option<u64>| {
                let allowed = limit.map(|limit| limit as f64 * span.as_secs_f64() * NEAR_LIMIT);
                allowed.is_none_or(|allowed| used.is_some_and(|used| (used as f64) < allowed))
            };
            under(storage.read_iops_limit, load.map(|it| it.0))
                && under(storage.read_bytes_limit, load.map(|it| it.1))
        })
    }
}
