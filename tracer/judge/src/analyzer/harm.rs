//! Decides when to announce that prefetch does harm, and which relation to name. A table's partitions count as one.

use evidence::{Relation, SECOND, Time};

use super::state::State;
use crate::findings::{Finding, Happening};
use crate::prefetch::relations::Measure;
use crate::spans::RECENT;

/// The same harm is announced again after a pause this long.
const PAUSE: u64 = 60 * SECOND;
/// Harm is judged on this much of a trace or more. Harm that does not hurt waits as long, in case it begins to.
const SETTLED: u64 = 2 * SECOND;
/// Harm that hurts waits only this long, for the name of its relation.
const NAMING: u64 = SECOND;
/// Relations are compared on what they cost within about this time.
const WINDOW: u64 = 5 * SECOND;
/// A relation takes the lead with this many needless reads, and twice those of the one before it.
const LEAD: u64 = 16;
/// Bounds the relations remembered as announced.
const MOST_ANNOUNCED: usize = 16;

#[derive(Default)]
pub(super) struct Culprits {
    leader: Option<Relation>,
    /// Since when the leader has waited to be announced.
    unannounced: Option<Time>,
    /// Each with when it last led, and whether it was said to hurt.
    announced: Vec<(Relation, Time, bool)>,
    /// When the `by_relation` last began to count anew.
    aged: Option<Time>,
}

impl Culprits {
    /// Looks at the step that has just ended, and adds it to the phase's harmful spells if it was one.
    pub(super) fn close_step(&mut self, state: &mut State) -> Option<Happening> {
        let at = state.range.step_start;
        self.announced.retain(|(_, led, _)| at.since(*led) < PAUSE);
        let finding = (state.spans.recent(RECENT).nanos >= SETTLED).then(|| state.judge_lately());
        if let Some(Finding::Harm(harm)) = finding {
            if state.spans.latest.prefetches() > 0 || state.hurts_now() == Some(true) {
                state.spans.phase.harm += &state.spans.recent(1);
            }
            self.follow(state, if harm.on_disk() { Measure::NeedlessReads } else { Measure::RedundantCalls });
        } else if self.unannounced.is_none() {
            self.leader = None;
        }
        if at.since(*self.aged.get_or_insert(at)) >= WINDOW {
            self.aged = Some(at);
            state.by_relation.age();
        }
        let (leader, hurts) = (self.leader?, state.hurts_now() == Some(true));
        let table = state.known.table_of(leader);
        let known = self.announced.iter_mut().find(|(relation, ..)| state.known.table_of(*relation) == table);
        if let Some((_, led, _)) = known.filter(|(.., said_to_hurt)| *said_to_hurt || !hurts) {
            (*led, self.unannounced) = (at, None);
            return None;
        }
        let waited = at.since(*self.unannounced.get_or_insert(at));
        let named = state.known.names.contains_key(&leader) || waited >= NAMING;
        if hurts && named || waited >= SETTLED { self.announce(state) } else { None }
    }

    /// The harm that has waited to be announced, if any.
    pub(super) fn announce(&mut self, state: &State) -> Option<Happening> {
        let leader = self.unannounced.take().and(self.leader)?;
        let hurts = state.hurts_now();
        self.announced.retain(|(relation, ..)| *relation != leader);
        self.announced.truncate(MOST_ANNOUNCED - 1);
        self.announced.insert(0, (leader, state.range.step_start, hurts == Some(true)));
        let (path, name) =
            (state.known.start.server.path_of(leader), state.known.names.get(&leader).cloned());
        Some(Happening::Harmful { relation: leader, path, name, hurts })
    }

    fn follow(&mut self, state: &State, measure: Measure) {
        let costs = state.known.by_table(state.by_relation.lately(measure));
        let Some(&(most, top)) = costs.iter().max() else { return };
        let table = self.leader.map(|leader| state.known.table_of(leader));
        let leads = costs.into_iter().find(|(_, relation)| Some(state.known.table_of(*relation)) == table);
        if self.leader.is_none() || most >= LEAD.max(2 * leads.map_or(0, |(cost, _)| cost)) {
            self.leader = Some(top);
        }
    }
}
