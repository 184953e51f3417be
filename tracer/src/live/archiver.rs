//! Hears why `archive_command` fails. The probes follow the archiver, and only while it gets no further.

use evidence::{Archiver, Outcome, Pid, Restore, Time, WalPage};

use super::feed::Batch;
use super::log::{Log, LogWrite};
use super::probing::Probing;
use super::restores::outcome_of;
use crate::server::Primary;

#[derive(Default)]
pub(super) struct ArchiveRuns {
    /// The oldest segment that waited at the last look.
    oldest: Option<WalPage>,
    /// The archiver that the probes follow, and the generation of its events.
    followed: Option<(Pid, u16)>,
    /// Has only the words of its commands. The archiver's own quote the whole command.
    log: Log,
    /// The stamp at which each run since the last tick ended, and how.
    ended: Vec<(u64, Outcome)>,
}

impl ArchiveRuns {
    /// Turns the probes on or off, after a look at the archiver.
    pub(super) fn aim(&mut self, archiver: &Archiver, primary: &Primary, probing: &mut Probing) {
        let has_waited = std::mem::replace(&mut self.oldest, archiver.oldest) == archiver.oldest;
        let is_stuck = archiver.failed || has_waited && (archiver.idle || self.followed.is_some());
        let wanted = archiver.pid.filter(|_| archiver.has_command && archiver.waiting > 0 && is_stuck);
        if wanted != self.followed.map(|(pid, _)| pid) {
            probing.end();
            self.log = Log::default();
            self.followed = wanted.and_then(|pid| Some((pid, probing.follow_archiver(primary.child(pid)?)?)));
        }
    }

    pub(super) fn batch(&mut self, batch: &Batch) {
        let generation = self.followed.map(|(_, generation)| generation);
        let own =
            batch.events.iter().filter(|event| Some(event.generation) == generation && event.result > 0);
        self.ended.extend(own.filter_map(|event| Some((event.end, outcome_of(event)?))));
    }

    pub(super) fn hear(&mut self, words: LogWrite) {
        if words.is_of_command() {
            self.log.hear(words);
        }
    }

    /// The runs that have failed since the last call. The archiver always tries the oldest segment.
    pub(super) fn failures(&mut self, date: impl Fn(u64) -> Time) -> Vec<Restore> {
        let failure = |(ended, outcome)| {
            let message = self.log.end_run(ended);
            let segment = self.oldest.filter(|_| outcome != Outcome::Exit(0))?;
            Some(Restore { at: date(ended), segment, outcome, message })
        };
        std::mem::take(&mut self.ended).into_iter().filter_map(failure).collect()
    }
}
