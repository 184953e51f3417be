//! Turns totals into the figures of a report, with `None` for what could not be measured.

use evidence::units::{per_second, seconds, share, timestamp};
use evidence::{Clock, Evidence};

use super::state::State;
use crate::findings::Forecast;
use crate::findings::{
    BlockFigures, Calls, Causes, Conversion, Diagnosis, Disk, Fadvise, Figures, Interval, Limit, Pread,
    Prediction, Probes, RelationDisk, Replay, TimeSpent, Trend, Verdict, WaitTime,
};
use crate::spans::Span;
use crate::totals::{Counts, Totals};

pub(super) fn close_interval(state: &mut State, diagnosis: Diagnosis) -> Interval {
    let (span, waits) = (state.spans.take_interval(), state.stopwatch.close_interval());
    Interval {
        figures: figures(state, &span, state.judge_lately().verdict(), &state.forecast()),
        diagnosis,
        devices: state.devices.close_interval(),
        blocked: state.blocked(),
        wait_events: if_waits_known(state, waits),
    }
}

pub(super) fn figures(state: &State, span: &Span, verdict: Verdict, forecast: &Forecast) -> Figures {
    let (totals, start) = (&span.totals, &state.known.start);
    let (mut blocks, seen) = (block_figures(state, &totals.blocks), state.was_probed(totals));
    if !seen {
        (blocks.disk, blocks.conversion) = Default::default();
    }
    let wal_visible = seen
        && totals.wal_unseen == 0
        && (totals.wal_preads > 0 || !state.known.lacking(Evidence::DiskReads));
    Figures {
        from: span.from,
        to: span.to,
        start: timestamp(span.from, start.clock, 3),
        seconds: (start.clock != Clock::None).then(|| seconds(totals.nanos)),
        lost_events: totals.lost_events,
        verdict,
        limited_by: state.limit(totals),
        probes: state.known.sight().state.then(|| Probes {
            attached: !forecast.unprobed,
            seconds: seconds(totals.probed_nanos()),
            share: share(totals.probed_nanos(), totals.nanos).unwrap_or((!forecast.unprobed).into()),
            estimated: state.is_estimate(totals),
            seconds_off: seconds(totals.unprobed_nanos),
        }),
        calls: Calls {
            seen,
            fadvise: blocks.fadvise,
            pread: Pread { relation: blocks.pread, wal: totals.wal_preads, other: totals.other_preads },
            pwrite: totals.writes,
            sync: totals.syncs,
        },
        prediction: prediction(state, totals),
        disk: Disk {
            relations: blocks.disk,
            wal_reads: wal_visible.then_some(totals.wal_disk_reads),
            wal_bytes: wal_visible.then_some(totals.wal_disk_bytes),
            unprobed_bytes: totals.sampled_bytes,
        },
        conversion: blocks.conversion,
        replay: replay(state, totals, forecast),
        lag: forecast.lag.clone(),
        progress: forecast.progress.clone(),
        walreceiver: forecast.walreceiver,
        primary: state.outflow(),
        time: start.timed.then(|| time_spent(totals, state.known.sight().true_times, seen)),
    }
}

pub(super) fn prediction(state: &State, totals @ Totals { modelled: it, .. }: &Totals) -> Option<Prediction> {
    (state.predicts(totals) && (state.known.may_prefetch() || it.wal_bytes > 0)).then_some(Prediction {
        wal_bytes: it.wal_bytes,
        gap_bytes: it.gap_bytes,
        fadvise: it.calls,
        redundant_fadvise: it.redundant_calls,
        disk_reads: it.reads,
        wasted_reads: it.wasted_reads,
        converted_reads: it.converted_reads,
        needless_reads_at_most: it.needless_at_most,
    })
}

