//! Says where replay stands, and where its time goes.

use evidence::units::{amount, bytes, least_duration, percent, timestamp};
use evidence::{Clock, RecoveryTarget, Redo, Role};

use super::{process, sentences};
use crate::signs::{LASTING, Shares, Signs};

pub(crate) const RESUMING_PROMOTES: &str = "Replay is paused, and recovery is set to end: at a recovery target, or at the \
    end of the archive. There, resuming promotes the server, which cannot be undone. The server's log says why replay paused.";

/// The WAL that waits for replay.
pub(crate) fn queue(signs: &Signs) -> Option<String> {
    let waiting = signs.replay.backlog_bytes.filter(|&it| it > 0).map(|it| bytes(it as f64));
    match waiting {
        _ if signs.replay.still >= LASTING => {
            stood(signs, &waiting.map_or(String::new(), |it| format!(", and {it} of WAL waits for it")))
        }
        waiting => Some(format!(
            "{} of WAL waits for replay, the oldest for at least {}.",
            waiting?,
            least_duration(signs.replay.overdue)
        )),
    }
}

/// Where replay's time went lately.
pub(crate) fn time(signs: &Signs) -> Vec<String> {
    let shares = signs.replay.shares;
    let mut parts = [
        (shares.running, "on a CPU"),
        (shares.queued, "waiting for a CPU"),
        (shares.reading, "in reads"),
        (shares.writing, "in writes"),
        (shares.syncing, "in syncs"),
        (shares.removing, "removing files"),
    ];
    parts.sort_by(|one, other| other.0.total_cmp(&one.0));
    // A wait for a CPU can lie within a call.
    let is_apart = parts[0].0 + parts[1].0 <= 1.005;
    let notable = parts.iter().filter(|(share, _)| *share >= 0.1).take(1 + usize::from(is_apart));
    let parts = Vec::from_iter(
        notable.map(|(share, what)| format!("{} of its time {what}", percent(share.min(1.0)))),
    );
    let spent = (!parts.is_empty())
        .then(|| format!("While it was held back, replay spent {}.", parts.join(", and ")));
    let is_untold = spent.is_none() && signs.activity(Role::Startup).is_none();
    sentences([
        spent,
        signs.replay.wait_event.filter(|_| is_untold).map(|event| format!("Replay waited in {event}.")),
    ])
}

pub(crate) fn busiest(signs: &Signs) -> Option<String> {
    let it = signs.replay.busiest.as_ref()?;
    Some(format!(
        "{} of a sample of the WAL was for {}, mostly {}.",
        percent(it.share),
        it.name,
        it.record_type
    ))
}

pub(crate) fn stood(signs: &Signs, how: &str) -> Option<String> {
    let place = signs.replay.position.map_or(String::new(), |position| format!(" at {position}"));
    (signs.replay.still > 0.0)
        .then(|| format!("Replay has stood{place} for at least {}{how}.", least_duration(signs.replay.still)))
}

pub(crate) fn waited(signs: &Signs) -> Option<String> {
    // A wait for a lock is named after what is locked.
    let wait =
        |event| if event == "relation" { "for a relation's lock".to_owned() } else { format!("in {event}") };
    match signs.replay.wait_event.map(wait) {
        Some(event) if signs.replay.still < 1.0 => Some(format!("Replay waits {event}.")),
        event => stood(signs, &event.map_or(String::new(), |event| format!(", waiting {event}"))),
    }
}

pub(crate) fn read_rate(signs: &Signs) -> Option<String> {
    let limit = signs.replay.read_limit.map_or(String::new(), |it| format!(", and its cgroup allows {it}"));
    let rate = signs.replay.reads_per_second;
    match signs.replay.read_bytes_per_second {
        _ if rate > 0.0 => Some(format!("It asked for {} disk reads a second{limit}.", amount(rate))),
        0.0 => None,
        size => Some(format!("It read {}/s from disk{limit}.", bytes(size))),
    }
}

/// Of replay, or of the walreceiver if that is the one without a CPU.
pub(crate) fn cpu(signs: &Signs) -> Vec<String> {
    match signs.short_of_cpu() {
        Role::Startup => {
            [time(signs), sentences([process::cpu_takers(signs, Role::Startup), busiest(signs)])].concat()
        }
        role => process::chain(signs, role),
    }
}

/// The setting that ends recovery, and its value.
pub(crate) fn target(signs: &Signs) -> Option<(&'static str, String)> {
    Some(match signs.setup.target.as_ref()? {
        RecoveryTarget::EndOfWal => return None,
        RecoveryTarget::Immediate => ("recovery_target", "immediate".to_owned()),
        RecoveryTarget::Lsn(lsn) => ("recovery_target_lsn", lsn.to_string()),
        RecoveryTarget::Time(time) => ("recovery_target_time", timestamp(*time, Clock::Utc, 3)?),
        RecoveryTarget::Xid(xid) => ("recovery_target_xid", xid.to_string()),
        RecoveryTarget::Name(name) => ("recovery_target_name", name.clone()),
    })
}

pub(crate) fn before_redo(signs: &Signs) -> Vec<String> {
    let place = signs.replay.working_on.as_ref().map_or(String::new(), |path| format!(", and is at {path}"));
    let state = (signs.replay.redo == Some(Redo::NotBegun))
        .then(|| format!("The startup process has not begun redo{place}."));
    let Shares { syncing, removing, .. } = signs.replay.shares;
    let work = if syncing > removing { "syncing" } else { "removing" };
    sentences([state, Some(format!("It spent {} of its time {work} files.", percent(syncing.max(removing))))])
}
