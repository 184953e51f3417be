//! Keeps the diagnosis steady from step to step, and remembers which causes held when.

use std::collections::BTreeMap;

use evidence::units::{seconds, timestamp};
use evidence::{Clock, SECOND, Time};

use super::choose::diagnose;
use super::impact::Worst;
use crate::causes::Cause;
use crate::findings::Forecast;
use crate::findings::{Diagnosis, Impact, Spell};
use crate::signs::{LASTING, Signs};
use crate::vocabulary::{Doubt, Limit, Place};

/// Bounds the spells kept: the first half of this many, and the latest half.
const MOST_SPELLS: usize = 200;
/// A cause that is named within this time also explains the trouble without a name that came before it.
const EXPLAINED: u64 = 10 * SECOND;
/// Trouble that had no name, and has passed, is reported if it lasted so many seconds.
const UNNAMED_LASTING: f64 = 3.0;
/// Without a sample for this long, the last diagnosis no longer shows how things stand.
const STALE: u64 = 3 * SECOND;

#[derive(Default)]
pub(crate) struct History {
    /// The diagnosis in force.
    held: Option<Diagnosis>,
    /// When a sample last bore on it.
    sampled: Time,
    /// The cause that the latest step showed, and since when the steps have shown another than that in force.
    latest: Option<(Cause, Option<Time>)>,
    /// The last diagnosis of each cause that has been in force, with all its time.
    past: BTreeMap<Cause, Diagnosis>,
    spells: Vec<Spell>,
    worst: Worst,
    /// The cause that the timeline last told of.
    announced: Option<Cause>,
}

impl History {
    /// Another trace of the same server follows. A failure goes on until that shows otherwise.
    pub(crate) fn resume(&mut self) {
        if self.cause() != Some(Cause::ReplayFails) {
            (self.held, self.latest, self.announced) = Default::default();
        }
        self.worst.resume();
    }

    /// Looks at the step that has ended `at`, in a trace that counts from `began`. Returns a cause that the timeline
    /// should note.
    pub(crate) fn close_step(
        &mut self,
        (began, at): (Time, Time),
        signs: Signs,
        forecast: &Forecast,
    ) -> Option<Cause> {
        let fresh = diagnose(signs);
        if fresh.signs.seen || fresh.place.is_some() {
            self.sampled = at;
        }
        if self.held.is_none() || self.sampled == at || at.since(self.sampled) > STALE {
            self.weigh((began, at), fresh);
        }
        let (held, spell) = self.held.as_mut().zip(self.spells.last_mut())?;
        let length = seconds(at.since(spell.to.max(spell.from)));
        (spell.to, spell.seconds) = (at, spell.seconds + length);
        spell.behind_bytes = spell.behind_bytes.max(held.signs.lag.behind_bytes);
        spell.backlog_bytes = spell.backlog_bytes.max(held.signs.replay.backlog_bytes);
        spell.lag_seconds = spell.lag_seconds.into_iter().chain(held.signs.lag.seconds).reduce(f64::max);
        spell.lagging |= held.is_lagging();
        held.seconds = self.past.get(&held.cause).map_or(0.0, |past| past.seconds) + length;
        match self.past.get_mut(&held.cause) {
            // Just after a limit has changed, the signs have the new limit and the waits under the old.
            Some(past) if held.signs.limit_changed => past.seconds = held.seconds,
            // A mere doubt is no trouble to look back on.
            _ if held.doubt.is_some() => {}
            _ => drop(self.past.insert(held.cause, held.clone())),
        }
        self.worst.follow(at, held, forecast);

        // Nobody needs to hear that a standby is well, unless it was not.
        let is_news = match held.cause {
            cause if cause.is_healthy() => self.announced.is_some_and(|earlier| !earlier.is_healthy()),
            Cause::Unknown => held.is_lagging() && at.since(spell.from) >= EXPLAINED,
            _ => true,
        };
        (is_news && self.announced.replace(held.cause) != Some(held.cause)).then_some(held.cause)
    }

    fn weigh(&mut self, (began, at): (Time, Time), fresh: Diagnosis) {
        let is_same =
            self.held.as_ref().is_some_and(|held| (held.cause, held.doubt) == (fresh.cause, fresh.doubt));
        let differs_since = (!is_same).then(|| self.latest.and_then(|(_, since)| since).unwrap_or(at));
        let is_steady = self.latest.is_some_and(|(cause, _)| cause == fresh.cause);
        self.latest = Some((fresh.cause, differs_since));
        let Some(since) = differs_since else { return self.held = Some(fresh) };
        // Health ends at once: the signs have waited already. So does a state that begins and ends in an instant.
        let is_abrupt = |it: &Diagnosis| {
            it.signs.replay.limit == Some(Limit::Pause)
                || it.place == Some(Place::Exit)
                || it.cause == Cause::ProcessStopped
        };
        let gives_way = |held: &Diagnosis| {
            is_abrupt(held) || !held.is_lagging() || held.cause == Cause::Unknown && fresh.cause.is_trouble()
        };
        if is_abrupt(&fresh)
            || self.held.as_ref().is_none_or(gives_way)
            || is_steady && seconds(at.since(since)) >= LASTING
        {
            self.begin_spell(if self.held.is_none() { began } else { since }, &fresh);
            (self.latest, self.held) = (Some((fresh.cause, None)), Some(fresh));
        }
    }

