//! Writes the evidence for the causes that lie in replay, and in the work before and after it.

use evidence::units::{amount, bytes, count, least_duration, percent, timestamp};
use evidence::{Clock, Pause, RecoveryTarget, Redo};

use super::of_upstream::{millis, quote, sentences, times, write_limits};
use crate::findings::{NamedSuspect, ReadLimit, Shares, Signs};

/// Where replay's time went lately.
pub(super) fn time(signs: &Signs) -> Vec<String> {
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
    let notable = parts.iter().filter(|(share, _)| *share >= 0.1).take(2);
    let parts = Vec::from_iter(
        notable.map(|(share, what)| format!("{} of its time {what}", percent(share.min(1.0)))),
    );
    let spent = (!parts.is_empty())
        .then(|| format!("While it was held back, replay spent {}.", parts.join(", and ")));
    let event =
        signs.replay.wait_event.filter(|_| spent.is_none()).map(|event| format!("Replay waited in {event}."));
    sentences([spent, event])
}

fn busiest(signs: &Signs) -> Option<String> {
    let it = signs.replay.busiest.as_ref()?;
    Some(format!(
        "{} of a sample of the WAL was for {}, mostly {}.",
        percent(it.share),
        it.name,
        it.record_type
    ))
}

#[expect(clippy::unnecessary_wraps, reason = "it is one of several sentences that may be missing")]
fn stood(signs: &Signs, how: &str) -> Option<String> {
    let place = signs.replay.position.map_or(String::new(), |position| format!(" at {position}"));
    Some(format!("Replay has stood{place} for at least {}{how}.", least_duration(signs.replay.still)))
}

fn waited(signs: &Signs) -> Option<String> {
    // A wait for a lock is named after what is locked.
    let wait = |event| if event == "relation" { "a relation's lock" } else { event };
    match signs.replay.wait_event.map(wait) {
        Some(event) if signs.replay.still < 1.0 => Some(format!("Replay waits in {event} again and again.")),
        event => stood(signs, &event.map_or(String::new(), |event| format!(", waiting in {event}"))),
    }
}

impl ReadLimit {
    /// `500 reads a second`, `4 MiB/s`
    pub fn words(self) -> String {
        match self {
            Self::Reads(limit) => format!("{} reads a second", count(limit)),
            Self::Bytes(limit) => format!("{}/s", bytes(limit as f64)),
        }
    }
}

fn read_rate(signs: &Signs) -> Option<String> {
    let limit =
        signs.replay.read_limit.map_or(String::new(), |it| format!(", and its cgroup allows {}", it.words()));
    let rate = signs.replay.reads_per_second;
    match signs.replay.read_bytes_per_second {
        _ if rate > 0.0 => Some(format!("It asked for {} disk reads a second{limit}.", amount(rate))),
        0.0 => None,
        size => Some(format!("It read {}/s from disk{limit}.", bytes(size))),
    }
}

pub(super) fn reads(signs: &Signs) -> Vec<String> {
    [time(signs), sentences([read_rate(signs), busiest(signs)])].concat()
}

pub(super) fn writes(signs: &Signs) -> Vec<String> {
    [time(signs), sentences([write_limits(signs), busiest(signs)])].concat()
}

pub(super) fn memory(signs: &Signs) -> Vec<String> {
    let memory = signs.replay.memory.map(|it| {
        format!(
            "The server's cgroup is at its limit of {}, and {} of what replay read from disk had been in memory before.",
            bytes(it.limit_bytes as f64),
            percent(it.reread_share)
        )
    });
    [sentences([memory]), time(signs), sentences([read_rate(signs)])].concat()
}

pub(super) fn cpu(signs: &Signs) -> Vec<String> {
    [time(signs), sentences([busiest(signs)])].concat()
}

pub(super) fn quota(signs: &Signs) -> Vec<String> {
    let quota = signs.replay.quota.map(|(cores, share)| {
        format!(
            "The server's cgroup may use {cores} cores, and that ran out in {} of its periods.",
            percent(share)
        )
    });
    [sentences([quota]), cpu(signs)].concat()
}

pub(super) fn damage(signs: &Signs) -> Vec<String> {
    let segment = match (&signs.replay.earlier_segment, &signs.replay.segment) {
        (Some(first), Some(last)) => {
            format!(", at a record that begins in {first} and fails its checks in {last}")
        }
        (_, segment) => segment.as_ref().map_or(String::new(), |segment| format!(", in {segment}")),
    };
    let checked = "The record there fails our own checks too, and valid ones follow it.";
    let alike = "A copy of a segment that was not yet full, or of a recycled one, looks the same.";
    let fetches = signs.archive.fetched_in_vain;
    sentences([
        stood(signs, &segment),
        signs.replay.complaint.as_ref().map(quote),
        signs.replay.damaged.then_some(checked).or((fetches > 0).then_some(alike)).map(str::to_owned),
        (fetches > 0).then(|| format!("restore_command fetched a segment {} meanwhile.", times(fetches))),
    ])
}

