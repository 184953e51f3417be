//! What several causes ask of the signs. Nothing here names a cause.

use evidence::archiver::Failure;
use evidence::{Neighbour, Occupation, Outcome, Redo, Role};
use pg::phrases::{Meaning, SEVERITY_END};

use super::{
    Activity, ArchiveSigns, FailedRestore, LASTING, MOST, NOTABLE, PrefetchPart, Share, Shares, Signs,
    StreamSigns,
};
use crate::vocabulary::Limit;

/// A run of `restore_command` is overdue after so many seconds, and after so many times what the others took.
const OVERDUE: (f64, f64) = (5.0, 3.0);
/// An archive that has been giving segments may lack the next for so many seconds.
const LATE: f64 = 4.0;
/// The share of its periods in which a quota has to run out,
const THROTTLED: f64 = 0.5;
/// and that of the disk reads that have to be of blocks that memory had.
const REREAD: f64 = 0.1;
impl Signs {
    /// Whether the startup process is there.
    pub(crate) fn is_running(&self) -> bool {
        self.replay.limit.is_some() && !self.down
    }

    /// Replay is held, and WAL waits for it.
    pub(crate) fn is_held_by(&self, limit: Limit) -> bool {
        self.replay.behind && self.replay.limit == Some(limit)
    }

    /// What limits replay, if it is at work on its records and too slow.
    pub(crate) fn work(&self) -> Option<Limit> {
        let redoes = self.replay.behind && !matches!(self.replay.redo, Some(Redo::NotBegun | Redo::Done));
        self.replay.limit.filter(|limit| redoes && matches!(limit, Limit::Disk | Limit::Cpu | Limit::Unknown))
    }

    pub(crate) fn is_before_redo(&self) -> bool {
        self.replay.behind
            && self.replay.redo == Some(Redo::NotBegun)
            && self.replay.limit != Some(Limit::RestoreCommand)
    }

    /// Replay waits for the disk, and not behind reads that may be prefetch's.
    pub(crate) fn disk_is_to_blame(&self) -> bool {
        self.work() == Some(Limit::Disk)
            && !matches!(self.replay.prefetch, PrefetchPart::Suspected | PrefetchPart::Unjudged)
    }

    /// A write can wait behind reads, but not while the disk serves those at once.
    pub(crate) fn is_write_bound(&self) -> bool {
        let (replay, shares) = (&self.replay, self.replay.shares);
        let is_limited = self.stream.write_iops_limit.or(self.stream.write_bytes_limit).is_some();
        matches!(self.work(), Some(Limit::Disk | Limit::Unknown))
            && !(replay.reads_capped || replay.reads_queued || self.is_thrashing())
            && (shares.syncing >= MOST || shares.storing() >= MOST && is_limited)
    }

    pub(crate) fn is_throttled(&self) -> bool {
        self.replay.quota.is_some_and(|(_, share)| share >= THROTTLED)
            && self.replay.shares.running < 1.0 - NOTABLE
    }

    pub(crate) fn quota_binds(&self) -> bool {
        matches!(self.work(), Some(Limit::Cpu | Limit::Unknown)) && self.is_throttled()
    }

    pub(crate) fn is_thrashing(&self) -> bool {
        self.replay.memory.is_some_and(|memory| memory.reread_share >= REREAD)
    }

    /// No walreceiver streams, and replay is not in the way of one. While it has work, it starts none.
    pub(crate) fn is_cut_off(&self) -> bool {
        let has_tried = self.stream.failure.is_some() || self.replay.still >= LASTING;
        !self.stream.works
            && (self.replay.limit == Some(Limit::Nothing)
                || self.fails_slowly()
                || !self.replay.behind && has_tried)
    }

    /// What the walreceiver's last error says, while that keeps WAL from arriving.
    pub(crate) fn stream_error(&self) -> Option<Meaning> {
        self.stream.failure.as_ref().filter(|_| self.is_cut_off())?.meaning
    }

    /// The seconds since the upstream's last message.
    pub(crate) fn silence(&self) -> f64 {
        self.lag.last_heard_seconds.unwrap_or(0.0)
    }

    pub(crate) fn receiver_waits_for_disk(&self) -> bool {
        let stream = &self.stream;
        // One that is stuck in a write hears nothing, and so does not know that it is behind.
        let is_stuck = stream.has_been(Occupation::Writing, LASTING) && self.silence() >= LASTING;
        stream.works && (stream.is_owed() && stream.writing_share >= MOST || is_stuck)
    }

    pub(crate) fn receiver_lacks_cpu(&self) -> bool {
        let starves = self
            .activity(Role::Walreceiver)
            .is_some_and(|it| it.queued + it.running >= MOST && it.queued >= NOTABLE);
        self.stream.works && starves && (self.stream.is_owed() || self.silence() >= 2.0 * LASTING)
    }

    /// The process that a lack of CPU holds back.
    pub(crate) fn short_of_cpu(&self) -> Role {
        if self.receiver_lacks_cpu() && !self.replay.behind { Role::Walreceiver } else { Role::Startup }
    }

