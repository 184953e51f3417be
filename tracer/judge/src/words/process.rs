//! Says what a process is doing, whom it waits for, and who takes what it is short of.

use evidence::units::{amount, bytes, date_and_time, least_duration, percent, seconds};
use evidence::{FileKind, Neighbour, OpenFile, Role};

use super::{replay, sentences, stream};
use crate::signs::{Activity, Halt, LASTING, NOTABLE, NamedSuspect, Share, Signs};

/// Bounds the processes in one sentence.
const MOST_NAMED: usize = 3;

/// For the start of a sentence.
pub(crate) fn name(role: Role) -> &'static str {
    match role {
        Role::Startup => "The startup process",
        Role::Walreceiver => "The walreceiver",
        Role::Checkpointer => "The checkpointer",
        Role::Postmaster => "The postmaster",
        Role::Flusher => "The process that is writing the WAL",
        Role::Walwriter => "The walwriter",
    }
}

/// The title for a process that is in this state.
pub(crate) fn title(role: Role, state: &str) -> String {
    match role {
        Role::Flusher => format!("Commits hang: the process that is writing the WAL is {state}"),
        _ => format!("{} is {state}", name(role)),
    }
}

/// Where the time of one process goes.
pub(crate) fn activity(signs: &Signs, role: Role) -> Option<String> {
    let it = signs.activity(role)?;
    let lasted = if it.still >= LASTING {
        format!(" for at least {}", least_duration(it.still))
    } else {
        String::new()
    };
    let doing = match it.halt() {
        None if let Some(run) = &it.last.command => {
            format!(
                "has waited for at least {} for archive_cleanup_command, pid {}",
                least_duration(seconds(run.nanos)),
                run.pid
            )
        }
        Some(Halt::Frozen) => format!("is stopped: its cgroup has been frozen{lasted}"),
        Some(Halt::Stopped) => format!("has been stopped by a signal{lasted}"),
        Some(Halt::Debugged) => format!("has been stopped by a debugger{lasted}"),
        None if it.queued >= NOTABLE => format!("waits for a CPU for {} of the time", percent(it.queued)),
        None if it.running >= 2.0 * NOTABLE => format!("is on a CPU for {} of the time", percent(it.running)),
        None if it.still >= LASTING => format!("has stood{lasted} in {}", call(it)?),
        None if it.on_disk >= NOTABLE => {
            format!(
                "waits for the disk for {} of the time{}",
                percent(it.on_disk),
                call(it).map_or(String::new(), |call| format!(", now in {call}"))
            )
        }
        None => format!("is mostly asleep, now in {}", call(it)?),
    };
    Some(format!("{}, pid {}, {doing}.", name(role), it.pid))
}

/// What does not happen while that process stands.
pub(crate) fn effect(signs: &Signs, role: Role) -> Option<String> {
    let effect = match role {
        Role::Startup => return replay::queue(signs),
        Role::Walreceiver => "No WAL is received or confirmed meanwhile.",
        Role::Checkpointer if signs.primary => "No checkpoint is made meanwhile, so pg_wal grows.",
        Role::Checkpointer => {
            "No restartpoint is made meanwhile, so pg_wal grows, and replay may have to wait."
        }
        Role::Postmaster if signs.primary => "The server takes no login meanwhile, not even a standby's.",
        Role::Postmaster => "The server takes no login meanwhile, and starts no walreceiver.",
        Role::Flusher => "No commit returns meanwhile.",
        Role::Walwriter => {
            "Commits with synchronous_commit=off may be neither flushed nor sent to a standby meanwhile."
        }
    };
    Some(effect.to_owned())
}

/// `write on standard error, a pipe that process 412 (cat) does not read (kernel: pipe_write)`
fn call(it: &Activity) -> Option<String> {
    let file = it.last.file.as_ref().map_or(String::new(), |open| format!(" on {}", file(open)));
    let places = [("wait event", it.wait_event), ("in the kernel at", it.last.wchan.as_deref())];
    let places =
        Vec::from_iter(places.into_iter().filter_map(|(label, place)| Some(format!("{label} {}", place?))));
    let places = if places.is_empty() { String::new() } else { format!(" ({})", places.join("; ")) };
    Some(format!("{}{file}{places}", it.last.syscall?.name()))
}

fn file(open: &OpenFile) -> String {
    let name = match (open.descriptor, &open.path) {
        (1, _) => "standard output".to_owned(),
        (2, _) => "standard error".to_owned(),
        (_, Some(path)) => path.clone(),
        (number, None) => format!("descriptor {number}"),
    };
    match (open.kind, &open.reader) {
        (FileKind::Pipe, Some(reader)) => format!("{name}, a pipe that {} does not read", neighbour(reader)),
        (FileKind::Pipe, None) => format!("{name}, a pipe"),
        (FileKind::Socket, _) => format!("{name}, a socket"),
        (FileKind::Terminal, _) => format!("{name}, a terminal"),
        (FileKind::Regular | FileKind::Other, _) => name,
    }
}

