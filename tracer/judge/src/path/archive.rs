//! Follows the runs of `restore_command`: what they give, and how they fail.

use std::collections::VecDeque;

use evidence::archiver::{self, Failure};
use evidence::units::seconds;
use evidence::{Child, Lsn, Message, Outcome, Restore, SECOND, Sizes, Time, WalPage};

use crate::signs::{ArchiveSigns, FailedRestore};

/// Bounds the fetches kept,
const MOST_FETCHES: usize = 32;
/// and their age.
const REMEMBERED: u64 = 60 * SECOND;
/// Failures that lie this far apart show that the archive keeps failing.
const AGAIN: u64 = 4 * SECOND;
/// A file that has not grown for this long is not being fetched.
const STALLED: u64 = 4 * SECOND;

#[derive(Default)]
pub(crate) struct Archive {
    fetches: VecDeque<(Time, WalPage)>,
    /// The last run, if it failed, with the first failure for its segment and their number.
    failure: Option<(Restore, Time, u64)>,
    /// Of the run that has not ended.
    pub message: Option<Message>,
    /// The size of its file, and when that was last seen to grow.
    size: Option<(u64, Option<Time>)>,
    /// The child that was last seen, and the age that the one before it reached.
    child: Option<Child>,
    last_nanos: Option<u64>,
    was_broken: bool,
    /// When a run last failed, and when one was last heard to fail again.
    failed: Option<Time>,
    pub failed_again: Option<Time>,
}

impl Archive {
    pub(crate) fn ran(&mut self, run: &Restore) {
        self.message.take_if(|message| message.at <= run.at);
        (self.size, self.was_broken) = (None, false);
        if run.outcome == Outcome::Fetched {
            // Replay may go back a segment before it asks for the missing one again.
            self.failure.take_if(|(last, ..)| last.segment.lsn <= run.segment.lsn);
            self.fetches.retain(|(at, _)| run.at.since(*at) < REMEMBERED);
            self.fetches.truncate(MOST_FETCHES - 1);
            return self.fetches.push_front((run.at, run.segment));
        }
        if self.failed.is_none_or(|earlier| run.at.since(earlier) >= AGAIN) {
            let earlier = self.failed.replace(run.at).filter(|earlier| run.at.since(*earlier) < REMEMBERED);
            self.failed_again = earlier.map(|_| run.at).or(self.failed_again);
        }
        // Replay asks for the same segment of each timeline that could have it, the newest first. For a record that spans
        // two segments, it asks for both again and again.
        let place = |run: &Restore| (run.segment.lsn, run.segment.timeline);
        self.failure =
            Some(match self.failure.take().filter(|(last, ..)| last.segment.lsn >= run.segment.lsn) {
                Some(later) if place(&later.0) > place(run) => later,
                Some((_, first, times)) => (run.clone(), first, times + 1),
                None => (run.clone(), run.at, 1),
            });
    }

    /// A run that began before the trace is timed only by the age of its process.
    pub(crate) fn follow(&mut self, child: Option<&Child>) {
        let ended = self.child.take().filter(|last| child.is_none_or(|child| child.pid != last.pid));
        self.last_nanos = ended.map(|last| last.nanos).or(self.last_nanos);
        self.child = child.cloned();
    }

    pub(crate) fn measure(&mut self, at: Time, bytes: Option<u64>) {
        let earlier = self.size;
        self.size =
            bytes.map(|now| (now, earlier.and_then(|(then, grew)| if now > then { Some(at) } else { grew })));
    }

    /// WAL comes by the stream again.
    pub(crate) fn forget_failure(&mut self) {
        self.was_broken |= self.failure() == Some(Failure::Broken);
        self.failure = None;
    }

    pub(crate) fn last_error(&self) -> Option<String> {
        let of_run = self.failure.as_ref().and_then(|(run, ..)| archiver::summary(run.message.as_ref()?));
        of_run.or_else(|| archiver::summary(&self.message.as_ref()?.text))
    }

    /// What the last run says of the archive, if it failed.
    pub(crate) fn failure(&self) -> Option<Failure> {
        let (run, ..) = self.failure.as_ref()?;
        let status = match run.outcome {
            Outcome::Exit(status) => status,
            Outcome::Signal(_) => return Some(Failure::Broken),
            Outcome::Fetched | Outcome::Failed => 0,
        };
        Some(archiver::judge(status, &archiver::reasons(run.message.as_deref().unwrap_or_default())))
    }

    /// Fills in what it knows. Replay has stood at a position since some moment.
    pub(crate) fn signs(&self, at: Time, standing: Option<(Lsn, Time)>, sizes: &Sizes) -> ArchiveSigns {
        let fetches = Vec::from_iter(self.fetches.iter().filter(|(then, _)| at.since(*then) < REMEMBERED));
        let passed = |segment: WalPage| {
            standing.is_some_and(|(lsn, _)| lsn.since(segment.lsn) >= sizes.wal_segment_bytes.into())
        };
        let again = fetches.iter().enumerate().filter(|(index, (_, segment))| {
            passed(*segment) && fetches[index + 1..].iter().any(|(_, earlier)| earlier == segment)
        });
        let in_vain = fetches
            .iter()
            .filter(|(then, segment)| standing.is_some_and(|(_, since)| *then >= since) && !passed(*segment));
        ArchiveSigns {
            child_message: self.message.as_ref().and_then(|message| archiver::summary(&message.text)),
            growing: self.size.and_then(|(_, grew)| grew).is_some_and(|grew| at.since(grew) < STALLED),
            last_seconds: self.last_nanos.map(seconds),
            was_broken: self.was_broken || self.failure() == Some(Failure::Broken),
            fetched: fetches.len() as u64,
            fetched_again: again.clone().count() as u64,
            repeated_segment: again.map(|(_, (_, segment))| segment.file_name(sizes)).next(),
            fetched_in_vain: in_vain.clone().count() as u64,
            last_in_vain: in_vain
                .map(|(then, segment)| (*segment, seconds(at.since(*then))))
                .max_by_key(|(it, _)| it.lsn),
            failure: self.failure.as_ref().zip(self.failure()).map(|((run, first, times), kind)| {
                FailedRestore {
                    kind,
                    segment: run.segment.file_name(sizes),
                    times: *times,
                    seconds: seconds(at.since(*first)),
                    missing_seconds: seconds(run.at.since(*first)),
                    outcome: run.outcome,
                    message: run.message.as_deref().and_then(archiver::summary),
                }
            }),
            ..ArchiveSigns::default()
        }
    }
}
