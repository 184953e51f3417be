//! Puts trouble that has no name into words: the queue, what the process that drains it does, and the last error.

use evidence::{Logins, Occupation, Role};

use crate::findings::{Culprit, Diagnosis};
use crate::signs::{PrefetchPart, Signs};
use crate::vocabulary::{Doubt, Limit, Place};
use crate::words::{millis, outflow, process, replay, sentences, stream};

pub(super) const TRACE_LONGER: &str = "Trace for 10 seconds or more.";

pub(super) struct Unnamed {
    /// Without a full stop.
    pub(super) title: &'static str,
    pub(super) evidence: Vec<String>,
    /// What to look at next.
    pub(super) next: Option<String>,
}

pub(super) fn explain(Diagnosis { place, doubt, signs, .. }: &Diagnosis) -> Unnamed {
    let plain = |title, evidence: &str, next: Option<&str>| Unnamed {
        title,
        evidence: vec![evidence.to_owned()],
        next: next.map(str::to_owned),
    };
    let kept = |title, next: &str| Unnamed {
        title,
        evidence: outflow::of(signs, |it| sentences([outflow::kept(it)])),
        next: Some(next.to_owned()),
    };
    let wal = signs.outflow.as_ref().map(|it| &it.wal);
    match (place, doubt) {
        (Some(Place::Replay), _) => of_replay(signs),
        (Some(Place::Supply), _) => of_supply(signs),
        (Some(Place::Commits), _) if signs.outflow.as_ref().is_some_and(|it| it.flush_stands().is_some()) => Unnamed {
            title: "Commits hang: this primary does not flush its WAL",
            evidence: [outflow::flush(signs), process::chain(signs, Role::Flusher)].concat(),
            next: Some("Look for a process of this server that is stopped, or gets no CPU. The others wait for a lock on the WAL that it holds.".to_owned()),
        },
        (Some(Place::Commits), _) => Unnamed {
            title: "Commits hang, and no standby is seen to hold them up",
            evidence: outflow::of(signs, |it| vec![outflow::connected(it)]),
            next: Some(format!("See the server's log, and whether a walsender is stuck. {}", outflow::NO_QUORUM)),
        },
        (Some(Place::Retained), _) if wal.is_some_and(|it| it.crowding.is_some()) => kept(
            "Other files are filling the disk of pg_wal",
            "Find what grows on that disk, such as a log or a query's temporary files, and stop it. Never remove files from pg_wal by hand.",
        ),
        (Some(Place::Retained), _) if wal.is_some_and(|it| it.summarizer_is_late) => kept(
            "The WAL summarizer is behind, so no WAL is removed",
            "See whether the walsummarizer process is stopped, or fails in the server's log. Turning summarize_wal off frees the WAL, but the next backup must then be a full one.",
        ),
        (Some(Place::Retained | Place::Standbys), _) => Unnamed {
            title: "WAL piles up in pg_wal",
            evidence: outflow::of(signs, |it| sentences([outflow::kept(it), it.archive.as_ref().and_then(outflow::unarchived), it.archive.as_ref().and_then(outflow::running)])),
            next: Some("Enlarge the disk of pg_wal, or make what keeps the most keep less. Never remove files from pg_wal by hand.".to_owned()),
        },
        (None, Some(Doubt::TooEarly)) if signs.primary => plain("It is too early to tell whether this primary is well", "It takes a few seconds to tell a queue that stands from a burst of work.", Some(TRACE_LONGER)),
        (None, _) if signs.primary => plain("Whether this primary is well could not be seen", "No trouble was seen, but its commits, walsenders, slots or pg_wal could not all be read.", None),
        (Some(Place::Logins), _) if signs.primary => plain("This primary takes no logins", "A shutdown has begun, and has not ended.", Some("It waits for sessions, standbys or the archiver. The server's log says which.")),
        (Some(Place::Exit), _) => Unnamed {
            title: if signs.primary { "The server has stopped, and why is not known" } else { "The startup process has exited, and why is not known" },
            evidence: sentences([
                Some("Recovery has ended, or the server has stopped.".to_owned()),
                process::control(signs),
            ]),
            next: Some("The server's log says which.".to_owned()),
        },
        (Some(Place::Logins), _) if signs.logins == Some(Logins::Closing) => plain(
            "This standby takes no logins, because it is shutting down",
            "A shutdown has begun, and has not ended.",
            Some(
                "A smart shutdown waits for every session to end. The server's log says which kind this is.",
            ),
        ),
        (Some(Place::Logins), _) if signs.logins == Some(Logins::Full) => plain(
            "This standby refuses logins, because its connections are used up",
            "All of max_connections are in use, apart from any that are reserved.",
            Some("End the sessions that are not needed, or make the pools that connect here smaller. Raising max_connections takes a restart."),
        ),
        (Some(Place::Logins | Place::Beside), _) => plain(
            "This standby takes no logins yet",
            "It has replayed all the WAL that is here, and still is not consistent or has no list of the primary's running transactions.",
            Some(
                "A CHECKPOINT on the primary writes such a list. The server's log says what the standby waits for.",
            ),
        ),
        (None, Some(Doubt::TooEarly)) => plain(
            "It is too early to tell whether the standby lags",
            "It takes a few seconds to tell a lag from a burst of work, and to see WAL arrive.",
            Some(TRACE_LONGER),
        ),
        (None, _) => plain(
            "Whether the standby lags could not be seen",
            "The trace does not show enough of the server's state.",
            None,
        ),
    }
}

