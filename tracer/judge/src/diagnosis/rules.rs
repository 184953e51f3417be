//! The rules that lead from the signs of one moment to its causes. Each gives a cause, a doubt, or nothing.

use evidence::archiver::Failure;
use evidence::{Occupation, Outcome, Pause, RecoveryTarget, Redo};
use pg::phrases::{self, Meaning};

use crate::findings::{Cause, Diagnosis, Doubt, FailedRestore, Limit, PrefetchPart, Signs, Upstream};
use crate::path::LASTING;
use crate::prefetch::verdict::REAL_BACKLOG;

/// A primary that has not written for so many seconds is idle.
const IDLE: f64 = 5.0;
/// A connection that is not made within this time will hardly be.
const CONNECTING: f64 = 3.0;
/// A link that owes WAL and has delivered no message for the first of these may be slow or dead. After the second it is dead.
const OWED: [f64; 2] = [5.0, 10.0];
/// A run of `restore_command` hangs after this long, and after so many times what the others took.
const HUNG: (f64, f64) = (5.0, 3.0);
/// An archive that has been giving segments may lack the next for this long.
const LATE: f64 = 4.0;
/// Replay that has not asked for the next segment by then could not read the last.
const GIVEN_UP: f64 = 0.2;
/// The share of its periods in which a quota has to run out,
const THROTTLED: f64 = 0.5;
/// and that of the disk reads that have to be of blocks that memory had.
const REREAD: f64 = 0.1;
/// A share of replay's time that is more than a part of its ordinary work.
const NOTABLE: f64 = 0.25;
/// One that leaves no room for another cause.
const MOST: f64 = 0.5;

type Ruling = Option<Result<Cause, Doubt>>;

/// The first rule that names a cause or has a doubt gives the answer. The other causes matter too.
pub(super) fn diagnose(signs: Signs) -> Diagnosis {
    let mut path = [replay(&signs), upstream(&signs)];
    // The cause lies where most of the lag does. Needless reads also starve the walreceiver.
    let mostly_upstream = signs.lag.unreceived_bytes > signs.replay.backlog_bytes.max(Some(REAL_BACKLOG));
    let is_work = matches!(signs.replay.limit, Some(Limit::Disk | Limit::Cpu))
        && path[0] != Some(Ok(Cause::PrefetchWaste));
    if mostly_upstream && is_work && signs.stream.works && matches!(path[1], Some(Ok(_))) {
        path.reverse();
    }
    let rulings = [unseen(&signs), hung(&signs), damage(&signs), archive_speed(&signs), path[0], path[1]];
    let first = rulings.into_iter().flatten().next().unwrap_or_else(|| at_rest(&signs));
    let cause = first.unwrap_or(Cause::Unknown);
    let mut also = Vec::new();
    for other in rulings.into_iter().flatten().flatten().chain(contributing(&signs)) {
        let is_same_fault =
            other == Cause::RestoreSlow && matches!(cause, Cause::RestoreHung | Cause::DoubleFetch);
        if other != cause && other.is_trouble() && !also.contains(&other) && !is_same_fault {
            also.push(other);
        }
    }
    Diagnosis { cause, doubt: first.err(), also, ongoing: true, seconds: 0.0, signs }
}

fn unseen(signs: &Signs) -> Ruling {
    (!signs.seen).then_some(Err(Doubt::Unseen))
}

fn hung(Signs { archive, replay, .. }: &Signs) -> Ruling {
    // Before redo, the command looks for history files. After it, a child is `recovery_end_command`.
    let restores = archive.used || replay.redo == Some(Redo::NotBegun);
    let age = archive.child.as_ref().filter(|_| restores)?.nanos as f64 / 1e9;
    let usual = archive.mean_seconds.into_iter().chain(archive.last_seconds).fold(0.0, f64::max);
    let overdue = age >= HUNG.0.max(HUNG.1 * usual);
    // Its time is booked under the disk if it waits behind queued reads.
    let is_own_fault = replay.limit != Some(Limit::Disk);
    (overdue && is_own_fault).then_some(Ok(if archive.growing {
        Cause::RestoreSlow
    } else {
        Cause::RestoreHung
    }))
}

