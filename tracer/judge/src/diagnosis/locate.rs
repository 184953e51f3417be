//! Finds where the WAL's way is in trouble, without naming a cause. Where it is not, health has to be proved.

use evidence::{Logins, Occupation, Redo, Role};

use crate::causes::Cause;
use crate::signs::outflow::{Archiving, BEHIND, Outflow, SOON};
use crate::signs::{LASTING, PrefetchPart, REAL_BACKLOG, Signs};
use crate::vocabulary::{Doubt, Limit, Place, Upstream};

/// An upstream that has sent nothing of note for so many seconds has nothing new.
const IDLE: f64 = 5.0;

/// An archiver's long queue that has stood for so many seconds is trouble.
const STANDS: f64 = 8.0;

pub(super) fn troubles(signs: &Signs) -> Vec<Place> {
    let is_in_trouble = |place: &Place| match place {
        Place::Exit => signs.exit.is_some() || signs.down,
        _ if !is_visible(*place, signs) => false,
        Place::Commits => {
            signs.outflow.as_ref().is_some_and(|it| it.commits_hang() || it.flush_stands().is_some())
        }
        Place::Retained => signs.outflow.as_ref().is_some_and(piles_up),
        Place::Standbys => signs.outflow.as_ref().is_some_and(|it| !it.laggards().is_empty()),
        Place::Replay => signs.replay.behind && !signs.fails_slowly(),
        Place::Supply => supply_fails(signs),
        Place::Logins => refuses_logins(signs),
        Place::Beside => signs.processes.iter().any(|process| process.halt().is_some()),
    };
    Place::ALL.into_iter().filter(is_in_trouble).collect()
}

/// What is left of a process that has exited says nothing of the queues.
pub(super) fn is_visible(place: Place, signs: &Signs) -> bool {
    match place {
        Place::Exit => true,
        // A promotion needs no more WAL, and gives up its sources.
        Place::Supply if signs.replay.promoting => false,
        Place::Replay | Place::Supply => signs.seen && signs.is_running(),
        Place::Commits | Place::Standbys => signs.seen && signs.primary,
        Place::Logins | Place::Beside | Place::Retained => {
            signs.seen && (signs.primary || signs.is_running())
        }
    }
}

fn piles_up(outflow: &Outflow) -> bool {
    let stands =
        outflow.archive.as_ref().is_some_and(|it| it.state == Archiving::Unknown && it.still >= STANDS);
    stands || outflow.wal.summarizer_is_late || outflow.wal.seconds_to_full.is_some_and(|left| left < SOON)
}

/// WAL does not reach the standby, or does so too slowly.
fn supply_fails(signs: &Signs) -> bool {
    let stream = &signs.stream;
    if stream.works {
        let is_stuck =
            stream.has_been(Occupation::Stopped, LASTING) || stream.has_been(Occupation::Other, LASTING);
        let is_silent = matches!(signs.lag.upstream, Upstream::Silent(_));
        return stream.is_owed()
            || stream.upstream_lags()
            || is_stuck
            || is_silent
            || signs.receiver_waits_for_disk();
    }
    let has_failed = signs.archive.failure.is_some() || signs.archive_fails_unheard();
    // Replay asks the archive again only after a while.
    let is_overdue = signs.traced > signs.retry_seconds() + 2.0 * LASTING;
    signs.is_cut_off()
        && (stream.wanted
            || signs.lag.upstream != Upstream::Local && !signs.archive_gives() && (has_failed || is_overdue))
}

/// A server that is still working towards its first login is not refusing them.
fn refuses_logins(signs: &Signs) -> bool {
    match signs.logins {
        Some(Logins::SnapshotPending | Logins::Full | Logins::Closing) => true,
        Some(Logins::NotYet) => signs.replay.limit == Some(Limit::Nothing) && signs.traced >= 2.0 * LASTING,
        Some(Logins::Open | Logins::Off) | None => false,
    }
}

