//! Sums up the evidence at the end of the latest step. It changes nothing.

use evidence::units::{per_second, seconds, share};
use evidence::{Evidence, Logins, Lsn, RecoveryTarget, Redo, Role, SECOND, Time, WalPage};
use pg::wal;

use super::state::State;
use crate::findings::{Finding, Forecast, Limit};
use crate::path::pressure::MEMORY_WINDOW;
use crate::prefetch::relations::Measure;
use crate::signs::outflow::{Commits, Job, Outflow};
use crate::signs::{
    Activity, ArchiveSigns, Busiest, LASTING, NOTABLE, NamedSuspect, PrefetchPart, REAL_BACKLOG, ReplaySigns,
    Shares, Signs, StreamSigns,
};
use crate::totals::{Chore, Totals};

/// Shares of time are of this much,
const WINDOW: u64 = 3 * SECOND;
/// and that of `restore_command` of this much, because one run may take seconds.
const ARCHIVE_WINDOW: u64 = 6 * SECOND;
/// Where the backlog is not known, replay is behind once it has been busy for this many seconds.
const BUSY: f64 = 1.9;
/// Reads that take this many seconds to serve hold up whatever comes after them.
const QUEUED: f64 = 1.0;
/// Disk reads of at most so many bytes on average have had no readahead.
const ONE_BY_ONE: u64 = 16 << 10;
/// The next record begins at most so many bytes after the end of the last.
const PAGE_HEADER: u64 = 40;

impl State {
    pub(crate) fn signs(&self) -> Signs {
        self.signs_with(&self.forecast())
    }

    pub(super) fn signs_with(&self, forecast: &Forecast) -> Signs {
        let at = self.range.step_start;
        // Without probes, only the server's memory tells work from waiting.
        let blind = self.unprobed.is_off()
            && [Evidence::WaitEvents, Evidence::ReplayPosition].into_iter().all(|it| self.known.lacking(it));
        let (archive, stream) = (self.archive_signs(at), self.stream_signs(at));
        let processes = self.tracker.processes.signs(self.known.start.server.major);
        let mut replay = self.replay_signs(at, &archive);
        let (primary, outflow) = (self.known.start.server.primary, self.outflow());
        let startup = processes.iter().find(|it| it.role == Role::Startup);
        // Whatever replay seems to wait for, WAL that it leaves lying is a lag.
        if stream.works
            && replay.overdue >= LASTING
            && !replay.behind
            && !self.lacks_end_of_record(at, startup)
        {
            let starves = startup.is_some_and(|it| it.queued >= NOTABLE);
            replay
                .limit
                .iter_mut()
                .filter(|it| **it == Limit::Nothing)
                .for_each(|it| *it = if starves { Limit::Cpu } else { Limit::Unknown });
            replay.behind = true;
        }
        Signs {
            seen: if primary {
                outflow.is_some()
            } else {
                self.known.sight().state && self.lag.walreceiver().is_some() && !blind
            },
            primary,
            outflow,
            unprobed: self.unprobed.is_off(),
            traced: seconds(at.since(self.tracker.began)),
            managed: self.known.start.server.manager.is_some(),
            setup: self.known.setup.clone(),
            lag: forecast.lag.clone(),
            stream,
            replay,
            archive,
            processes,
            cpu_takers: self.tracker.takers.of_cpu(at),
            disk_takers: self.tracker.takers.of_disk(at),
            logins: match self.tracker.full_since {
                // A burst of logins is no trouble.
                Some(since) if seconds(at.since(since)) < LASTING => Some(Logins::Open),
                _ => self.lag.fresh().and_then(|sample| sample.logins),
            },
            exit: self.exits.signs(),
            down: self.down,
            control: self.control,
            limit_changed: self.devices.changed.is_some_and(|then| at.since(then) < WINDOW),
        }
    }