/// Replay complains at the end of the WAL too. It is damage if the WAL is known to go on.
fn damage(signs: &Signs) -> Ruling {
    let Signs { archive, replay, stream, .. } = signs;
    let complaints = replay
        .complaint
        .as_ref()
        .filter(|it| phrases::meaning(&it.message.phrases) == Some(Meaning::BadRecord));
    let complaints = complaints.map_or(0, |it| it.times);
    // A segment from the archive is whole, unless the next one is what a record lacks.
    let gave_up = archive.last_in_vain.is_some_and(|(_, ago)| ago >= GIVEN_UP || archive.fetched_in_vain > 2)
        && (replay.limit, &archive.child) == (Some(Limit::Nothing), &None)
        && !(signs.unprobed || stream.works);
    let in_archive = archive.fetched_in_vain > 0
        && (replay.damaged || (complaints > 0 || gave_up) && archive.failure.is_none());
    // A walreceiver that works replaces a damaged copy.
    let in_stream = stream.failure.is_none()
        && (replay.damaged || complaints > 1 && replay.backlog_bytes >= Some(REAL_BACKLOG));
    let stuck = replay.still >= LASTING && !replay.limit.is_some_and(|limit| Limit::HOLDS.contains(&limit));
    (stuck && stream.fork.is_none() && (in_archive || in_stream)).then_some(Ok(Cause::InvalidWal))
}

/// A failure says only that the segment was not there at that moment. Replay may not ask again for seconds.
fn is_late(run: &FailedRestore) -> bool {
    run.missing_seconds >= LATE
}

/// These also hold if replay runs out of WAL between the runs.
fn archive_speed(Signs { archive, replay, stream, traced, .. }: &Signs) -> Ruling {
    if stream.works || replay.limit == Some(Limit::Disk) || archive.fetched == 0 {
        return None;
    }
    let twice = archive.fetched_again >= (archive.fetched / 5).max(2);
    match () {
        () if archive.failure.as_ref().is_some_and(is_late) => None,
        () if twice && archive.share >= NOTABLE => Some(Ok(Cause::DoubleFetch)),
        () => (archive.share >= 0.6 && *traced >= 2.0 * LASTING).then_some(Ok(Cause::RestoreSlow)),
    }
}

fn replay(signs: &Signs) -> Ruling {
    let (replay, limit) = (&signs.replay, signs.replay.limit?);
    let shares = replay.shares;
    if limit == Limit::Pause {
        return Some(Ok(match (&replay.pause, &signs.setup.target) {
            (Some(Pause::SettingsTooLow(_)), _) => Cause::ParameterMismatch,
            (Some(Pause::RecoveryTarget), target)
                if *target != Some(RecoveryTarget::EndOfWal) && !replay.short_of_target =>
            {
                Cause::RecoveryTarget
            }
            _ => Cause::Pause,
        }));
    }
    Some(Ok(match (limit, replay.redo) {
        (Limit::RecoveryEndCommand, _) => Cause::RecoveryEndCommand,
        _ if !replay.behind => return None,
        (Limit::RecoveryConflict, _) => Cause::RecoveryConflict,
        (Limit::ApplyDelay, _) => Cause::ApplyDelay,
        (Limit::RestoreCommand, _) if fails_slowly(signs) => return None,
        // A run that began before the trace has ended, and gave replay nothing. The next will show why.
        (Limit::RestoreCommand, _) if signs.archive.last_seconds.is_some() && gave_nothing(signs) => {
            return Some(Err(Doubt::Replay));
        }
        (Limit::RestoreCommand, _) => Cause::RestoreSlow,
        (_, Some(Redo::NotBegun)) if shares.syncing.max(shares.removing) < 0.05 => {
            return Some(Err(Doubt::Replay));
        }
        (_, Some(Redo::NotBegun)) if shares.syncing > shares.removing => Cause::SyncingFiles,
        (_, Some(Redo::NotBegun)) => Cause::RemovingFiles,
        // Up to PostgreSQL 14, the startup process makes the checkpoint after a crash itself.
        (_, Some(Redo::Done)) if shares.checkpointer + shares.writing + shares.syncing >= NOTABLE => {
            Cause::FinalCheckpoint
        }
        (_, Some(Redo::Done)) => return Some(Err(Doubt::Replay)),
        (Limit::Unknown, _) if shares.barrier >= NOTABLE.max(shares.checkpointer) => Cause::WaitingForProcess,
        (Limit::Unknown, _) if shares.checkpointer >= NOTABLE => Cause::WaitingForCheckpointer,
        _ if replay.copying && replay.still >= LASTING => Cause::CopyingDatabase,
        _ => return Some(work(signs, limit)),
    }))
}

