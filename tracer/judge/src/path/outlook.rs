//! Says at each step how long the WAL that waits will take, and how long a promotion would.

use evidence::units::seconds;
use evidence::{Lsn, Pause, Relation, SECOND, Sample, Storage, Time};

use super::device::Device;
use super::devices::Devices;
use super::pace::{Estimate, Pace, Reader, WINDOW};
use crate::findings::{Forecast, Limit, Trend};
use crate::known::Known;
use crate::signs::REAL_BACKLOG;
use crate::spans::Spans;
use crate::totals::Chore;

/// The tablespaces whose disk counts.
const DATA: [u32; 2] = [Relation::DEFAULT_TABLESPACE, Storage::WAL];
/// What a read takes on a disk that has no counters.
const USUAL_READ_SECONDS: f64 = 0.0005;
/// A read that has lasted this long has not been served from memory.
const QUEUED_READ: u64 = SECOND / 50;
/// What a promotion takes once replay has ended: a new segment, a history file and a few syncs.
pub(crate) const PROMOTION_SECONDS: f64 = 0.1;
/// It also asks `restore_command` for the last segment again, and for the histories of timelines.
pub(crate) const LAST_RESTORES: u64 = 4;

#[derive(Default)]
pub(crate) struct Outlook {
    pub pace: Pace,
    backlog: Option<Estimate>,
    /// What a limit on writes allows for the first segment of the new timeline, which is written whole.
    segment_seconds: f64,
    /// Replay has yet to copy a database, until it gets here.
    copy_end: Option<Lsn>,
    /// Whether a promotion has been asked for.
    pub promoting: bool,
    /// Whether only a pause or a delay holds replay, which a promotion ends,
    would_go_on: bool,
    /// and whether something does that it would not end.
    is_stuck: bool,
    /// Whether it waits for queued reads that the disk is working off.
    is_in_line: bool,
    /// When replay last moved or did not wait for the disk.
    unhindered: Option<Time>,
}

/// What a forecast rests on.
#[derive(Clone, Copy)]
pub(crate) struct Scene<'a> {
    pub sample: &'a Sample,
    pub known: &'a Known,
    pub spans: &'a Spans,
    pub devices: &'a Devices,
}

impl Outlook {
    pub(crate) fn follow(&mut self, scene: Scene) {
        let (sample, latest) = (scene.sample, &scene.spans.latest);
        if let Some(look) = &sample.look {
            self.pace.learn(&look.milestones);
            self.promoting |= look.promoting;
            self.copy_end = look.copy_end.or(self.copy_end);
        }
        self.copy_end.take_if(|end| Some(*end) <= sample.replayed);
        let limit =
            scene.devices.of_wal().and_then(|it| it.write_bytes_limit).filter(|_| scene.known.setup.syncs);
        let segment = f64::from(scene.known.start.server.sizes.wal_segment_bytes);
        self.segment_seconds = limit.map_or(0.0, |it| segment / it.max(1) as f64);
        let holds = |limit| latest.budget[limit] > latest.nanos / 2;
        self.unhindered.take_if(|_| latest.replayed_bytes > Some(0) || !holds(Limit::Disk));
        self.unhindered.get_or_insert(scene.spans.whole.to);
        self.backlog =
            sample.received.filter(|end| Some(*end) > sample.replayed).and_then(|end| self.until(end, scene));
        let is_fatal =
            holds(Limit::Pause) && !matches!(sample.pause, Some(Pause::Requested | Pause::RecoveryTarget));
        let is_halted = sample.processes.iter().any(|it| it.frozen || it.state == 'T');
        self.would_go_on = holds(Limit::Pause) || holds(Limit::ApplyDelay);
        self.is_stuck = is_fatal || is_halted || holds(Limit::RecoveryConflict);
        let ahead = scene.devices.holding(DATA).map(Device::ahead).unwrap_or_default();
        self.is_in_line = holds(Limit::Disk) && ahead.is_whole && ahead.moves && ahead.was_deep(2 * SECOND);
    }

    pub(crate) fn until(
        &mut self,
        end: Lsn,
        Scene { sample, known, spans, devices }: Scene,
    ) -> Option<Estimate> {
        let device = devices.holding(DATA);
        let counters = sample
            .devices
            .iter()
            .find(|it| Some(&it.device) == device.and_then(|it| it.storage.device.as_ref()));
        let latency = counters.and_then(|it| Some(it.read_nanos?.checked_div(it.reads)? as f64 / 1e9));
        let (prefetches, settings) = (known.may_prefetch(), &known.settings);
        let at_once = if prefetches { settings.maintenance_io_concurrency.unwrap_or(1).max(1) } else { 1 };
        // A read waits for the whole queue. Any other wait may end sooner, and is expected to last as long again.
        let stood = seconds(self.unhindered.map_or(0, |it| spans.whole.to.since(it)));
        let reads = spans.in_read_nanos >= QUEUED_READ
            || stood > 0.0 && spans.latest.chores[Chore::Reading as usize] > spans.latest.nanos / 2;
        let reader = Reader {
            stall_seconds: if reads { f64::INFINITY } else { stood },
            limited: device.filter(|it| it.storage.limits_reads()),
            read_seconds: latency.unwrap_or(USUAL_READ_SECONDS) / f64::from(at_once),
            prefetches,
            cores: sample.cpu_quota.map(|it| it.millicores as f64 / 1e3),
            shared_buffers: known.setup.shared_buffers.unwrap_or(0).into(),
        };
        self.pace.estimate(sample.replayed?, end, &spans.recent(WINDOW), &reader)
    }

