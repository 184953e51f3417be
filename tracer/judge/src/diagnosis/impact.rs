//! Keeps the worst that a lag has come to.

use evidence::units::seconds;
use evidence::{Time, Walreceiver};

use crate::findings::Forecast;
use crate::findings::{Diagnosis, Impact};
use crate::signs::{REAL_BACKLOG, Signs};
use crate::vocabulary::{Trend, Upstream};

/// What a dropped connection would cost counts once replay has been at work for so many seconds.
const SETTLED: f64 = 2.0;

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
    pub(super) fn follow(&mut self, at: Time, held: &Diagnosis, forecast: &Forecast) {
        let (Signs { stream, replay, .. }, impact) = (&held.signs, &mut self.impact);
        let streams = forecast.walreceiver.map(|it| it == Walreceiver::Streaming);
        let is_down = stream.wanted && streams.is_some_and(|streams| !streams || !stream.works);
        self.down_since = is_down.then(|| self.down_since.unwrap_or(at));
        let [behind, backlog] = [forecast.lag.behind_bytes, forecast.backlog];
        let earlier = if behind.max(backlog) < Some(REAL_BACKLOG) { [None; 2] } else { self.rising };
        self.rising = [behind.max(earlier[0]), backlog.max(earlier[1])];
        impact.confirms_nothing = false;
        if !held.is_lagging() {
            return;
        }
        let raise = |most: &mut Option<f64>, now: Option<f64>| {
            *most = most.iter().copied().chain(now).reduce(f64::max);
        };
        impact.behind_bytes = impact.behind_bytes.max(self.rising[0]);
        impact.backlog_bytes = impact.backlog_bytes.max(self.rising[1]);
        raise(&mut impact.lag_seconds, forecast.lag.seconds);
        if let Some(outflow) = held.signs.outflow.as_ref().filter(|_| held.signs.primary) {
            impact.behind_bytes =
                impact.behind_bytes.max(outflow.standbys().iter().filter_map(|it| it.behind_bytes).max());
            return raise(
                &mut impact.commits_hung_seconds,
                outflow.commits.as_ref().filter(|_| outflow.commits_hang()).map(|it| it.longest_seconds),
            );
        }
        let is_cut = matches!(forecast.lag.upstream, Upstream::Silent(_)) || stream.overdue > stream.dry;
        let unconfirmed = match self.down_since {
            // A walreceiver that streams after an error may confirm WAL. Its time counts only once it has failed too.
            Some(_) if streams == Some(true) => 0.0,
            Some(since) => seconds(at.since(since)),
            // One that is merely late confirms some WAL all the time.
            None if is_cut => stream.dry,
            None => stream.overdue.min(stream.dry),
        };
        impact.confirms_nothing = unconfirmed >= 1.0 && Some(unconfirmed) >= impact.commits_hung_seconds;
        raise(&mut impact.commits_hung_seconds, Some(unconfirmed).filter(|&it| it >= 1.0));
        if stream.wanted && replay.busy >= SETTLED {
            // No walreceiver would have started before the oldest WAL here was replayed.
            let waited = Some(replay.overdue).filter(|_| !is_down);
            if waited > impact.commits_would_hang_seconds {
                impact.commits_would_hang_seconds = waited;
                impact.forecast_is_lower_bound = forecast.restores_ahead != Some(0);
            }
            impact.stalled |= forecast.trend == Some(Trend::Stalled);
        }
    }

    /// Only the last forecast counts, and only if the lag is `ongoing`. What became of the earlier ones is known.
    pub(super) fn at_end(&self, ongoing: Option<&Signs>, forecast: &Forecast) -> Impact {
        let mut impact = self.impact.clone();
        let applies = ongoing.is_some_and(|signs| signs.replay.busy >= SETTLED && signs.stream.works);
        if applies && forecast.drain_seconds > impact.commits_would_hang_seconds {
            (impact.commits_would_hang_seconds, impact.would_hang_is_forecast) =
                (forecast.drain_seconds, true);
            impact.forecast_is_lower_bound =
                forecast.restores_ahead != Some(0) && forecast.restore_seconds.is_none();
        }
        impact
    }
}
