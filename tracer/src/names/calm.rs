//! Decides when the traced server can bear a query.
//!
//! A backend that waits for a starved disk holds its snapshot, no timeout ends that wait, and replay then waits
//! for the backend. A login reads catalogs too.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::model::{Sample, Server, Storage, WaitEvent};
use crate::pg::wait_event;

/// How long the server must have been calm. It outlasts the pauses, of a second or so, between the bursts in which
/// cgroup v1 lets throttled reads through.
pub const SPELL: Duration = Duration::from_secs(2);
/// How long a sample counts for. While names are wanted they come four times a second, unless the tracer itself is held up.
const FRESH: Duration = Duration::from_millis(600);
/// Reads may be queued from this share of a limit on.
const NEAR_LIMIT: f64 = 0.5;
/// Stands in for a limit that is not known. A cgroup that is hidden from us may have one.
const ASSUMED_IOPS_LIMIT: u64 = 50;
/// Reads are queued on a device from this mean number in flight on.
const QUEUED_READS: u32 = 2;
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
pub struct Permit(Arc<Mutex<Terms>>);

#[derive(Default)]
struct Terms {
    until: Option<Instant>,
    withheld: bool,
}

impl Permit {
    pub fn check(&self) -> Result<(), NotCalm> {
        let Terms { until, withheld } = *self.terms();
        until.is_some_and(|until| !withheld && Instant::now() < until).then_some(()).ok_or(NotCalm)
    }

    /// For as long as our own read of the catalogs hangs: a backend would wait for the same pages.
    pub fn withhold(&self, withheld: bool) {
        self.terms().withheld = withheld;
    }

    pub(super) fn set(&self, until: Option<Instant>) {
        self.terms().until = until;
    }

    fn terms(&self) -> MutexGuard<'_, Terms> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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
        // A walreceiver that is stalled, or on a slow link, leaves replay nothing to do.
        if now.primary.is_some_and(|primary| primary.wal_end.since(replayed) >= UNFINISHED_BYTES) {
            return false;
        }
        let caught_up = before.received.is_some_and(|earlier| replayed >= earlier);
        match wait_event::name(wait, self.major) {
            Some(name) if matches!(name.event, "RecoveryWalStream" | "RecoveryRetrieveRetryInterval") => {
                caught_up || received.since(replayed) < UNFINISHED_BYTES
            }
            Some(name) => caught_up && name.class == "IO",
            None => caught_up && wait == WaitEvent::default(),
        }
    }

    /// A queue behind a cgroup's limit shows only as a device that works at that limit. One in the device, as at a
    /// cloud volume's cap, shows as reads in flight. This also sees the reads that were queued before the trace began.
    fn has_spare_reads(&self, before: &Sample, now: &Sample, span: Duration) -> bool {
        let is_spare = |storage: &Storage| {
            let counters = |sample: &Sample| {
                let own = sample.devices.iter().find(|it| Some(&it.device) == storage.device.as_ref())?;
                Some([own.reads, own.bytes, own.read_nanos?])
            };
            let Some((before, now)) = counters(before).zip(counters(now)) else {
                // Without counters, as on NFS, a queue cannot be ruled out.
                return matches!(storage.filesystem.as_deref(), Some("tmpfs" | "ramfs"));
            };
            let [reads, bytes, nanos] = std::array::from_fn(|at| now[at].saturating_sub(before[at]));
            // The limit counts requests before the device merges them.
            let reads = reads.max(bytes / u64::from(self.block_bytes));
            let under =
                |used: u64, limit: u64| (used as f64) < limit as f64 * span.as_secs_f64() * NEAR_LIMIT;
            Duration::from_nanos(nanos) < span * QUEUED_READS
                && under(reads, storage.read_iops_limit.unwrap_or(ASSUMED_IOPS_LIMIT))
                && storage.read_bytes_limit.is_none_or(|limit| under(bytes, limit))
        };
        !self.storage.is_empty() && self.storage.values().all(is_spare)
    }
}
