//! Writes the evidence for the causes that lie before replay: in the stream, the walreceiver and the archive.

use evidence::archiver::{self, Failure};
use evidence::units::{bytes, count, counted, duration, least_duration, percent, seconds};
use evidence::{Occupation, Outcome, Speaker};

use crate::findings::{Doubt, Repeated, Signs, Upstream};

/// The sentences that there are.
pub(super) fn sentences<const N: usize>(parts: [Option<String>; N]) -> Vec<String> {
    parts.into_iter().flatten().collect()
}

pub(super) fn times(number: u64) -> String {
    match number {
        1 => "once".to_owned(),
        2 => "twice".to_owned(),
        _ => format!("{} times", count(number)),
    }
}

pub(super) fn millis(setting: u32) -> String {
    duration(f64::from(setting) / 1000.0)
}

pub(super) fn quote(Repeated { message, times: number }: &Repeated) -> String {
    let lead = if message.speaker == Speaker::Walreceiver { "The walreceiver failed" } else { "Replay said" };
    format!("{lead} {}: \"{}\"", times(*number), message.text)
}

pub(super) fn level(signs: &Signs) -> Vec<String> {
    let from_archive =
        "Replay has applied all that the archive has given. The primary's position is not known.";
    let streamed = signs.lag.last_heard_seconds.zip(signs.lag.behind_bytes).map(|(heard, behind)| {
        format!(
            "By the primary's last message, {} ago, {} was left to replay.",
            duration(heard),
            bytes(behind as f64)
        )
    });
    sentences([streamed, (!signs.stream.works && signs.archive.fetched > 0).then(|| from_archive.to_owned())])
}

pub(super) fn idle(signs: &Signs) -> Vec<String> {
    let last = signs.lag.last_commit_seconds.map(|age| {
        format!(
            "The last commit is {} old, so a monitor that goes by its age shows a lag that is none.",
            duration(age)
        )
    });
    let doubt = match (signs.lag.upstream, signs.setup.wal_receiver_timeout) {
        (Upstream::Quiet(_), Some(0)) => Some(
            "A dead link would look the same: wal_receiver_timeout is 0, so no ping tests it.".to_owned(),
        ),
        (Upstream::Quiet(_), Some(timeout)) => Some(format!(
            "A dead link would look the same, until a ping after {} of silence goes unanswered.",
            millis(timeout / 2)
        )),
        _ => None,
    };
    [level(signs), sentences([last, doubt])].concat()
}

pub(super) fn failure(signs: &Signs) -> Vec<String> {
    let connecting =
        signs.stream.occupation.filter(|(it, seconds)| *it == Occupation::Connecting && *seconds >= 1.0);
    let connecting = connecting.map(|(_, it)| {
        format!("The walreceiver has been trying to connect for at least {}.", least_duration(it))
    });
    sentences([signs.stream.failure.as_ref().map(quote), connecting])
}

pub(super) fn slot(signs: &Signs) -> Vec<String> {
    let name = signs.setup.primary_slot_name.as_ref().map(|name| format!("primary_slot_name is {name}."));
    [failure(signs), sentences([name])].concat()
}

pub(super) fn fork(signs: &Signs) -> Vec<String> {
    let known = signs.stream.fork.zip(signs.replay.position.zip(signs.replay.timeline));
    let history = known.map(|(fork, (position, ours))| match fork.at {
        Some(at) => format!(
            "Timeline {} forked off timeline {ours} at {at}, and replay has reached {position}.",
            fork.timeline
        ),
        None => format!("Timeline {} does not descend from this standby's timeline {ours}.", fork.timeline),
    });
    [sentences([history]), failure(signs)].concat()
}

fn rates(signs: &Signs) -> Option<String> {
    let (arrived, written) = signs.stream.bytes_per_second.zip(signs.stream.primary_bytes_per_second)?;
    (arrived > 0.0).then(|| {
        format!("WAL arrived at {}/s, while the primary wrote {}/s.", bytes(arrived), bytes(written))
    })
}

pub(super) fn transfer(signs: &Signs) -> Vec<String> {
    let waited = format!(
        "The walreceiver waited on its socket for {} of the time.",
        percent(signs.stream.listening_share)
    );
    sentences([rates(signs), Some(waited)])
}

pub(super) fn silence(signs: &Signs) -> Vec<String> {
    let ping = match (signs.lag.upstream, signs.setup.wal_receiver_timeout) {
        (Upstream::Silent(_), Some(timeout)) => {
            format!(" Even an idle primary answers the ping that follows {} of silence.", millis(timeout / 2))
        }
        (Upstream::Ahead(_), _) => " It has more WAL to send.".to_owned(),
        _ => String::new(),
    };
    let heard = signs
        .lag
        .last_heard_seconds
        .map(|it| format!("The primary's last message came {} ago.{ping}", duration(it)));
    [sentences([heard]), failure(signs)].concat()
}

pub(super) fn write_limits(signs: &Signs) -> Option<String> {
    let iops = signs.stream.write_iops_limit.map(|limit| format!("{}/s", counted(limit, "write")));
    let limits =
        sentences([signs.stream.write_bytes_limit.map(|limit| format!("{}/s", bytes(limit as f64))), iops]);
    (!limits.is_empty())
        .then(|| format!("The server's cgroup limits its writes to {}.", limits.join(" and ")))
}

pub(super) fn wal_disk(signs: &Signs) -> Vec<String> {
    let waited = format!(
        "The walreceiver waited in writes and syncs for {} of the time.",
        percent(signs.stream.writing_share)
    );
    sentences([Some(waited), write_limits(signs), rates(signs)])
}