    /// How the WAL leaves this server.
    pub(crate) fn outflow(&self) -> Option<Outflow> {
        let (at, tracker, server) = (self.range.step_start, &self.tracker, &self.known.start.server);
        let seen = self.lag.fresh()?.outflow.as_ref()?;
        let (slots, archive, wal) = tracker.retention.signs(at, seen.wal_end, server.primary, &server.sizes);
        let job = |commits: &Commits| {
            let (relation, share, kind) = tracker.look(at).and(tracker.busiest(&self.known))?;
            let (relation, record_type) =
                (self.known.name_of(relation), wal::record_name(kind, server.major));
            (commits.queued_bytes >= Some(REAL_BACKLOG)).then(|| Job {
                relation,
                record_type,
                xid: tracker.busiest_transaction(),
                share,
            })
        };
        let commits =
            tracker.senders.commits(at, seen).map(|commits| Commits { job: job(&commits), ..commits });
        Some(Outflow {
            commits,
            quorum: seen.quorum.clone(),
            standbys: tracker.senders.standbys(at, seen, server.major),
            slots,
            archive,
            wal,
        })
    }

    /// Whether what waits may be the start of a record whose end has yet to come.
    fn lacks_end_of_record(&self, at: Time, startup: Option<&Activity>) -> bool {
        let Some(sample) = self.lag.fresh() else { return true };
        let ahead =
            self.tracker.look(at).filter(|look| look.replayed == sample.replayed).map(|look| &look.ahead);
        let pages = 2 * u64::from(self.known.start.server.sizes.wal_page_bytes);
        let could_run = startup.is_none_or(|it| it.halt().is_none() && it.queued < NOTABLE);
        could_run
            && match (ahead, sample.received) {
                (Some(evidence::WalAhead { stop: Some(stop), damaged: false, .. }), Some(received)) => {
                    received.since(*stop) <= pages
                }
                (Some(ahead), _) if ahead.bytes > 0 => false,
                _ => self.lag.backlog() < Some(REAL_BACKLOG) && self.tracker.unreplayed.arrivals() <= 2,
            }
    }

    pub(super) fn stream_signs(&self, at: Time) -> StreamSigns {
        let (tracker, server, look) = (&self.tracker, &self.known.start.server, self.tracker.look(at));
        let age = |since: Option<Time>| seconds(at.since(since.unwrap_or(tracker.began)));
        let storage = self.devices.of_wal();
        let free_bytes = look.and_then(|look| look.free_bytes);
        let is_standby = !server.crash_recovery
            && !server.primary
            && self.known.setup.target != Some(RecoveryTarget::EndOfWal);
        let mut signs = tracker.stream.signs(at);
        signs.failure = signs.failure.or(tracker.diverged.clone().filter(|_| !signs.works));
        StreamSigns {
            wanted: is_standby && self.known.has_primary() != Some(false) && !tracker.outlook.promoting,
            state: self.lag.walreceiver(),
            dry: age(tracker.arrived.map(|(_, since)| since)),
            idle: age(tracker.wrote),
            asked: self.lag.announcements.answer(at).is_some(),
            from_itself: self.lag.fresh().is_some_and(|sample| sample.streams_from_itself),
            next_timeline: look.and_then(|look| look.next_timeline),
            fork: look.and_then(|look| look.fork),
            free_bytes,
            full: free_bytes.is_some_and(|free| free < server.sizes.wal_segment_bytes.into()),
            write_iops_limit: storage.and_then(|storage| storage.write_iops_limit),
            write_bytes_limit: storage.and_then(|storage| storage.write_bytes_limit),
            ..signs
        }
    }

    fn archive_signs(&self, at: Time) -> ArchiveSigns {
        let (sample, recent) = (self.lag.fresh(), self.spans.recent(ARCHIVE_WINDOW));
        ArchiveSigns {
            used: sample.is_some_and(|sample| sample.restores == Some(true)),
            share: share_of(&recent, Chore::Command),
            mean_seconds: self.lag.restores.mean_seconds(),
            child: sample.and_then(|sample| sample.child.clone()),
            ..self.tracker.archive.signs(at, self.tracker.standing, &self.known.start.server.sizes)
        }
    }