/// The command has nothing to give, and replay has nothing else to do. A quicker one would change nothing.
fn fails_slowly(Signs { archive, replay, .. }: &Signs) -> bool {
    replay.limit == Some(Limit::RestoreCommand)
        && archive.failure.is_some()
        && archive.fetched == 0
        && replay.backlog_bytes < Some(REAL_BACKLOG)
}

fn gave_nothing(Signs { archive, replay, traced, .. }: &Signs) -> bool {
    archive.fetched == 0 && replay.redo != Some(Redo::NotBegun) && replay.still >= traced - LASTING
}

/// Replay is at work on its records, and too slow.
fn work(signs: &Signs, limit: Limit) -> Result<Cause, Doubt> {
    let (replay, shares) = (&signs.replay, signs.replay.shares);
    let storing = shares.writing + shares.syncing + shares.removing;
    let reads = replay.reads_per_second + replay.read_bytes_per_second > 0.0;
    let write_limited = signs.stream.write_iops_limit.or(signs.stream.write_bytes_limit).is_some();
    // A write can wait behind reads, but not while the disk serves those at once.
    let stores = !replay.reads_capped
        && !replay.reads_queued
        && (shares.syncing >= MOST || storing >= MOST && write_limited);
    Ok(match limit {
        Limit::Cpu | Limit::Unknown if is_throttled(signs) => Cause::CpuQuota,
        Limit::Disk | Limit::Unknown if stores && !is_thrashing(signs) => Cause::DiskWrites,
        _ if replay.prefetch == PrefetchPart::Slows => Cause::PrefetchWaste,
        Limit::Disk if replay.prefetch == PrefetchPart::Suspected => return Err(Doubt::EarlierReads),
        _ if is_thrashing(signs) && shares.reading + storing >= NOTABLE => Cause::MemoryLimit,
        Limit::Cpu => Cause::Cpu,
        Limit::Disk if replay.prefetch == PrefetchPart::Unjudged => return Err(Doubt::Unpredictable),
        // A write of part of a block, or one to a block that is being read, waits behind the reads.
        Limit::Disk if replay.reads_capped && reads && shares.syncing < NOTABLE => Cause::DiskReads,
        Limit::Disk if shares.reading >= storing.max(NOTABLE) => Cause::DiskReads,
        Limit::Disk if storing >= NOTABLE => Cause::DiskWrites,
        _ => return Err(Doubt::Replay),
    })
}

fn is_throttled(Signs { replay, .. }: &Signs) -> bool {
    replay.quota.is_some_and(|(_, share)| share >= THROTTLED) && replay.shares.running < 1.0 - NOTABLE
}

fn is_thrashing(Signs { replay, .. }: &Signs) -> bool {
    replay.memory.is_some_and(|memory| memory.reread_share >= REREAD)
}

