//! Puts a diagnosis into words. Serialised, it is the `diagnosis` of `docs/json.md`: names stay.

use evidence::units::duration;
use evidence::{Pause, Pid, Redo, Walreceiver};
use serde::Serialize;

use super::unprobed::BY_PREDICTION;
use super::{of_replay, of_upstream};
use crate::findings::{Cause, Diagnosis, Doubt, Limit, Signs, Stage};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub stage: Stage,
    pub cause: Cause,
    pub text: String,
    pub evidence: Vec<String>,
    pub also: Vec<Cause>,
    pub culprit: Culprit,
    pub ongoing: bool,
    /// Whether the walreceiver is down because replay has not got to where it would start one.
    pub holds_walreceiver: bool,
    /// For `--fail-on`.
    #[serde(skip)]
    pub lagging: bool,
}

/// The thing at fault.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Culprit {
    pub pid: Option<Pid>,
    pub relation: Option<String>,
    pub segment: Option<String>,
    pub setting: Option<String>,
    pub slot: Option<String>,
    /// In the data directory.
    pub path: Option<String>,
}

pub(super) const HELD_RECEIVER: &str =
    "The walreceiver is down as a result, so synchronous commits on the primary may hang now.";

impl Explanation {
    pub fn of(diagnosis: &Diagnosis) -> Self {
        let (cause, signs) = (diagnosis.cause, &diagnosis.signs);
        let holds_walreceiver = diagnosis.ongoing && holds_walreceiver(diagnosis);
        let of_doubt = diagnosis.doubt.and_then(|doubt| of_upstream::doubt(doubt, signs));
        let mut evidence = of_doubt.unwrap_or_else(|| (cause.row().evidence)(signs));
        if !diagnosis.also.is_empty() {
            let others = Vec::from_iter(diagnosis.also.iter().map(|other| other.row().phrase));
            evidence.push(format!("It is also held back by {}.", others.join(", and by ")));
        }
        evidence.extend(
            of_upstream::failed_run(signs).filter(|_| diagnosis.also.contains(&Cause::RestoreFailing)),
        );
        let predicted =
            if cause == Cause::PrefetchWaste && signs.replay.predicted { BY_PREDICTION } else { "" };
        let held = if holds_walreceiver { format!(" {HELD_RECEIVER}") } else { String::new() };
        Self {
            stage: cause.stage(),
            cause,
            text: format!("{}{predicted}.{held}", title(diagnosis)),
            evidence,
            also: diagnosis.also.clone(),
            culprit: culprit(cause, signs),
            ongoing: diagnosis.ongoing,
            holds_walreceiver,
            lagging: diagnosis.is_lagging(),
        }
    }
}

/// One sentence, without a full stop.
pub(super) fn title(diagnosis: &Diagnosis) -> String {
    let row = diagnosis.cause.row();
    match diagnosis.doubt {
        _ if diagnosis.cause.is_trouble() && !diagnosis.ongoing => {
            return format!("Replay was held back by {} for {}", row.phrase, duration(diagnosis.seconds));
        }
        None => row.title,
        Some(Doubt::Unseen) => "Whether the standby lags could not be seen",
        Some(Doubt::TooEarly) => "It is too early to tell whether the standby lags",
        Some(Doubt::EarlierReads) => "Replay waits behind earlier disk reads, which may be prefetch's",
        Some(Doubt::Unpredictable) => "Replay waits for the disk, and only the probes can tell why",
        Some(Doubt::Replay) => "Replay is held back, and the cause is not known",
        Some(Doubt::NoSource) => "This standby has no source of WAL",
        Some(Doubt::NoAttempt | Doubt::OtherError | Doubt::Walreceiver) => {
            "WAL does not arrive, and the cause is not known"
        }
    }
    .to_owned()
}

