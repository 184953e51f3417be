//! Cuts a long trace into incidents: stretches of trouble with health between them.

use std::collections::BTreeMap;

use evidence::units::seconds;
use evidence::{Incident, Lsn, SECOND, Time};

use crate::findings::{Cause, Diagnosis, Place};
use crate::signs::Signs;

/// Health for this long ends an incident,
pub const CALM: u64 = 2 * SECOND;
/// unless the same cause is back within this time.
const RELAPSE: u64 = 10 * SECOND;
/// Shorter trouble is no incident, unless replay failed. Trouble without a name has to last twice as long.
const SHORTEST: u64 = 3 * SECOND / 2;
/// An incident that goes on gets a new bookmark this often.
const NOTE_EVERY: u64 = 5 * SECOND;
/// Bounds those kept: the latest count.
const MOST: usize = 10_000;

#[derive(Default)]
pub(crate) struct Incidents {
    past: Vec<Incident>,
    open: Option<Open>,
    /// Whether the last of `past` has yet to get its last bookmark.
    has_ended: bool,
}

struct Open {
    incident: Incident,
    /// The time that each cause has held.
    causes: BTreeMap<Cause, u64>,
    /// The WAL that replay has worked on meanwhile.
    replayed: Option<(Lsn, Lsn)>,
    noted: Option<Time>,
}

/// Names the costliest job between two positions.
pub(crate) type JobOf<'a> = &'a dyn Fn(Lsn, Lsn) -> Option<String>;

impl Open {
    fn sum_up(&self, job_of: JobOf) -> Option<Incident> {
        let weight = |(cause, nanos): (&Cause, &u64)| {
            (*cause == Cause::ReplayFails, cause.is_trouble(), *nanos, *cause)
        };
        let (failed, is_named, _, cause) = self.causes.iter().map(weight).max()?;
        let length = self.incident.to.since(self.incident.from);
        (failed || length >= if is_named { SHORTEST } else { 2 * SHORTEST }).then(|| Incident {
            cause: cause.word().to_owned(),
            job: self.replayed.and_then(|(from, to)| job_of(from, to)).or(self.incident.job.clone()),
            ..self.incident.clone()
        })
    }
}

/// What a sample of the WAL says, for where no job was traced.
fn sampled_job(signs: &Signs) -> Option<String> {
    let queued = signs.outflow.as_ref().and_then(|it| it.commits.as_ref()?.job.as_ref());
    let busiest = signs.replay.busiest.as_ref().filter(|_| signs.work().is_some());
    let (record_type, relation) =
        queued.map(|it| (&it.record_type, &it.relation)).or(busiest.map(|it| (&it.record_type, &it.name)))?;
    Some(format!("{record_type} {relation}"))
}

impl Incidents {
    /// The diagnosis has held `since` then, and does at the end of a step.
    pub(crate) fn follow(&mut self, (since, at): (Time, Time), held: &Diagnosis, job_of: JobOf) {
        let calm_until = if held.is_lagging() { since } else { at };
        if let Some(open) = self.open.take_if(|it| calm_until.since(it.incident.to) >= CALM) {
            self.past.drain(..(self.past.len() + 1).saturating_sub(MOST));
            self.has_ended = open.sum_up(job_of).map(|it| self.past.push(it)).is_some();
        }
        if !held.is_lagging() {
            return;
        }
        let from = since.max(self.past.last().map_or(since, |it| it.to));
        let Open { incident, causes, replayed, .. } = self.open.get_or_insert_with(|| Open {
            incident: Incident { from, to: from, ..Incident::default() },
            causes: BTreeMap::new(),
            replayed: None,
            noted: None,
        });
        let (signs, length) = (&held.signs, at.since(std::mem::replace(&mut incident.to, at).max(since)));
        // That the server was down says nothing of why it lagged.
        *causes.entry(held.cause).or_default() += if held.place == Some(Place::Exit) { 0 } else { length };
        let standbys = || {
            signs.outflow.iter().filter(|_| signs.primary).flat_map(crate::signs::outflow::Outflow::standbys)
        };
        let behind = [signs.lag.behind_bytes, signs.replay.backlog_bytes]
            .into_iter()
            .chain(standbys().map(|it| it.behind_bytes));
        incident.behind_bytes = behind.fold(incident.behind_bytes, Option::max);
        let ages = signs.lag.seconds.into_iter().chain(standbys().map(|it| it.behind_seconds));
        incident.lag_seconds = ages.chain(incident.lag_seconds).reduce(f64::max);
        incident.job = sampled_job(signs).or(incident.job.take());
        if let Some(here) = signs.replay.position.filter(|_| signs.work().is_some()) {
            replayed.get_or_insert((here, here)).1 = here;
        }
    }

    /// The bookmark that is due, if one is. All are at the `end`.
    pub(crate) fn bookmark(&mut self, end: bool, job_of: JobOf) -> Option<Incident> {
        if std::mem::take(&mut self.has_ended) {
            return self.past.last().cloned();
        }
        let open = self
            .open
            .as_mut()
            .filter(|it| end || it.noted.is_none_or(|then| it.incident.to.since(then) >= NOTE_EVERY))?;
        open.sum_up(job_of).inspect(|it| open.noted = Some(it.to))
    }

    pub(crate) fn all(&self, job_of: JobOf) -> Vec<Incident> {
        tidy(self.past.iter().cloned().chain(self.open.as_ref().and_then(|it| it.sum_up(job_of))))
    }
}

/// Keeps the last word on each incident, and joins those that are one.
pub fn tidy(incidents: impl IntoIterator<Item = Incident>) -> Vec<Incident> {
    let latest = BTreeMap::from_iter(incidents.into_iter().map(|it| (it.from, it)));
    let mut all = Vec::from_iter(latest.into_values());
    all.dedup_by(|next, first| {
        let is_one = next.cause == first.cause && next.from.since(first.to) < RELAPSE;
        if is_one {
            if length(next) > length(first) {
                std::mem::swap(&mut first.job, &mut next.job);
            }
            absorb(first, next);
        }
        is_one
    });
    all
}

/// Those of several servers that overlap are one. It has the cause of the one that a standby's own trouble explains.
pub fn of_cluster(mut all: Vec<Incident>) -> Vec<Incident> {
    let effects = [
        Cause::NoSyncStandby,
        Cause::SyncStandbyBehind,
        Cause::StandbyBehind,
        Cause::UpstreamLags,
        Cause::Unknown,
    ];
    let is_effect = |it: &Incident| effects.iter().any(|cause| cause.word() == it.cause);
    all.sort_by_key(|it| it.from);
    all.dedup_by(|next, first| {
        let is_one = next.from < first.to;
        if is_one {
            if is_effect(first) && !is_effect(next) {
                std::mem::swap(&mut first.cause, &mut next.cause);
                std::mem::swap(&mut first.job, &mut next.job);
            }
            absorb(first, next);
        }
        is_one
    });
    all
}

fn absorb(first: &mut Incident, next: &mut Incident) {
    first.job = first.job.take().or(next.job.take());
    (first.to, first.behind_bytes) = (first.to.max(next.to), first.behind_bytes.max(next.behind_bytes));
    first.lag_seconds = first.lag_seconds.into_iter().chain(next.lag_seconds).reduce(f64::max);
}

/// In seconds.
pub fn length(incident: &Incident) -> f64 {
    seconds(incident.to.since(incident.from))
}