/// Why WAL does not reach the standby. While replay has work, it starts no walreceiver and asks for no more.
fn upstream(signs: &Signs) -> Ruling {
    match (signs.stream.works, signs.replay.limit) {
        (true, _) => flow(signs),
        (false, Some(Limit::Nothing)) => cut_off(signs),
        (false, _) if fails_slowly(signs) => cut_off(signs),
        (false, _) if signs.replay.behind => None,
        (false, _) => failure(signs).or_else(|| (signs.replay.still >= LASTING).then(|| cut_off(signs))?),
    }
}

fn flow(signs: &Signs) -> Ruling {
    let (stream, silence) = (&signs.stream, signs.lag.last_heard_seconds.unwrap_or(0.0));
    let for_long = |wanted| stream.occupation.is_some_and(|(it, seconds)| it == wanted && seconds >= LASTING);
    let (owed, unanswered) = (stream.overdue >= LASTING, matches!(signs.lag.upstream, Upstream::Silent(_)));
    Some(Ok(match () {
        // One that is stuck in a write hears nothing, and so does not know that it is behind.
        () if owed && stream.writing_share >= 0.5 || for_long(Occupation::Writing) && silence >= LASTING => {
            if signs.replay.prefetch == PrefetchPart::Clogs {
                Cause::PrefetchWaste
            } else {
                Cause::SlowWalDisk
            }
        }
        () if for_long(Occupation::Stopped) || for_long(Occupation::Other) => {
            return Some(Err(Doubt::Walreceiver));
        }
        () if unanswered || owed && silence >= OWED[1] => Cause::SilentLink,
        () if !owed => return None,
        () if is_throttled(signs) && stream.listening_share < 0.5 => Cause::CpuQuota,
        () if stream.listening_share >= NOTABLE && silence < OWED[0] => Cause::SlowTransfer,
        () => return Some(Err(Doubt::Walreceiver)),
    }))
}

/// What the walreceiver's last error says.
fn failure(Signs { stream, .. }: &Signs) -> Ruling {
    let message = &stream.failure.as_ref()?.message;
    Some(Ok(match phrases::meaning(&message.phrases) {
        Some(Meaning::WalRemoved) => Cause::WalRemoved,
        Some(Meaning::SlotMissing) => Cause::SlotMissing,
        Some(Meaning::Diverged) => Cause::TimelineDiverged,
        Some(Meaning::LoginRefused) => Cause::LoginRefused,
        Some(Meaning::NotReady) => Cause::PrimaryUnreachable,
        Some(Meaning::NoSpace) if !message.text.contains(phrases::SEVERITY_END) => Cause::DiskFull,
        Some(Meaning::TimedOut) => Cause::SilentLink,
        // With a severity in it, it quotes a server that did answer.
        Some(Meaning::NoConnection) if !message.text.contains(phrases::SEVERITY_END) => {
            Cause::PrimaryUnreachable
        }
        _ if stream.full && message.text.contains("pg_wal") => Cause::DiskFull,
        _ => return Some(Err(Doubt::OtherError)),
    }))
}

