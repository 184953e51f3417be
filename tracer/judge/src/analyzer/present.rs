//! Says how things stand at the end of the latest step. It changes nothing.

use evidence::units::seconds;
use evidence::{EndReason, Evidence, RecoveryPrefetch, SECOND, Settings, Time};
use pg::wait_event;

use super::state::State;
use crate::findings::Forecast;
use crate::findings::{Blocked, Finding, Limit, Queued, Upstream, Verdict};
use crate::path::stopwatch::Activity;
use crate::prefetch::verdict::{self, Context};
use crate::signs::REAL_BACKLOG;
use crate::spans::RECENT;
use crate::totals::{Counts, Totals};

/// What limits replay now is what did for this long.
const NOW: u64 = 2 * SECOND;
/// The probes are needed for what it did for this long.
const JUST_NOW: u64 = 2 * SECOND / 5;
/// An error is listened for anew after these times. They end just before a try, which comes every 5 s by default.
const STREAM_ERROR_LASTS: u64 = 59 * SECOND;
const RESTORE_ERROR_LASTS: u64 = 299 * SECOND;

impl State {
    pub(crate) fn forecast(&self) -> Forecast {
        let mut forecast = Forecast { unprobed: self.unprobed.is_off(), ..self.lag.forecast(&self.spans) };
        if self.starved && forecast.lag.upstream.is_level() {
            let lag = &mut forecast.lag;
            lag.upstream = Upstream::Doubted;
            lag.unreceived_bytes.take_if(|bytes| *bytes == 0);
            lag.behind_bytes.take_if(|bytes| *bytes == 0);
        }
        self.tracker.add_to(&mut forecast, self.lag.fresh(), self.range.step_start);
        forecast
    }

    pub(crate) fn limit(&self, totals: &Totals) -> Limit {
        verdict::limit(totals, self.known.sight())
    }

    /// `None` once the startup process has exited. A hold counts only while it lasts.
    pub(crate) fn limit_now(&self) -> Option<Limit> {
        if self.range.end == Some(EndReason::TargetExit) || !self.replays() {
            return None;
        }
        let (mut lately, latest) = (self.spans.recent(NOW), &self.spans.latest);
        let activity = self.stopwatch.in_call.map(|(_, activity)| activity);
        match activity {
            _ if !self.known.sight().true_times => return Some(self.limit(&self.spans.whole.totals)),
            Some(Activity::Waiting(limit @ (Limit::Pause | Limit::RecoveryEndCommand))) => {
                return Some(limit);
            }
            _ if latest.nanos > 0 && latest.behind_nanos == 0 => return Some(Limit::Nothing),
            _ => {}
        }
        for hold in Limit::HOLDS {
            if activity != Some(Activity::Waiting(hold)) && latest.budget[hold] <= latest.nanos / 2 {
                lately.behind_nanos =
                    lately.behind_nanos.saturating_sub(std::mem::take(&mut lately.behind[hold]));
            }
        }
        Some(match self.limit(&lately) {
            Limit::Nothing if self.lag.backlog() >= Some(REAL_BACKLOG) => verdict::largest(&lately.behind),
            limit => limit,
        })
    }

    pub(crate) fn judge(&self, totals: &Totals, settings: Settings) -> Finding {
        if self.known.start.server.primary && totals.prefetches() == 0 {
            return Finding::Idle;
        }
        let context = Context {
            settings,
            major: self.known.start.server.major,
            disk_visible: self.disk_visible(&totals.blocks),
            sight: self.known.sight(),
            predicts: self.predicts(totals),
            limit: self.limit(totals),
        };
        verdict::judge(totals, &context)
    }

    /// The finding for the last seconds.
    pub(crate) fn judge_lately(&self) -> Finding {
        self.judge(&self.spans.recent(RECENT), self.known.settings)
    }

    /// Whether the harm that prefetch has done holds up replay or the disk now. `None` if that is not known.
    pub(crate) fn hurts_now(&self) -> Option<bool> {
        match (self.limit_now(), self.judge_lately()) {
            _ if self.devices.queued_seconds() >= 1.0 => Some(true),
            (Some(limit), Finding::Harm(harm)) if harm.adds_to(limit) => Some(true),
            _ if !self.known.sight().true_times || self.devices.unserved => None,
            (Some(Limit::Unknown), _) => None,
            (Some(Limit::Disk), lately) if lately.verdict() == Verdict::Inconclusive => None,
            _ => Some(false),
        }
    }

