//! Says what the upstream and the walreceiver do.

use evidence::units::{bytes, counted, duration, least_bytes, least_duration};
use evidence::{Occupation, Speaker};

use super::{millis, sentences, times};
use crate::signs::{Said, Signs};
use crate::vocabulary::Upstream;

pub(crate) fn quote(said: &Said) -> String {
    let lead = if said.speaker == Speaker::Walreceiver { "The walreceiver failed" } else { "Replay said" };
    format!("{lead} {}: \"{}\"", times(said.times), said.text)
}

pub(crate) fn level(signs: &Signs) -> Vec<String> {
    let from_archive =
        "Replay has applied all that the archive has given. The primary's position is not known.";
    let streamed = signs.lag.last_heard_seconds.zip(signs.lag.behind_bytes).map(|(heard, behind)| {
        format!(
            "By the upstream's last message, {} ago, {} was left to replay.",
            duration(heard),
            bytes(behind as f64)
        )
    });
    sentences([streamed, (!signs.stream.works && signs.archive.fetched > 0).then(|| from_archive.to_owned())])
}

/// The WAL that has yet to arrive.
pub(crate) fn queue(signs: &Signs) -> Option<String> {
    let more = signs.lag.unreceived_bytes.filter(|_| signs.stream.overdue >= 0.5)?;
    Some(format!(
        "{} at least {} that has not arrived, and the oldest has waited at least {}.",
        if signs.stream.asked { "By SQL, the primary has" } else { "The primary has" },
        least_bytes(more as f64),
        least_duration(signs.stream.overdue)
    ))
}

pub(crate) fn failure(signs: &Signs) -> Vec<String> {
    let connecting =
        signs.stream.occupation.filter(|(it, seconds)| *it == Occupation::Connecting && *seconds >= 1.0);
    let connecting = connecting.map(|(_, it)| {
        format!("The walreceiver has been trying to connect for at least {}.", least_duration(it))
    });
    sentences([signs.stream.failure.as_ref().map(quote), connecting])
}

pub(crate) fn slot(signs: &Signs) -> Vec<String> {
    let name = signs.setup.primary_slot_name.as_ref().map(|name| format!("primary_slot_name is \"{name}\"."));
    [failure(signs), sentences([name])].concat()
}

pub(crate) fn rates(signs: &Signs) -> Option<String> {
    let (arrived, written) = signs.stream.bytes_per_second.zip(signs.stream.primary_bytes_per_second)?;
    (arrived > 0.0 && written > arrived).then(|| {
        format!("WAL arrived at {}/s, while the primary wrote {}/s.", bytes(arrived), bytes(written))
    })
}

pub(crate) fn silence(signs: &Signs) -> Vec<String> {
    let ping = match (signs.lag.upstream, signs.setup.wal_receiver_timeout) {
        (Upstream::Silent(_), Some(timeout)) => {
            format!(" Even an idle primary answers the ping that follows {} of silence.", millis(timeout / 2))
        }
        _ => String::new(),
    };
    let heard = signs
        .lag
        .last_heard_seconds
        .map(|it| format!("The upstream's last message came {} ago.{ping}", duration(it)));
    [sentences([heard, queue(signs)]), failure(signs)].concat()
}

pub(crate) fn write_limits(signs: &Signs) -> Option<String> {
    let iops = signs.stream.write_iops_limit.map(|limit| format!("{}/s", counted(limit, "write")));
    let limits =
        sentences([signs.stream.write_bytes_limit.map(|limit| format!("{}/s", bytes(limit as f64))), iops]);
    (!limits.is_empty())
        .then(|| format!("The server's cgroup limits its writes to {}.", limits.join(" and ")))
}

pub(crate) fn clocks(signs: &Signs) -> Option<String> {
    let ahead = signs.stream.clock_ahead?;
    let difference = duration(ahead.abs());
    Some(if ahead > 0.0 {
        format!(
            "The upstream's clock is {difference} ahead of this host's. The ages of commits here allow for that."
        )
    } else {
        format!(
            "The upstream's clock is {difference} behind this host's, or each of its messages takes that long."
        )
    })
}
