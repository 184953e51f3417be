//! Says how the WAL leaves a server, and what keeps it there.

use evidence::units::{bytes, counted, duration, least_duration, percent, seconds};
use evidence::{Outcome, Step, archiver};

use super::sentences;
use crate::signs::outflow::{Archive, Keeper, Kind, Leg, Outflow, Standby};
use crate::signs::{LASTING, REAL_BACKLOG, Signs};

/// Bounds the standbys and the keepers in one sentence.
const MOST_NAMED: usize = 4;

/// A disk that lasts longer than this is no part of a title.
const NOTABLE_DAYS: f64 = 7.0;

pub(crate) fn size(amount: u64) -> String {
    bytes(amount as f64)
}

/// The sentences of a cause that needs an outflow.
pub(crate) fn of(signs: &Signs, words: impl FnOnce(&Outflow) -> Vec<String>) -> Vec<String> {
    signs.outflow.as_ref().map(words).unwrap_or_default()
}

/// `node_b (10.0.0.7)`
pub(crate) fn name(it: &Standby) -> String {
    let name =
        if it.name.is_empty() { format!("the client of walsender {}", it.pid) } else { it.name.clone() };
    it.address.as_ref().map_or(name.clone(), |address| format!("{name} ({address})"))
}

/// `is 58 MiB behind`
pub(crate) fn how_far(it: &Standby) -> String {
    match it.behind_bytes.filter(|it| *it >= REAL_BACKLOG) {
        _ if it.stopped => "has a walsender that is stopped".to_owned(),
        Some(behind) => format!("is {} behind", size(behind)),
        None if it.late_step == Some(Leg::Replay) => "does not replay".to_owned(),
        None => "does not confirm its WAL".to_owned(),
    }
}

/// The step that is late on the way to one standby.
pub(crate) fn late(it: &Standby) -> Vec<String> {
    let (name, part) = (name(it), |amount: Option<u64>| amount.map_or("WAL".to_owned(), size));
    let pace = match it.late_rate {
        Some(0.0) => ", and that does not move".to_owned(),
        Some(rate) => format!(", and that goes at {}/s", bytes(rate)),
        None => String::new(),
    };
    let step = it.late_step.map(|leg| match leg {
        Leg::Send => {
            format!("The late step is sending: {} has yet to leave for {name}{pace}.", part(it.unsent_bytes))
        }
        Leg::Write => format!(
            "The late step is the link or the write: {name} has not confirmed {} that was sent{pace}.",
            part(it.unflushed_bytes)
        ),
        Leg::Flush => format!(
            "The late step is the flush: {name} has written {} that it has not flushed{pace}.",
            part(it.unflushed_bytes)
        ),
        Leg::Replay => format!(
            "The late step is replay: {name} has flushed {} that it has not replayed{pace}.",
            part(it.unreplayed_bytes)
        ),
    });
    let sender = match it.wait_event.filter(|event| !event.starts_with("WalSender")) {
        _ if it.stopped => Some(format!("Its walsender here, pid {}, is stopped.", it.pid)),
        Some(event) if it.late_step == Some(Leg::Send) => {
            Some(format!("Its walsender here, pid {}, waits in {event}.", it.pid))
        }
        _ => None,
    };
    let is_silent = it.silence >= 2.0 * LASTING && it.late_step < Some(Leg::Flush) && !it.stopped;
    sentences([
        step,
        sender,
        is_silent.then(|| format!("No reply has come from it for at least {}.", least_duration(it.silence))),
    ])
}

/// Where to look next.
pub(crate) fn next(it: &Standby) -> String {
    let host = it.address.clone().unwrap_or_else(|| format!("the host of {}", name(it)));
    let (suspect, question) = match it.late_step {
        _ if it.kind == Kind::Logical => {
            return format!(
                "This is a logical consumer. Look at its log on {host}: a lock or a conflict there stops it. A large transaction \
                 is sent only once it is decoded."
            );
        }
        Some(Leg::Replay) => ("The cause lies on that standby.", "it"),
        Some(Leg::Flush) => ("That standby's disk is slow.", "why"),
        _ if it.late_rate == Some(0.0) => ("The link is dead, or the standby takes nothing in.", "which"),
        _ => ("The link or the standby is slow.", "which"),
    };
    format!("{suspect} To see {question}, run fadvise-trace on {host}.")
}