    pub(crate) fn retry_seconds(&self) -> f64 {
        self.setup.wal_retrieve_retry_interval.map_or(5.0, |millis| f64::from(millis) / 1000.0)
    }

    /// `restore_command` has nothing to give, and replay has nothing else to do. A quicker one would change nothing.
    pub(crate) fn fails_slowly(&self) -> bool {
        self.replay.limit == Some(Limit::RestoreCommand)
            && self.archive.failure.is_some()
            && self.archive.fetched == 0
            && self.replay.backlog_bytes < Some(super::REAL_BACKLOG)
    }

    /// The archive has given a segment lately, and no failure since is more than the end of an archive that grows.
    pub(crate) fn archive_gives(&self) -> bool {
        let is_ordinary = |run: &FailedRestore| {
            run.missing_seconds < LATE && run.outcome != Outcome::Exit(0) && run.kind != Failure::Broken
        };
        self.archive.fetched > 0
            && self.archive.failure.as_ref().is_none_or(is_ordinary)
            && !self.archive_fails_unheard()
    }

    /// The same, and replay has no other source and does not wait for its disk.
    pub(crate) fn archive_feeds_replay(&self) -> bool {
        self.archive_gives() && !self.stream.works && self.replay.limit != Some(Limit::Disk)
    }

    /// Replay asks the archive before it waits, and again every few seconds. So a long wait shows failures.
    pub(crate) fn archive_fails_unheard(&self) -> bool {
        let patience = if self.archive.fetched > 0 { LATE + self.retry_seconds() } else { LASTING };
        let waits = self.archive.child.is_none() && self.replay.limit == Some(Limit::Nothing);
        self.unprobed && self.archive.used && waits && self.replay.still >= patience
    }

    /// A run of `restore_command` takes far longer than the others, and not because it waits behind queued reads.
    pub(crate) fn run_is_overdue(&self) -> bool {
        let archive = &self.archive;
        // Before redo, the command looks for history files. After it, a child is `recovery_end_command`.
        let restores = archive.used || self.replay.redo == Some(Redo::NotBegun);
        let usual = archive.mean_seconds.into_iter().chain(archive.last_seconds).fold(0.0, f64::max);
        let age = archive.child.as_ref().map_or(0.0, |child| child.nanos as f64 / 1e9);
        let waits_for_it = self.activity(Role::Startup).is_none_or(|it| it.halt().is_none());
        restores
            && waits_for_it
            && age >= OVERDUE.0.max(OVERDUE.1 * usual)
            && self.replay.limit != Some(Limit::Disk)
    }

    pub(crate) fn archiver(&self) -> Option<&super::outflow::Archive> {
        self.outflow.as_ref()?.archive.as_ref()
    }

    pub(crate) fn activity(&self, role: Role) -> Option<&Activity> {
        self.processes.iter().find(|process| process.role == role)
    }

    /// The processes other than this one that take a notable part of a resource.
    pub(crate) fn rivals<'a>(
        &self,
        takers: &'a [Share],
        role: Role,
    ) -> impl Iterator<Item = &'a Share> + use<'a> {
        let own = self.activity(role).map(|it| it.pid);
        takers.iter().filter(move |it| Some(it.process.pid) != own && it.share >= 0.1)
    }

    pub(crate) fn disk_taker(&self, role: Role) -> Option<&Neighbour> {
        self.rivals(&self.disk_takers, role).find(|it| it.share >= MOST).map(|it| &it.process)
    }

    /// Only while that process waits for a CPU.
    pub(crate) fn cpu_taker(&self, role: Role) -> Option<&Neighbour> {
        self.activity(role).filter(|it| it.queued >= NOTABLE)?;
        self.rivals(&self.cpu_takers, role).next().map(|it| &it.process)
    }
}

impl StreamSigns {
    /// Whether the walreceiver has done one thing for so many seconds.
    pub(crate) fn has_been(&self, occupation: Occupation, seconds: f64) -> bool {
        self.occupation.is_some_and(|(it, lasted)| it == occupation && lasted >= seconds)
    }

    /// WAL that the primary has is late.
    pub(crate) fn is_owed(&self) -> bool {
        self.overdue >= LASTING || self.delay.is_some()
    }

    pub(crate) fn upstream_lags(&self) -> bool {
        self.stale_commits.is_some() || self.unannounced
    }

    /// Whether the last error has a known phrase with this part.
    pub(crate) fn said(&self, part: &str) -> bool {
        self.failure.iter().flat_map(|it| &it.phrases).any(|phrase| phrase.contains(part))
    }

    /// With a severity in it, the last error quotes the upstream.
    pub(crate) fn error_is_upstreams(&self) -> bool {
        self.failure.as_ref().is_some_and(|it| it.text.contains(SEVERITY_END))
    }
}

impl ArchiveSigns {
    pub(crate) fn is_broken(&self) -> bool {
        self.failure.as_ref().is_some_and(|run| run.kind == Failure::Broken)
    }
}

impl Shares {
    pub(crate) fn storing(self) -> f64 {
        self.writing + self.syncing + self.removing
    }
}