/// The process that should drain the queue.
pub(super) fn culprit(Diagnosis { place, signs, .. }: &Diagnosis) -> Culprit {
    let drains = match place {
        Some(Place::Replay) => signs.activity(Role::Startup),
        Some(Place::Supply) => signs.activity(Role::Walreceiver),
        _ => None,
    };
    Culprit { pid: drains.map(|it| it.pid), ..Culprit::default() }
}

fn of_replay(signs: &Signs) -> Unnamed {
    let (title, next) = match signs.replay.prefetch {
        PrefetchPart::Suspected if signs.replay.limit == Some(Limit::Disk) => (
            "Replay waits behind earlier disk reads, which may be prefetch's",
            "Replay waits for the disk, perhaps behind prefetch's earlier reads. Trace for longer before you change anything.",
        ),
        PrefetchPart::Unjudged if signs.replay.limit == Some(Limit::Disk) => (
            "Replay waits for the disk, and only the probes can tell why",
            "Trace with the probes, or see whether recovery_prefetch=off helps.",
        ),
        _ => (
            "Replay is held back, and the cause has no name here",
            "Start from what the startup process is doing, and see the server's log for the same moment.",
        ),
    };
    let error = signs.replay.complaint.as_ref().filter(|it| it.failure).map(stream::quote);
    let evidence = [
        sentences([replay::queue(signs)]),
        replay::time(signs),
        process::chain(signs, Role::Startup),
        sentences([process::awaited(signs), error]),
    ];
    Unnamed { title, evidence: evidence.concat(), next: Some(next.to_owned()) }
}

fn of_supply(signs: &Signs) -> Unnamed {
    let (it, say) = (&signs.stream, |text: &str| vec![text.to_owned()]);
    let in_log = "The server's log says why no WAL comes.";
    let (evidence, next) = match () {
        () if it.works => {
            let doing = it.occupation.filter(|_| signs.activity(Role::Walreceiver).is_none()).map(
                |(occupation, _)| match occupation {
                    Occupation::Stopped => "The walreceiver is stopped, by a signal or a debugger.",
                    Occupation::Listening => "The walreceiver waits on its socket.",
                    _ => "The walreceiver waits neither for its socket nor for the disk.",
                },
            );
            let queue = sentences([stream::queue(signs), doing.map(str::to_owned), stream::rates(signs)]);
            let next = "Start from what the walreceiver is doing. If it waits on its socket, look at the link and the primary's walsender.";
            (
                [queue, process::chain(signs, Role::Walreceiver), stream::silence(signs)].concat(),
                next.to_owned(),
            )
        }
        () if it.failure.is_some() => (
            stream::failure(signs),
            "Go by the walreceiver's error. If it names no file or setting here, see the primary's log for the same moment.".to_owned(),
        ),
        () if !it.wanted => (say("Replay waits for WAL from the archive."), in_log.to_owned()),
        () if signs.activity(Role::Walreceiver).is_some() => (
            [say("The walreceiver runs, and does not stream."), process::chain(signs, Role::Walreceiver)]
                .concat(),
            in_log.to_owned(),
        ),
        () if signs.unprobed => {
            (say("No walreceiver streams. Without the probes, its errors are not heard."), in_log.to_owned())
        }
        () => {
            let retry = signs
                .setup
                .wal_retrieve_retry_interval
                .map_or(String::new(), |retry| format!(": it makes one every {}", millis(retry)));
            (
                say("No walreceiver streams, and none has given an error during the trace."),
                format!("{in_log} Or trace until its next attempt{retry}."),
            )
        }
    };
    Unnamed { title: "WAL does not arrive, and the cause has no name here", evidence, next: Some(next) }
}
