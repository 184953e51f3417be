//! Notices what changes during a trace, and says so once.

use evidence::{EndReason, SECOND, Start, Time, Walreceiver};

use super::figures;
use super::harm::Culprits;
use super::state::State;
use crate::Listener;
use crate::findings::{Event, Happening, Limit, Trend};
use crate::path::stopwatch::Activity;
use crate::spans::RECENT;

/// Bounds the events kept: the first half of this many, and the latest half.
const MOST_EVENTS: usize = 400;
/// A state is announced when it has lasted this long.
const SETTLED: u64 = 2 * SECOND;

/// The events so far, and what they last said.
#[derive(Default)]
pub(super) struct Timeline {
    events: Vec<Event>,
    culprits: Culprits,
    limit: Option<Limit>,
    /// How long replay has been behind.
    behind_nanos: u64,
    /// The start of the call that was announced as blocked.
    blocked: Option<Time>,
    receiver_down: Option<bool>,
    /// Whether replay was behind when queued reads were announced.
    queued: Option<bool>,
    /// When lost events were last announced, and how many have been lost since.
    lost: Option<(Time, u64)>,
    promoting: bool,
    upstream: Option<evidence::Conninfo>,
    timeline: Option<u32>,
    /// When the probes came on, and whether that has been said. A short window is not.
    probes: Option<(Time, bool)>,
}

impl Timeline {
    pub(super) fn events(&self) -> Vec<Event> {
        self.events.clone()
    }

    pub(super) fn note(&mut self, state: &State, at: Time, what: Happening, listener: &mut impl Listener) {
        if !state.range.counting {
            return;
        }
        let event = Event { at, clock: state.known.start.clock, what };
        listener.event(&event);
        if self.events.len() == MOST_EVENTS {
            self.make_room();
        }
        self.events.push(event);
    }

    /// Drops an event from the middle. Lost events that it counted pass to another, so that they still add up.
    fn make_room(&mut self) {
        let counts_losses = |event: &Event| matches!(event.what, Happening::EventsLost { .. });
        let heir = self.events[MOST_EVENTS / 2 + 1..].iter().position(counts_losses);
        let keep = heir.is_none() && counts_losses(&self.events[MOST_EVENTS / 2]);
        let dropped = self.events.remove(MOST_EVENTS / 2 + usize::from(keep));
        if let (Happening::EventsLost { events: earlier, .. }, Some(heir)) = (dropped.what, heir)
            && let Happening::EventsLost { events, .. } = &mut self.events[MOST_EVENTS / 2 + heir].what
        {
            *events = events.saturating_add(earlier);
        }
    }

    /// The first loss is announced at once. Those that follow it are summed up every few seconds.
    pub(super) fn lose(&mut self, state: &State, at: Time, events: u64, listener: &mut impl Listener) {
        match &mut self.lost {
            _ if events == 0 => {}
            Some((_, more)) => *more = more.saturating_add(events),
            None => {
                self.lost = Some((at, 0));
                self.note(state, at, Happening::EventsLost { events, first: true }, listener);
            }
        }
    }

    pub(super) fn switch_probes(
        &mut self,
        state: &State,
        at: Time,
        attached: bool,
        listener: &mut impl Listener,
    ) {
        if let Some((_, true)) = std::mem::replace(&mut self.probes, attached.then_some((at, false))) {
            self.note(state, at, Happening::Probes { attached }, listener);
        }
    }

    fn probes(&mut self, state: &State) -> Option<Happening> {
        let (since, said) = self.probes.as_mut()?;
        (state.range.step_start.since(*since) >= SETTLED && !std::mem::replace(said, true))
            .then_some(Happening::Probes { attached: true })
    }

    /// A setting is about to change.
    pub(super) fn begin_phase(&mut self, state: &State, listener: &mut impl Listener) {
        let harm = std::mem::take(&mut self.culprits).announce(state);
        self.note_all(state, [harm], listener);
    }

    /// Says what has waited to be said.
    pub(super) fn finish(&mut self, state: &State, listener: &mut impl Listener) {
        let due = [self.culprits.announce(state), self.losses(state, 0)];
        self.note_all(state, due, listener);
    }

    /// Another trace of the same server follows.
    pub(super) fn resume(&mut self, state: &State, start: &Start, listener: &mut impl Listener) {
        if state.spans.whole.totals.nanos > 0 {
            let exited = state.range.end == Some(EndReason::TargetExit);
            let new_process = start.server.pid != state.known.start.server.pid;
            // The wait for a server that is down is no trace to its reader.
            if !state.down {
                self.note(state, state.spans.whole.to, Happening::TraceEnded { exited }, listener);
            }
            if start.server.pid.is_some() || !start.source.sight().state {
                self.note(
                    state,
                    start.at,
                    Happening::TraceResumed { new_process, primary: start.server.primary },
                    listener,
                );
            }
        }
        let (events, upstream) = (std::mem::take(&mut self.events), self.upstream.take());
        *self = Self { events, upstream, timeline: self.timeline, ..Self::default() };
    }