/// `node_b is streaming (sync), 0 B behind`
pub fn connected(outflow: &Outflow) -> String {
    let each = outflow.standbys().iter().take(MOST_NAMED).map(|it| {
        let behind = it.behind_bytes.map_or(String::new(), |behind| format!(", {} behind", size(behind)));
        format!(
            "{} ({}, {}{behind})",
            it.name,
            format!("{:?}", it.state).to_lowercase(),
            it.sync_state.word()
        )
    });
    let more = outflow.standbys().len().checked_sub(MOST_NAMED + 1).map(|more| format!("{} more", more + 1));
    match Vec::from_iter(each.chain(more)) {
        all if all.is_empty() => "No standby is connected.".to_owned(),
        all => format!("Connected: {}.", all.join(", ")),
    }
}

/// How many commits wait, and for how long yet.
pub(crate) fn commits(outflow: &Outflow) -> Vec<String> {
    let Some(it) = outflow.commits.as_ref().filter(|it| it.waiting > 0) else { return Vec::new() };
    let count = match (it.waiting, outflow.commits_hang().then(|| least_duration(it.longest_seconds))) {
        (1, None) => "1 commit waits.".to_owned(),
        (1, Some(age)) => format!("1 commit has waited for at least {age}."),
        (many, age) => format!(
            "{} wait{}.",
            counted(many.into(), "commit"),
            age.map_or(String::new(), |age| format!(", the oldest for at least {age}"))
        ),
    };
    let left = it.seconds_left.map(|left| {
        format!(
            "{} should return in about {} (forecast).",
            if it.waiting == 1 { "It" } else { "They" },
            duration(left.ceil())
        )
    });
    let used = it
        .connections
        .zip(it.max_connections)
        .filter(|(used, most)| u64::from(*used) * 4 >= u64::from(*most) * 3);
    sentences([
        Some(count),
        left,
        used.map(|(used, most)| format!("{used} of the {most} connections are in use.")),
    ])
}

/// If the server's own WAL does not reach its disk.
pub(crate) fn flush(signs: &Signs) -> Vec<String> {
    let stood = signs.outflow.as_ref().and_then(Outflow::flush_stands).map(|seconds| {
        format!("This server has been unable to flush its WAL any further for at least {}. Every commit needs that, and no standby is sent what is not flushed.", least_duration(seconds))
    });
    sentences([stood])
}

pub fn job(outflow: &Outflow) -> Option<String> {
    let it = outflow.commits.as_ref()?.job.as_ref()?;
    let xid = it.xid.map_or(String::new(), |xid| format!(", xid {xid}"));
    Some(format!(
        "{} of {}{xid}: {} of a sample of the WAL that is queued ahead of the commits.",
        it.record_type,
        it.relation,
        percent(it.share)
    ))
}

/// What a commit pays for its synchronous standbys, and what each lower setting would change.
pub fn cost(outflow: &Outflow) -> Option<String> {
    let quorum = outflow.quorum.as_ref().filter(|_| !outflow.commits_hang() && !outflow.lacks_standbys())?;
    let step = quorum.step?;
    let times = |it: &Standby| [it.write_seconds, it.flush_seconds, it.replay_seconds];
    let mut deciders =
        Vec::from_iter(outflow.deciders().filter_map(|it| Some((times(it)[step as usize]?, it))));
    deciders.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (whole, it) = *deciders.get((quorum.needed as usize).checked_sub(1)?)?;
    let [write, flush, replay] = times(it);
    let write = write?.min(whole);
    let flush = flush?.max(write).min(if step == Step::Write { f64::MAX } else { whole });
    let replay = replay
        .map_or(String::new(), |replay| format!(", and replay {} more", duration((replay - flush).max(0.0))));
    let lower = [
        (Step::Replay, flush, "on", "a query on the standby may then miss a commit that has returned"),
        (Step::Flush, write, "remote_write", "a commit is then lost if both hosts lose power"),
        (Step::Write, 0.0, "local", "a failover then loses the last commits"),
    ];
    let lower = lower.into_iter().filter(|(above, ..)| step >= *above).map(|(_, left, setting, price)| {
        format!(" synchronous_commit={setting} would save {}, but {price}.", duration(whole - left))
    });
    Some(format!(
        "A commit waits about {} for {}. The link and the write take {}, the flush {} more{replay}.{}",
        duration(whole),
        it.name,
        duration(write),
        duration(flush - write),
        String::from_iter(lower)
    ))
}