    fn replay_signs(&self, at: Time, archive: &ArchiveSigns) -> ReplaySigns {
        let (tracker, server, sample) = (&self.tracker, &self.known.start.server, self.lag.fresh());
        let (recent, limit, backlog) = (self.spans.recent(WINDOW), self.limit_now(), self.lag.backlog());
        let (position, redo) = (tracker.standing.map(|(lsn, _)| lsn), sample.and_then(|sample| sample.redo));
        let timeline = sample.and_then(|sample| sample.timeline);
        let (look, busy) = (tracker.look(at), seconds(tracker.busy_nanos));
        let look_here = look.filter(|look| look.replayed == position);
        let waited = match backlog.filter(|&bytes| bytes > 0) {
            _ if matches!(redo, Some(Redo::NotBegun | Redo::Done)) => busy >= LASTING,
            Some(_) => tracker.unreplayed.seconds(at) >= LASTING && recent.behind_nanos >= SECOND / 2,
            None => {
                busy >= if limit.is_some_and(|limit| Limit::HOLDS.contains(&limit)) { LASTING } else { BUSY }
            }
        };
        let named = |process| NamedSuspect::of(process, at, server.major);
        let prefetch = self.prefetch_part(limit);
        let costs = |measure| self.known.by_table(self.by_relation.lately(measure)).into_iter().max();
        let wasteful = (prefetch == PrefetchPart::Slows)
            .then(|| costs(Measure::NeedlessReads).or_else(|| costs(Measure::RedundantCalls)))
            .and_then(|costliest| costliest.map(|(_, relation)| relation).or(self.unprobed.latest));
        let copied_database = look_here.and_then(|look| look.ahead.copies);
        let stop = position
            .max(look_here.and_then(|look| look.ahead.stop))
            .max(archive.last_in_vain.map(|(it, _)| it.lsn));
        let page = |lsn: Option<Lsn>| lsn.zip(timeline).map(|(lsn, timeline)| WalPage { timeline, lsn });
        let needed = archive.child.as_ref().and_then(|child| child.segment).or(page(stop));
        let [here, segment] = [page(position), needed].map(|page| page.map(|it| it.file_name(&server.sizes)));
        ReplaySigns {
            redo,
            promoting: tracker.outlook.promoting,
            position,
            timeline,
            earlier_segment: here.filter(|here| Some(here) < segment.as_ref()),
            segment,
            streamed: self.replays_stream(position),
            backlog_bytes: backlog,
            limit,
            behind: waited && limit.is_some_and(|limit| limit != Limit::Nothing),
            still: seconds(at.since(tracker.standing.map_or(tracker.began, |(_, since)| since))),
            bytes_per_second: recent.replayed_bytes.and_then(|bytes| per_second(bytes, recent.nanos)),
            prefetch,
            overdue: tracker.unreplayed.seconds(at),
            busy,
            prefetch_could_help: self.known.settings.direct_io != Some(true)
                && !self.devices.capped()
                && recent
                    .blocks
                    .disk_bytes
                    .checked_div(recent.blocks.disk_reads)
                    .is_some_and(|each| each <= ONE_BY_ONE)
                && matches!(self.judge_lately(), Finding::SwitchedOff | Finding::NoConcurrency),
            predicted: self.known.predicts(),
            wasteful: wasteful.map(|relation| (relation, self.known.name_of(relation))),
            shares: shares(&recent),
            wait_event: self.stopwatch.longest_wait,
            reads_per_second: per_second(recent.blocks.disk_reads + recent.wal_disk_reads, recent.nanos)
                .unwrap_or(0.0),
            read_bytes_per_second: per_second(recent.sampled_bytes.unwrap_or(0), recent.nanos).unwrap_or(0.0),
            read_limit: self.devices.binding(),
            reads_capped: self.devices.capped(),
            reads_queued: self.reads_were_queued(),
            short_of_target: match &self.known.setup.target {
                // Replay stops at the first record that begins at the target or after it.
                Some(RecoveryTarget::Lsn(target)) => {
                    position.is_some_and(|here| target.since(here) > PAGE_HEADER)
                }
                Some(RecoveryTarget::Time(target)) => {
                    look_here.and_then(|look| look.ahead.commit).is_some_and(|(_, time)| time < *target)
                }
                _ => false,
            },
            memory: tracker.pressure.memory(&self.spans.recent(MEMORY_WINDOW), server.sizes.block_bytes),
            quota: tracker.pressure.quota(),
            busiest: look.and(tracker.busiest(&self.known)).map(|(relation, share, kind)| Busiest {
                relation,
                name: self.known.name_of(relation),
                share,
                record_type: wal::record_name(kind, server.major),
            }),
            pause: sample.and_then(|sample| sample.pause.clone()),
            processes: look_here.iter().flat_map(|look| &look.processes).map(named).collect(),
            copying: tracker.copied || copied_database.is_some(),
            copied_database,
            working_on: look.and_then(|look| look.working_on.clone()),
            complaint: tracker.complaint.clone(),
            damaged: tracker.is_damaged(at),
            open_backup: look
                .and_then(|look| look.bounds?.open_backup)
                .filter(|_| redo == Some(Redo::Inconsistent)),
        }
    }