    /// Looks at the step that has just ended.
    pub(super) fn close_step(&mut self, state: &mut State, listener: &mut impl Listener) {
        let happenings = [
            self.probes(state),
            self.promotion(state),
            self.upstream(state),
            self.timeline(state),
            self.receiver(state),
            self.limit(state),
            self.culprits.close_step(state),
            self.blocked(state),
            self.drained(state),
            self.queue(state),
            self.losses(state, RECENT),
        ];
        self.note_all(state, happenings, listener);
    }

    fn note_all(
        &mut self,
        state: &State,
        happenings: impl IntoIterator<Item = Option<Happening>>,
        listener: &mut impl Listener,
    ) {
        for what in happenings.into_iter().flatten() {
            self.note(state, state.range.step_start, what, listener);
        }
    }

    fn losses(&mut self, state: &State, after: u64) -> Option<Happening> {
        let at = state.range.step_start;
        let (_, events) =
            self.lost.take_if(|(since, _)| at.since(*since) >= after).filter(|(_, more)| *more > 0)?;
        self.lost = Some((at, 0));
        Some(Happening::EventsLost { events, first: false })
    }

    fn promotion(&mut self, state: &State) -> Option<Happening> {
        let is_news = state.tracker.outlook.promoting
            && !state.exits.is_told()
            && !std::mem::replace(&mut self.promoting, true);
        is_news.then(|| {
            Happening::PromotionRequested(figures::replay(state, &state.spans.latest, &state.forecast()))
        })
    }

    fn upstream(&mut self, state: &State) -> Option<Happening> {
        let now = state
            .known
            .setup
            .conninfo
            .as_ref()
            .filter(|it| it.host.is_some() && Some(*it) != self.upstream.as_ref())?;
        let before = self.upstream.replace(now.clone())?.address();
        now.address().filter(|it| Some(it) != before.as_ref()).map(Happening::NewUpstream)
    }

    fn timeline(&mut self, state: &State) -> Option<Happening> {
        let now = state.lag.fresh()?.timeline?;
        (self.timeline.replace(now)? != now).then_some(Happening::NewTimeline(now))
    }

    fn receiver(&mut self, state: &State) -> Option<Happening> {
        let down = match state.lag.walreceiver()? {
            Walreceiver::Down => true,
            Walreceiver::Streaming => false,
            Walreceiver::Connecting => return None,
        };
        (self.receiver_down.replace(down)? != down && !self.promoting).then(|| match down {
            true => {
                Happening::WalreceiverDown(figures::replay(state, &state.spans.latest, &state.forecast()))
            }
            false => Happening::WalreceiverUp,
        })
    }

    fn limit(&mut self, state: &State) -> Option<Happening> {
        if state.spans.latest.behind_nanos == 0 || !state.known.sight().true_times {
            return None;
        }
        let recent = state.spans.recent(RECENT / 2);
        let limit = state.limit(&recent);
        let lasting =
            recent.behind_nanos >= SETTLED && limit != Limit::Unknown && state.limit_now() == Some(limit);
        (lasting && self.limit.replace(limit) != Some(limit)).then_some(Happening::LimitedBy(limit))
    }

    fn blocked(&mut self, state: &State) -> Option<Happening> {
        let (call, activity) = state.stopwatch.in_call?;
        if !matches!(activity, Activity::Working | Activity::Waiting(Limit::Unknown))
            || state.range.step_start.since(call.since) < SETTLED
            || self.blocked.replace(call.since) == Some(call.since)
        {
            return None;
        }
        state.blocked().map(Happening::Blocked)
    }

    fn drained(&mut self, state: &State) -> Option<Happening> {
        let latest = &state.spans.latest;
        if latest.behind_nanos > 0 || latest.nanos == 0 {
            self.behind_nanos = self.behind_nanos.saturating_add(latest.nanos);
            return None;
        }
        if std::mem::take(&mut self.behind_nanos) < SECOND {
            return None;
        }
        self.limit = None;
        let forecast = state.forecast();
        matches!(forecast.trend, None | Some(Trend::CaughtUp))
            .then_some(Happening::Drained(forecast.lag.upstream))
    }

    fn queue(&mut self, state: &State) -> Option<Happening> {
        self.queued.take_if(|_| state.devices.queued_seconds() < 1.0);
        let queued = state.queued()?;
        let behind = queued.drained.is_none();
        self.queued.is_none_or(|was_behind| was_behind && !behind).then(|| {
            self.queued = Some(behind);
            Happening::ReadsQueued(queued)
        })
    }
}
