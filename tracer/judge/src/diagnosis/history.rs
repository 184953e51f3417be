//! Keeps the diagnosis steady from step to step, and remembers which causes held when.

use std::collections::BTreeMap;

use evidence::units::{seconds, timestamp};
use evidence::{Clock, EndReason, SECOND, Time};

use super::impact::Worst;
use super::rules;
use crate::analyzer::signs::WINDOW;
use crate::analyzer::state::State;
use crate::findings::{Cause, Diagnosis, Doubt, Impact, Limit, Spell, Stage};
use crate::path::LASTING;

/// Bounds the spells kept: the first half of this many, and the latest half.
const MOST_SPELLS: usize = 200;
/// A cause that is named within this time of a doubt also explains the time of that doubt.
const EXPLAINED: u64 = 10 * SECOND;

#[derive(Default)]
pub(crate) struct History {
    /// The diagnosis in force.
    held: Option<Diagnosis>,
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
    /// Another trace of the same server follows.
    pub(crate) fn resume(&mut self) {
        (self.held, self.latest, self.announced) = Default::default();
        self.worst.resume();
    }

    /// Looks at the step that has just ended. Returns a cause that the timeline should note.
    pub(crate) fn close_step(&mut self, state: &State) -> Option<Cause> {
        let at = state.range.step_start;
        // What is left of a process that has exited says nothing new.
        let fresh = rules::diagnose(state.signs());
        let is_blind = fresh.doubt == Some(Doubt::Unseen) || state.lag.fresh().is_none();
        if self.held.is_none() || !is_blind {
            self.weigh(at, fresh, state);
        }
        let held = self.held.as_mut()?;
        let spell = self.spells.last_mut()?;
        let length = seconds(at.since(spell.to.max(spell.from)));
        (spell.to, spell.seconds) = (at, spell.seconds + length);
        spell.behind_bytes = spell.behind_bytes.max(held.signs.lag.behind_bytes);
        spell.backlog_bytes = spell.backlog_bytes.max(held.signs.replay.backlog_bytes);
        spell.lag_seconds = spell.lag_seconds.into_iter().chain(held.signs.lag.seconds).reduce(f64::max);
        held.seconds = self.past.get(&held.cause).map_or(0.0, |past| past.seconds) + length;
        // Just after a limit has changed, the signs have the new limit and the waits under the old.
        let is_mixed = state.devices.changed.is_some_and(|then| at.since(then) < WINDOW);
        match self.past.get_mut(&held.cause).filter(|_| is_mixed) {
            Some(past) => past.seconds = held.seconds,
            None => drop(self.past.insert(held.cause, held.clone())),
        }
        spell.lagging |= held.is_lagging();
        self.worst.follow(held, state);

        // Nobody needs to hear that a standby is well, unless it was not.
        let is_news = match (self.announced, held.cause.stage()) {
            (announced, Stage::None) => announced.is_some_and(|cause| cause.stage() != Stage::None),
            (_, Stage::Unknown) => held.is_lagging() && at.since(spell.from) >= EXPLAINED,
            _ => true,
        };
        (is_news && self.announced.replace(held.cause) != Some(held.cause)).then_some(held.cause)
    }

    fn weigh(&mut self, at: Time, fresh: Diagnosis, state: &State) {
        let held = self.held.as_ref().map(|held| held.cause);
        let differs_since =
            (held != Some(fresh.cause)).then(|| self.latest.and_then(|(_, since)| since).unwrap_or(at));
        let is_steady = self.latest.is_some_and(|(cause, _)| cause == fresh.cause);
        self.latest = Some((fresh.cause, differs_since));
        let Some(since) = differs_since else { return self.held = Some(fresh) };
        // The rules have waited already for what they find after a time without trouble.
        let is_abrupt = |it: &Diagnosis| it.signs.replay.limit == Some(Limit::Pause);
        let at_once = is_abrupt(&fresh)
            || self
                .held
                .as_ref()
                .is_none_or(|held| is_abrupt(held) || !held.cause.is_trouble() && fresh.doubt.is_none());
        if at_once || is_steady && seconds(at.since(since)) >= LASTING {
            self.begin_spell(since, &fresh, state);
            (self.latest, self.held) = (Some((fresh.cause, None)), Some(fresh));
        }
    }

