//! Says what `restore_command` does.

use evidence::units::{duration, percent, seconds};
use evidence::{Outcome, archiver};

use super::{sentences, times};
use crate::signs::Signs;

pub(crate) fn slow(signs: &Signs) -> Vec<String> {
    let archive = &signs.archive;
    let unit = if archive.fetched > 0 { "segment" } else { "run" };
    let each =
        archive.mean_seconds.map_or(String::new(), |mean| format!(", at {} for each {unit}", duration(mean)));
    let share = format!("restore_command took {} of replay's time{each}.", percent(archive.share));
    [vec![share], if archive.mean_seconds.is_none() { running(signs) } else { Vec::new() }].concat()
}

pub(crate) fn failed_run(signs: &Signs) -> Option<String> {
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

/// Any command of the startup process that has not ended.
pub(crate) fn running(signs: &Signs) -> Vec<String> {
    let child = signs.archive.child.as_ref().map(|child| {
        let place = archiver::program(&child.program)
            .map_or(String::new(), |name| format!(", and is running the program {name}"));
        format!("The command, process {}, has run for {}{place}.", child.pid, duration(seconds(child.nanos)))
    });
    sentences([
        child,
        signs.archive.child_message.as_ref().map(|reasons| format!("It has reported: {reasons}.")),
    ])
}

/// Without `standby.signal`, the server takes the first fetch that fails for the end of the WAL.
pub(crate) fn ends_recovery(signs: &Signs) -> Option<&'static str> {
    (signs.setup.target.is_some() && signs.setup.has_primary != Some(true)).then_some(
        "One run that fails can end this recovery for good, without the rest of the WAL. So give the command no time limit.",
    )
}