    fn begin_spell(&mut self, mut from: Time, fresh: &Diagnosis) {
        let was_waiting = self.held.as_ref().is_some_and(|held| {
            let is_explained = fresh.cause.is_trouble() && fresh.place != Some(Place::Exit);
            held.doubt == Some(Doubt::TooEarly) || held.cause == Cause::Unknown && is_explained
        });
        let mut give_back = |cause, taken: f64| {
            self.past.entry(cause).and_modify(|past| past.seconds = (past.seconds - taken).max(0.0));
        };
        if let Some(unnamed) = self.spells.pop_if(|last| was_waiting && last.to.since(last.from) < EXPLAINED)
        {
            from = unnamed.from;
            give_back(Cause::Unknown, if unnamed.lagging { unnamed.seconds } else { 0.0 });
        } else if let Some(last) = self.spells.last_mut().filter(|_| self.held.is_some()) {
            // A lag has lasted a while by the time that it counts as one.
            let unnoticed =
                if last.cause.is_healthy() && fresh.signs.replay.behind { (LASTING * 1e9) as u64 } else { 0 };
            from = Time(from.0.saturating_sub(unnoticed)).clamp(last.from, last.to.max(last.from));
            let taken = seconds(last.to.since(from));
            (last.to, last.seconds) = (from, (last.seconds - taken).max(0.0));
            give_back(last.cause, taken);
        }
        if self.spells.len() == MOST_SPELLS {
            self.spells.remove(MOST_SPELLS / 2);
        }
        let (start, lagging, seconds, behind_bytes, backlog_bytes, lag_seconds) = Default::default();
        let (cause, stage) = (fresh.cause, fresh.stage);
        self.spells.push(Spell {
            from,
            to: from,
            start,
            lagging,
            seconds,
            stage,
            cause,
            behind_bytes,
            backlog_bytes,
            lag_seconds,
        });
    }

    /// The diagnosis in force, and since when.
    pub(crate) fn held(&self) -> Option<(&Diagnosis, Time)> {
        self.held.as_ref().zip(self.spells.last().map(|spell| spell.from))
    }

    /// The cause in force.
    pub(crate) fn cause(&self) -> Option<Cause> {
        self.held.as_ref().map(|diagnosis| diagnosis.cause)
    }

    pub(crate) fn trouble(&self) -> Option<Cause> {
        self.held.as_ref().filter(|held| held.is_lagging()).map(|held| held.cause)
    }

    /// Whether WAL fails to reach the standby, so that an empty backlog is no all-clear.
    pub(crate) fn is_starved(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.place == Some(Place::Supply))
    }

    /// The diagnosis in force, or else that of `signs`.
    pub(crate) fn now(&self, signs: impl FnOnce() -> Signs) -> Diagnosis {
        self.held.clone().unwrap_or_else(|| diagnose(signs()))
    }

    /// What holds the server back at the end. If nothing does, what did for the longest.
    pub(crate) fn summary(&self, signs: &Signs) -> Diagnosis {
        let mut now = self.now(|| signs.clone());
        now.ongoing = !now.is_lagging() || self.latest.is_none_or(|(cause, _)| !cause.is_healthy());
        let has_lasted = |past: &&Diagnosis| match past.cause {
            Cause::ReplayFails => true,
            // The time in which the server was down says nothing of why it lagged.
            _ if past.place == Some(Place::Exit) => false,
            Cause::Unknown => past.seconds >= UNNAMED_LASTING,
            cause => cause.is_trouble() && past.seconds >= LASTING,
        };
        let weight = |it: &Diagnosis| (it.cause == Cause::ReplayFails, it.cause.is_trouble());
        let troubles = self.past.values().filter(has_lasted);
        let longest = troubles
            .max_by(|one, other| weight(one).cmp(&weight(other)).then(one.seconds.total_cmp(&other.seconds)));
        // Trouble that has only just lost its name is likely the end of the named one.
        let is_new =
            now.cause == Cause::Unknown && self.spells.last().is_none_or(|it| it.seconds < UNNAMED_LASTING);
        let was_stopped = now.place == Some(Place::Exit) && now.cause != Cause::ReplayFails;
        match longest {
            Some(longest)
                if !now.ongoing
                    || !now.is_lagging()
                    || was_stopped
                    || is_new && longest.cause.is_trouble() && self.follows(longest.cause) =>
            {
                Diagnosis { ongoing: false, exit: now.exit.or(longest.exit), ..longest.clone() }
            }
            _ => now,
        }
    }

    /// Whether the spell before the last had this cause.
    fn follows(&self, cause: Cause) -> bool {
        self.spells.iter().nth_back(1).is_some_and(|spell| spell.cause == cause)
    }

    /// `summary` is that of a trace that counts from `began`.
    pub(crate) fn impact(
        &self,
        summary: &Diagnosis,
        forecast: &Forecast,
        began: Time,
        clock: Clock,
    ) -> Option<Impact> {
        let lagging = || self.spells.iter().filter(|spell| spell.lagging && spell.to > spell.from);
        let (from, to) = (lagging().next()?.from, lagging().next_back()?.to);
        let (seconds, ongoing) =
            (lagging().map(|spell| spell.seconds).sum(), summary.ongoing && summary.is_lagging());
        (seconds >= LASTING || summary.is_lagging()).then(|| Impact {
            from,
            to,
            start: timestamp(from, clock, 3),
            end: timestamp(to, clock, 3),
            seconds,
            began_earlier: from <= began,
            ongoing,
            ..self.worst.at_end(ongoing.then_some(&summary.signs), forecast)
        })
    }

    pub(crate) fn spells(&self, clock: Clock) -> Vec<Spell> {
        let lasting = self.spells.iter().filter(|spell| spell.to > spell.from);
        lasting.map(|spell| Spell { start: timestamp(spell.from, clock, 3), ..spell.clone() }).collect()
    }
}