    fn begin_spell(&mut self, since: Time, fresh: &Diagnosis, state: &State) {
        let mut from =
            if self.held.is_none() { state.tracker.began.max(state.spans.whole.from) } else { since };
        let was_waiting = self.held.as_ref().is_some_and(|held| {
            held.doubt == Some(Doubt::TooEarly) || held.doubt.is_some() && fresh.cause.is_trouble()
        });
        if let Some(doubt) = self.spells.pop_if(|last| was_waiting && last.to.since(last.from) < EXPLAINED) {
            from = doubt.from;
            self.past.entry(Cause::Unknown).and_modify(|past| past.seconds -= doubt.seconds);
        } else if let Some(last) = self.spells.last_mut().filter(|_| self.held.is_some()) {
            // A lag has lasted a while by the time that it counts as one.
            let unnoticed = if last.stage == Stage::None && fresh.signs.replay.behind {
                (LASTING * 1e9) as u64
            } else {
                0
            };
            from = Time(from.0.saturating_sub(unnoticed)).clamp(last.from, last.to.max(last.from));
            let taken = seconds(last.to.since(from));
            (last.to, last.seconds) = (from, (last.seconds - taken).max(0.0));
            self.past.entry(last.cause).and_modify(|past| past.seconds = (past.seconds - taken).max(0.0));
        }
        if self.spells.len() == MOST_SPELLS {
            self.spells.remove(MOST_SPELLS / 2);
        }
        let (cause, stage) = (fresh.cause, fresh.cause.stage());
        let (start, lagging, behind_bytes, backlog_bytes, lag_seconds) = Default::default();
        self.spells.push(Spell {
            from,
            to: from,
            start,
            lagging,
            seconds: 0.0,
            stage,
            cause,
            behind_bytes,
            backlog_bytes,
            lag_seconds,
        });
    }

    /// The cause in force.
    pub(crate) fn cause(&self) -> Option<Cause> {
        self.held.as_ref().map(|diagnosis| diagnosis.cause)
    }

    pub(crate) fn now(&self, state: &State) -> Diagnosis {
        self.held.clone().unwrap_or_else(|| rules::diagnose(state.signs()))
    }

    /// What holds the server back at the end. If nothing that has a name does, what did for the longest.
    pub(crate) fn summary(&self, state: &State) -> Diagnosis {
        let mut now = self.now(state);
        let has_passed = self.latest.is_some_and(|(cause, _)| cause.stage() == Stage::None)
            && now.cause.stage() != Stage::None;
        now.ongoing = !has_passed && state.range.end != Some(EndReason::TargetExit);
        let troubles = self.past.values().filter(|past| past.cause.is_trouble() && past.seconds >= LASTING);
        let longest = troubles.max_by(|one, other| one.seconds.total_cmp(&other.seconds));
        let lasts = now.cause.is_trouble()
            || self.spells.last().is_some_and(|it| now.is_lagging() && it.to.since(it.from) >= EXPLAINED);
        let mut chosen = match longest {
            Some(longest) if !(now.ongoing && lasts) => Diagnosis { ongoing: false, ..longest.clone() },
            _ => now,
        };
        // A name may have come since.
        if let Some(busiest) = &mut chosen.signs.replay.busiest {
            busiest.name = state.known.name_of(busiest.relation);
        }
        if chosen.cause == Cause::PrefetchWaste {
            let top = state.by_relation.ranked().first().map(|entry| entry.relation);
            let top = top.or_else(|| state.unprobed.relations().max().map(|(_, relation)| relation));
            let relation = chosen.signs.replay.wasteful.as_ref().map(|(relation, _)| *relation).or(top);
            chosen.signs.replay.wasteful = relation.map(|relation| (relation, state.known.name_of(relation)));
        }
        chosen
    }

    pub(crate) fn impact(&self, state: &State) -> Option<Impact> {
        let lagging = || self.spells.iter().filter(|spell| spell.lagging && spell.to > spell.from);
        let (from, to, clock) = (lagging().next()?.from, lagging().next_back()?.to, state.known.start.clock);
        let summary = self.summary(state);
        let seconds = lagging().map(|spell| spell.seconds).sum();
        (seconds >= LASTING || summary.is_lagging()).then(|| Impact {
            from,
            to,
            start: timestamp(from, clock, 3),
            end: timestamp(to, clock, 3),
            seconds,
            began_earlier: from <= state.spans.whole.from,
            ongoing: summary.ongoing && summary.is_lagging(),
            ..self.worst.at_end(state, summary.ongoing && summary.is_lagging())
        })
    }

    pub(crate) fn spells(&self, clock: Clock) -> Vec<Spell> {
        let lasting = self.spells.iter().filter(|spell| spell.to > spell.from);
        lasting.map(|spell| Spell { start: timestamp(spell.from, clock, 3), ..spell.clone() }).collect()
    }
}
