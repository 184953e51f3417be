//! Follows how far replay is behind, and forecasts how long that will last.

use evidence::units::{per_second, seconds};
use evidence::{Lsn, Redo, SECOND, Sample, Sizes, Time, Walreceiver};

use super::restore_time::Restores;
use super::speed::Speed;
use super::upstream::Announcements;
use crate::findings::{self, Forecast, Limit, Trend};
use crate::known::Known;
use crate::signs::REAL_BACKLOG;
use crate::spans::{RECENT, Spans};
use crate::totals::Totals;

/// The trend is what the backlog did in this much time.
const LATELY: u64 = 3 * SECOND;

#[derive(Default)]
pub(crate) struct Lag {
    sizes: Sizes,
    /// The furthest WAL page that the startup process has read.
    decoded: Option<Lsn>,
    /// Where replay was at the end of the last step.
    replayed: Option<Lsn>,
    /// Whether that came from the server, and not from `decoded`.
    exact: bool,
    /// The last sample, and the time since.
    sample: Sample,
    unsampled: u64,
    pub announcements: Announcements,
    lag: findings::Lag,
    speed: Speed,
    /// The same without the time in `restore_command`.
    redo_speed: Speed,
    pub restores: Restores,
    /// How long replay has been in `restore_command` without progress.
    restoring: u64,
}

impl Lag {
    pub(crate) fn new(sizes: Sizes) -> Self {
        Self { sizes, ..Self::default() }
    }

    #[inline]
    pub(crate) fn read_wal(&mut self, page: Lsn) {
        self.restores.read_wal();
        self.decoded = self.decoded.max(Some(page));
        // A read of a segment's first page may only be a check of its header.
        if self.replayed.is_none() && !page.0.is_multiple_of(1 << 20) {
            self.replayed = Some(page);
        }
    }

    /// Moves the positions on, and counts how far they moved.
    pub(crate) fn advance(&mut self, at: Time, sample: Option<&Sample>, known: &Known, step: &mut Totals) {
        let exact = sample.and_then(|sample| sample.replayed);
        self.exact |= exact.is_some();
        let moved = |from: &mut Option<Lsn>, to: Option<Lsn>| {
            let bytes = to.zip(*from).map(|(to, from)| to.since(from));
            *from = to.max(*from);
            bytes
        };
        // Decoding leads replay by at most a window, so it stands in between samples.
        let position = exact.or(self.decoded.filter(|_| self.replayed.is_some())).or(self.replayed);
        step.replayed_bytes = moved(&mut self.replayed, position);
        self.replayed = exact.or(self.replayed);
        if let Some(sample) = sample {
            step.received_bytes = moved(&mut self.sample.received, sample.received);
            (self.lag, self.unsampled) = (self.announcements.lag(at, sample, known), 0);
            self.sample.clone_from(sample);
        } else {
            self.unsampled = self.unsampled.saturating_add(step.nanos);
        }
    }

    pub(crate) fn learn(&mut self, step: &Totals) {
        if self.sample.redo == Some(Redo::NotBegun) {
            return;
        }
        let (busy, restoring) = (step.budget.busy(), step.budget[Limit::RestoreCommand]);
        self.speed.learn(step, busy);
        self.redo_speed.learn(step, busy.saturating_sub(restoring));
        let stuck = restoring > 0 && step.replayed_bytes.unwrap_or(0) == 0;
        self.restoring = if stuck { self.restoring.saturating_add(restoring) } else { 0 };
    }

    /// A setting has changed, so the speeds so far say nothing.
    pub(crate) fn forget_speed(&mut self) {
        (self.speed, self.redo_speed) = Default::default();
    }

    /// The last sample, unless it is too old to show how things stand.
    pub(crate) fn fresh(&self) -> Option<&Sample> {
        (self.unsampled <= SECOND).then_some(&self.sample)
    }

    pub(crate) fn walreceiver(&self) -> Option<Walreceiver> {
        self.sample.walreceiver
    }

    /// How fast replay goes while it is not held.
    pub(crate) fn speed(&self) -> Option<f64> {
        self.speed.bytes_per_second()
    }

    pub(crate) fn backlog(&self) -> Option<u64> {
        let unseen = if self.exact { 0 } else { self.sizes.wal_page_bytes.into() };
        Some(self.fresh()?.received?.since(self.replayed?).saturating_sub(unseen))
    }

    /// Once the walreceiver is gone, replay asks the archive for each segment, even if it has it already. That
    /// begins with the segment in which it notices.
    fn restores_ahead(&self) -> Option<u64> {
        let sample = self.fresh()?;
        let segment = |lsn: Lsn| lsn.0 / u64::from(self.sizes.wal_segment_bytes);
        let later = segment(sample.received?).saturating_sub(segment(self.replayed?));
        let streaming = sample.walreceiver == Some(Walreceiver::Streaming);
        Some(if sample.restores? { later + u64::from(streaming) } else { 0 })
    }

