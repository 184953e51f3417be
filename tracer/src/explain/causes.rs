//! The one table of what can limit replay: the words for each cause, and its remedy.

use serde::{Serialize, Serializer};

use super::commands::{configure, psql};
use crate::analysis::findings::{Causes, Finding, Findings, Limit};
use crate::model::Pause;

/// What to do, and the commands that do it.
pub type Remedy = (String, Vec<String>);

pub struct Cause {
    /// Its value of `limited_by`, in the JSON and the metrics.
    pub word: &'static str,
    /// Its key in `time.by_cause`, and its `cause` label in the metrics.
    pub label: &'static str,
    /// Its name in a list of where the time went.
    pub name: &'static str,
    /// What follows "limited by" in a sentence.
    pub phrase: &'static str,
    /// For a trace at whose end it limits replay.
    pub remedy: fn(&Findings) -> Option<Remedy>,
}

impl Limit {
    pub fn cause(self) -> Cause {
        let row = |word, name, phrase, remedy| Cause { word, label: word, name, phrase, remedy };
        match self {
            Self::Disk => row("disk", "disk", "disk", disk),
            Self::Cpu => row("cpu", "CPU", "CPU", cpu),
            Self::RecoveryConflict => {
                row("recovery_conflict", "recovery conflict", "a recovery conflict", conflict)
            }
            Self::RestoreCommand => {
                row("restore_command", "restore_command", "restore_command", restore_command)
            }
            Self::ApplyDelay => row("apply_delay", "apply delay", "recovery_min_apply_delay", apply_delay),
            Self::Pause => row("pause", "pause", "a pause", pause),
            Self::RecoveryEndCommand => {
                row("recovery_end_command", "recovery_end_command", "recovery_end_command", end_command)
            }
            Self::Nothing => {
                Cause { label: "waiting_for_wal", ..row("nothing", "waiting for WAL", "nothing", |_| None) }
            }
            Self::Unknown => {
                Cause { label: "other", ..row("unknown", "other", "something unknown", unknown) }
            }
        }
    }

    pub fn word(self) -> &'static str {
        self.cause().word
    }
}

impl Serialize for Limit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.word())
    }
}

impl Causes {
    /// Each cause's seconds, under the name that people read.
    pub fn named(&self) -> [(&'static str, f64); Limit::ALL.len()] {
        Limit::ALL.map(|limit| (limit.cause().name, self.0[limit as usize]))
    }
}

impl Serialize for Causes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Limit::ALL.map(|limit| (limit.cause().label, self.0[limit as usize])))
    }
}

fn say(text: &str) -> Option<Remedy> {
    Some((text.to_owned(), Vec::new()))
}

fn disk(findings: &Findings) -> Option<Remedy> {
    let reads = findings.ending.lately.disk.relations;
    let one_by_one = (reads.relation_reads.zip(reads.relation_bytes))
        .is_some_and(|(reads, bytes)| reads > 0 && bytes / reads <= 16 << 10);
    let switched_off = matches!(findings.finding, Finding::SwitchedOff | Finding::NoConcurrency);
    let could_overlap =
        switched_off && findings.summary.settings.direct_io != Some(true) && !findings.ending.disk_capped;
    say(match findings.finding {
        Finding::Harm(_) if findings.summary.hurts_now != Some(false) => {
            "Replay waits for the disk. Stop prefetch's needless reads before you buy more IOPS."
        }
        Finding::Stalled | Finding::EarlierReads => {
            "Replay waits for the disk, perhaps behind prefetch's earlier reads. Trace for longer before you change anything."
        }
        _ if could_overlap && one_by_one => {
            "Replay waits for the disk, one block at a time. Unless the disk is at its limit, prefetch can overlap \
             those reads: try it, and trace again. Otherwise raise the limit, or give the standby more memory."
        }
        _ => {
            "Replay waits for the disk. Raise its limit, move other load off it, or give the standby more memory."
        }
    })
}

fn cpu(findings: &Findings) -> Option<Remedy> {
    let time = findings.ending.lately.time?;
    let running = time.user_seconds.unwrap_or(0.0) + time.kernel_seconds.unwrap_or(0.0);
    say(match findings.finding {
        Finding::Harm(_) if time.redundant_prefetch_share > Some(0.1) => {
            "Replay is using a whole core, part of it for prefetch. Stop that before you buy a faster one."
        }
        _ if time.cpu_wait_seconds > Some(running) => {
            "Replay waits for a CPU. Move other load off this host, or raise the server's CPU limit."
        }
        _ => {
            "Replay is one process, and it is using a whole core. Write less WAL on the primary, or use a faster core."
        }
    })
}