fn cut_off(signs: &Signs) -> Ruling {
    let Signs { stream, archive, .. } = signs;
    let connecting =
        stream.occupation.is_some_and(|(it, seconds)| it == Occupation::Connecting && seconds >= CONNECTING);
    let by_error = failure(signs);
    let retry = signs.setup.wal_retrieve_retry_interval.map_or(LATE, |millis| f64::from(millis) / 1000.0);
    let waits = archive.child.is_none() && signs.replay.limit == Some(Limit::Nothing);
    let patience = if archive.fetched > 0 { LATE + retry } else { LASTING };
    match &archive.failure {
        // The archive may well have what the primary has removed.
        Some(run) if run.kind == Failure::Broken && by_error == Some(Ok(Cause::WalRemoved)) => {
            Some(Ok(Cause::RestoreFailing))
        }
        _ if matches!(by_error, Some(Ok(_))) => by_error,
        _ if stream.fork.is_some() && signs.replay.still >= LASTING => Some(Ok(Cause::TimelineDiverged)),
        _ if connecting => Some(Ok(Cause::PrimaryUnreachable)),
        failure if stream.full && (failure.is_some() || signs.unprobed) => Some(Ok(Cause::DiskFull)),
        _ if stream.wanted => by_error.or(Some(Err(Doubt::NoAttempt))),
        // It is the ordinary end of an archive that grows.
        Some(run)
            if archive.fetched > 0
                && !is_late(run)
                && run.outcome != Outcome::Exit(0)
                && run.kind != Failure::Broken =>
        {
            None
        }
        Some(_) => Some(Ok(Cause::RestoreFailing)),
        // Replay asks the archive before it waits, and again every few seconds.
        None if signs.unprobed && archive.used && waits && signs.replay.still >= patience => {
            Some(Ok(Cause::RestoreFailing))
        }
        None if archive.fetched > 0 || signs.lag.upstream == Upstream::Local => None,
        None => Some(Err(if archive.used { Doubt::NoAttempt } else { Doubt::NoSource })),
    }
}

/// No rule has found anything in the way.
fn at_rest(signs: &Signs) -> Result<Cause, Doubt> {
    let Signs { stream, replay, lag, .. } = signs;
    let waiting = lag.behind_bytes.or(replay.backlog_bytes);
    // Work that was there at the start may have waited for any time.
    let unproven = waiting.is_none_or(|bytes| bytes >= REAL_BACKLOG)
        || replay.limit != Some(Limit::Nothing) && replay.still >= signs.traced;
    Ok(match () {
        () if replay.open_backup.is_some()
            && stream.works
            && replay.limit == Some(Limit::Nothing)
            && signs.traced >= LASTING =>
        {
            Cause::BackupNotEnded
        }
        () if replay.redo == Some(Redo::Inconsistent) && replay.open_backup.is_some() => {
            return Err(Doubt::TooEarly);
        }
        () if signs.traced < 2.0 * LASTING + 0.2 && unproven => return Err(Doubt::TooEarly),
        () if lag.upstream == Upstream::Local => return Err(Doubt::TooEarly),
        () if !stream.works && stream.wanted && signs.archive.fetched == 0 => return Err(Doubt::NoAttempt),
        () if stream.works && stream.idle >= IDLE && signs.traced >= LASTING => Cause::NoWrites,
        () => Cause::None,
    })
}

/// What makes a lag worse, or would be next, without being its root.
fn contributing(signs: &Signs) -> impl Iterator<Item = Cause> {
    let Signs { stream, archive, replay, .. } = signs;
    let waits_for_wal = !stream.works && replay.limit == Some(Limit::Nothing);
    [
        (replay.behind && is_throttled(signs), Cause::CpuQuota),
        (replay.behind && is_thrashing(signs), Cause::MemoryLimit),
        (
            replay.behind && replay.prefetch == PrefetchPart::Slows || replay.prefetch == PrefetchPart::Clogs,
            Cause::PrefetchWaste,
        ),
        (
            waits_for_wal
                && stream.wanted
                && archive.failure.as_ref().is_some_and(|run| run.kind != Failure::NotThere),
            Cause::RestoreFailing,
        ),
        (waits_for_wal && failure(signs) == Some(Ok(Cause::WalRemoved)), Cause::WalRemoved),
        (waits_for_wal && stream.fork.is_some(), Cause::TimelineDiverged),
        (waits_for_wal && replay.damaged, Cause::InvalidWal),
        (waits_for_wal && replay.open_backup.is_some(), Cause::BackupNotEnded),
        (!stream.works && stream.full, Cause::DiskFull),
    ]
    .into_iter()
    .filter_map(|(holds, cause)| holds.then_some(cause))
}