fn neighbour(it: &Neighbour) -> String {
    format!("process {} ({}{})", it.pid, it.name, if it.state == 'T' { ", which is stopped" } else { "" })
}

fn takers<'a>(
    resource: &str,
    rivals: impl Iterator<Item = &'a Share>,
    rate: fn(f64) -> String,
) -> Option<String> {
    let each = rivals.take(MOST_NAMED).map(|it| {
        let place = if it.process.in_server { "in" } else { "outside" };
        format!(
            "{} went to {}, {place} this server: {}",
            percent(it.share),
            neighbour(&it.process),
            rate(it.rate)
        )
    });
    let each = Vec::from_iter(each);
    (!each.is_empty()).then(|| format!("Of {resource}, {}.", each.join("; ")))
}

pub(crate) fn disk_takers(signs: &Signs, role: Role) -> Option<String> {
    takers("the bytes that were asked of that disk", signs.rivals(&signs.disk_takers, role), |rate| {
        format!("{}/s", bytes(rate))
    })
}

/// Only while that process waits for a CPU.
pub(crate) fn cpu_takers(signs: &Signs, role: Role) -> Option<String> {
    signs.cpu_taker(role)?;
    takers("the CPU time that it competes for", signs.rivals(&signs.cpu_takers, role), |rate| {
        format!("{} cores", amount((rate / 1e8).round() / 10.0))
    })
}

/// What a process does, and who takes what it is short of.
pub(crate) fn chain(signs: &Signs, role: Role) -> Vec<String> {
    let on_disk = signs.activity(role).is_some_and(|it| it.on_disk >= NOTABLE && it.halt().is_none());
    sentences([activity(signs, role), cpu_takers(signs, role), disk_takers(signs, role).filter(|_| on_disk)])
}

pub(crate) fn checkpointer(signs: &Signs) -> Vec<String> {
    let doing = Some(chain(signs, Role::Checkpointer)).filter(|chain| !chain.is_empty());
    [
        sentences([replay::waited(signs)]),
        doing.unwrap_or_else(|| sentences([awaited(signs)])),
        sentences([stream::write_limits(signs)]),
    ]
    .concat()
}

/// It has nothing of the session's query.
pub(crate) fn session(it: &NamedSuspect) -> String {
    let process = &it.process;
    let details = [
        process.application.as_ref().map(|name| format!("application {name}")),
        process.user.as_ref().map(|name| format!("user {name}")),
        it.transaction_seconds.map(|age| format!("in a transaction for {}", least_duration(age))),
    ];
    let details = sentences(details);
    let state = match (process.state, it.wait_event) {
        ('T' | 't', _) => ", which is stopped".to_owned(),
        (_, Some(event)) if event != "ClientRead" => format!(", which waits in {event}"),
        ('D', _) => ", which waits for the disk".to_owned(),
        _ => String::new(),
    };
    format!(
        "process {} ({}){state}",
        process.pid,
        if details.is_empty() { process.title.clone() } else { details.join(", ") }
    )
}

fn list<'a>(sessions: impl Iterator<Item = &'a NamedSuspect>, joint: &str) -> Option<String> {
    let all = Vec::from_iter(sessions);
    let more = all.len().checked_sub(MOST_NAMED + 1).map(|more| format!("{} more", more + 1));
    Some(Vec::from_iter(all.into_iter().take(MOST_NAMED).map(session).chain(more)).join(joint))
        .filter(|it| !it.is_empty())
}

/// The processes that replay waits for, or else those that it may.
pub(crate) fn awaited(signs: &Signs) -> Option<String> {
    let all = || signs.replay.processes.iter();
    let certain =
        list(all().filter(|it| it.process.certain), ", and ").map(|them| format!("It waits for {them}."));
    certain.or_else(|| Some(format!("It may be waiting for {}.", list(all(), ", or ")?)))
}

/// The sessions that hold a snapshot or a lock while replay is paused.
pub(crate) fn open_sessions(signs: &Signs) -> Option<String> {
    let delays = [signs.setup.max_standby_streaming_delay, signs.setup.max_standby_archive_delay];
    let effect = if delays == [Some(-1); 2] { "make replay wait for" } else { "cancel" };
    Some(format!("Resuming can {effect} {}.", list(signs.replay.processes.iter(), ", and ")?))
}

/// What `pg_control` says of a server whose startup process does not run.
pub(crate) fn control(signs: &Signs) -> Option<String> {
    let control = signs.control?;
    Some(format!(
        "pg_control says \"{}\", as of {}. Its last checkpoint begins at {} on timeline {}.",
        pg::control::state_name(control.state)?,
        date_and_time(control.written),
        control.redo,
        control.timeline
    ))
}