fn conflict(findings: &Findings) -> Option<Remedy> {
    let text = "A query on the standby blocks replay. End it, or lower max_standby_streaming_delay (without a \
                walreceiver, max_standby_archive_delay). The oldest are:";
    let oldest =
        "SELECT pid, xact_start, query FROM pg_stat_activity WHERE xact_start < now() ORDER BY 2 LIMIT 5";
    Some((text.to_owned(), vec![psql(&findings.server, &[oldest])]))
}

fn restore_command(_: &Findings) -> Option<Remedy> {
    say(
        "Replay waits for restore_command. Make it fetch segments ahead and in parallel, or let the standby stream.",
    )
}

fn apply_delay(_: &Findings) -> Option<Remedy> {
    say(
        "recovery_min_apply_delay holds replay back on purpose. If that is not wanted, set it to 0 and reload.",
    )
}

/// Resuming is offered only where it is known to be safe.
fn pause(findings: &Findings) -> Option<Remedy> {
    match &findings.ending.pause {
        Some(Pause::Requested) => Some((
            "Somebody paused replay. Once they no longer need the pause, resume it:".to_owned(),
            vec![psql(&findings.server, &["SELECT pg_wal_replay_resume()"])],
        )),
        Some(Pause::SettingsTooLow(settings)) => {
            let each = settings
                .iter()
                .map(|it| format!("{} is {} here and {} on the primary", it.name, it.standby, it.primary));
            let text = format!(
                "Replay paused itself because {}. Do not resume it: that shuts the standby down. It stays paused, and \
                 the backlog grows, until you raise the value with this command and restart the standby:",
                Vec::from_iter(each).join(", and ")
            );
            let lines = Vec::from_iter(settings.iter().map(|it| format!("{}={}", it.name, it.primary)));
            Some((text, Vec::from_iter(configure(&findings.server, &lines))))
        }
        Some(Pause::RecoveryTarget) => say(
            "Replay is paused, and recovery is set to end: at a recovery target, or at the end of the archive. There, \
             resuming promotes the server, which cannot be undone. The server's log says why replay paused.",
        ),
        None => say(
            "Replay is paused, and why could not be read. See the server's log before you resume it: that shuts the \
             server down if a setting is below the primary's, and promotes it at a recovery target.",
        ),
    }
}

fn end_command(_: &Findings) -> Option<Remedy> {
    say(
        "Redo is done, and the server waits for recovery_end_command before it takes writes. See what that command waits for.",
    )
}

fn unknown(findings: &Findings) -> Option<Remedy> {
    findings.summary.figures.time?.by_cause?;
    say(match findings.ending.too_short {
        true => "Trace for 10 seconds or more.",
        false => {
            "What holds replay back could not be named. Its wait events and system calls, under Time, show where to look."
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first cell of each row of a page's tables.
    fn first_cells(page: &str) -> Vec<&str> {
        page.lines().filter_map(|line| Some(line.strip_prefix("| ")?.split_once(" |")?.0)).collect()
    }

    #[test]
    fn the_docs_have_every_cause_and_no_other() {
        let read =
            |name| std::fs::read_to_string(format!("{}/../docs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let (runbook, classes, json, watch) =
            (read("runbook.md"), read("classes.md"), read("json.md"), read("watch.md"));
        let mut words = Limit::ALL.map(|limit| format!("`{}`", limit.word()));
        words.sort();
        let section =
            classes.split("\n## ").find(|section| section.starts_with("What limits replay")).unwrap();
        let mut defined = first_cells(section).split_off(1);
        let mut advised =
            Vec::from_iter(first_cells(&runbook).iter().filter_map(|it| it.strip_prefix("limited by ")));
        defined.sort_unstable();
        advised.sort_unstable();
        assert_eq!((&defined[..], &advised[..]), (&words.each_ref().map(String::as_str)[..], &defined[..]));
        for label in Limit::ALL.map(|limit| format!("`{}`", limit.cause().label)) {
            assert!(json.contains(&label) && watch.contains(&label), "{label}");
        }
    }

    #[test]
    fn each_cause_keeps_its_key_in_the_json() {
        let json = serde_json::to_string(&Causes([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0])).unwrap();
        let expected = r#"{"disk":1.0,"cpu":2.0,"recovery_conflict":3.0,"restore_command":4.0,"apply_delay":5.0,"pause":6.0,"waiting_for_wal":7.0,"other":8.0,"recovery_end_command":9.0}"#;
        assert_eq!(json, expected);
    }

    #[test]
    fn a_cause_is_its_place_in_the_list() {
        assert!(Limit::ALL.into_iter().enumerate().all(|(index, limit)| limit as usize == index));
    }
}
