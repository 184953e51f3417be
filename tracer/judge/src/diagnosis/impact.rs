//! Keeps the worst that a lag has come to.

use evidence::units::seconds;
use evidence::{SECOND, Time, Walreceiver};

use crate::analyzer::state::State;
use crate::findings::{Cause, Diagnosis, Impact, Trend};
use crate::prefetch::verdict::REAL_BACKLOG;

/// A forecast counts once replay has been at work for this long. Before, it goes by the first burst.
const SETTLED: u64 = 2 * SECOND;

#[derive(Default)]
pub(super) struct Worst {
    impact: Impact,
    /// Since when no walreceiver has streamed.
    down_since: Option<Time>,
    /// The most bytes behind and to replay since there were last few. A lag is named only once it has lasted.
    rising: [Option<u64>; 2],
}

impl Worst {
    /// Another trace of the same server follows.
    pub(super) fn resume(&mut self) {
        self.down_since = None;
    }

    /// Looks at the step that has just ended.
    pub(super) fn follow(&mut self, held: &Diagnosis, state: &State) {
        let (at, stream, impact) = (state.range.step_start, &held.signs.stream, &mut self.impact);
        let is_down = stream.wanted
            && state.lag.walreceiver().is_some_and(|it| it != Walreceiver::Streaming || !stream.works);
        self.down_since = is_down.then(|| self.down_since.unwrap_or(at));
        let forecast = state.forecast();
        let [behind, backlog] = [forecast.lag.behind_bytes, forecast.backlog];
        let earlier = if behind.max(backlog) < Some(REAL_BACKLOG) { [None; 2] } else { self.rising };
        self.rising = [behind.max(earlier[0]), backlog.max(earlier[1])];
        if !held.is_lagging() {
            return;
        }
        let raise = |most: &mut Option<f64>, now: Option<f64>| {
            *most = most.iter().copied().chain(now).reduce(f64::max);
        };
        impact.behind_bytes = impact.behind_bytes.max(self.rising[0]);
        impact.backlog_bytes = impact.backlog_bytes.max(self.rising[1]);
        raise(&mut impact.lag_seconds, forecast.lag.seconds);
        let unconfirmed = match self.down_since {
            // A walreceiver that streams after an error may confirm WAL. Its time counts only once it has failed too.
            Some(_) if state.lag.walreceiver() == Some(Walreceiver::Streaming) => 0.0,
            Some(since) => seconds(at.since(since)),
            None if held.cause == Cause::SilentLink => stream.dry,
            None => stream.overdue,
        };
        raise(&mut impact.commits_hung_seconds, Some(unconfirmed).filter(|&it| it >= 1.0));
        if stream.wanted && state.tracker.busy_nanos >= SETTLED {
            // No walreceiver would have started before the oldest WAL here was replayed.
            let waited = Some(state.tracker.unreplayed.seconds(at)).filter(|_| !is_down);
            if waited > impact.commits_would_hang_seconds {
                impact.commits_would_hang_seconds = waited;
                impact.forecast_is_lower_bound = forecast.restores_ahead != Some(0);
            }
            impact.stalled |= forecast.trend == Some(Trend::Stalled);
        }
    }

    /// Only the last forecast counts. What has become of the earlier ones is known.
    pub(super) fn at_end(&self, state: &State, ongoing: bool) -> Impact {
        let (forecast, mut impact) = (state.forecast(), self.impact.clone());
        let applies = ongoing
            && state.tracker.busy_nanos >= SETTLED
            && forecast.walreceiver == Some(Walreceiver::Streaming);
        if applies && forecast.drain_seconds > impact.commits_would_hang_seconds {
            (impact.commits_would_hang_seconds, impact.would_hang_is_forecast) =
                (forecast.drain_seconds, true);
            impact.forecast_is_lower_bound =
                forecast.restores_ahead != Some(0) && forecast.restore_seconds.is_none();
        }
        impact
    }
}
