//! The words for what can limit replay.

use serde::{Serialize, Serializer};

use crate::findings::{Cause, Causes, Limit};

pub struct Words {
    /// Its value of `limited_by`, in the JSON and the metrics.
    pub word: &'static str,
    /// Its key in `time.by_cause`, and its `cause` label in the metrics.
    pub label: &'static str,
    /// Its name in a list of where the time went.
    pub name: &'static str,
    /// What follows "limited by" in a sentence.
    pub phrase: &'static str,
    /// The cause whose remedy it gets, in a trace that is too short for a diagnosis.
    pub cause: Cause,
}

impl Limit {
    pub fn words(self) -> Words {
        let row = |word, name, phrase, cause| Words { word, label: word, name, phrase, cause };
        match self {
            Self::Disk => row("disk", "disk", "disk", Cause::DiskReads),
            Self::Cpu => row("cpu", "CPU", "CPU", Cause::Cpu),
            Self::RecoveryConflict => {
                row("recovery_conflict", "recovery conflict", "a recovery conflict", Cause::RecoveryConflict)
            }
            Self::RestoreCommand => {
                row("restore_command", "restore_command", "restore_command", Cause::RestoreSlow)
            }
            Self::ApplyDelay => {
                row("apply_delay", "apply delay", "recovery_min_apply_delay", Cause::ApplyDelay)
            }
            Self::Pause => row("pause", "pause", "a pause", Cause::Pause),
            Self::RecoveryEndCommand => row(
                "recovery_end_command",
                "recovery_end_command",
                "recovery_end_command",
                Cause::RecoveryEndCommand,
            ),
            Self::Nothing => Words {
                label: "waiting_for_wal",
                ..row("nothing", "waiting for WAL", "nothing", Cause::None)
            },
            Self::Unknown => {
                Words { label: "other", ..row("unknown", "other", "something unknown", Cause::Unknown) }
            }
        }
    }

    pub fn word(self) -> &'static str {
        self.words().word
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
        Limit::ALL.map(|limit| (limit.words().name, self.0[limit as usize]))
    }
}

impl Serialize for Causes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Limit::ALL.map(|limit| (limit.words().label, self.0[limit as usize])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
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