pub(super) fn replay(state: &State, totals: &Totals, forecast: &Forecast) -> Replay {
    let true_times = state.known.sight().true_times;
    let whole = |rate: Option<f64>| rate.map(|rate| rate.round() as u64);
    let rate = |bytes: Option<u64>, nanos| whole(bytes.and_then(|bytes| per_second(bytes, nanos)));
    // An empty backlog is no all-clear while WAL fails to arrive.
    let starved = forecast.trend == Some(Trend::CaughtUp) && forecast.lag.upstream.starves();
    Replay {
        bytes_per_second: rate(totals.replayed_bytes, totals.nanos),
        busy_bytes_per_second: rate(totals.replayed_bytes, totals.budget.busy()).filter(|_| true_times),
        arrival_bytes_per_second: rate(totals.received_bytes, totals.nanos),
        backlog_bytes: forecast.backlog,
        received_lsn: forecast.received,
        replayed_lsn: forecast.replayed,
        trend: forecast.trend.filter(|_| !starved),
        starved,
        recent_bytes_per_second: whole(forecast.replay_rate).filter(|_| true_times),
        recent_arrival_bytes_per_second: whole(forecast.arrival_rate),
        drain_seconds: forecast.drain_seconds,
        catch_up_seconds: forecast.catch_up_seconds.filter(|_| !starved),
        promotion_seconds: forecast.promotion_seconds.filter(|_| state.replays()),
        promoting: forecast.promoting && state.replays() && !state.exits.is_told(),
        read_ahead_share: forecast.surveyed,
        other_readers_share: forecast.crowded,
        reads_outlast_seconds: forecast.reads_outlast,
        unbounded: if forecast.copies {
            Some("replay has copied a whole database")
        } else {
            state.known.setup.has_end_command.then_some("recovery_end_command has run")
        },
        restore_commands_ahead: forecast.restores_ahead,
        restore_command_seconds: forecast.restore_seconds,
    }
}

pub(super) fn block_figures(state: &State, counts: &Counts) -> BlockFigures {
    let visible = state.disk_visible(counts);
    let modelled = visible && counts.unmodelled == 0;
    let [failed, used, fpi_covered, init_covered, repeat, unused, pending, unknown] = counts.classes;
    let total = counts.calls;
    let sequential = share(counts.sequential, counts.fetched);
    // A short span may continue a run without beginning a piece of it.
    let ratio = (counts.fetched as f64 / counts.pieces.max(1) as f64)
        .clamp(1.0, state.devices.ceiling().unwrap_or(1).into());
    BlockFigures {
        fadvise: Fadvise { total, failed, used, fpi_covered, init_covered, repeat, unused, pending, unknown },
        pread: counts.preads,
        disk: RelationDisk {
            relation_reads: visible.then_some(counts.disk_reads),
            relation_bytes: visible.then_some(counts.disk_bytes),
            wasted_reads: visible.then_some(counts.wasted_reads),
            wasted_bytes: visible.then_some(counts.wasted_bytes),
            estimated_reads_without_prefetch: modelled.then_some(counts.estimated_reads),
        },
        conversion: Conversion {
            sequential_share: visible.then(|| sequential.unwrap_or(0.0)),
            ratio: modelled.then_some(ratio),
            sequential_share_of_calls: sequential.filter(|_| counts.seen == 0),
        },
    }
}

pub(super) fn if_waits_known(state: &State, waits: Vec<WaitTime>) -> Option<Vec<WaitTime>> {
    let known = state.known.sight().state && !state.known.lacking(Evidence::WaitEvents);
    Some(waits).filter(|waits| known || !waits.is_empty())
}

fn time_spent(totals: &Totals, true_times: bool, probed: bool) -> TimeSpent {
    let (budget, redundant) = (totals.budget, totals.blocks.redundant_nanos);
    let probed_busy = totals.probed_busy_nanos;
    TimeSpent {
        user_seconds: totals.user_nanos.map(seconds),
        kernel_seconds: totals.kernel_nanos.map(seconds),
        cpu_wait_seconds: totals.run_queue_nanos.map(seconds),
        busy_seconds: true_times.then(|| seconds(budget.busy())),
        probed_busy_seconds: true_times.then(|| seconds(probed_busy)),
        redundant_prefetch_seconds: probed.then(|| seconds(redundant)),
        redundant_prefetch_share: (true_times && probed)
            .then(|| share(redundant, probed_busy).unwrap_or(0.0)),
        by_cause: true_times.then(|| Causes(Limit::ALL.map(|limit| seconds(budget[limit])))),
    }
}