/// How much of the lag lies at a place: a rank, and bytes. What stops the WAL comes before what only slows it.
pub(super) fn weight(place: Place, signs: &Signs) -> (u8, u64) {
    // Needless reads also starve the walreceiver.
    let only_slow = matches!(signs.work(), Some(Limit::Disk | Limit::Cpu))
        && signs.replay.prefetch != PrefetchPart::Slows;
    let receiver_stands =
        signs.activity(Role::Walreceiver).is_some_and(|it| it.halt().is_some() || it.is_blocked());
    match place {
        Place::Exit => (5, 0),
        Place::Replay if only_slow && signs.stream.works => {
            (2, signs.replay.backlog_bytes.unwrap_or(0).max(REAL_BACKLOG))
        }
        Place::Replay | Place::Commits => (4, 0),
        Place::Supply if receiver_stands => (3, 0),
        Place::Supply => (2, signs.lag.unreceived_bytes.unwrap_or(0)),
        Place::Logins => (1, 2),
        Place::Retained => (1, 1),
        Place::Standbys => (1, 0),
        Place::Beside => (0, 0),
    }
}

/// No place is in trouble. That is health only if each has been seen for long enough to show it.
pub(super) fn prove_health(signs: &Signs) -> Result<Cause, Doubt> {
    let Signs { stream, replay, lag, .. } = signs;
    if !is_visible(Place::Retained, signs) {
        return Err(Doubt::Unseen);
    }
    let may_be_blocked = signs.processes.iter().any(|it| it.waits_off_disk() && it.still >= LASTING);
    if may_be_blocked || signs.outflow.as_ref().is_some_and(|it| it.archiving() == Some(Archiving::Unknown)) {
        return Err(Doubt::TooEarly);
    }
    if let Some(outflow) = signs.outflow.as_ref().filter(|_| signs.primary) {
        return prove_outflow(outflow, signs.traced);
    }
    // Work that was there at the start may have waited for any time.
    let has_old_work = lag.behind_bytes.or(replay.backlog_bytes).is_none_or(|bytes| bytes >= REAL_BACKLOG)
        || replay.limit != Some(Limit::Nothing) && replay.still >= signs.traced;
    let queues_are_short = (!has_old_work || signs.traced >= 2.0 * LASTING + 0.2) && !stream.may_lag;
    let wal_arrives =
        lag.upstream != Upstream::Local && !replay.promoting && (stream.works || signs.archive.fetched > 0);
    let is_open = signs.logins != Some(Logins::NotYet)
        && !(replay.redo == Some(Redo::Inconsistent) && replay.open_backup.is_some());
    match () {
        () if !(queues_are_short && wal_arrives && is_open) => Err(Doubt::TooEarly),
        () if stream.works && stream.idle >= IDLE && signs.traced >= LASTING => Ok(Cause::NoWrites),
        () => Ok(Cause::None),
    }
}

fn prove_outflow(outflow: &Outflow, traced: f64) -> Result<Cause, Doubt> {
    let Outflow { commits, quorum, standbys, slots, wal, .. } = outflow;
    let is_read =
        commits.is_some() && quorum.is_some() && standbys.is_some() && slots.is_some() && wal.bytes.is_some();
    // What was waiting at the start may have waited for any time.
    let has_old_work =
        commits.as_ref().is_some_and(|it| {
            it.waiting > 0 && it.longest_seconds >= traced || it.flush_seconds >= Some(traced / 2.0)
        }) || outflow.standbys().iter().any(|it| it.behind_bytes > Some(0) && it.behind_seconds >= traced);
    match () {
        () if traced <= BEHIND && (has_old_work || !is_read || wal.bytes_per_second.is_none()) => {
            Err(Doubt::TooEarly)
        }
        () if !is_read => Err(Doubt::Unseen),
        () => Ok(Cause::None),
    }
}