    /// Replay that is held most of the time, as by a delay, gets no further than the clock lets it.
    fn rate(speed: &Speed, spans: &Spans) -> Option<f64> {
        let (latest, lately) = (&spans.latest, spans.recent(2 * SECOND));
        match lately.budget.held() > lately.nanos / 2 && latest.budget.busy() <= latest.nanos / 2 {
            true if lately.replayed_bytes.unwrap_or(0) == 0 => Some(0.0),
            true => {
                let recent = spans.recent(RECENT);
                per_second(recent.replayed_bytes.unwrap_or(0), recent.nanos)
            }
            false => speed.bytes_per_second(),
        }
    }

    /// Averages may still hold a burst that is over. Where they deny what the backlog has just done, that counts.
    fn follow_positions(forecast: &mut Forecast, spans: &Spans) {
        let rates = |span: Totals| {
            let rate = |bytes: Option<u64>| per_second(bytes?, span.nanos);
            rate(span.replayed_bytes).zip(rate(span.received_bytes))
        };
        let Some((replayed, arrived)) = rates(spans.recent(LATELY)) else { return };
        let has_grown = rates(spans.recent(RECENT)).is_some_and(|(replayed, arrived)| arrived > replayed);
        let is_denied = match forecast.replay_rate > forecast.arrival_rate {
            true => has_grown && arrived > replayed,
            false => replayed > arrived,
        };
        if is_denied {
            (forecast.replay_rate, forecast.arrival_rate) = (Some(replayed), Some(arrived));
        }
    }

    pub(crate) fn forecast(&self, spans: &Spans) -> Forecast {
        let (latest, recent) = (&spans.latest, spans.recent(RECENT));
        let mut forecast = Forecast {
            backlog: self.backlog(),
            received: self.fresh().and_then(|it| it.received),
            replayed: self.fresh().and_then(|it| it.replayed),
            replay_rate: Self::rate(&self.speed, spans),
            arrival_rate: recent.received_bytes.and_then(|bytes| per_second(bytes, recent.nanos)),
            restores: self.fresh().and_then(|it| it.restores) == Some(true),
            restores_ahead: self.restores_ahead(),
            restore_seconds: self.restores.mean_seconds(),
            walreceiver: self.walreceiver(),
            lag: self.fresh().map(|_| self.lag.clone()).unwrap_or_default(),
            ..Forecast::default()
        };
        let Some(backlog) = forecast.backlog else { return forecast };
        let restoring =
            forecast.restores_ahead.zip(forecast.restore_seconds).map(|(runs, each)| runs as f64 * each);
        let overdue = seconds(self.restoring) > 2.0 * forecast.restore_seconds.unwrap_or(0.0).max(1.0);
        let rate = match forecast.restores_ahead {
            None => forecast.replay_rate,
            Some(_) if overdue => Some(0.0),
            Some(_) => Self::rate(&self.redo_speed, spans),
        };
        let redo = rate.filter(|&rate| rate > 0.0).map(|rate| backlog as f64 / rate);
        let drain = |redo: f64| Some(redo + restoring.unwrap_or(0.0));
        // What an idle process has not replayed is the start of a record whose end has not arrived.
        if backlog == 0 || latest.nanos > 0 && latest.behind_nanos == 0 && backlog < REAL_BACKLOG {
            let redo = redo.unwrap_or(0.0);
            (forecast.drain_seconds, forecast.catch_up_seconds) = (drain(redo), Some(redo));
            forecast.trend = Some(Trend::CaughtUp);
        } else if rate == Some(0.0) {
            (forecast.replay_rate, forecast.trend) = (rate, Some(Trend::Stalled));
        } else if let Some(redo) = redo {
            forecast.drain_seconds = drain(redo);
            let streaming = forecast.walreceiver == Some(Walreceiver::Streaming);
            let by_archive = forecast.drain_seconds.filter(|_| !streaming && restoring > Some(0.0));
            forecast.replay_rate = by_archive.map(|seconds| backlog as f64 / seconds).or(rate);
            Self::follow_positions(&mut forecast, spans);
            let net = forecast.replay_rate.unwrap_or(0.0) - forecast.arrival_rate.unwrap_or(0.0);
            forecast.catch_up_seconds = (net > 0.0).then(|| backlog as f64 / net);
            forecast.trend = Some(if net > 0.0 { Trend::Shrinking } else { Trend::Growing });
        }
        forecast
    }
}
