//! Says how far a recovery with an end has come, and estimates the time left.

use std::collections::VecDeque;

use evidence::units::{per_second, seconds, timestamp};
use evidence::{Bounds, Lsn, RecoveryTarget, Redo, SECOND, Sample, Time};

use crate::findings::{Goal, Progress};
use crate::known::Known;
use crate::spans::Spans;

/// The pace is that of this much time.
const WINDOW: u64 = 30 * SECOND;
/// Replay that goes in fits and starts may stand still for this long, and then makes up for it.
const STALL: u64 = 8 * SECOND;
/// There is no estimate before the pace has been seen for this long.
const SHORTEST: u64 = 3 * SECOND / 2;
/// The first survey of the WAL is usually done within this time.
const SURVEYED: u64 = 4 * SECOND;
/// A new estimate takes about this many seconds to replace the one before.
const SMOOTHING: f64 = 2.5;

#[derive(Default)]
pub(crate) struct Recovery {
    /// Restartpoints move the start of redo on, so the first one seen is kept.
    origin: Option<Lsn>,
    redo_began: Option<Time>,
    /// Whether a survey has given an estimate yet.
    surveyed: bool,
    pub bounds: Option<Bounds>,
    /// The primary's time of the last commit, at the moments when it was new.
    commits: VecDeque<(Time, Time)>,
    /// When the last estimate was made, and what it was.
    left: Option<(Time, f64)>,
    pub progress: Option<Progress>,
}

impl Recovery {
    /// `speed` is replay's, in bytes a second, and `None` while it is held. `by_work` forecasts the time to a position.
    pub(crate) fn follow(
        &mut self,
        at: Time,
        sample: &Sample,
        known: &Known,
        speed: Option<f64>,
        spans: &Spans,
        by_work: impl FnOnce(Lsn) -> Option<f64>,
    ) {
        let redo_began = sample.replayed.map(|_| *self.redo_began.get_or_insert(at));
        let earlier = self.progress.take().map(|progress| progress.goal);
        self.origin = self.origin.or(self.bounds.map(|bounds| bounds.redo));
        let Some((goal, end)) = self.goal(sample, known) else { return };
        self.left.take_if(|_| earlier != Some(goal));
        let end = if sample.redo == Some(Redo::Done) { sample.replayed } else { end };
        let by_bytes =
            end.zip(sample.replayed).zip(speed).map(|((end, here), speed)| end.since(here) as f64 / speed);
        let span = redo_began.map_or(0, |began| at.since(began));
        let by_work = end.filter(|_| speed.is_some()).and_then(by_work);
        let by_clock =
            self.by_clock(at, sample, known).filter(|_| goal == Goal::RecoveryTarget && speed.is_some());
        let redoing =
            sample.redo != Some(Redo::Done) && redo_began.is_some_and(|began| at.since(began) >= SHORTEST);
        // Bytes are a poor measure of work, so a survey is worth a wait, and replaces what they said at once.
        let awaits_survey = sample.redo == Some(Redo::Inconsistent) && span < SURVEYED;
        let by_bytes = by_bytes.filter(|_| !awaits_survey);
        self.left.take_if(|_| by_work.is_some() && !self.surveyed);
        self.surveyed |= by_work.is_some();
        let fresh = by_work.or(by_bytes).or(by_clock).filter(|left| left.is_finite() && redoing);
        let stalled = spans.latest.replayed_bytes == Some(0) && spans.recent(STALL).replayed_bytes > Some(0);
        self.left = fresh.map(|fresh| {
            let (elapsed, old) = self.left.map_or((0.0, fresh), |(then, old)| (seconds(at.since(then)), old));
            let expected = (old - elapsed).max(0.0);
            let weight = if stalled && expected > 0.0 { 0.0 } else { (elapsed / SMOOTHING).min(1.0) };
            (at, expected + (fresh - expected) * weight)
        });
        let from_origin = |lsn: Option<Lsn>| Some(lsn?.since(self.origin?));
        self.progress = Some(Progress {
            goal,
            done_bytes: if sample.redo == Some(Redo::NotBegun) {
                Some(0)
            } else {
                from_origin(sample.replayed)
            },
            total_bytes: from_origin(end.map(|end| end.max(sample.replayed.unwrap_or_default()))),
            seconds_left: self.left.map(|(_, left)| left),
            bytes_per_second: speed.map(|speed| speed.round() as u64),
            commit_time: sample.last_commit.and_then(|time| timestamp(time, known.start.clock, 3)),
            bars_promotion: match goal {
                Goal::EndOfWal => false,
                Goal::Consistency => end.is_none() || end > sample.received,
                Goal::RecoveryTarget => sample.redo != Some(Redo::Done),
            },
        });
    }

    /// The next goal, and where it is. `None` for a standby that is consistent and has no target.
    fn goal(&self, sample: &Sample, known: &Known) -> Option<(Goal, Option<Lsn>)> {
        let consistent_at = self.bounds.filter(|it| it.open_backup.is_none()).map(|it| it.consistent_at);
        Some(match (&known.setup.target, sample.redo) {
            _ if known.start.server.crash_recovery => (Goal::EndOfWal, sample.received),
            (Some(RecoveryTarget::EndOfWal), _) => {
                (Goal::EndOfWal, sample.received.filter(|_| sample.restores == Some(false)))
            }
            (Some(RecoveryTarget::Lsn(lsn)), _) => (Goal::RecoveryTarget, Some(*lsn)),
            (Some(RecoveryTarget::Immediate), _) => (Goal::RecoveryTarget, consistent_at),
            (Some(_), _) => (Goal::RecoveryTarget, None),
            // A standby that crashed as a primary has no such point, and first replays all that it has.
            (None, Some(Redo::NotBegun | Redo::Inconsistent)) => (
                Goal::Consistency,
                consistent_at
                    .filter(|lsn| lsn.0 != 0)
                    .or(self.bounds.and_then(|it| sample.received.filter(|_| it.open_backup.is_none()))),
            ),
            (None, _) => return None,
        })
    }

    /// The time to a target that is a time, by how fast the commits' times go by.
    fn by_clock(&mut self, at: Time, sample: &Sample, known: &Known) -> Option<f64> {
        let (Some(RecoveryTarget::Time(target)), Some(reached)) = (&known.setup.target, sample.last_commit)
        else {
            return None;
        };
        if self.commits.back().is_none_or(|(_, last)| *last < reached) {
            self.commits.push_back((at, reached));
        }
        while self.commits.len() > 2 && at.since(self.commits[0].0) > WINDOW {
            self.commits.pop_front();
        }
        let (then, before) = *self.commits.front()?;
        Some(target.since(reached) as f64 / per_second(reached.since(before), at.since(then))?)
    }
}