pub(super) fn full_disk(signs: &Signs) -> Vec<String> {
    let room = signs
        .stream
        .free_bytes
        .map(|free| format!("The server has room for {} more there.", bytes(free as f64)));
    [failure(signs), sentences([failed_run(signs).filter(|_| signs.stream.failure.is_none()), room])].concat()
}

pub(super) fn slow_restore(signs: &Signs) -> Vec<String> {
    let unit = if signs.archive.fetched > 0 { "segment" } else { "run" };
    let each = signs
        .archive
        .mean_seconds
        .map_or(String::new(), |mean| format!(", at {} for each {unit}", duration(mean)));
    let share = format!("restore_command took {} of replay's time{each}.", percent(signs.archive.share));
    [
        vec![share],
        running_command(signs).into_iter().filter(|_| signs.archive.mean_seconds.is_none()).collect(),
    ]
    .concat()
}

pub(super) fn failed_run(signs: &Signs) -> Option<String> {
    let run = signs.archive.failure.as_ref()?;
    let how = match run.outcome {
        Outcome::Exit(0) => ": it reported success, and left no file of a segment's size".to_owned(),
        Outcome::Exit(status) => format!(", with status {status}"),
        Outcome::Signal(signal) => format!(", by signal {signal}"),
        Outcome::Fetched | Outcome::Failed => String::new(),
    };
    let said = run.message.as_ref().map_or(String::new(), |reasons| format!(" It reported: {reasons}."));
    let span = if run.times > 1 { format!(" in {}", duration(run.seconds)) } else { String::new() };
    Some(format!("restore_command failed {}{span} for {}{how}.{said}", times(run.times), run.segment))
}

pub(super) fn failing_restore(signs: &Signs) -> Vec<String> {
    let meaning = match (signs.archive.failure.as_ref().map(|run| run.kind), signs.lag.unreceived_bytes) {
        (Some(Failure::Broken), _) => {
            Some("So the archive could not be asked, and may well have the segment.")
        }
        (_, None) => {
            Some("The primary's position is not known, and an archive with nothing new looks the same.")
        }
        (_, Some(_)) => None,
    };
    let unseen = signs.replay.segment.as_ref().map(|segment| {
        format!(
            "Replay has waited at least {} for {segment}. Without the probes, only the server's log has what \
             restore_command says.",
            least_duration(signs.replay.still)
        )
    });
    [sentences([failed_run(signs).or(unseen), meaning.map(str::to_owned)]), failure(signs)].concat()
}

pub(super) fn running_command(signs: &Signs) -> Vec<String> {
    let child = signs.archive.child.as_ref().map(|child| {
        let place =
            archiver::program(&child.program).map_or(String::new(), |name| format!(", and is in {name}"));
        format!("The command, process {}, has run for {}{place}.", child.pid, duration(seconds(child.nanos)))
    });
    sentences([
        child,
        signs.archive.child_message.as_ref().map(|reasons| format!("It has reported: {reasons}.")),
    ])
}

pub(super) fn hung_restore(signs: &Signs) -> Vec<String> {
    let usual = signs.archive.mean_seconds.map(|mean| format!("Its earlier runs took {}.", duration(mean)));
    let segment = signs.replay.segment.as_ref().map(|segment| format!("Replay needs {segment}."));
    [running_command(signs), sentences([usual, segment])].concat()
}

pub(super) fn double_fetch(signs: &Signs) -> Vec<String> {
    let archive = &signs.archive;
    let example =
        archive.repeated_segment.as_ref().map_or(String::new(), |segment| format!(", such as {segment}"));
    let (again, all) = (count(archive.fetched_again), count(archive.fetched));
    let twice = format!(
        "{again} of the last {all} fetches were of a segment that had just been fetched{example}. Look-ahead goes back \
         for a record that spans two segments."
    );
    [vec![twice], slow_restore(signs)].concat()
}

/// What was seen, if it is not replay's time that leaves the cause open.
pub(super) fn doubt(doubt: Doubt, signs: &Signs) -> Option<Vec<String>> {
    let say = |text: &str| Some(text.to_owned());
    Some(match doubt {
        Doubt::Replay | Doubt::EarlierReads | Doubt::Unpredictable => return None,
        Doubt::Unseen => sentences([say("The trace does not show enough of the server's state.")]),
        Doubt::TooEarly => sentences([say("It takes a second or two to tell a lag from a burst of work.")]),
        Doubt::NoSource => sentences([say("Neither primary_conninfo nor restore_command is set.")]),
        Doubt::NoAttempt if signs.unprobed && signs.stream.wanted => {
            sentences([say("No walreceiver streams. Without the probes, its errors are not heard.")])
        }
        Doubt::NoAttempt if signs.unprobed => sentences([say("Replay waits for WAL from the archive.")]),
        Doubt::NoAttempt if signs.stream.wanted => {
            sentences([say("No walreceiver streams, and none has given an error during the trace.")])
        }
        Doubt::NoAttempt => {
            sentences([say("Replay waits for WAL, and has not run restore_command during the trace.")])
        }
        Doubt::OtherError => failure(signs),
        Doubt::Walreceiver => {
            let doing = signs.stream.occupation.map(|(occupation, _)| match occupation {
                Occupation::Stopped => "The walreceiver is stopped, by a signal or a debugger.".to_owned(),
                Occupation::Listening => {
                    "The walreceiver waits on its socket. The link is very slow, or dead.".to_owned()
                }
                _ => "The walreceiver waits neither for its socket nor for the disk.".to_owned(),
            });
            [sentences([doing, rates(signs)]), silence(signs)].concat()
        }
    })
}
