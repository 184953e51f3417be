//! The work that has no transaction, such as VACUUM and pruning, by relation and kind.

use evidence::{Lsn, Relation, SECOND, Time};
use foldhash::HashMap;

use super::MOST_OPEN;
use super::finished::Finished;
use super::job::{Cost, Job, Kind};
use super::parts;
use super::step::{Action, Step};
use super::work::Work;

/// A VACUUM that has not changed its relation for so long is over.
const VACUUM_PAUSE: u64 = 60 * SECOND;
/// Hints and pruning are a VACUUM's if it changed their relation within so many bytes of WAL.
const VACUUM_REACH: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Loose {
    pub jobs: Vec<Job>,
    places: HashMap<(Relation, Kind), usize>,
    /// The places of those that have changed since the latest timestamp.
    unstamped: Vec<usize>,
    /// Where the last record of any VACUUM ends.
    vacuum_end: Lsn,
}

impl Loose {
    /// For a record that has a block. `latest` is the latest timestamp.
    pub(super) fn add(&mut self, step: &Step, cost: Cost, latest: Option<Time>, finished: &mut Finished) {
        let kind = self.kind(step);
        let new = || Job { kind, relation: Some(step.relation), ..Work::new(step, latest).job };
        let place = self.places.get(&(step.relation, kind)).copied();
        let place = place.unwrap_or_else(|| self.begin(new(), finished));
        let job = &mut self.jobs[place];
        if let Some(ended) = job.ended.take() {
            self.unstamped.push(place);
            if kind == Kind::Vacuum && latest.is_some_and(|latest| latest.since(ended) > VACUUM_PAUSE) {
                finished.add(&Job { ended: Some(ended), ..std::mem::replace(job, new()) });
            }
        }
        job.count(step, cost);
        job.parts.add(step.relation, kind, parts::weight(step, cost));
        if kind == Kind::Vacuum {
            self.vacuum_end = self.vacuum_end.max(step.end);
        }
    }

    fn kind(&self, step: &Step) -> Kind {
        let reaches = |end: Lsn| step.start.since(end) < VACUUM_REACH;
        let vacuum = || self.places.get(&(step.relation, Kind::Vacuum)).map(|place| self.jobs[*place].end);
        match step.action() {
            Action::Tells(Kind::Read) if reaches(self.vacuum_end) && vacuum().is_some_and(reaches) => {
                Kind::Vacuum
            }
            // Nothing else changes an index outside a transaction.
            Action::Index => Kind::Vacuum,
            // A concurrent build has no xid.
            Action::Tells(Kind::Rewrite) => Kind::IndexBuild,
            Action::Tells(kind) => kind,
        }
    }

    /// Returns the job's place. If there is no room, the older half of the jobs are taken to be over.
    #[cold]
    fn begin(&mut self, job: Job, finished: &mut Finished) -> usize {
        if self.jobs.len() >= MOST_OPEN {
            let mut jobs = std::mem::take(&mut self.jobs);
            jobs.sort_unstable_by_key(|job| job.end);
            jobs.drain(..MOST_OPEN / 2).for_each(|job| finished.add(&job));
            self.places.clear();
            self.unstamped.clear();
            jobs.into_iter().for_each(|job| _ = self.keep(job));
        }
        self.keep(job)
    }

    fn keep(&mut self, job: Job) -> usize {
        let place = self.jobs.len();
        self.places.insert((job.relation.unwrap_or_default(), job.kind), place);
        self.unstamped.extend(job.ended.is_none().then_some(place));
        self.jobs.push(job);
        place
    }

    #[inline]
    pub(super) fn stamp(&mut self, time: Time) {
        self.unstamped.drain(..).for_each(|place| self.jobs[place].ended = Some(time));
    }
}