    /// Reads that are still queued although replay has run out of WAL, or prefetch is off.
    pub(crate) fn queued(&self) -> Option<Queued> {
        let (seconds, latest) = (self.devices.queued_seconds(), &self.spans.latest);
        let off = self.known.settings.recovery_prefetch == Some(RecoveryPrefetch::Off);
        (seconds >= 1.0 && latest.nanos > 0 && (latest.behind_nanos == 0 || off)).then(|| Queued {
            seconds,
            drained: (latest.behind_nanos == 0).then(|| self.forecast().lag.upstream),
        })
    }

    /// The costliest of the jobs with WAL between two positions.
    pub(crate) fn job_between(&self, from: evidence::Lsn, to: evidence::Lsn) -> Option<String> {
        let name_of = |relation| self.known.names.get(&relation);
        let job = self
            .blame
            .costs
            .ranked(None, name_of)
            .into_iter()
            .find(|job| job.start <= to && job.end > from)?;
        Some(crate::explain::jobs::what(&job.subject(&self.known.start.server, name_of)))
    }

    pub(super) fn startup_activity(&self) -> Option<crate::signs::Activity> {
        let all = self.tracker.processes.signs(self.known.start.server.major);
        all.into_iter().find(|it| it.role == evidence::Role::Startup)
    }

    pub(crate) fn blocked(&self) -> Option<Blocked> {
        let (call, activity) = self.stopwatch.in_call?;
        let nanos = self.range.step_start.since(call.since);
        let server = &self.known.start.server;
        let idle = activity == Activity::WAITING_FOR_WAL || self.spans.latest.behind_nanos == 0;
        // A process that is stopped still shows the call that it made last.
        let is_halted = self.startup_activity().is_some_and(|it| it.halt().is_some());
        (nanos >= SECOND && !idle && !is_halted).then(|| Blocked {
            syscall: call.syscall.name(),
            seconds: seconds(nanos),
            path: server.path_of_object(call.object),
            wait_event: wait_event::name(call.wait_event, server.major).map(|name| name.event),
        })
    }

    /// They cost nothing while replay waits for its disk or for WAL. They then see the reads, or hear an error.
    pub(crate) fn needs_probes(&self, is_puzzled: bool) -> bool {
        let (lately, at, tracker) = (self.spans.recent(JUST_NOW), self.range.step_start, &self.tracker);
        let waited = lately.behind[Limit::Disk].saturating_add(lately.behind[Limit::RestoreCommand]);
        let is_starved = waited >= lately.nanos.max(JUST_NOW) / 4 * 3 || self.devices.queued_seconds() >= 1.0;
        let is_stale = |heard: Option<Time>, age| heard.is_none_or(|it| at.since(it) >= age);
        let stream = self.stream_signs(at);
        let restores = self.lag.fresh().is_some_and(|it| it.restores == Some(true));
        let is_unheard = stream.wanted && is_stale(stream.failure.map(|it| it.at), STREAM_ERROR_LASTS)
            || restores && is_stale(tracker.archive.failed_again, RESTORE_ERROR_LASTS);
        let asks_for_wal = matches!(self.limit_now(), Some(Limit::Nothing | Limit::RestoreCommand));
        is_starved
            || lately.budget[Limit::Cpu] <= lately.nanos / 4
                && (is_puzzled || is_unheard && !stream.works && asks_for_wal)
    }

    /// Whether what is known of a span's calls comes from short windows.
    pub(crate) fn is_estimate(&self, totals: &Totals) -> bool {
        totals.is_sampled() && !self.predicts(totals) && self.replays() && self.limit(totals) != Limit::Disk
    }

    /// Whether calls were looked for in some part of a span.
    pub(crate) fn was_probed(&self, totals: &Totals) -> bool {
        totals.probed_nanos() > 0 || totals.nanos == 0 && !self.known.predicts()
    }

    /// Whether a span is judged by the model. Of traces in several modes, those with the most calls decide.
    pub(crate) fn predicts(&self, totals: &Totals) -> bool {
        match (totals.modelled.nanos, totals.probed_nanos()) {
            (0, _) => totals.nanos == 0 && self.known.predicts(),
            (_, 0) => true,
            _ => totals.modelled.calls > totals.blocks.calls,
        }
    }

    pub(crate) fn disk_visible(&self, counts: &Counts) -> bool {
        counts.unseen == 0 && (counts.seen > 0 || !self.known.lacking(Evidence::DiskReads))
    }
}