    /// Puts the forecast by work in the place of that by bytes, and adds the promotion.
    pub(crate) fn add_to(&self, forecast: &mut Forecast) {
        let restoring = forecast
            .restores_ahead
            .zip(forecast.restore_seconds)
            .map_or(0.0, |(runs, each)| runs as f64 * each);
        let moves = forecast.trend != Some(Trend::Stalled) || self.is_in_line;
        let ahead =
            self.backlog.filter(|_| forecast.trend != Some(Trend::CaughtUp) && forecast.backlog.is_some());
        if let Some(it) = ahead.filter(|_| moves && forecast.trend.is_some() && !self.would_go_on) {
            forecast.drain_seconds = Some(it.seconds + restoring);
            let load = forecast.arrival_rate.unwrap_or(0.0) * it.newest_seconds_per_byte;
            let streams = forecast.walreceiver == Some(evidence::Walreceiver::Streaming);
            let left = (it.seconds + if streams { 0.0 } else { restoring }) / (1.0 - load);
            forecast.catch_up_seconds =
                forecast.catch_up_seconds.map(|by_bytes| if load < 0.95 { left } else { by_bytes });
        }
        let is_little = forecast.backlog.is_some_and(|bytes| bytes < REAL_BACKLOG);
        let replay = match ahead {
            _ if self.is_stuck || forecast.progress.as_ref().is_some_and(|it| it.bars_promotion) => None,
            Some(it) if moves || self.would_go_on => Some(it.seconds + restoring),
            _ if forecast.backlog == Some(0)
                || moves && is_little
                || forecast.trend == Some(Trend::CaughtUp) =>
            {
                forecast.drain_seconds
            }
            _ => None,
        };
        let each = forecast.restore_seconds.filter(|_| forecast.restores).unwrap_or(0.0);
        let end = LAST_RESTORES as f64 * each + self.segment_seconds + PROMOTION_SECONDS;
        forecast.promotion_seconds = replay.map(|it| it + end);
        forecast.surveyed = ahead.map(|it| it.surveyed);
        forecast.crowded = ahead.and_then(|it| it.crowded);
        forecast.reads_outlast = ahead.map_or(0.0, |it| it.queued_seconds);
        forecast.copies = self.copy_end.is_some();
        forecast.promoting = self.promoting;
    }
}

#[cfg(test)]
mod tests {
    use evidence::{
        CallInProgress, Clock, Effort, EndReason, Fact, Look, Milestone, Object, Redo, Server, Setup, Source,
        Start, Syscall, Tick, WaitEvent,
    };

    use super::*;
    use crate::{Analyzer, Options};

    /// Replay needs no more reads, runs fast, and has 20 s of prefetches in flight. It began its last read so long ago.
    fn promotion_seconds(read_millis: u64) -> Option<f64> {
        let at = |tick: u64| Time(SECOND + tick * SECOND / 4);
        let server = Server { major: Some(18), ..Server::default() };
        let start = Start { at: at(0), clock: Clock::Utc, source: Source::Ebpf, timed: true, server };
        let mut analyzer = Analyzer::new(&start, Options::default());
        let mut tell = |fact: Fact| assert!(analyzer.observe(&fact.into(), &mut ()).is_continue());
        tell(Fact::Setup(Setup { shared_buffers: Some(16384), ..Setup::default() }));
        let tablespace = Relation::DEFAULT_TABLESPACE;
        tell(Fact::Storage(Storage { tablespace, read_iops_limit: Some(100), ..Storage::default() }));
        let milestone = |lsn| Milestone { lsn, model: Some(Effort::default()), ..Milestone::default() };
        let (milestones, end) = ([1 << 20, 1 << 30].map(Lsn).map(milestone).to_vec(), Lsn(1 << 30));
        let look = Look { milestones, in_flight_bytes: Some(2000 * 8192), ..Look::default() };
        for tick in 0..=8 {
            let sample = Sample {
                replayed: Some(Lsn((tick + 1) << 24)),
                received: Some(end),
                redo: Some(Redo::Running),
                look: Some(Box::new(look.clone())),
                ..Sample::default()
            };
            let call = (tick == 8).then(|| CallInProgress {
                since: Time(at(tick).0 - read_millis * 1_000_000),
                syscall: Syscall::named("pread64"),
                object: Object::Other,
                wait_event: WaitEvent::default(),
            });
            tell(Fact::Tick(Tick { at: at(tick), call, sample: Some(sample) }));
        }
        tell(Fact::End { at: at(8), reason: EndReason::Duration });
        analyzer.findings()?.summary.figures.replay.promotion_seconds
    }

    #[test]
    fn a_read_that_has_only_just_joined_the_queue_waits_for_all_of_it() {
        let [quick, queued] = [1, 60].map(|millis| promotion_seconds(millis).unwrap());
        assert!(quick < 2.0 && queued >= 19.5, "{quick} {queued}");
    }
}