/// The end of a title.
pub(crate) fn deadline(outflow: &Outflow) -> String {
    let left = outflow.wal.seconds_to_full.filter(|left| *left < NOTABLE_DAYS * 86_400.0);
    left.map_or(String::new(), |left| format!(", and the disk is full in about {}", duration(left)))
}

/// How long the disk will last.
pub(crate) fn time_left(outflow: &Outflow) -> Option<String> {
    let (left, rate) = outflow.wal.seconds_to_full.zip(outflow.wal.bytes_per_second)?;
    let others =
        outflow.wal.crowding.map_or(String::new(), |it| format!(", and other files grow by {}/s", bytes(it)));
    Some(format!(
        "WAL is written at {}/s{others}, so the disk of pg_wal is full in about {} (forecast). The server then stops.",
        size(rate),
        duration(left)
    ))
}

/// The size of `pg_wal`, and what keeps how much of it.
pub fn kept(outflow: &Outflow) -> Option<String> {
    let keeper = |it: &Keeper| {
        let who = match (it.keeper, &it.slot) {
            (_, Some(slot)) => format!("the slot {slot}"),
            ("archiver", _) => "the archiver".to_owned(),
            ("summarizer", _) => "the WAL summarizer".to_owned(),
            ("checkpoint", _) => "the last checkpoint".to_owned(),
            (setting, _) => setting.to_owned(),
        };
        format!("{} for {who}", size(it.bytes))
    };
    let keepers = Vec::from_iter(outflow.wal.kept_by.iter().take(MOST_NAMED).map(keeper)).join(", ");
    let keepers = if keepers.is_empty() { keepers } else { format!(" It keeps the last {keepers}.") };
    let free = outflow
        .wal
        .free_bytes
        .map_or(String::new(), |free| format!(", and its disk has {} free", size(free)));
    Some(format!("pg_wal holds {}{free}.{keepers}", size(outflow.wal.bytes?)))
}

/// The archiver's queue.
pub(crate) fn unarchived(it: &Archive) -> Option<String> {
    let verb = if it.waiting_segments == 1 { "waits" } else { "wait" };
    Some(format!(
        "{} {verb} for the archiver, from {} on.",
        counted(it.waiting_segments, "segment"),
        it.oldest_segment.as_ref()?
    ))
}

pub(crate) fn failed_run(it: &Archive) -> Option<String> {
    let run = it.failure.as_ref()?;
    let how = match run.outcome {
        Outcome::Exit(status) => format!(", with status {status}"),
        Outcome::Signal(signal) => format!(", by signal {signal}"),
        Outcome::Fetched | Outcome::Failed => String::new(),
    };
    let said = run.message.as_ref().map_or(String::new(), |reasons| format!(" It reported: {reasons}."));
    Some(format!("archive_command failed for that segment{how}.{said}"))
}

pub(crate) fn running(it: &Archive) -> Option<String> {
    let child = it.child.as_ref()?;
    let place = archiver::program(&child.program)
        .map_or(String::new(), |name| format!(", and is running the program {name}"));
    Some(format!(
        "archive_command, process {}, began {} ago{place}.",
        child.pid,
        duration(seconds(child.nanos))
    ))
}

/// The remedies that lose data, which are never printed as commands.
pub(crate) const NO_QUORUM: &str = "Emptying synchronous_standby_names frees the commits, but a failover can then lose them. Cancelling \
    a commit does not undo it.";
pub(crate) const NO_HOLE: &str = "A command that only succeeds would free the disk, but leaves a hole in the archive that no backup \
    can be restored across. Never remove files from pg_wal by hand.";