fn process(it: &NamedSuspect) -> String {
    let state = match (it.process.state, it.wait_event) {
        ('T' | 't', _) => ", which is stopped".to_owned(),
        (_, Some(event)) if event != "ClientRead" => format!(", which waits in {event}"),
        ('D', _) => ", which waits for the disk".to_owned(),
        _ => String::new(),
    };
    format!("process {} ({}){state}", it.process.pid, it.process.title)
}

fn processes(signs: &Signs) -> Option<String> {
    let all = &signs.replay.processes;
    let certain = Vec::from_iter(all.iter().filter(|it| it.process.certain).map(process));
    match (&certain[..], &all[..]) {
        ([], []) => None,
        ([], _) => {
            Some(format!("It may be waiting for {}.", Vec::from_iter(all.iter().map(process)).join(", or ")))
        }
        _ => Some(format!("It waits for {}.", certain.join(", and "))),
    }
}

pub(super) fn conflict(signs: &Signs) -> Vec<String> {
    let limit = |name: &str, delay: Option<i32>| {
        delay.map(|delay| match u32::try_from(delay) {
            Ok(delay) => format!("{name} is {}", millis(delay)),
            Err(_) => format!("{name} is -1, which waits for ever"),
        })
    };
    let streaming = limit("max_standby_streaming_delay", signs.setup.max_standby_streaming_delay);
    let archive = limit("max_standby_archive_delay", signs.setup.max_standby_archive_delay);
    let delay = match signs.replay.streamed {
        Some(true) => streaming.map(|it| format!("This WAL was streamed, and {it}.")),
        Some(false) => archive.map(|it| format!("This WAL was not streamed to replay, and {it}.")),
        None => streaming.zip(archive).map(|(streaming, archive)| {
            format!(
                "If replay took up this segment before the walreceiver went, {streaming}. If it did so later, {archive}."
            )
        }),
    };
    sentences([waited(signs), processes(signs), delay])
}

pub(super) fn barrier(signs: &Signs) -> Vec<String> {
    let why = "Every process has to close its files before a database or a tablespace is dropped.";
    sentences([waited(signs), processes(signs), Some(why.to_owned())])
}

pub(super) fn checkpointer(signs: &Signs) -> Vec<String> {
    sentences([waited(signs), processes(signs), write_limits(signs)])
}

pub(super) fn copy(signs: &Signs) -> Vec<String> {
    let folder = signs.replay.copied_database.map_or(String::new(), |oid| format!(" for database {oid}"));
    let record = stood(signs, &format!(", in one record that copies files{folder}"));
    [sentences([record]), time(signs), sentences([write_limits(signs)])].concat()
}

pub(super) fn delay(signs: &Signs) -> Vec<String> {
    let delay = signs
        .setup
        .recovery_min_apply_delay
        .map(|delay| format!("recovery_min_apply_delay is {}.", millis(delay)));
    sentences([waited(signs), delay])
}

/// The setting that ends recovery, and its value.
pub(super) fn target(target: &RecoveryTarget) -> Option<(&'static str, String)> {
    Some(match target {
        RecoveryTarget::EndOfWal => return None,
        RecoveryTarget::Immediate => ("recovery_target", "immediate".to_owned()),
        RecoveryTarget::Lsn(lsn) => ("recovery_target_lsn", lsn.to_string()),
        RecoveryTarget::Time(time) => ("recovery_target_time", timestamp(*time, Clock::Utc, 3)?),
        RecoveryTarget::Xid(xid) => ("recovery_target_xid", xid.to_string()),
        RecoveryTarget::Name(name) => ("recovery_target_name", name.clone()),
    })
}

pub(super) fn pause(signs: &Signs) -> Vec<String> {
    let mut evidence = sentences([waited(signs)]);
    match &signs.replay.pause {
        Some(Pause::SettingsTooLow(settings)) => evidence.extend(
            settings
                .iter()
                .map(|it| format!("{} is {} here, and {} on the primary.", it.name, it.standby, it.primary)),
        ),
        _ => evidence.extend(
            signs.setup.target.iter().filter_map(target).map(|(name, value)| format!("{name} is {value}.")),
        ),
    }
    evidence
}

pub(super) fn before_redo(signs: &Signs) -> Vec<String> {
    let place = signs.replay.working_on.as_ref().map_or(String::new(), |path| format!(", and is at {path}"));
    let state = (signs.replay.redo == Some(Redo::NotBegun))
        .then(|| format!("The startup process has not begun redo{place}."));
    let Shares { syncing, removing, .. } = signs.replay.shares;
    let work = if syncing > removing { "syncing" } else { "removing" };
    sentences([state, Some(format!("It spent {} of its time {work} files.", percent(syncing.max(removing))))])
}

pub(super) fn open_backup(signs: &Signs) -> Vec<String> {
    let needs = signs.replay.open_backup.map(|start| {
        format!(
            "pg_control requires the end of the backup that began at {start}. Replay has all of the primary's WAL, and \
             that has no such record."
        )
    });
    sentences([needs])
}
