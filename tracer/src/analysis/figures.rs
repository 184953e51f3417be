//! Turns totals into the figures of a report, with `None` for what could not be measured.

use super::lag::Forecast;
use super::spans::{RECENT, Span};
use super::stopwatch::Activity;
use super::totals::{Counts, Totals};
use super::verdict::{self, Context, Finding};
use super::{Analyzer, Listener};
use crate::model::{Clock, Evidence, SECOND, Settings};
use crate::pg::wait_event;
use crate::report::{
    BlockFigures, Blocked, Causes, Conversion, Disk, Fadvise, Figures, Interval, Pread, RelationDisk, Replay,
    TimeSpent, Verdict, WaitTime,
};
use crate::units::{per_second, seconds, share, timestamp};

impl Analyzer {
    pub(super) fn close_interval(&mut self, listener: &mut impl Listener) {
        let span = self.spans.take_interval();
        let verdict = self.judge(&self.spans.recent(RECENT), self.settings).verdict();
        let waits = self.stopwatch.close_interval();
        listener.interval(&Interval {
            figures: self.figures(&span, verdict, &self.forecast()),
            devices: self.devices.close_interval(),
            blocked: self.blocked(),
            wait_events: self.if_waits_known(waits),
        });
    }

    pub(super) fn forecast(&self) -> Forecast {
        self.lag.forecast(&self.spans)
    }

    pub(super) fn judge(&self, totals: &Totals, settings: Settings) -> Finding {
        let context = Context {
            settings,
            major: self.start.server.major,
            disk_visible: self.disk_visible(&totals.blocks),
            log: self.is_log(),
            limit: verdict::limit(totals, self.is_log()),
        };
        verdict::judge(totals, &context)
    }

    pub(super) fn figures(&self, span: &Span, verdict: Verdict, forecast: &Forecast) -> Figures {
        let totals = &span.totals;
        let blocks = self.block_figures(&totals.blocks);
        let wal_visible =
            totals.wal_unseen == 0 && (totals.wal_preads > 0 || !self.lacking(Evidence::DiskReads));
        let whole = |rate: Option<f64>| rate.map(|rate| rate.round() as u64);
        let rate = |bytes: Option<u64>, nanos| whole(bytes.and_then(|bytes| per_second(bytes, nanos)));
        Figures {
            from: span.from,
            to: span.to,
            start: timestamp(span.from, self.start.clock, 3),
            seconds: (self.start.clock != Clock::None).then(|| seconds(totals.nanos)),
            lost_events: totals.lost_events,
            verdict,
            limited_by: verdict::limit(totals, self.is_log()),
            fadvise: blocks.fadvise,
            pread: Pread { relation: blocks.pread, wal: totals.wal_preads, other: totals.other_preads },
            pwrite: totals.writes,
            sync: totals.syncs,
            disk: Disk {
                relations: blocks.disk,
                wal_reads: wal_visible.then_some(totals.wal_disk_reads),
                wal_bytes: wal_visible.then_some(totals.wal_disk_bytes),
            },
            conversion: blocks.conversion,
            replay: Replay {
                bytes_per_second: rate(totals.replayed_bytes, totals.nanos),
                busy_bytes_per_second: rate(totals.replayed_bytes, totals.budget.busy())
                    .filter(|_| !self.is_log()),
                arrival_bytes_per_second: rate(totals.received_bytes, totals.nanos),
                backlog_bytes: forecast.backlog,
                trend: forecast.trend,
                recent_bytes_per_second: whole(forecast.replay_rate).filter(|_| !self.is_log()),
                recent_arrival_bytes_per_second: whole(forecast.arrival_rate),
                drain_seconds: forecast.drain_seconds,
                catch_up_seconds: forecast.catch_up_seconds,
            },
            walreceiver: self.lag.walreceiver,
            time: self.start.timed.then(|| self.time_spent(totals)),
        }
    }

    pub(super) fn block_figures(&self, counts: &Counts) -> BlockFigures {
        let visible = self.disk_visible(counts);
        let modelled = visible && counts.unmodelled == 0;
        let [failed, used, fpi_covered, init_covered, repeat, unused, pending, unknown] = counts.classes;
        let total = counts.calls;
        let sequential = share(counts.sequential, counts.fetched);
        // A short span may continue a run without beginning a piece of it.
        let ratio = (counts.fetched as f64 / counts.pieces.max(1) as f64)
            .clamp(1.0, self.devices.ceiling().unwrap_or(1).into());
        BlockFigures {
            fadvise: Fadvise {
                total,
                failed,
                used,
                fpi_covered,
                init_covered,
                repeat,
                unused,
                pending,
                unknown,
            },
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

    pub(super) fn disk_visible(&self, counts: &Counts) -> bool {
        counts.unseen == 0 && (counts.seen > 0 || !self.lacking(Evidence::DiskReads))
    }

    pub(super) fn if_waits_known(&self, waits: Vec<WaitTime>) -> Option<Vec<WaitTime>> {
        Some(waits).filter(|waits| !waits.is_empty() || !self.is_log() && !self.lacking(Evidence::WaitEvents))
    }

    pub(super) fn blocked(&self) -> Option<Blocked> {
        let (call, activity) = self.in_call?;
        let nanos = self.step_start.since(call.since);
        let server = &self.start.server;
        let idle = activity == Activity::WaitingForWal || self.spans.latest.behind_nanos == 0;
        (nanos >= SECOND && !idle).then(|| Blocked {
            syscall: call.syscall.name(),
            seconds: seconds(nanos),
            path: server.path_of_object(call.object),
            wait_event: wait_event::name(call.wait_event, server.major).map(|name| name.event),
        })
    }

    fn time_spent(&self, totals: &Totals) -> TimeSpent {
        let (budget, traced) = (totals.budget, !self.is_log());
        TimeSpent {
            user_seconds: totals.user_nanos.map(seconds),
            kernel_seconds: totals.kernel_nanos.map(seconds),
            cpu_wait_seconds: totals.run_queue_nanos.map(seconds),
            busy_seconds: traced.then(|| seconds(budget.busy())),
            redundant_prefetch_seconds: seconds(totals.blocks.redundant_nanos),
            redundant_prefetch_share: traced
                .then(|| share(totals.blocks.redundant_nanos, budget.busy()).unwrap_or(0.0)),
            by_cause: traced.then(|| Causes {
                disk: seconds(budget.disk),
                cpu: seconds(budget.cpu),
                recovery_conflict: seconds(budget.recovery_conflict),
                restore_command: seconds(budget.restore_command),
                apply_delay: seconds(budget.apply_delay),
                pause: seconds(budget.pause),
                waiting_for_wal: seconds(budget.idle),
                other: seconds(budget.other.saturating_add(budget.asleep)),
            }),
        }
    }
}