    /// Once the walreceiver is gone, replay reads on in the segment that it has open, for a time that cannot be seen.
    fn replays_stream(&self, position: Option<Lsn>) -> Option<bool> {
        let (sample, last_streaming) = (self.lag.fresh()?, self.tracker.streaming_at);
        let look_ahead = 2 * u64::from(self.known.start.server.sizes.wal_segment_bytes);
        match position? {
            here if last_streaming == Some(here) => Some(true),
            here if sample.streamed < Some(here) => Some(false),
            here => last_streaming.filter(|then| here.since(*then) >= look_ahead).map(|_| false),
        }
    }

    /// In the time that the shares are of.
    fn reads_were_queued(&self) -> bool {
        self.devices.queued_seconds() >= QUEUED || self.spans.recent(WINDOW).earlier_reads_nanos > 0
    }

    fn prefetch_part(&self, limit: Option<Limit>) -> PrefetchPart {
        let harmed = || matches!(self.judge(&self.spans.whole.totals, self.known.settings), Finding::Harm(it) if it.on_disk());
        match self.judge_lately() {
            Finding::Harm(harm) if limit.is_some_and(|limit| harm.adds_to(limit)) => PrefetchPart::Slows,
            // The reads outlast the calls, and even a change of the setting.
            _ if limit == Some(Limit::Disk) && self.reads_were_queued() && harmed() => PrefetchPart::Slows,
            _ if self.devices.queued_seconds() >= QUEUED && harmed() => PrefetchPart::Clogs,
            Finding::EarlierReads => PrefetchPart::Suspected,
            Finding::Unpredictable | Finding::Stalled if self.known.predicts() => PrefetchPart::Unjudged,
            _ => PrefetchPart::Innocent,
        }
    }
}

fn share_of(totals: &Totals, chore: Chore) -> f64 {
    share(totals.chores[chore as usize], totals.nanos).unwrap_or(0.0)
}

fn shares(recent: &Totals) -> Shares {
    let of = |nanos: Option<u64>| share(nanos.unwrap_or(0), recent.nanos).unwrap_or(0.0);
    Shares {
        reading: share_of(recent, Chore::Reading),
        writing: share_of(recent, Chore::Writing) + share_of(recent, Chore::Copying),
        syncing: share_of(recent, Chore::Syncing),
        removing: share_of(recent, Chore::Removing),
        barrier: share_of(recent, Chore::Barrier),
        checkpointer: share_of(recent, Chore::Checkpointer),
        running: (of(recent.user_nanos) + of(recent.kernel_nanos)).min(1.0),
        queued: of(recent.run_queue_nanos),
    }
}
