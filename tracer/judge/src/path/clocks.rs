//! Compares the upstream's clock with this host's, and tells a late message from a late commit.

use evidence::units::seconds;
use evidence::{PrimaryMessage, SECOND, Time};

/// Smaller differences are left alone.
const NOTABLE: f64 = 2.0;
/// Commits that are this many seconds old when they are sent have waited somewhere,
const STALE: f64 = 3.0;
/// if they keep coming so for this long,
const KEEPS: u64 = 3 * SECOND / 2;
/// with gaps of at most this.
const GAP: u64 = 5 * SECOND;
/// The quickest message is looked for in this much time, because clocks are set and drift.
const REMEMBERED: u64 = 300 * SECOND;

#[derive(Default)]
pub(crate) struct Clocks {
    /// The last message, with its time on the way. That includes the difference of the clocks.
    last: Option<(PrimaryMessage, f64)>,
    /// The least of those times in this span and in the one before, and when this one began.
    quickest: Option<([f64; 2], Time)>,
    commit: Option<Time>,
    /// The first and the last time that a commit came stale, and its age.
    stale: Option<(Time, Time, f64)>,
}

impl Clocks {
    /// `commit` is the last one replayed. `is_level` says that replay has all that the upstream has announced.
    pub(crate) fn follow(
        &mut self,
        at: Time,
        message: Option<PrimaryMessage>,
        commit: Option<Time>,
        is_level: bool,
    ) {
        let is_new = std::mem::replace(&mut self.commit, commit).is_some_and(|before| Some(before) != commit);
        self.stale.take_if(|(_, last, _)| at.since(*last) > GAP);
        let Some((message, sent)) = message.and_then(|it| Some((it, it.sent_at?))) else {
            return self.last = None;
        };
        let on_way = between(sent, message.received_at);
        self.last = Some((message, on_way));
        self.quickest = Some(match self.quickest {
            Some(([now, before], since)) if at.since(since) < REMEMBERED => {
                ([now.min(on_way), before], since)
            }
            Some(([now, _], _)) => ([on_way, now], at),
            None => ([on_way; 2], at),
        });
        if let Some(age) = commit.filter(|_| is_new && is_level).map(|commit| between(commit, sent)) {
            self.stale = (age >= STALE).then(|| (self.stale.map_or(at, |(first, ..)| first), at, age));
        }
    }

    /// By how many seconds the upstream's clock is ahead. Below 0, every message may instead take that long.
    pub(crate) fn ahead(&self) -> Option<f64> {
        self.least().map(|least| -least).filter(|ahead| ahead.abs() >= NOTABLE)
    }

    /// How much longer the last message took than the quickest, if that is much and the message is fresh.
    pub(crate) fn delay(&self, at: Time) -> Option<f64> {
        let (_, on_way) = self.last.filter(|(message, _)| at.since(message.received_at) <= SECOND)?;
        Some(on_way - self.least()?).filter(|delay| *delay >= NOTABLE)
    }

    /// The age at which the upstream sends its commits, if they keep being old.
    pub(crate) fn stale_commits(&self) -> Option<f64> {
        self.stale.filter(|(first, last, _)| last.since(*first) >= KEEPS).map(|(.., age)| age)
    }

    /// Whether the last commit came old, whether or not that has lasted.
    pub(crate) fn is_suspect(&self) -> bool {
        self.stale.is_some()
    }

    fn least(&self) -> Option<f64> {
        self.quickest.map(|([now, before], _)| now.min(before))
    }
}

/// In seconds, which are below 0 if `to` is the earlier.
fn between(from: Time, to: Time) -> f64 {
    seconds(to.since(from)) - seconds(from.since(to))
}