fn holds_walreceiver(Diagnosis { cause, doubt, signs, .. }: &Diagnosis) -> bool {
    let is_replay = matches!(doubt, Some(Doubt::Replay | Doubt::EarlierReads | Doubt::Unpredictable))
        || matches!(cause.stage(), Stage::Replay | Stage::Archive)
            && signs.replay.limit != Some(Limit::Nothing)
        || *cause == Cause::RestoreHung;
    is_replay
        && signs.stream.wanted
        && signs.stream.state == Some(Walreceiver::Down)
        && signs.replay.redo != Some(Redo::Done)
}

pub(super) fn culprit(cause: Cause, signs: &Signs) -> Culprit {
    let Signs { archive, replay, setup, stream, .. } = signs;
    let setting = |name: &str| Culprit { setting: Some(name.to_owned()), ..Culprit::default() };
    let in_segment = |segment: Option<String>| Culprit { segment, ..Culprit::default() };
    let pid = replay.processes.first().filter(|it| it.process.certain).map(|it| it.process.pid);
    let child = archive.child.as_ref().map(|child| child.pid);
    match cause {
        Cause::LoginRefused
            if stream.failure.as_ref().is_some_and(|it| it.message.text.contains("max_wal_senders")) =>
        {
            setting("max_wal_senders")
        }
        Cause::PrimaryUnreachable | Cause::LoginRefused => setting("primary_conninfo"),
        Cause::SlotMissing => {
            Culprit { slot: setup.primary_slot_name.clone(), ..setting("primary_slot_name") }
        }
        Cause::WalRemoved => {
            let words = stream
                .failure
                .iter()
                .flat_map(|it| it.message.text.split(|it: char| !it.is_ascii_hexdigit()));
            in_segment(
                words.filter(|word| word.len() == 24).map(str::to_owned).next().or(replay.segment.clone()),
            )
        }
        Cause::InvalidWal => in_segment(replay.segment.clone()),
        Cause::DiskFull | Cause::SlowWalDisk => {
            Culprit { path: Some("pg_wal".to_owned()), ..Culprit::default() }
        }
        Cause::RestoreSlow => setting("restore_command"),
        Cause::RestoreFailing => {
            Culprit { segment: archive.failure.clone().map(|run| run.segment), ..setting("restore_command") }
        }
        Cause::RestoreHung => {
            Culprit { pid: child, segment: replay.segment.clone(), ..setting("restore_command") }
        }
        Cause::DoubleFetch => {
            Culprit { segment: archive.repeated_segment.clone(), ..setting("recovery_prefetch") }
        }
        Cause::PrefetchWaste => Culprit {
            relation: replay.wasteful.clone().map(|(_, name)| name),
            ..setting("recovery_prefetch")
        },
        Cause::DiskReads | Cause::DiskWrites | Cause::MemoryLimit | Cause::Cpu | Cause::CpuQuota => {
            Culprit { relation: replay.busiest.clone().map(|it| it.name), ..Culprit::default() }
        }
        Cause::RecoveryConflict
        | Cause::WaitingForProcess
        | Cause::WaitingForCheckpointer
        | Cause::FinalCheckpoint => Culprit { pid, ..Culprit::default() },
        Cause::ApplyDelay => setting("recovery_min_apply_delay"),
        Cause::ParameterMismatch | Cause::RecoveryTarget => {
            match (&replay.pause, setup.target.as_ref().and_then(of_replay::target)) {
                (Some(Pause::SettingsTooLow(low)), _) if let Some(first) = low.first() => {
                    setting(&first.name)
                }
                (_, target) => target.map(|(name, _)| setting(name)).unwrap_or_default(),
            }
        }
        Cause::SyncingFiles | Cause::RemovingFiles => {
            let slot = replay
                .working_on
                .as_deref()
                .and_then(|path| path.strip_prefix("pg_replslot/")?.split('/').next());
            Culprit { slot: slot.map(str::to_owned), path: replay.working_on.clone(), ..Culprit::default() }
        }
        Cause::RecoveryEndCommand => Culprit { pid: child, ..setting("recovery_end_command") },
        _ => Culprit::default(),
    }
}
